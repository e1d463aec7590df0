//! `rate_limit` and `concurrency_limit`.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::jwt::{ask_with, claims};
use crate::cli::commands::run;
use crate::harness::*;

/// No request is regained while a test runs.
const SLOW: &str = "per_second: 0.001";
const BY_KEY: &str = "key: '{header:x-key}'";

/// `SLOW` and `BY_KEY` in the routes stand for those constants. Tests name a client with `X-Forwarded-For`.
fn config(routes: &str, backend: impl std::fmt::Display) -> String {
    let routes = routes.replace("SLOW", SLOW).replace("BY_KEY", BY_KEY);
    format!(
        "server: {{trusted_proxies: [127.0.0.1]}}\naccess_log: {{path: access.log}}
routes: [{routes}]\npools: {{app: {{backends: [{backend}]}}}}"
    )
}

async fn assert_statuses(gateway: &Gateway, cases: &[(&str, u16)]) {
    for (index, (request, expected)) in cases.iter().enumerate() {
        assert_eq!(gateway.ask(request).await.status, *expected, "case {index}: {request}");
    }
}

/// Sends a request with these further lines, and returns the connection once the response's head has come.
async fn open(gateway: &Gateway, path: &str, lines: &str) -> TcpStream {
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    let head = format!("GET {path} HTTP/1.1\r\nHost: a\r\n{lines}\r\n");
    client.write_all(head.as_bytes()).await.unwrap();
    assert!(!read_until(&mut client, "\r\n\r\n").await.contains(" 429 "));
    client
}

