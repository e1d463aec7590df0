//! What `response_headers` can do besides fixed edits.

use crate::harness::*;

#[tokio::test]
async fn a_charset_is_added_to_the_listed_types_that_have_none() {
    let [a] = backends().await;
    a.behave(|request| Reply::ok().header("Content-Type", request.header("x-type").unwrap()));
    let gateway = Gateway::start(&format!(
        "routes:
  - {{pool: app, response_headers: {{charset: utf-8}}}}
  - {{path: /json, pool: app, response_headers: {{charset: koi8-r, charset_types: application/json}}}}
  - {{path: /own, respond: {{body: a, content_type: text/html}}, response_headers: {{charset: utf-8}}}}
pools: {{app: {{backends: [{a}]}}}}"
    ))
    .await;
    for (path, sent, expected) in [
        ("/", "text/html", "text/html; charset=utf-8"),
        ("/", "text/html;Charset=latin1", "text/html;Charset=latin1"),
        ("/", "application/json", "application/json"),
        ("/json", "application/json", "application/json; charset=koi8-r"),
        ("/json", "text/html", "text/html"),
        ("/own", "-", "text/html; charset=utf-8"),
    ] {
        let answer = gateway.ask(&format!("GET {path}|X-Type: {sent}")).await;
        assert_eq!(answer.header("content-type"), expected);
    }
    let route = "routes: [{respond: {}, response_headers: {charset: 'a; b'}}]";
    assert_contains(&gateway.try_reload(route).await.1, "is not a charset's name");
}

#[tokio::test]
async fn a_refusal_can_have_other_headers_than_a_backends_answer() {
    let [a] = backends().await;
    a.always(Reply::status(403));
    let edits = "response_headers: {set: {X-By: app}}, refusal_headers: {set: {X-By: guard}}";
    let gateway = Gateway::start(&format!(
        "routes: [{{pool: app, {edits}}}, {{path: /closed, deny: [127.0.0.1], pool: app, {edits}}}]
pools: {{app: {{backends: [{a}]}}}}"
    ))
    .await;
    assert_eq!(gateway.ask("GET /").await.header("x-by"), "app");
    assert_eq!(gateway.ask("GET /closed").await.header("x-by"), "guard");
}

#[tokio::test]
async fn a_header_can_say_what_the_cache_did() {
    let [a] = backends().await;
    a.always(Reply::ok().header("Cache-Status", "inner; hit"));
    let edits = "response_headers: {set: {X-Cached: {template: '{cache_status}'}}}";
    let gateway = Gateway::start(&format!(
        "routes: [{{pool: app, cache: {{ttl: 1h}}, {edits}}}, {{path: /plain, pool: app, {edits}}}]
pools: {{app: {{backends: [{a}]}}}}"
    ))
    .await;
    for (request, word) in
        [("GET /", "MISS"), ("GET /", "HIT"), ("DELETE /", ""), ("GET /plain", "")]
    {
        assert_eq!(gateway.ask(request).await.header("x-cached"), word, "{request}");
    }
    let route = "routes: [{respond: {body: {template: '{cache_status}'}}}]";
    assert_contains(&gateway.try_reload(route).await.1, "only in `response_headers`");
}
