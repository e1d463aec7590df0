//! Which driver takes a request, and that nobody can tell.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

async fn taken(gateway: &Gateway, labels: &str) -> f64 {
    gateway.metric(&format!("driver_requests_total{{{labels}")).await.unwrap()
}

#[tokio::test]
async fn the_metric_says_why_a_request_left_the_fast_path_and_a_reload_turns_it_off() {
    let [a] = backends().await;
    let config = |fast_path| {
        format!(
            "server: {{fast_path: {fast_path}}}
routes: [{{pool: app}}]
pools: {{app: {{backends: [{a}]}}}}"
        )
    };
    let gateway = Gateway::start(&config(true)).await;
    for (reason, line, fields) in [
        ("", "PUT / HTTP/1.1", "Host: a\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked"),
        ("http_1_0", "GET / HTTP/1.0", "Host: a"),
        ("target", "GET http://a/ HTTP/1.1", "Host: a"),
        ("headers", "GET / HTTP/1.1", "Host: a\r\nConnection: a"),
        ("upgrade", "GET / HTTP/1.1", "Host: a\r\nUpgrade: h2c"),
        ("connection_auth", "GET / HTTP/1.1", "Host: a\r\nAuthorization: Negotiate a"),
    ] {
        gateway.raw(format!("{line}\r\nConnection: close\r\n{fields}\r\n\r\n0\r\n\r\n")).await;
        let driver = if reason.is_empty() { "fast" } else { "pingora" };
        let labels = format!(r#"driver="{driver}",reason="{reason}"}}"#);
        assert_eq!(taken(&gateway, &labels).await, 1.0, "{reason}");
    }
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    for fast_path in [true, false, true] {
        gateway.reload(&config(fast_path)).await;
        client.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
        let mut answer = Vec::new();
        while !answer.ends_with(b"\r\n\r\nA") {
            answer.push(client.read_u8().await.unwrap());
        }
    }
    assert_eq!(taken(&gateway, r#"driver="fast""#).await, 3.0);
    assert_eq!(taken(&gateway, r#"driver="pingora",reason="disabled""#).await, 1.0);
}

#[tokio::test]
async fn one_connection_passes_between_the_drivers_with_requests_pipelined() {
    let [a] = backends().await;
    a.behave(|request| Reply::ok().body(format!("<{}>", request.body.escape_ascii())));
    let gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
    let pair = "PUT http://a/ HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n\
        PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\ny";
    let last = "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    let answers = gateway.raw(pair.repeat(3) + last).await;
    let bodies: Vec<_> = answers.split(['<', '>']).skip(1).step_by(2).collect();
    assert_eq!(bodies, ["x", "y", "x", "y", "x", "y", ""]);
    let expected = if has_fast_path() { 4.0 } else { 0.0 };
    assert_eq!(taken(&gateway, r#"driver="fast""#).await, expected);
}