#[tokio::test]
async fn each_key_has_its_own_count_and_stays_out_of_the_log() {
    let [a] = backends().await;
    let gateway = Gateway::start(&config("{pool: app, rate_limit: {SLOW, BY_KEY}}", &a)).await;
    let cases = [
        ("GET /|X-Key: secret-1", 200),
        ("GET /|X-Key: secret-2", 200),
        ("GET /|X-Key: 192.0.2.1", 200),
        ("GET /|X-Forwarded-For: 192.0.2.1", 200),
        ("GET /|X-Forwarded-For: 192.0.2.1|X-Key: ", 429),
        ("GET /|X-Forwarded-For: 192.0.2.2", 200),
    ];
    assert_statuses(&gateway, &cases).await;
    let refused = gateway.ask("GET /|X-Key: secret-1|X-Forwarded-For: 192.0.2.3").await;
    assert_eq!(refused.status, 429);
    assert!((900..=1_000).contains(&refused.header("retry-after").parse::<u32>().unwrap()));
    let line = gateway.log_line(cases.len() + 1).await.to_string();
    assert!(line.contains("exceeds rate_limit") && !line.contains("secret"), "{line}");
    gateway.until_metric(r#"refusals_total{cause="rate_limit"}"#, 2.0).await;
}

#[tokio::test]
async fn a_group_is_spent_once_by_a_request_and_survives_a_change_of_its_routes() {
    let [a] = backends().await;
    let routes = "{path: /login, pool: app, rate_limit: {SLOW, burst: 2, group: g}},
        {pool: app, rate_limit: {SLOW, burst: 4, group: g}}";
    let gateway = Gateway::start(&config(routes, &a)).await;
    // `/LOGIN` is held to the limits of both routes.
    let cases = [("GET /LOGIN", 200), ("GET /login", 200), ("GET /LOGIN", 429), ("GET /", 200)];
    assert_statuses(&gateway, &cases).await;
    let moved = "{path: /v2, pool: app, rate_limit: {SLOW, burst: 4, group: g}},
        {pool: app, rate_limit: {SLOW, group: other}}";
    gateway.reload(&config(moved, &a)).await;
    assert_statuses(&gateway, &[("GET /v2", 200), ("GET /v2", 429), ("GET /", 200)]).await;
}

#[tokio::test]
async fn the_hosts_of_a_list_share_counts_that_survive_another_order_and_another_limit() {
    let [a] = backends().await;
    let route = |hosts: &str, first: &str| {
        config(
            &format!("{{host: {hosts}, pool: app, rate_limit: [{first} {{SLOW, burst: 2}}]}}"),
            &a,
        )
    };
    let gateway = Gateway::start(&route("[a.test, b.test]", "")).await;
    let (to_a, to_b) = ("GET /|Host: a.test", "GET /|Host: b.test");
    assert_statuses(&gateway, &[(to_a, 200), (to_b, 200), (to_a, 429), (to_b, 429)]).await;
    gateway.reload(&route("[b.test, a.test]", "{per_second: 1000},")).await;
    assert_statuses(&gateway, &[(to_a, 429), (to_b, 429)]).await;
}

#[tokio::test]
async fn a_request_that_one_limit_refuses_spends_no_other() {
    let [a] = backends().await;
    let limits = "[{per_second: 0.01, burst: 3, key: all}, {SLOW, BY_KEY}]";
    let gateway =
        Gateway::start(&config(&format!("{{pool: app, rate_limit: {limits}}}"), &a)).await;
    let greedy = join_all((0..20).map(|_| gateway.ask("GET /|X-Key: 1"))).await;
    assert_eq!(greedy.iter().filter(|answer| answer.status == 200).count(), 1);
    let cases = [("GET /|X-Key: 2", 200), ("GET /|X-Key: 3", 200), ("GET /|X-Key: 4", 429)];
    assert_statuses(&gateway, &cases).await;
    let wait = gateway.ask("GET /|X-Key: 1").await.header("retry-after");
    assert!(wait.parse::<u32>().unwrap() > 100, "{wait} is not the longer wait");
}

#[tokio::test]
async fn a_key_from_a_guard_is_counted_after_the_guards_and_an_address_before_them() {
    let ([a], site) = (backends().await, Site::new());
    let secret = "{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=";
    site.write("htpasswd", format!("ann:{secret}\nbob:{secret}\n"));
    let route = "{pool: app, basic_auth: {file: htpasswd},
        rate_limit: [{SLOW, burst: 4}, {SLOW, key: '{user}'}]}";
    let gateway = site.start(&config(route, &a)).await;
    let [ann, bob, guess] = ["YW5uOnNlY3JldA==", "Ym9iOnNlY3JldA==", "YW5uOndyb25n"]
        .map(|credentials| format!("GET /|Authorization: Basic {credentials}"));
    let cases = [
        (&*guess, 401),
        (&ann, 200),
        (&ann, 429),
        (&ann, 429),
        (&bob, 200),
        (&guess, 401),
        (&guess, 429),
    ];
    assert_statuses(&gateway, &cases).await;
}

#[tokio::test]
async fn a_claim_is_counted_whichever_token_carries_it() {
    let ([a], site, key) = (backends().await, Site::new(), SigningKey::new("a", "ES256"));
    site.write("keys.json", json!({"keys": [key.jwk]}).to_string());
    let route = "{pool: app, jwt: {jwks: keys.json, issuer: sso, audience: shop},
        rate_limit: {SLOW, key: '{claim:sub}'}}";
    let gateway = site.start(&config(route, &a)).await;
    for (id, (user, status)) in [("ann", 200), ("bob", 200), ("ann", 429)].into_iter().enumerate() {
        let token = key.sign(&claims(json!({"sub": user, "jti": id})));
        assert_eq!(ask_with(&gateway, "GET /", &token).await.status, status, "{user}");
    }
}

