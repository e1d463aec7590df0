//! Connections to HTTP/2 backends, which the requests of many clients share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use http::{Request, Response};
use tokio::sync::Notify;

use crate::harness::*;

/// A backend with the smallest windows. It never reads or answers a request for `/hang`.
struct Http2Backend {
    address: SocketAddr,
    connections: Arc<AtomicUsize>,
    /// Makes the open connections stop reading, without closing them.
    freeze: Arc<Notify>,
}

async fn backend() -> Http2Backend {
    let (connections, freeze) = (Arc::new(AtomicUsize::new(0)), Arc::new(Notify::new()));
    let (count, frozen) = (connections.clone(), freeze.clone());
    let address = serve_raw(move |socket| {
        count.fetch_add(1, Relaxed);
        let frozen = frozen.clone();
        async move {
            let mut connection = h2::server::handshake(socket).await.unwrap();
            let serve = async {
                while let Some(Ok((request, respond))) = connection.accept().await {
                    tokio::spawn(answer(request, respond));
                }
            };
            tokio::select! {
                () = serve => {}
                () = frozen.notified() => {}
            }
            std::future::pending().await
        }
    })
    .await;
    Http2Backend { address, connections, freeze }
}

async fn answer(
    request: Request<h2::RecvStream>,
    mut respond: h2::server::SendResponse<bytes::Bytes>,
) {
    let (head, mut body) = request.into_parts();
    if head.uri.path() == "/hang" {
        let _ = std::future::poll_fn(|cx| respond.poll_reset(cx)).await;
        return;
    }
    while let Some(Ok(piece)) = body.data().await {
        let _ = body.flow_control().release_capacity(piece.len());
    }
    let _ = respond.send_response(Response::new(()), true);
}

async fn start(backend: &Http2Backend, read_timeout: &str) -> Gateway {
    let pool = with_pool_on_one_thread(format!(
        "protocol: http2, backends: [{}], timeouts: {{read: {read_timeout}}}",
        backend.address
    ));
    Gateway::start(&format!("{H2C}{pool}")).await
}

#[tokio::test]
async fn calls_that_time_out_keep_their_connection() {
    let backend = backend().await;
    let gateway = start(&backend, "200ms").await;
    let mut client = connect_http2(&gateway).await;
    for call in 0..10 {
        let has_body = call % 2 == 0;
        let request = Request::post("http://a/hang").header("content-type", "application/grpc");
        let (response, mut body) =
            client.send_request(request.body(()).unwrap(), !has_body).unwrap();
        if has_body {
            body.send_data("call".into(), true).unwrap();
        }
        assert_eq!(response.await.unwrap().headers()["grpc-status"], "4");
        // Keeps the backend from being ejected.
        gateway.until_served().await;
    }
    assert_eq!(gateway.get("/hang").await.0, 504);
    assert_eq!(backend.connections.load(Relaxed), 1);
}

#[tokio::test]
async fn a_connection_that_answers_no_ping_is_replaced() {
    let backend = backend().await;
    let gateway = start(&backend, "200ms").await;
    gateway.until_served().await;
    backend.freeze.notify_waiters();
    assert_eq!(gateway.get("/").await.0, 504);
    gateway.until_served().await;
    assert_eq!(backend.connections.load(Relaxed), 2);
}

#[tokio::test]
async fn an_upload_that_the_backend_does_not_read_holds_up_no_other_request() {
    const LENGTH: usize = 1 << 20;
    for is_declared in [true, false] {
        let backend = backend().await;
        let gateway = start(&backend, "1h").await;
        let mut client = connect_http2(&gateway).await;
        let mut request = Request::post("http://a/hang");
        if is_declared {
            request = request.header("content-length", LENGTH);
        }
        let (_response, mut body) = client.send_request(request.body(()).unwrap(), false).unwrap();
        body.send_data(vec![0; LENGTH].into(), true).unwrap();
        eventually("the upload has a connection", async || backend.connections.load(Relaxed) == 1)
            .await;
        // A request that comes before the upload counts as blocked may still share its connection.
        eventually("a small upload is answered on another connection", async || {
            let post = gateway.request(reqwest::Method::POST, "/").body("small");
            let answer = post.timeout(std::time::Duration::from_secs(1)).send().await;
            answer.is_ok_and(|answer| answer.status() == 200)
                && backend.connections.load(Relaxed) == 2
        })
        .await;
    }
}

#[tokio::test]
async fn checks_and_subrequests_that_keep_no_connection_close_theirs() {
    let (opened, closed) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let counts = (opened.clone(), closed.clone());
    let backend = serve_raw(move |socket| {
        let (opened, closed) = counts.clone();
        async move {
            opened.fetch_add(1, Relaxed);
            let mut connection = h2::server::handshake(socket).await.unwrap();
            while let Some(Ok((request, respond))) = connection.accept().await {
                tokio::spawn(answer(request, respond));
            }
            closed.fetch_add(1, Relaxed);
        }
    })
    .await;
    let gateway = Gateway::start(&format!(
        "routes: [{{respond: {{status: 200}}, auth: {{pool: app, path: /}}}}]
pools: {{app: {{protocol: http2, backends: [{backend}], health_check: {{}}}}}}"
    ))
    .await;
    for _ in 0..3 {
        // No other request may follow a sign-in on its connection.
        assert_eq!(gateway.ask("GET /|Host: a|Authorization: NTLM abcd").await.status, 200);
    }
    assert!(opened.load(Relaxed) >= 4);
    eventually("all have closed", async || closed.load(Relaxed) == opened.load(Relaxed)).await;
}

#[tokio::test]
async fn a_response_that_ends_with_its_head_gains_a_length_only_over_http1() {
    let gateway = start(&backend().await, "1h").await;
    let request = Request::get("http://a/").body(()).unwrap();
    let (response, _) = connect_http2(&gateway).await.send_request(request, true).unwrap();
    let response = response.await.unwrap();
    assert!(response.body().is_end_stream() && !response.headers().contains_key("content-length"));
    assert_contains(&gateway.raw("GET / HTTP/1.0\r\n\r\n").await, "Content-Length: 0\r\n");
}

#[tokio::test]
async fn a_backend_that_answers_as_it_reads_gets_a_long_stream_whole() {
    const LENGTH: usize = 4 << 20;
    // It echoes in small frames, and reads on only once they have left.
    let backend = serve_http2(async |request, mut respond| {
        let mut body = request.into_body();
        let mut echo = respond.send_response(Response::new(()), false).unwrap();
        while let Some(Ok(mut piece)) = body.data().await {
            let length = piece.len();
            while !piece.is_empty() {
                echo.reserve_capacity(piece.len().min(1 << 10));
                while echo.capacity() == 0 {
                    std::future::poll_fn(|cx| echo.poll_capacity(cx)).await.unwrap().unwrap();
                }
                echo.send_data(piece.split_to(echo.capacity().min(piece.len())), false).unwrap();
            }
            body.flow_control().release_capacity(length).unwrap();
        }
        echo.send_data(bytes::Bytes::new(), true).unwrap();
    })
    .await;
    let pool =
        with_pool(format!("protocol: http2, backends: [{backend}], timeouts: {{write: 10s}}"));
    let gateway = Gateway::start(&format!("{H2C}{pool}")).await;
    let http2 = client().http2_prior_knowledge().build().unwrap();
    let response = http2.post(format!("http://{}/", gateway.address)).body(vec![0; LENGTH]).send();
    assert_eq!(response.await.unwrap().bytes().await.unwrap().len(), LENGTH);
}
