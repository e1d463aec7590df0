//! Connections between requests: to backends, and from clients.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::harness::*;

#[tokio::test]
async fn connections_are_reused_across_more_backends_than_pingora_would_hold() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    // The fleet takes more descriptors than the usual soft limit leaves.
    let (_, hard) = getrlimit(RLIMIT_NOFILE).unwrap();
    setrlimit(RLIMIT_NOFILE, hard, hard).unwrap();
    let mut fleet = Vec::new();
    for _ in 0..300 {
        fleet.push(Backend::start('A', (own_ip(), 0).into()).await);
    }
    let site = Site::new();
    site.write("app.yaml", "[]");
    let pool =
        with_pool_on_one_thread("discovery: [{type: file, path: app.yaml, allow_empty: true}]");
    let gateway = site.start(&pool).await;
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
async fn a_backend_that_closes_idle_connections_fails_no_request() {
    let listener = tokio::net::TcpListener::bind((own_ip(), 0)).await.unwrap();
    let backend = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let (mut idle_timeout, mut request) = (Duration::from_secs(30), [0; 4096]);
                while let Ok(Ok(1..)) =
                    tokio::time::timeout(idle_timeout, stream.read(&mut request)).await
                {
                    let _ =
                        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nA").await;
                    idle_timeout = Duration::from_millis(20);
                }
            });
        }
    });
    let gateway = Gateway::with_pool(format!("backends: [{backend}]")).await;
    for pause in (15..25).cycle().take(60) {
        assert_eq!(gateway.order(1).await, "A");
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
    assert_eq!(gateway.backend(backend).await["failures"], 0);
}

#[tokio::test]
async fn a_connection_with_an_unfinished_exchange_or_stray_bytes_is_not_reused() {
    let [a] = backends().await;
    a.behave(|request| match &*request.path {
        "/endless" => Reply::ok().chunks(&["first", "second"], &Default::default()),
        "/silent" => Reply::never(),
        // No body may follow a 204, so this backend's is stray.
        "/stray" => Reply::status(204),
        _ => Reply::ok(),
    });
    let gateway = Gateway::start(&with_pool_on_one_thread(format!("backends: [{a}]"))).await;
    for (path, awaited) in [("/endless", "first"), ("/silent", ""), ("/stray", "\r\n\r\n")] {
        let mut client = TcpStream::connect(gateway.address).await.unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n");
        client.write_all(request.as_bytes()).await.unwrap();
        eventually("A has the request", async || a.got(path).len() == 1).await;
        read_until(&mut client, awaited).await;
        drop(client);
        eventually("it has ended", async || gateway.backend(&a).await["in_flight"] == 0).await;
        assert_eq!(gateway.order(1).await, "A");
        assert_eq!(a.got("/").last().unwrap().earlier_on_connection, 0, "after {path}");
    }
    assert_eq!(gateway.metric("retries_total").await, Some(0.0));
}

#[tokio::test]
async fn an_idle_connection_is_closed_after_upstream_idle() {
    let listener = tokio::net::TcpListener::bind((own_ip(), 0)).await.unwrap();
    let backend = listener.local_addr().unwrap();
    let pool = format!("backends: [{backend}], timeouts: {{upstream_idle: 100ms}}");
    let gateway = Gateway::with_pool(pool).await;
    let serve = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        read_until(&mut stream, "\r\n\r\n").await;
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nA").await.unwrap();
        timeout(DEADLINE, stream.read(&mut [0])).await.unwrap().unwrap()
    };
    assert_eq!(tokio::join!(gateway.order(1), serve), ("A".to_owned(), 0));
}

#[tokio::test]
async fn requests_are_answered_wherever_the_clients_writes_divide_them() {
    let [a] = backends().await;
    a.behave(|request| Reply::ok().body(format!("<{}>", request.path)));
    let gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
    let last = "GET /2 HTTP/1.1\r\nHost: a\r\n\r\n";
    for first in [
        "GET /1 HTTP/1.1\r\nHost: a\r\n\r\n".to_owned(),
        format!("GET /1 HTTP/1.1\r\nHost: a\r\nCookie: {}\r\n\r\n", "c".repeat(5_000)),
        "PUT /1 HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi".into(),
        "PUT /1 HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
            .into(),
    ] {
        let mut client = TcpStream::connect(gateway.address).await.unwrap();
        for (early, late) in [0, 1, 9, last.len() - 1, last.len(), 0].map(|at| last.split_at(at)) {
            client.write_all(format!("{first}{early}").as_bytes()).await.unwrap();
            read_until(&mut client, "</1>").await;
            client.write_all(late.as_bytes()).await.unwrap();
            read_until(&mut client, "</2>").await;
        }
    }
}

#[tokio::test]
async fn a_chunk_of_an_upload_reaches_the_backend_in_one_piece() {
    let listener = tokio::net::TcpListener::bind((own_ip(), 0)).await.unwrap();
    let backend = listener.local_addr().unwrap();
    let gateway = Gateway::with_pool(format!("backends: [{backend}]")).await;
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    let head = b"PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
    client.write_all(head).await.unwrap();
    let (mut stream, _) = timeout(DEADLINE, listener.accept()).await.unwrap().unwrap();
    read_until(&mut stream, "\r\n\r\n").await;
    for _ in 0..50 {
        client.write_all(b"3\r\nabc\r\n").await.unwrap();
        let mut piece = Vec::new();
        timeout(DEADLINE, stream.read_buf(&mut piece)).await.unwrap().unwrap();
        assert_eq!(piece, b"3\r\nabc\r\n");
    }
}

#[tokio::test]
async fn chunked_uploads_among_other_requests_cost_no_idle_connection() {
    let [a] = backends().await;
    let gateway = Gateway::start(&streaming_uploads(&with_pool(format!("backends: [{a}]")))).await;
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    let upload =
        "PUT /up HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n";
    for request in ["GET / HTTP/1.1\r\nHost: a\r\n\r\n", upload].repeat(3) {
        client.write_all(request.as_bytes()).await.unwrap();
        read_until(&mut client, "\r\n\r\nA").await;
    }
    let requests = [a.got("/"), a.got("/up")].concat();
    let connections = requests.iter().filter(|request| request.earlier_on_connection == 0).count();
    assert_eq!(connections, 1);
}

#[tokio::test]
async fn a_removed_backends_idle_connection_is_closed() {
    if !has_fast_path() {
        return;
    }
    let ([a], closed) = (backends().await, std::sync::Arc::<tokio::sync::Notify>::default());
    let told = closed.clone();
    let old = serve_raw(move |mut stream| {
        let told = told.clone();
        async move {
            read_until(&mut stream, "\r\n\r\n").await;
            stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
            let _ = stream.read_u8().await;
            told.notify_one();
        }
    })
    .await;
    let gateway =
        Gateway::with_pool(format!("backends: [{old}], timeouts: {{upstream_idle: 1h}}")).await;
    assert_eq!(gateway.get("/").await.0, 204);
    gateway.reload(&with_pool(format!("backends: [{a}]"))).await;
    tokio::time::timeout(DEADLINE, closed.notified()).await.unwrap();
}
