//! A request stops when its client leaves, whatever it is waiting for.

use std::net::SocketAddr;
use std::time::Duration;

use http::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::harness::*;

/// No timeout may end a request in the client's stead.
const PATIENT: &str = "timeouts: {connect: 1h, read: 1h, write: 1h}";

/// An address whose backlog is full, so that a connect to it hangs for as long as the rest is kept.
async fn never_accepting() -> (SocketAddr, (TcpListener, TcpStream)) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((own_ip(), 0).into()).unwrap();
    let listener = socket.listen(0).unwrap();
    let address = listener.local_addr().unwrap();
    (address, (listener, TcpStream::connect(address).await.unwrap()))
}

/// Sends a request to `/` in each way and leaves. The series `waiting` must rise to 1, and
/// fall back again.
async fn assert_each_client_stops_its_request(gateway: &Gateway, waiting: &str) {
    let large = "x".repeat(40_000);
    let requests = [
        "GET / HTTP/1.1\r\nHost: a\r\n\r\n".to_owned(),
        "GET / HTTP/1.1\r\nHost: a\r\n\r\n".repeat(2),
        format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 99999\r\n\r\n{large}"),
        format!("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nfffff\r\n{large}"),
        "GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n".to_owned(),
    ];
    for request in &requests {
        let mut client = TcpStream::connect(gateway.address).await.unwrap();
        client.write_all(request.as_bytes()).await.unwrap();
        gateway.until_metric(waiting, 1.0).await;
        drop(client);
        gateway.until_metric(waiting, 0.0).await;
    }
    let mut client = connect_http2(gateway).await;
    for has_body in [false, true] {
        let length = if has_body { 99_999 } else { 0 };
        let request = Request::post("http://a/").header("content-length", length);
        let (_response, mut body) =
            client.send_request(request.body(()).unwrap(), !has_body).unwrap();
        if has_body {
            body.send_data(large.clone().into(), false).unwrap();
        }
        gateway.until_metric(waiting, 1.0).await;
        body.send_reset(h2::Reason::CANCEL);
        gateway.until_metric(waiting, 0.0).await;
    }
    let count = requests.len() + 2;
    assert_eq!(gateway.log_line(count).await["status"], 499);
    assert_eq!(gateway.metric("backend_failures_total").await, Some(0.0));
    assert_eq!(gateway.metric("retries_total").await, Some(0.0));
}

async fn start(route: &str, pools: &str) -> Gateway {
    let log = "access_log: {path: access.log}";
    let config = format!("{H2C}{log}\nroutes: [{{{route}}}]\npools: {{{pools}}}");
    Gateway::start(&streaming_uploads(&config)).await
}

#[tokio::test]
async fn while_it_connects() {
    let (backend, _kept) = never_accepting().await;
    let gateway = start("pool: app", &format!("app: {{backends: [{backend}], {PATIENT}}}")).await;
    assert_each_client_stops_its_request(&gateway, "backend_in_flight").await;
}

#[tokio::test]
async fn while_it_is_queued() {
    let [a] = backends().await;
    a.always(Reply::never());
    let pool = format!(
        "app: {{backends: [{{address: {a}, max_conns: 1}}], queue: {{timeout: 1h}}, {PATIENT}}}"
    );
    let gateway = start("pool: app", &pool).await;
    let mut first = TcpStream::connect(gateway.address).await.unwrap();
    first.write_all(b"GET /first HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
    gateway.until_metric("backend_in_flight", 1.0).await;
    assert_each_client_stops_its_request(&gateway, "queue_length").await;
}

#[tokio::test]
async fn while_it_waits_for_an_auth_service() {
    let [a] = backends().await;
    a.always(Reply::never());
    let pool = format!("app: {{backends: [{a}], {PATIENT}}}");
    let gateway = start("pool: app, auth: {pool: app, path: /auth}", &pool).await;
    assert_each_client_stops_its_request(&gateway, "backend_in_flight").await;
    assert!(a.got("/").is_empty());
}

#[tokio::test]
async fn while_it_connects_for_a_retry_and_its_mirror_waits() {
    let (refusing, (hanging, _kept), [a]) =
        (unused_address(), never_accepting().await, backends().await);
    a.always(Reply::never());
    let pools = format!(
        "app: {{backends: [{refusing}, {{address: {hanging}, backup: true}}], {PATIENT}}},
         copy: {{backends: [{a}], {PATIENT}}}"
    );
    let gateway = start("pool: app, mirror: {pool: copy}", &pools).await;
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    client.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
    gateway.until_metric("retries_total", 1.0).await;
    gateway.until_metric("backend_in_flight", 2.0).await;
    drop(client);
    gateway.until_metric("backend_in_flight", 0.0).await;
}

#[tokio::test]
async fn while_its_backend_reads_no_more_of_the_upload() {
    const LENGTH: usize = 64 << 20;
    let http1 = serve_raw(async |_socket| std::future::pending().await).await;
    let http2 = serve_http2(async |_request, _respond| std::future::pending().await).await;
    for backend in [format!("backends: [{http1}]"), format!("backends: [{http2}], protocol: http2")]
    {
        let gateway = start("pool: app", &format!("app: {{{backend}, {PATIENT}}}")).await;
        let mut client = TcpStream::connect(gateway.address).await.unwrap();
        let head = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {LENGTH}\r\n\r\n");
        client.write_all(head.as_bytes()).await.unwrap();
        let quiet = Duration::from_millis(300);
        while timeout(quiet, client.write_all(&[0; 64 << 10])).await.is_ok() {}
        gateway.until_metric("backend_in_flight", 1.0).await;
        // A plain close would wait behind the unsent bytes.
        client.set_zero_linger().unwrap();
        drop(client);
        gateway.until_metric("backend_in_flight", 0.0).await;

        let request = Request::post("http://a/").header("content-length", LENGTH).body(()).unwrap();
        let (_response, mut body) =
            connect_http2(&gateway).await.send_request(request, false).unwrap();
        loop {
            body.reserve_capacity(64 << 10);
            let room = timeout(quiet, std::future::poll_fn(|cx| body.poll_capacity(cx))).await;
            let Ok(room) = room else { break };
            body.send_data(vec![0; room.unwrap().unwrap()].into(), false).unwrap();
        }
        gateway.until_metric("backend_in_flight", 1.0).await;
        body.send_reset(h2::Reason::CANCEL);
        gateway.until_metric("backend_in_flight", 0.0).await;
    }
}

#[tokio::test]
async fn a_client_that_only_stops_sending_still_gets_a_file() {
    let site = Site::new();
    site.write("page.txt", "text");
    let gateway = site.start("routes: [{files: {root: .}}]").await;
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    client.write_all(b"GET /page.txt HTTP/1.0\r\n\r\n").await.unwrap();
    client.shutdown().await.unwrap();
    let mut answer = String::new();
    client.read_to_string(&mut answer).await.unwrap();
    assert!(answer.ends_with("\r\n\r\ntext"), "{answer}");
}
