//! Upgrades to any protocol.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

const SWITCH: &str = "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n";

/// Switches before it reads any body, speaks first, and echoes all only once the client has finished.
async fn speak_last(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    assert_contains(&read_until(&mut stream, "\r\n\r\n").await, "Upgrade: SPDY/3.1\r\n");
    stream.write_all(format!("{SWITCH}hello:").as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    let mut all = Vec::new();
    stream.read_to_end(&mut all).await.unwrap();
    stream.write_all(&all).await.unwrap();
    stream.shutdown().await.unwrap();
}

async fn upgrade(gateway: &Gateway, path: &str, rest: &str) -> TcpStream {
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    let head = "HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n";
    client.write_all(format!("POST {path} {head}{rest}").as_bytes()).await.unwrap();
    let head = read_until(&mut client, "\r\n\r\n").await;
    for part in ["HTTP/1.1 101 ", "Connection: Upgrade\r\n", "Upgrade: SPDY/3.1\r\n"] {
        assert_contains(&head, part);
    }
    client
}

#[tokio::test]
async fn a_tunnel_carries_a_body_early_bytes_and_the_answer_to_a_half_close() {
    let site = Site::new();
    Authority::new().issue(&site, "site", &["127.0.0.1"]);
    let acceptor = tls_acceptor(&site, "site", b"http/1.1");
    let plain = serve_raw(speak_last).await;
    let secure = serve_raw(move |socket| {
        let handshake = acceptor.accept(socket);
        async move { speak_last(handshake.await.unwrap()).await }
    })
    .await;
    let gateway = site.start(&format!(
        "access_log: {{path: access.log}}\nroutes: [{{pool: app}}, {{path: /tls, pool: tls}}]
pools: {{app: {{backends: [{plain}]}}, tls: {{backends: [{secure}], tls: {{insecure_skip_verify: true}}}}}}"
    ))
    .await;
    let large = "x".repeat(100_000);
    let mut count = 0;
    for (framing, body) in [
        ("", ""),
        ("Content-Length: 4\r\n", "body"),
        ("Content-Length: 100000\r\n", &large),
        ("Transfer-Encoding: chunked\r\n", "4\r\nbody\r\n0\r\n\r\n"),
    ] {
        for (path, early) in [("/", ""), ("/", "early"), ("/tls", "early")] {
            let mut client = upgrade(&gateway, path, &format!("{framing}\r\n{body}{early}")).await;
            read_until(&mut client, "hello:").await;
            client.write_all(b"late").await.unwrap();
            client.shutdown().await.unwrap();
            let mut echo = String::new();
            client.read_to_string(&mut echo).await.unwrap();
            assert!(echo == format!("{body}{early}late"), "{path} {framing} {early}: {echo:.99}");
            count += 1;
            let line = gateway.log_line(count).await;
            assert_eq!(
                (&line["status"], &line["bytes_sent"]),
                (&101.into(), &(6 + echo.len()).into())
            );
        }
    }
}

#[tokio::test]
async fn the_client_may_go_on_after_the_backend_has_finished() {
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    let backend = serve_raw(move |mut socket| {
        let sender = sender.clone();
        async move {
            read_until(&mut socket, "\r\n\r\n").await;
            socket.write_all(SWITCH.as_bytes()).await.unwrap();
            socket.shutdown().await.unwrap();
            sender.send(read_until(&mut socket, "end").await).unwrap();
        }
    })
    .await;
    let gateway = Gateway::with_pool(format!("backends: [{backend}]")).await;
    let mut client = upgrade(&gateway, "/", "\r\n").await;
    assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
    client.write_all(b"the end").await.unwrap();
    assert_eq!(tokio::time::timeout(DEADLINE, received.recv()).await.unwrap().unwrap(), "the end");
}

#[tokio::test]
async fn an_upgrade_may_be_declined_and_none_leads_to_http_2() {
    let [a] = backends().await;
    a.on("/switch", Reply::status(101).header("Upgrade", "h2c"));
    let gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
    for (path, asked, passed, status) in [
        ("/", "TLS/1.2", Some("TLS/1.2"), " 200 "),
        ("/", "H2C", None, " 200 "),
        ("/switch", "websocket, h2c", Some("websocket"), " 502 "),
    ] {
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\nUpgrade: {asked}\r\n\r\n"
        );
        assert_contains(&gateway.raw(head).await, status);
        assert_eq!(a.got(path).pop().unwrap().header("upgrade"), passed);
    }
}
