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
    gateway.until_metric(r#"requests_total{pool="",code="404"}"#, 1.0).await;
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
    let h2c = "GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n";
    assert_contains(&gateway.raw(h2c).await, " 504 ");
    gateway.until_logged(&format!("read timeout pool=\"app\" backend={a}")).await;
    assert!(!gateway.process.output().contains("secret"));
}

#[tokio::test]
async fn on_a_connection_that_closes_a_get_is_repeated_and_a_post_is_not() {
    let [a] = backends().await;
    a.behave(
        |request| if request.earlier_on_connection > 0 { Reply::hang_up() } else { Reply::ok() },
    );
    let gateway = Gateway::start(&with_pool_on_one_thread(format!("backends: [{a}]"))).await;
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
async fn a_clients_trouble_is_not_held_against_the_backend() {
    let [a] = backends().await;
    a.on("/slow", Reply::never());
    let pool = with_pool(format!("backends: [{a}], timeouts: {{read: 1s}}"));
    let gateway = Gateway::start(&streaming_uploads(&pool)).await;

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
    let pool = with_pool(format!("backends: [{backend}]"));
    let gateway = Gateway::start(&streaming_uploads(&pool)).await;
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

#[tokio::test]
async fn a_timeout_is_retried_only_if_idempotent_and_within_the_budget() {
    let [a, b] = backends().await;
    [&a, &b].iter().for_each(|backend| backend.always(Reply::never()));
    let pool =
        "timeouts: {read: 100ms}, passive_health: {max_fails: 0}, retries: {budget_percent: 1}";
    let gateway = Gateway::with_pool(format!("backends: [{a}, {b}], {pool}")).await;
    assert_eq!(gateway.request(Method::POST, "/").send().await.unwrap().status(), 504);
    assert_eq!(gateway.metric("retries_total").await, Some(0.0));
    let answers = futures::future::join_all((0..30).map(|_| gateway.get("/"))).await;
    assert!(answers.iter().all(|(status, _)| *status == 504));
    assert_eq!(gateway.metric("retries_total").await, Some(10.0));
}

#[tokio::test]
async fn unix_sockets_and_ipv6_serve_and_can_be_drained() {
    let ([a], site) = (backends().await, Site::new());
    let b = Backend::start('B', "[::1]:0".parse().unwrap()).await;
    let (socket, handle) =
        (tokio::net::UnixListener::bind(site.path("a.sock")).unwrap(), a.handler());
    tokio::spawn(async move {
        while let Ok((stream, _)) = socket.accept().await {
            handle(stream);
        }
    });
    let pool = with_pool(format!("backends: ['unix:a.sock', '{b}'], health_check: {{}}"));
    let gateway = site.start(&format!("listeners: [{{address: '[::1]:0'}}]\n{pool}")).await;
    assert_eq!(gateway.shares(4).await, "A2 B2");
    assert_eq!(b.got("/")[0].header("x-forwarded-for"), Some("::1"));
    let drain = format!("backend drain app unix:{}", gateway.site.path("a.sock").display());
    assert_eq!(gateway.cli(&drain).await.0, 0);
    assert_eq!(gateway.shares(2).await, "B2");
}

#[tokio::test]
async fn requests_arrive_unchanged() {
    let [a] = backends().await;
    let gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
    let answers = gateway
        .raw(
            "GET /a%2Fb//c%20d;e?f=%2e%2e/ HTTP/1.1\r\nHost: App.test:81\r\nCookie: a=1; b=2\r\n\r\n\
             POST /chunked HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n\
             GET http://other.test:82/absolute?q HTTP/1.1\r\nHost: other.test:82\r\n\r\n\
             this is no request\r\n\r\n",
        )
        .await;
    let statuses: Vec<_> = answers.split("HTTP/1.1 ").skip(1).map(|answer| &answer[..3]).collect();
    assert_eq!(statuses, ["200", "200", "200", "400"]);
    let first = &a.got("/a%2Fb//c%20d;e?f=%2e%2e/")[0];
    assert_eq!(
        (first.header("host"), first.header("cookie")),
        (Some("App.test:81"), Some("a=1; b=2"))
    );
    assert_eq!(a.got("/chunked")[0].body, b"abc");
    assert_eq!(a.got("/absolute?q")[0].header("host"), Some("other.test:82"));
}

#[tokio::test]
async fn expect_continue_is_answered_and_the_connection_kept() {
    let [a] = backends().await;
    let gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    client
        .write_all(
            b"PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n",
        )
        .await
        .unwrap();
    let mut interim = [0; 12];
    client.read_exact(&mut interim).await.unwrap();
    assert_eq!(&interim, b"HTTP/1.1 100");
    client
        .write_all(b"hiGET /next HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
        .await
        .unwrap();
    let mut answers = String::new();
    client.read_to_string(&mut answers).await.unwrap();
    assert_eq!(answers.matches("HTTP/1.1 200").count(), 2);
    assert_eq!((a.got("/")[0].header("expect"), &*a.got("/")[0].body), (None, &b"hi"[..]));
}

#[tokio::test]
async fn an_http_1_0_client_gets_no_chunks() {
    let [a] = backends().await;
    a.always(Reply::ok().chunks(&["whole"], &Default::default()));
    let gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
    let answer = gateway.raw("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").await;
    assert!(answer.ends_with("\r\n\r\nwhole") && !answer.contains("chunked"), "{answer}");
}
