//! The `request_headers` and `response_headers` of one share of a `split`.

use crate::harness::*;

/// A share that says its pool's name to the backend and to the client.
fn share(name: &str, share: u32) -> String {
    format!(
        "{name}: {{share: {share}, request_headers: {{set: {{X-Pool: {name}}}}}, \
         response_headers: {{set: {{X-Pool: {name}}}}}}}"
    )
}

/// The values of all the lines with this name in the head of a backend's request.
fn lines(head: &str, name: &str) -> String {
    Answer { status: 0, head: head.into(), body: String::new() }.header(name)
}

#[tokio::test]
async fn a_shares_edits_work_on_the_routes_and_reach_no_mirror() {
    let [a, shadow] = backends().await;
    a.always(Reply::ok().header("X-A", "backend").header("X-B", "backend"));
    let config = |edits: &str| {
        format!(
            "routes:
  - request_headers: &own {{set: {{X-A: route, X-B: route, X-C: route}}}}
    response_headers: *own
    mirror: {{pool: shadow}}
    split: {{app: {{share: 1, request_headers: {{{edits}}}, response_headers: [{{{edits}}}]}}}}
pools: {{app: {{backends: [{a}]}}, shadow: {{backends: [{shadow}]}}}}"
        )
    };
    let edits = "set: {X-A: {template: '{method}'}, Host: inner.test}, add: {X-B: share}, remove: [X-C, X-D]";
    let gateway = Gateway::start(&config(edits)).await;
    let answer = gateway.ask("GET /|X-A: client|X_A: client|X-D: client").await;
    let names = ["x-a", "x_a", "x-b", "x-c", "x-d", "host"];
    let expected = ["GET", "", "route | share", "", "", "inner.test"];
    assert_eq!(names.map(|name| lines(&a.got("/")[0].head, name)), expected);
    assert_eq!(names.map(|name| answer.header(name)), expected);
    eventually("the copy has come", async || !shadow.got("/").is_empty()).await;
    let copied = names.map(|name| lines(&shadow.got("/")[0].head, name));
    assert_eq!(copied, ["route", "", "route", "route", "client", "a.test"]);

    assert_contains(&gateway.site.output(&["check"]).await, "-> app, with header edits for app");
    assert_contains(
        &gateway.site.output(&["explain", "/"]).await,
        "  X-B: route\n  Host: inner.test\n",
    );
    for (edits, why) in [
        ("add: {Host: b.test}", "split.app.request_headers: a request has one Host"),
        ("remove: [Content_Length]", "another spelling of Content-Length"),
        ("set: {X-A: {template: '{claim:sub}'}}", "needs the route's `jwt`"),
    ] {
        assert_contains(&gateway.try_reload(&config(edits)).await.1, why);
    }
}

#[tokio::test]
async fn the_edits_follow_the_shares_a_cookie_and_an_override() {
    let [a, b] = backends().await;
    for backend in [&a, &b] {
        backend.behave(|request| Reply::ok().body(lines(&request.head, "x-pool")));
    }
    let gateway = Gateway::start(&format!(
        "routes: [{{name: shop, split: {{stable: 1, {}}}}}]
pools: {{stable: {{backends: [{a}]}}, canary: {{backends: [{b}], sticky: {{}}}}}}",
        share("canary", 1)
    ))
    .await;
    let seen = |answer: &Answer| format!("{},{}", answer.body, answer.header("x-pool"));
    let mut answers = [gateway.ask("GET /").await, gateway.ask("GET /").await];
    answers.sort_by_key(seen);
    assert_eq!(answers.each_ref().map(seen), [",", "canary,canary"]);
    let cookie = answers[1].header("set-cookie");
    let bound = format!("GET /|Cookie: {}", cookie.split(';').next().unwrap());
    for _ in 0..2 {
        assert_eq!(seen(&gateway.ask(&bound).await), "canary,canary");
    }
    assert_eq!(gateway.cli("split shop stable=100").await.0, 0);
    assert_eq!(seen(&gateway.ask(&bound).await), ",");
}

