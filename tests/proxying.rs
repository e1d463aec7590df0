//! One request's way through the gateway.

use std::time::{Duration, Instant};

use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

#[tokio::test]
async fn routes_lead_to_their_pools() {
    let [a, b, c] = backends().await;
    let gateway = Gateway::start(&format!(
        "routes:
  - {{host: api.test, path: /v1, pool: a}}
  - {{host: '*.api.test', pool: b}}
  - {{path: /static/, pool: c}}
pools: {{a: {{backends: [{a}]}}, b: {{backends: [{b}]}}, c: {{backends: [{c}]}}}}"
    ))
    .await;
    for (host, path, expected) in [
        ("API.test:8443", "/v1/users?id=1", "A"),
        ("eu.api.test", "/static/x", "B"),
        ("api.test", "/static", "C"),
        ("api.test", "/v12", "404 Not Found\n"),
    ] {
        let response =
            gateway.request(Method::GET, path).header("host", host).send().await.unwrap();
        assert_eq!(response.text().await.unwrap(), expected);
    }
    assert_eq!(a.got("/v1/users?id=1")[0].header("host"), Some("API.test:8443"));
    assert_eq!(gateway.metric(r#"requests_total{pool="",code="404"}"#).await, Some(1.0));
}

#[tokio::test]
async fn a_failed_connect_moves_on_with_the_body_intact() {
    let [mut a, b] = backends().await;
    a.stop().await;
    let gateway = Gateway::with_pool(format!("algorithm: swrr, backends: [{a}, {b}]")).await;
    let body = vec![7; 300_000];
    let response = gateway.request(Method::POST, "/up").body(body.clone()).send().await.unwrap();
    assert_eq!(response.text().await.unwrap(), "B");
    assert!(b.got("/up")[0].body == body);
    assert_eq!(gateway.metric("retries_total").await, Some(1.0));
    assert_eq!(gateway.backend(&a).await["failures"], 1);
}

#[tokio::test]
async fn attempts_are_limited_and_end_in_502() {
    let dead = [(); 4].map(|()| unused_address().to_string()).join(", ");
    let gateway = Gateway::with_pool(format!("backends: [{dead}]")).await;
    assert_eq!(gateway.get("/").await, (502, "502 Bad Gateway\n".into()));
    assert_eq!(gateway.metric("backend_requests_total").await, Some(3.0));
    gateway.until_logged("Connection refused").await;

    let alone = Gateway::with_pool(format!("backends: [{}]", unused_address())).await;
    assert_eq!(alone.get("/").await.0, 502);
}

#[tokio::test]
async fn no_usable_backend_is_503() {
    let [a, b] = backends().await;
    let listed = format!("backends: [{{address: {a}, weight: 0}}, {{address: {b}, down: true}}]");
    assert_eq!(Gateway::with_pool(listed).await.get("/").await.0, 503);
}

#[tokio::test]
async fn a_silent_backend_is_504_with_the_cause_in_the_log() {
    let [a] = backends().await;
    a.always(Reply::never());
    let gateway = Gateway::with_pool(format!("backends: [{a}], timeouts: {{read: 1s}}")).await;
    let start = Instant::now();
    assert_eq!(gateway.get("/?key=secret").await.0, 504);
    assert!(start.elapsed() >= Duration::from_millis(950));
    gateway.until_logged(&format!("read timeout pool=\"app\" backend={a}")).await;
    assert!(!gateway.process.output().contains("secret"));
}

#[tokio::test]
async fn on_a_connection_that_closes_a_get_is_repeated_and_a_post_is_not() {
    let [a] = backends().await;
    a.behave(
        |request| if request.earlier_on_connection > 0 { Reply::hang_up() } else { Reply::ok() },
    );
    let gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
    assert_eq!(gateway.order(20).await, "A".repeat(20));
    assert!(a.got("/").len() > 20);

    let mut statuses = Vec::new();
    for _ in 0..10 {
        statuses
            .push(gateway.request(Method::POST, "/pay").body("1").send().await.unwrap().status());
    }
    assert!(statuses.contains(&reqwest::StatusCode::BAD_GATEWAY));
    assert_eq!(a.got("/pay").iter().filter(|request| request.method == "POST").count(), 10);
    assert_eq!(gateway.backend(&a).await["failures"], 0);
}

#[tokio::test]
async fn connections_are_reused_across_more_backends_than_pingora_would_hold() {
    let mut fleet = Vec::new();
    for _ in 0..300 {
        fleet.push(Backend::start('A', (own_ip(), 0).into()).await);
    }
    let site = Site::new();
    site.write("app.yaml", "[]");
    let pool = with_pool("discovery: [{type: file, path: app.yaml}]");
    let gateway = site.start(&format!("server: {{threads: 1}}\n{pool}")).await;
    assert_eq!(gateway.get("/").await.0, 503);
    gateway.site.write("app.yaml", list(&fleet));
    eventually("the pool has grown", async || gateway.backends().await.len() == 300).await;
    gateway.order(600).await;
    let reused = gateway.metric(r#"upstream_connections_total{pool="app",reused="true"}"#).await;
    assert_eq!(reused, Some(300.0));
}

#[tokio::test]
async fn without_keepalive_each_request_has_its_own_connection() {
    let [a] = backends().await;
    let gateway = Gateway::with_pool(format!("backends: [{a}], keepalive: false")).await;
    gateway.order(5).await;
    for request in a.got("/") {
        assert_eq!(
            (request.earlier_on_connection, request.header("connection")),
            (0, Some("close"))
        );
    }
}

#[tokio::test]
async fn a_clients_trouble_is_not_held_against_the_backend() {
    let [a] = backends().await;
    a.on("/slow", Reply::never());
    let gateway = Gateway::with_pool(format!("backends: [{a}], timeouts: {{read: 1s}}")).await;

    let mut leaving = TcpStream::connect(gateway.address).await.unwrap();
    leaving.write_all(b"GET /slow HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
    eventually("A has the request", async || a.got("/slow").len() == 1).await;
    drop(leaving);
    let left = r#"requests_total{pool="app",code="499"}"#;
    eventually("the gateway notices", async || gateway.metric(left).await == Some(1.0)).await;

    for request in [
        &b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nstall"[..],
        b"\x16\x03\x01\0\r\n\r\n",
    ] {
        let mut client = TcpStream::connect(gateway.address).await.unwrap();
        client.write_all(request).await.unwrap();
        client.read_to_end(&mut Vec::new()).await.unwrap();
    }
    eventually("nothing is in flight", async || gateway.backend(&a).await["in_flight"] == 0).await;
    assert_eq!(gateway.backend(&a).await["failures"], 0);
    assert_eq!(gateway.order(1).await, "A");
}

#[tokio::test]
async fn a_backend_that_breaks_during_an_upload_is_blamed() {
    let listener = tokio::net::TcpListener::bind((own_ip(), 0)).await.unwrap();
    let backend = listener.local_addr().unwrap();
    let gateway = Gateway::with_pool(format!("backends: [{backend}]")).await;
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    client.write_all(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\npart").await.unwrap();
    listener.accept().await.unwrap().0.read_u8().await.unwrap();
    let mut answer = String::new();
    client.read_to_string(&mut answer).await.unwrap();
    assert_contains(&answer, "502 Bad Gateway");
    assert_eq!(gateway.backend(backend).await["failures"], 1);
}

#[tokio::test]
async fn a_missing_host_is_supplied_and_hop_by_hop_headers_stay_behind() {
    let [a] = backends().await;
    let reply =
        Reply::ok().header("Keep-Alive", "timeout=1").header("X-Hop", "1").header("X-End", "1");
    a.always(reply.header("Connection", "keep-alive, X-Hop, Content-Length"));
    let gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    client.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
    let mut answer = String::new();
    client.read_to_string(&mut answer).await.unwrap();
    assert_eq!(a.got("/")[0].header("host"), Some(&*a.to_string()));
    let has =
        ["X-End", "Content-Length: 1", "X-Hop", "timeout=1"].map(|part| answer.contains(part));
    assert_eq!(has, [true, true, false, false], "{answer}");
}
