//! Responses that are held for a client that is slower than its backend.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use nix::sys::signal::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::harness::*;

/// More than the sockets on the way can hold.
const LENGTH: usize = 20_000_000;
const OVERFLOWS: &str = r#"buffer_overflows_total{direction="response"}"#;

/// Asks for a download, and reads only its head.
async fn begin(gateway: &Gateway) -> TcpStream {
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    client.write_all(b"GET /large HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").await.unwrap();
    assert_contains(&read_until(&mut client, "\r\n\r\n").await, "HTTP/1.1 200");
    client
}

async fn assert_rest_is(mut client: TcpStream, expected: &str) {
    let mut body = Vec::new();
    client.read_to_end(&mut body).await.unwrap();
    assert!(body == expected.as_bytes(), "{} bytes of {}", body.len(), expected.len());
}

async fn until_free(gateway: &Gateway, backend: impl std::fmt::Display) {
    eventually("the backend is free", async || gateway.backend(&backend).await["in_flight"] == 0)
        .await;
}

#[tokio::test]
async fn a_slow_download_frees_its_backend_and_is_waited_for_by_a_drain() {
    let ([a], body) = (backends().await, numbered_text(LENGTH));
    a.on("/large", Reply::ok().body(&body));
    let pool = with_pool_on_one_thread(format!("backends: [{{address: {a}, max_conns: 1}}]"));
    let mut gateway = Gateway::start(&format!("access_log: {{path: access.log}}\n{pool}")).await;
    let client = begin(&gateway).await;
    until_free(&gateway, &a).await;
    assert!(gateway.metric(r#"buffered_bytes{place="disk"}"#).await.unwrap() > 10e6);
    assert!(gateway.metric(r#"buffered_bytes{place="memory"}"#).await.unwrap() < 1e6);
    assert_eq!(gateway.get("/other").await, (200, "A".into()));
    assert_eq!(a.got("/other")[0].earlier_on_connection, 1);

    gateway.process.signal(Signal::SIGTERM);
    eventually("it stops listening", async || TcpStream::connect(gateway.address).await.is_err())
        .await;
    assert_rest_is(client, &body).await;
    assert!(gateway.process.exit().await.success());
    assert_eq!(gateway.log_line(2).await["bytes_sent"], LENGTH);
}

#[tokio::test]
async fn streams_and_routes_that_never_buffer_keep_the_clients_pace() {
    let ([a], body) = (backends().await, numbered_text(LENGTH));
    for (setting, name, value, is_held) in [
        ("never", "Content-Type", "text/plain", false),
        ("auto", "Content-Type", "text/event-stream", false),
        ("auto", "X-Accel-Buffering", "no", false),
        ("always", "X-Accel-Buffering", "no", true),
    ] {
        a.on("/large", Reply::ok().header(name, value).body(&body));
        let gateway = Gateway::start(&format!(
            "routes: [{{pool: app, buffer: {{response: {setting}}}}}]\npools: {{app: {{backends: [{a}]}}}}"
        ))
        .await;
        let client = begin(&gateway).await;
        if is_held {
            until_free(&gateway, &a).await;
        } else {
            tokio::time::sleep(Duration::from_millis(300)).await;
            assert_eq!(gateway.backend(&a).await["in_flight"], 1);
            assert_eq!(gateway.metric("buffered_bytes").await, Some(0.0));
        }
        assert_rest_is(client, &body).await;
        assert_eq!(gateway.metric(OVERFLOWS).await, Some(0.0));
    }
}

#[tokio::test]
async fn each_piece_reaches_a_client_that_keeps_up_before_the_next_has_come() {
    let ([a], pace) = (backends().await, Arc::new(Notify::new()));
    a.on("/large", Reply::ok().chunks(&["one", "two", "three"], &pace));
    let gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
    let mut client = begin(&gateway).await;
    for piece in ["one", "two", "three"] {
        read_until(&mut client, piece).await;
        pace.notify_one();
    }
}

#[tokio::test]
async fn a_response_with_no_room_is_streamed_and_counted() {
    let ([a], body) = (backends().await, numbered_text(LENGTH));
    a.on("/large", Reply::ok().body(&body));
    for buffers in ["per_body: 2MB", "disk: 2MB", "memory: 0, disk: 0", "directory: missing"] {
        let pool = with_pool(format!("backends: [{a}], timeouts: {{read: 200ms}}"));
        let gateway = Gateway::start(&format!("server: {{buffers: {{{buffers}}}}}\n{pool}")).await;
        let client = begin(&gateway).await;
        gateway.until_metric(OVERFLOWS, 1.0).await;
        // The backend is not blamed for the client's silence.
        tokio::time::sleep(Duration::from_millis(300)).await;
        assert_eq!(gateway.backend(&a).await["in_flight"], 1);
        assert!(gateway.metric("buffered_bytes").await.unwrap() < 2.3e6, "{buffers}");
        assert_rest_is(client, &body).await;
        assert_eq!(gateway.metric(OVERFLOWS).await, Some(1.0));
        gateway.until_metric("buffered_bytes", 0.0).await;
    }
}

#[tokio::test]
async fn a_response_that_breaks_off_is_delivered_as_far_as_it_came() {
    let ([a], body) = (backends().await, numbered_text(LENGTH));
    a.on("/large", Reply::ok().body(&body).cut_short());
    let gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
    let client = begin(&gateway).await;
    until_free(&gateway, &a).await;
    assert_rest_is(client, &body).await;
}

#[tokio::test]
async fn a_client_that_leaves_or_takes_nothing_gives_its_room_back() {
    let [a] = backends().await;
    a.on("/large", Reply::ok().body(numbered_text(LENGTH)));
    for (server, pool) in
        [("", ""), ("client_timeouts: {write: 2s}", ""), ("", "timeouts: {total: 2s}")]
    {
        let file = with_pool(format!("backends: [{a}], {pool}"));
        let gateway = Gateway::start(&format!("server: {{{server}}}\n{file}")).await;
        let client = begin(&gateway).await;
        eventually("it is held", async || gateway.metric("buffered_bytes").await > Some(0.0)).await;
        let _silent = (!server.is_empty() || !pool.is_empty()).then_some(client);
        gateway.until_metric("requests_in_flight", 0.0).await;
        gateway.until_metric("buffered_bytes", 0.0).await;
        assert_eq!(gateway.metric("backend_failures_total").await, Some(0.0));
    }
}

#[tokio::test]
async fn a_held_response_over_http2_ends_with_its_trailers() {
    let body = Bytes::from(numbered_text(3_000_000));
    let sent = body.clone();
    let backend = serve_http2(move |_, mut respond| {
        let mut stream = respond.send_response(Response::new(()), false).unwrap();
        stream.send_data(sent.clone(), false).unwrap();
        let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 7.into())]);
        stream.send_trailers(trailers).unwrap();
        async {}
    })
    .await;
    let pool = with_pool(format!("protocol: http2, backends: [{backend}]"));
    let gateway = Gateway::start(&format!("{H2C}{pool}")).await;
    let request = Request::get("http://a/").body(()).unwrap();
    let (response, _) = connect_http2(&gateway).await.send_request(request, true).unwrap();
    let mut stream = response.await.unwrap().into_body();
    until_free(&gateway, backend).await;

    let mut received = Vec::new();
    while let Some(piece) = stream.data().await.transpose().unwrap() {
        stream.flow_control().release_capacity(piece.len()).unwrap();
        received.extend_from_slice(&piece);
    }
    assert!(received == body);
    assert_eq!(stream.trailers().await.unwrap().unwrap()["x-sum"], "7");
}