#[tokio::test]
async fn a_request_that_fails_over_gets_only_the_edits_of_the_pool_that_serves() {
    let ([a], dead) = (backends().await, unused_address());
    let split = format!(
        "split: {{{}, dead: {{share: 1000, request_headers: {{remove: ['*', Host], set: {{X-Dead: 1}}}}, \
         response_headers: {{set: {{X-Dead: 1}}}}}}}}",
        share("app", 1)
    );
    let gateway = Gateway::start(&format!(
        "routes:
  - {{{split}}}
  - {{path: /streamed, buffer: {{request: never}}, {split}}}
  - {{path: /cached, cache: {{}}, {split}}}
pools: {{app: {{backends: [{a}]}}, dead: {{backends: [{dead}], passive_health: {{max_fails: 100}}}}}}"
    ))
    .await;
    let chunked = "Transfer-Encoding: chunked\r\n\r\n4\r\ndata\r\n0\r\n\r\n";
    for (method, path, rest, body) in [
        ("GET", "/", "\r\n", ""),
        ("GET", "/cached", "\r\n", ""),
        ("POST", "/length", "Content-Length: 4\r\n\r\ndata", "data"),
        ("POST", "/chunked", chunked, "data"),
        ("POST", "/streamed", chunked, "data"),
    ] {
        let head = format!(
            "{method} {path} HTTP/1.1\r\nHost: a.test\r\nX-Kept: 1\r\nConnection: close\r\n"
        );
        let response = gateway.raw(head + rest).await;
        assert_eq!(["x-pool", "x-dead"].map(|name| lines(&response, name)), ["app", ""], "{path}");
        let request = &a.got(path)[0];
        let sent = ["host", "x-kept", "x-pool", "x-dead"].map(|name| lines(&request.head, name));
        assert_eq!(sent, ["a.test", "1", "app", ""], "{path}");
        assert_eq!(request.body, body.as_bytes(), "{path}");
    }
    gateway.until_metric(r#"retries_total{pool="app"}"#, 5.0).await;
}

#[tokio::test]
async fn the_cache_tells_apart_what_a_share_sets_and_edits_its_hits() {
    let [a] = backends().await;
    a.behave(|request| Reply::ok().body(lines(&request.head, "x-tenant")));
    let gateway = Gateway::start(&format!(
        "routes:
  - cache: {{ttl: 1h}}
    split:
      app:
        share: 1
        request_headers: {{set: {{X-Tenant: {{template: '{{header:x-team}}'}}}}}}
        response_headers: {{add: {{X-Cache: {{template: '{{cache_status}}'}}}}}}
pools: {{app: {{backends: [{a}]}}}}"
    ))
    .await;
    for (team, status) in [("red", "MISS"), ("blue", "MISS"), ("red", "HIT")] {
        let answer = gateway.ask(&format!("GET /|X-Team: {team}")).await;
        assert_eq!([answer.header("x-cache"), answer.body], [status, team]);
    }
}

#[tokio::test]
async fn identity_that_a_share_or_a_guard_gives_cannot_come_from_a_client() {
    let [a, auth] = backends().await;
    auth.always(Reply::ok().header("X-User", "proven"));
    a.behave(|request| {
        Reply::ok().body(["x-name", "x-user"].map(|name| lines(&request.head, name)).join(","))
    });
    let gateway = Gateway::start(&format!(
        "routes:
  - path: /admin
    auth: {{pool: auth, path: /, copy_headers: [X-User]}}
    split: {{app: {{share: 1, request_headers: {{set: {{X-Name: {{template: '{{auth:x-user}}'}}}}}}}}}}
  - split: {{app: {{share: 1, request_headers: {{set: {{X-User: guest}}}}}}}}
pools: {{app: {{backends: [{a}]}}, auth: {{backends: [{auth}]}}}}"
    ))
    .await;
    gateway
        .assert_answers(&[
            ("GET /admin|X-Name: forged", "200 proven,proven"),
            ("GET /|X-Name: forged", "200 ,guest"),
            ("GET /ADMIN|X-Name: forged|X-User: forged", "200 ,proven"),
        ])
        .await;
}
