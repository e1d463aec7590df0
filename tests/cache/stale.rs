//! Responses that have expired: revalidation, `stale-while-revalidate` and `stale-if-error`.

use std::sync::Arc;

use tokio::sync::Notify;

use super::*;

const REVALIDATED: &str = "fwd=stale; fwd-status=304";

#[tokio::test]
async fn a_304_renews_the_stored_response_unless_it_sets_a_cookie() {
    let [a] = backends().await;
    a.always(
        expired("").header("ETag", "\"v1\"").header("X-Kept", "1").header("X-New", "1").body("old"),
    );
    let gateway = start("cache: {}", &a).await;
    assert_cached(&gateway, &[("GET /", "200 old", STORED)]).await;

    let confirmation = Reply::status(304).header("Cache-Control", "max-age=60").body("");
    a.always(confirmation.clone().header("Set-Cookie", "user=ann"));
    let answer = gateway.ask("GET /|Cookie: user=ann").await;
    assert_eq!([answer.summary(), answer.header("set-cookie")], ["200 old", "user=ann"]);

    a.always(confirmation.header("X-New", "2"));
    assert_cached(&gateway, &[("GET /|If-None-Match: \"v0\"", "200 old", REVALIDATED)]).await;
    assert_eq!(a.got("/")[2].header("if-none-match"), Some("\"v1\""));
    let hit = gateway.ask("GET /").await;
    assert_eq!(cache_status(&hit), HIT);
    assert_eq!(["x-kept", "x-new", "set-cookie"].map(|name| hit.header(name)), ["1", "2", ""]);
    let reload = ("GET /|Cache-Control: max-age=0", "200 old", "fwd=request; fwd-status=304");
    assert_cached(&gateway, &[reload]).await;
}

#[tokio::test]
async fn a_stale_response_answers_at_once_while_one_request_renews_it() {
    let ([a], gate) = (backends().await, Arc::new(Notify::new()));
    a.always(expired(", stale-while-revalidate=60").body("old"));
    let gateway = start("cache: {}", &a).await;
    assert_cached(&gateway, &[("GET /", "200 old", STORED)]).await;
    a.always(with_control("max-age=60").body("new").when(&gate));
    let stale = "hit; detail=stale-while-revalidate";
    assert_cached(&gateway, &[("HEAD /", "200", stale)]).await;
    assert_cached(&gateway, &[("GET /", "200 old", stale); 3]).await;
    gateway.until_metric("cache_requests_total{result=\"stale\"}", 4.0).await;
    gate.notify_one();
    eventually("it is renewed", async || gateway.ask("GET /").await.body == "new").await;
    assert_eq!(a.got("/").len(), 2);
}

#[tokio::test]
async fn a_stale_response_stands_in_for_a_failure_where_that_is_allowed() {
    let [mut a] = backends().await;
    a.behave(|request| match &*request.path {
        "/strict" => expired(", must-revalidate").header("ETag", "\"v1\""),
        "/over" => expired(", stale-if-error=5")
            .header("ETag", "\"v1\"")
            .header("Date", "Mon, 01 Jan 2024 00:00:00 GMT"),
        _ => expired(""),
    });
    let gateway = start("cache: {stale_if_error: 1h}", &a).await;
    for path in ["/", "/strict", "/over", "/removed"] {
        assert_cached(&gateway, &[(&format!("GET {path}"), "200 A", STORED)]).await;
    }
    a.always(Reply::status(404).body("removed"));
    assert_cached(&gateway, &[("GET /removed", "404 removed", "fwd=stale")]).await;
    a.always(Reply::status(503).body("busy"));
    let cases = [
        ("GET /", "200 A", "fwd=stale; fwd-status=503; detail=stale-if-error"),
        ("GET /strict", "503 busy", "fwd=stale"),
        ("GET /over", "503 busy", "fwd=stale"),
        ("GET /removed", "503 busy", NOT_STORED),
        ("GET /|Authorization: Bearer a", "503 busy", NOT_STORED),
    ];
    assert_cached(&gateway, &cases).await;
    let without_answer = ("GET /", "200 A", "fwd=stale; detail=stale-if-error");
    a.stop().await;
    assert_cached(&gateway, &[without_answer]).await;
    gateway.patch(&a, r#"{"drain": true}"#).await;
    assert_cached(&gateway, &[without_answer]).await;
}

#[tokio::test]
async fn a_renewal_that_hangs_ends_at_the_timeout_of_its_route() {
    let [a] = backends().await;
    a.always(expired(", stale-while-revalidate=600").body("old"));
    let gateway = start("cache: {}", &a).await;
    assert_cached(&gateway, &[("GET /", "200 old", STORED)]).await;
    gateway.reload(&config("cache: {}, timeouts: {total: 200ms}", &a)).await;
    a.always(Reply::never());
    eventually("another renewal begins", async || {
        assert_eq!(gateway.ask("GET /").await.body, "old");
        a.got("/").len() > 2
    })
    .await;
}

#[tokio::test]
async fn a_304_to_one_user_does_not_change_what_others_get() {
    let [a] = backends().await;
    a.always(with_control("public, max-age=60").header("ETag", "\"v1\""));
    let gateway = start("cache: {}", &a).await;
    gateway.ask("GET /").await;
    a.always(Reply::status(304).header("X-Csrf", "of ann").body(""));
    let own = gateway.ask("GET /|Authorization: Bearer ann|Cache-Control: no-cache").await;
    let others = gateway.ask("GET /").await;
    assert_eq!(
        [own.header("x-csrf"), others.header("x-csrf"), cache_status(&others)],
        ["of ann", "", HIT]
    );
}

#[tokio::test]
async fn a_page_that_is_gone_leaves_the_cache_but_one_clients_refusal_removes_nothing() {
    let [a] = backends().await;
    a.behave(|request| match &*request.path {
        "/deleted" => expired(", stale-while-revalidate=600"),
        "/now-private" => with_control("max-age=600"),
        _ => expired(""),
    });
    let gateway = start("cache: {stale_if_error: 1h}", &a).await;
    for path in ["/", "/deleted", "/now-private"] {
        gateway.ask(&format!("GET {path}")).await;
    }
    a.always(Reply::status(404).header("Cache-Control", "no-store"));
    eventually("it is gone", async || gateway.ask("GET /deleted|Cookie: a=1").await.status == 404)
        .await;
    a.always(with_control("private").body("new"));
    gateway.ask("GET /now-private|Cache-Control: no-cache").await;
    assert_cached(&gateway, &[("GET /now-private", "200 new", NOT_STORED)]).await;
    for status in [403, 414, 429] {
        a.always(Reply::status(status));
        assert_eq!(gateway.ask("GET /").await.status, status);
    }
    a.always(Reply::status(503));
    gateway.assert_answers(&[("GET /", "200 A")]).await;
}
