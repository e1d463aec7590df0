//! Backends that answer before they have the whole request.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

const UPLOAD_BYTES: usize = 20 << 20;

/// With `/late`, the gateway's writes are blocked by the time of the answer.
async fn refuse(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    if read_until(&mut stream, "\r\n\r\n").await.contains("/late") {
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    stream.write_all(b"HTTP/1.1 403 No\r\nContent-Length: 2\r\n\r\nno").await.unwrap();
    stream.flush().await.unwrap();
    std::future::pending().await
}

#[tokio::test]
async fn a_refusal_reaches_a_client_whose_upload_nobody_reads() {
    let site = Site::new();
    Authority::new().issue(&site, "site", &["127.0.0.1"]);
    let acceptor = tls_acceptor(&site, "site", b"http/1.1");
    let plain = serve_raw(refuse).await;
    let secure = serve_raw(move |socket| {
        let handshake = acceptor.accept(socket);
        async move { refuse(handshake.await.unwrap()).await }
    })
    .await;
    let timeouts = "timeouts: {read: 1h, write: 1h}";
    let gateway = site
        .start(&format!(
            "{H2C}access_log: {{path: access.log}}\nroutes:
  - {{pool: app, buffer: {{request: never}}}}
  - {{path: /tls, pool: tls, buffer: {{request: never}}}}
  - {{path: /late/buffered, pool: app}}
pools:
  app: {{backends: [{plain}], {timeouts}}}
  tls: {{backends: [{secure}], tls: {{insecure_skip_verify: true}}, {timeouts}}}"
        ))
        .await;
    let (body, mut count) = (bytes::Bytes::from(vec![b'x'; UPLOAD_BYTES]), 0);
    for path in ["/tls", "/", "/late", "/late/buffered"] {
        // Like many libraries, it reads only once it has written all.
        let mut socket = TcpStream::connect(gateway.address).await.unwrap();
        let head =
            format!("POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {UPLOAD_BYTES}\r\n\r\n");
        socket.write_all(head.as_bytes()).await.unwrap();
        if path == "/tls" {
            // Under TLS, Pingora must have read the head of the answer before its write blocks.
            socket.peek(&mut [0]).await.unwrap();
        }
        tokio::time::timeout(DEADLINE, socket.write_all(&body)).await.expect(path).unwrap();
        assert_contains(&read_until(&mut socket, "\r\n\r\nno").await, "HTTP/1.1 403 ");

        count += 1;
        if path == "/tls" {
            continue;
        }
        let http2 = client().http2_prior_knowledge().build().unwrap();
        let request = http2.post(format!("http://{}{path}", gateway.address)).body(body.clone());
        let response = request.send().await.expect(path);
        assert_eq!((response.status().as_u16(), &*response.text().await.unwrap()), (403, "no"));
        count += 1;
        let line = gateway.log_line(count).await;
        assert_eq!((&line["status"], line["error"].as_str()), (&403.into(), None), "{path}");
    }
    assert_eq!(gateway.metric("backend_failures_total").await, Some(0.0));
}

#[tokio::test]
async fn after_an_early_success_the_backend_still_gets_all() {
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    let backend = serve_raw(move |mut socket| {
        let sender = sender.clone();
        async move {
            read_until(&mut socket, "\r\n\r\n").await;
            socket.write_all(b"HTTP/1.1 202 Later\r\nContent-Length: 2\r\n\r\nok").await.unwrap();
            sender.send(socket.read_exact(&mut vec![0; UPLOAD_BYTES]).await.is_ok()).unwrap();
        }
    })
    .await;
    let pool = with_pool(format!("backends: [{backend}]"));
    let gateway = Gateway::start(&streaming_uploads(&pool)).await;
    let mut socket = TcpStream::connect(gateway.address).await.unwrap();
    let head = format!("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {UPLOAD_BYTES}\r\n\r\n");
    socket.write_all(head.as_bytes()).await.unwrap();
    assert_contains(&read_until(&mut socket, "\r\n\r\nok").await, " 202 ");
    socket.write_all(&vec![0; UPLOAD_BYTES]).await.unwrap();
    assert_eq!(received.recv().await, Some(true));
}

#[tokio::test]
async fn an_upload_that_stalls_after_the_answer_frees_its_backend() {
    for (status, read_timeout) in [(200, "300ms"), (403, "1h")] {
        let backend = serve_raw(move |mut socket| async move {
            read_until(&mut socket, "\r\n\r\n").await;
            let answer = format!("HTTP/1.1 {status} X\r\nContent-Length: 2\r\n\r\nok");
            socket.write_all(answer.as_bytes()).await.unwrap();
            std::future::pending().await
        })
        .await;
        let pool = with_pool(format!("backends: [{backend}], timeouts: {{read: {read_timeout}}}"));
        let gateway = Gateway::start(&streaming_uploads(&format!("{H2C}{pool}"))).await;
        let request =
            http::Request::post("http://a/").header("content-length", 9).body(()).unwrap();
        let mut client = connect_http2(&gateway).await;
        let (response, _upload) = client.send_request(request, false).unwrap();
        let response = response.await.unwrap();
        assert_eq!(response.status(), status);
        eventually("the lease ends", async || gateway.backend(backend).await["in_flight"] == 0)
            .await;
        assert_eq!(gateway.backend(backend).await["failures"], 0);
    }
}

#[tokio::test]
async fn a_part_of_a_response_of_known_length_is_not_held_back() {
    let backend = serve_raw(async |mut socket| {
        let stays = read_until(&mut socket, "\r\n\r\n").await.contains("/stays");
        socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nhello").await.unwrap();
        if stays {
            std::future::pending().await
        }
    })
    .await;
    let gateway = Gateway::with_pool(format!("backends: [{backend}]")).await;
    for path in ["/stays", "/dies"] {
        let mut socket = TcpStream::connect(gateway.address).await.unwrap();
        socket
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes())
            .await
            .unwrap();
        assert_contains(&read_until(&mut socket, "hello").await, " 200 ");
    }
}

#[tokio::test]
async fn an_answer_is_passed_on_by_the_time_that_a_blocked_upload_times_out() {
    let http1 = serve_raw(async |mut socket| {
        read_until(&mut socket, "\r\n\r\n").await;
        tokio::time::sleep(Duration::from_millis(300)).await;
        socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.unwrap();
        std::future::pending().await
    })
    .await;
    let http2 = serve_http2(async |_unread, mut respond| {
        tokio::time::sleep(Duration::from_millis(300)).await;
        let _open = respond.send_response(http::Response::new(()), true).unwrap();
        std::future::pending().await
    })
    .await;
    for (protocol, backend) in [("http1", http1), ("http2", http2)] {
        let pool = format!("protocol: {protocol}, backends: [{backend}], timeouts: {{write: 2s}}");
        let gateway = Gateway::start(&streaming_uploads(&with_pool(pool))).await;
        let (mut reader, mut writer) =
            TcpStream::connect(gateway.address).await.unwrap().into_split();
        let head = format!(
            "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n{UPLOAD_BYTES:x}\r\n"
        );
        let upload = [head.into_bytes(), vec![0; UPLOAD_BYTES]].concat();
        tokio::spawn(async move { (writer.write_all(&upload).await, writer) });
        assert_contains(&read_until(&mut reader, "\r\n\r\n").await, "HTTP/1.1 200 ");
    }
}