#[tokio::test]
async fn a_slot_is_held_until_its_response_ends_even_across_a_reload() {
    let ([a], pace) = (backends().await, Arc::new(Notify::new()));
    a.on("/stream", Reply::ok().chunks(&["first", "last"], &pace));
    let routes = "{pool: app, concurrency_limit: {max: 1, BY_KEY}}";
    let gateway = Gateway::start(&config(routes, &a)).await;
    let mut stream = open(&gateway, "/stream", "X-Key: 1\r\n").await;
    let refused = gateway.ask("GET /|X-Key: 1").await;
    assert_eq!((refused.status, &*refused.header("retry-after")), (429, "1"));
    assert_statuses(&gateway, &[("GET /|X-Key: 2", 200)]).await;

    gateway.reload(&config(&routes.replace("max: 1", "max: 2"), &a)).await;
    let _second = open(&gateway, "/stream", "X-Key: 1\r\n").await;
    assert_statuses(&gateway, &[("GET /|X-Key: 1", 429)]).await;
    gateway.until_metric(r#"refusals_total{cause="concurrency_limit"}"#, 2.0).await;
    pace.notify_one();
    read_until(&mut stream, "0\r\n\r\n").await;
    eventually("the slot is free", async || gateway.ask("GET /|X-Key: 1").await.status == 200)
        .await;
}

#[tokio::test]
async fn a_slot_is_freed_however_its_request_ends() {
    let [a] = backends().await;
    a.behave(|request| match &*request.path {
        "/hang-up" => Reply::hang_up(),
        "/cut" => Reply::ok().cut_short(),
        "/stream" => Reply::ok().chunks(&["first", "never"], &Arc::default()),
        "/tunnel" => Reply::status(101).header("Connection", "upgrade").header("Upgrade", "chat"),
        _ => Reply::ok(),
    });
    let routes = config("{pool: app, concurrency_limit: {max: 1}}", &a);
    let gateway = Gateway::start(&format!("{H2C}{routes}")).await;
    for (path, lines) in [("/stream", ""), ("/tunnel", "Connection: upgrade\r\nUpgrade: chat\r\n")]
    {
        let client = open(&gateway, path, lines).await;
        assert_statuses(&gateway, &[("GET /", 429)]).await;
        drop(client);
        eventually("the slot is free", async || gateway.ask("GET /").await.status == 200).await;
    }
    assert_statuses(&gateway, &[("GET /hang-up", 502), ("GET /", 200)]).await;
    assert_contains(&gateway.raw("GET /cut HTTP/1.1\r\nHost: a\r\n\r\n").await, " 200 ");
    assert_statuses(&gateway, &[("GET /", 200)]).await;

    let mut client = connect_http2(&gateway).await;
    let request = http::Request::get("http://a/stream").body(()).unwrap();
    let (response, mut stream) = client.send_request(request, true).unwrap();
    let response = response.await.unwrap();
    assert_eq!(response.status(), 200);
    assert_statuses(&gateway, &[("GET /", 429)]).await;
    stream.send_reset(h2::Reason::CANCEL);
    gateway.until_served().await;
}

#[tokio::test]
async fn a_client_that_waits_for_each_answer_never_exceeds_one_slot() {
    let [a] = backends().await;
    let config = config("{pool: app, concurrency_limit: {max: 1}}", &a);
    let gateway = Gateway::start(&config.replace("server: {", "server: {threads: 2, ")).await;
    let connect = || TcpStream::connect(gateway.address);
    let mut on_each_thread = [connect().await.unwrap(), connect().await.unwrap()];
    for turn in 0..200 {
        let client = &mut on_each_thread[turn % 2];
        client.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
        let mut answer = Vec::with_capacity(1_024);
        while !answer.ends_with(b"\r\n\r\nA") {
            client.read_buf(&mut answer).await.unwrap();
            assert!(answer.starts_with(b"HTTP/1.1 200"), "{}", answer.escape_ascii());
        }
    }
}

#[tokio::test]
async fn explain_lists_the_limits() {
    let site = Site::new();
    let route =
        "{pool: app, rate_limit: {per_second: 5, BY_KEY, group: api}, concurrency_limit: {max: 2}}";
    site.configure(&config(route, "127.0.0.1:1"));
    let (_, text) =
        run(&["explain", "-c", site.path("evenkeel.yaml").to_str().unwrap(), "/"]).await;
    assert_contains(
        &text,
        "limit: 5 a second, in bursts of 5, by {header:x-key}, shared by the group api\n\
         limit: 2 at once by {client_ip}\n",
    );
}
