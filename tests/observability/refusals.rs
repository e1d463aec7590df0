//! Every refusal is in the access log and the metrics, with its cause.

use nix::sys::signal::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::harness::*;

async fn start(server: &str, backend: &Backend) -> Gateway {
    Gateway::start(&format!(
        "{H2C}server: {{{server}}}\naccess_log: {{path: access.log}}
routes:
  - {{path: /a, pool: app, max_body_size: 5}}
  - {{path: /h2, pool: h2}}
  - {{path: /none, pool: none}}
pools:
  app: {{backends: [{backend}]}}
  h2: {{backends: [{backend}], protocol: http2}}
  none: {{backends: [{{address: {backend}, down: true}}]}}"
    ))
    .await
}

async fn refusals(gateway: &Gateway, cause: &str) -> f64 {
    gateway.metric(&format!("refusals_total{{cause=\"{cause}\"")).await.unwrap()
}

#[tokio::test]
async fn each_refusal_has_a_status_a_line_and_a_count() {
    let [a] = backends().await;
    let gateway = start("max_header_size: 16KiB, client_timeouts: {read: 300ms}", &a).await;
    let (large, many) = (format!("X: {}", "x".repeat(99_000)), ["X: x"; 257].join("\r\n"));
    let chunked = "Host: a\r\nTransfer-Encoding: chunked\r\n\r\n";
    let cases = [
        ("\x16\x03\x01", "", 400, "malformed"),
        ("GET /a b HTTP/1.1", "Host: a", 400, "malformed"),
        ("GET /a HTTP/1.1", "Host a", 400, "malformed"),
        ("PUT /a HTTP/1.1", &format!("{chunked}x"), 400, "malformed"),
        ("GET /a HTTP/1.1", "Host: a\r\nConnection: Host", 400, "malformed"),
        ("GET /a HTTP/1.1", &large, 431, "head_too_large"),
        ("GET /a HTTP/1.1", &many, 431, "head_too_large"),
        ("GET a HTTP/1.1", "Host: a", 400, "target"),
        ("GET /a HTTP/1.1", "X: x", 400, "host"),
        ("GET /h2 HTTP/1.1", "Host: a b", 400, "host"),
        ("PUT /a HTTP/1.1", "Host: a\r\nContent-Length: x", 400, "framing"),
        ("PUT /a HTTP/1.1", "Host: a\r\nTransfer-Encoding: gzip, chunked", 501, "transfer_coding"),
        ("CONNECT a:1 HTTP/1.1", "Host: a:1", 405, "connect"),
        ("GET /a/..%2F HTTP/1.1", "Host: a", 400, "ambiguous_path"),
        ("GET / HTTP/1.1", "Host: a", 404, "no_route"),
        ("PUT /a HTTP/1.1", "Host: a\r\nContent-Length: 6", 413, "body_too_large"),
        ("PUT /a HTTP/1.1", &format!("{chunked}6\r\nabcdef\r\n0"), 413, "body_too_large"),
        ("PUT /a HTTP/1.1", "Host: a\r\nContent-Length: 5", 408, "body_timeout"),
        ("GET /none HTTP/1.1", "Host: a", 503, "no_backend"),
    ];
    for (index, (line, fields, status, cause)) in cases.into_iter().enumerate() {
        let before = refusals(&gateway, cause).await;
        let answer = gateway.raw(format!("{line}\r\nConnection: close\r\n{fields}\r\n\r\n")).await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status} ")),
            "{line} {fields:.40}: {answer}"
        );
        let logged = gateway.log_line(index + 1).await;
        assert!(logged["status"] == status && logged["error"].is_string(), "{logged}");
        assert_eq!(refusals(&gateway, cause).await, before + 1.0, "{logged}");
    }
    let request = http::Request::get("http://a/a").header("host", "b").body(()).unwrap();
    let (response, _) = connect_http2(&gateway).await.send_request(request, true).unwrap();
    assert_eq!(response.await.unwrap().status(), 400);
    assert_eq!(gateway.log_line(cases.len() + 1).await["protocol"], "HTTP/2.0");
    assert_eq!(gateway.metric("requests_total").await, Some(cases.len() as f64 + 1.0));

    gateway.raw("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\0\0\0\0\0\0").await;
    eventually("it is counted", async || refusals(&gateway, "http2").await == 1.0).await;
}

#[tokio::test]
async fn a_head_that_never_ends_is_recorded_but_an_unused_connection_is_not() {
    let [a] = backends().await;
    let gateway = start("client_timeouts: {head: 300ms}", &a).await;
    assert_eq!(gateway.raw("\r\n").await, "");
    gateway.raw("GET /a?secret HTTP/1.1\r\nHo").await;
    let logged = gateway.log_line(1).await;
    assert_eq!((&logged["status"], &logged["path"]), (&408.into(), &"/a".into()));
    TcpStream::connect(gateway.address).await.unwrap().write_all(b"GE").await.unwrap();
    assert_eq!(gateway.log_line(2).await["status"], 400);
    assert_eq!(
        [refusals(&gateway, "head_timeout").await, refusals(&gateway, "head_cut").await],
        [1.0; 2]
    );
}

#[tokio::test]
async fn a_request_that_the_gateway_cuts_off_is_recorded() {
    let [a] = backends().await;
    a.always(Reply::never());
    let server = "max_connections: 1, drain_timeout: 100ms, client_timeouts: {head: 200ms}";
    let mut gateway = start(server, &a).await;
    let mut slow = TcpStream::connect(gateway.address).await.unwrap();
    slow.write_all(b"PUT /a HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\n").await.unwrap();
    gateway.until_metric("requests_in_flight", 1.0).await;
    let mut others = Vec::new();
    eventually("another client takes its place", async || {
        let mut other = TcpStream::connect(gateway.address).await.unwrap();
        let _ = other.write_all(b"GET /a HTTP/1.1\r\nHost: a\r\n\r\n").await;
        others.push(other);
        !a.got("/a").is_empty()
    })
    .await;
    assert_eq!(gateway.log_line(1).await["method"], "PUT");
    assert_eq!(refusals(&gateway, "cut_off").await, 1.0);
    gateway.process.signal(Signal::SIGTERM);
    gateway.process.exit().await;
    assert_contains(gateway.log_line(2).await["error"].as_str().unwrap(), "drain_timeout");
}
