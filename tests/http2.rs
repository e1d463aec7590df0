//! HTTP/2 and gRPC.

use bytes::Bytes;
use futures::StreamExt;
use h2::client::SendRequest;
use http::Request;
use nix::sys::signal::Signal;
use tonic::transport::server::{Server, TcpIncoming};
use tonic_health::ServingStatus;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::harness::*;

const H2C: &str = "listeners: [{address: 127.0.0.1:0, h2c: true}]\n";

async fn connect(gateway: &Gateway) -> SendRequest<Bytes> {
    let socket = tokio::net::TcpStream::connect(gateway.address).await.unwrap();
    let (client, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    client
}

/// An HTTP/2 backend that lets `answer` deal with each stream.
async fn serve_h2(
    answer: impl Fn(h2::server::SendResponse<Bytes>) + Send + Clone + 'static,
) -> std::net::SocketAddr {
    let listener = tokio::net::TcpListener::bind((own_ip(), 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let answer = answer.clone();
            tokio::spawn(async move {
                let mut connection = h2::server::handshake(stream).await.unwrap();
                while let Some(Ok((_, respond))) = connection.accept().await {
                    answer(respond);
                }
            });
        }
    });
    address
}

#[tokio::test]
async fn both_versions_match_a_host_and_cookies_are_joined() {
    let [a] = backends().await;
    a.always(Reply::ok().header("Set-Cookie", "a=1").header("Set-Cookie", "b=2"));
    let gateway = Gateway::start(&format!(
        "{H2C}routes: [{{host: app.test, pool: app}}]\npools: {{app: {{backends: [{a}]}}}}"
    ))
    .await;
    assert_contains(&gateway.raw("GET /1 HTTP/1.0\r\nHost: APP.test:8443\r\n\r\n").await, " 200 ");
    assert_contains(&gateway.raw("GET / HTTP/1.0\r\n\r\n").await, " 404 ");

    let request =
        Request::get("http://app.test:8443/2").header("cookie", "a=1").header("cookie", "b=2");
    let (response, _) =
        connect(&gateway).await.send_request(request.body(()).unwrap(), true).unwrap();
    assert_eq!(response.await.unwrap().headers().get_all("set-cookie").iter().count(), 2);
    let seen = &a.got("/2")[0];
    assert_eq!(
        (seen.header("host"), seen.header("cookie")),
        (Some("app.test:8443"), Some("a=1; b=2"))
    );
    assert_eq!(seen.head.to_lowercase().matches("\nhost:").count(), 1);
}

#[tokio::test]
async fn an_upload_that_ends_in_an_empty_frame_leaves_the_connection_usable() {
    let [a] = backends().await;
    let gateway = Gateway::start(&format!("{H2C}{}", with_pool(format!("backends: [{a}]")))).await;
    let mut client = connect(&gateway).await;
    for _ in 0..5 {
        let (response, mut body) =
            client.send_request(Request::post("http://a/").body(()).unwrap(), false).unwrap();
        body.send_data(Bytes::from("once"), false).unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        body.send_data(Bytes::new(), true).unwrap();
        assert_eq!(response.await.unwrap().status(), 200);
    }
    let seen = a.got("/");
    assert!(seen.iter().all(|request| request.body == b"once"));
    assert!(seen.len() == 5 && seen.iter().any(|request| request.earlier_on_connection > 0));
}

#[tokio::test]
async fn trailers_pass_without_the_load_report_and_a_refused_stream_is_repeated() {
    let refusing = serve_h2(|mut respond| respond.send_reset(h2::Reason::REFUSED_STREAM)).await;
    let answering = serve_h2(|mut respond| {
        let fields = [("grpc-status", "0"), ("endpoint-load-metrics-bin", "CeF6FK5H4do/")];
        let trailers = fields.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let mut body = respond.send_response(http::Response::new(()), false).unwrap();
        body.send_trailers(trailers.into_iter().collect()).unwrap();
    })
    .await;
    let pool = with_pool(format!("protocol: http2, backends: [{refusing}, {answering}]"));
    let gateway = Gateway::start(&format!("{H2C}{pool}")).await;
    let mut client = connect(&gateway).await;
    for _ in 0..4 {
        let (response, _) =
            client.send_request(Request::post("http://a/").body(()).unwrap(), true).unwrap();
        let trailers = response.await.unwrap().into_body().trailers().await.unwrap().unwrap();
        assert_eq!(trailers.keys().collect::<Vec<_>>(), ["grpc-status"]);
    }
    assert_eq!(gateway.metric("retries_total").await, Some(2.0));
}

#[tokio::test]
async fn a_real_grpc_client_streams_from_a_real_server_across_a_drain() {
    let (reporter, service) = tonic_health::server::health_reporter();
    reporter.set_service_status("cart", ServingStatus::Serving).await;
    let incoming = TcpIncoming::bind((own_ip(), 0).into()).unwrap();
    let pool =
        with_pool(format!("protocol: http2, backends: [{}]", incoming.local_addr().unwrap()));
    tokio::spawn(Server::builder().add_service(service).serve_with_incoming(incoming));
    let mut gateway = Gateway::start(&format!("{H2C}{pool}")).await;
    let endpoint = tonic::transport::Endpoint::from_shared(format!("http://{}", gateway.address));
    let mut client = HealthClient::new(endpoint.unwrap().connect().await.unwrap());
    let about = |service: &str| HealthCheckRequest { service: service.into() };

    assert_eq!(client.check(about("cart")).await.unwrap().into_inner().status, 1);
    assert_eq!(client.check(about("other")).await.unwrap_err().code(), tonic::Code::NotFound);
    let mut updates = client.watch(about("cart")).await.unwrap().into_inner();
    assert_eq!(updates.next().await.unwrap().unwrap().status, 1);
    gateway.process.signal(Signal::SIGTERM);
    gateway.until_logged("draining").await;
    reporter.set_service_status("cart", ServingStatus::NotServing).await;
    assert_eq!(updates.next().await.unwrap().unwrap().status, 2);
    drop(updates);
    assert!(gateway.process.exit().await.success());
    assert_contains(&gateway.process.output(), "drained");
}

#[tokio::test]
async fn slow_readers_stall_no_other_stream_and_http_1_0_gets_no_chunks() {
    let size = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(40 << 20));
    let next_size = size.clone();
    let backend = serve_h2(move |mut respond| {
        let body = vec![b'x'; next_size.load(std::sync::atomic::Ordering::Relaxed)];
        respond
            .send_response(http::Response::new(()), false)
            .unwrap()
            .send_data(body.into(), true)
            .unwrap();
    })
    .await;
    let gateway = Gateway::with_pool(format!("protocol: http2, backends: [{backend}]")).await;
    let mut unread = Vec::new();
    for _ in 0..3 {
        unread.push(gateway.request(reqwest::Method::GET, "/").send().await.unwrap());
    }
    // Time for the unread bodies to fill every buffer on their way.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    size.store(2, std::sync::atomic::Ordering::Relaxed);
    let answer = gateway.raw("GET / HTTP/1.0\r\n\r\n").await;
    assert!(answer.ends_with("\r\n\r\nxx"), "{answer}");
}

#[tokio::test]
async fn a_client_that_gives_no_window_makes_room_at_the_cap() {
    let [a] = backends().await;
    a.on("/large", Reply::ok().body("x".repeat(1 << 20)));
    let server = "server: {max_connections: 1, client_timeouts: {head: 1s, write: 1h}}";
    let gateway =
        Gateway::start(&format!("{H2C}{server}\n{}", with_pool(format!("backends: [{a}]")))).await;
    let mut client = connect(&gateway).await;
    let (response, _) =
        client.send_request(Request::get("http://a/large").body(()).unwrap(), true).unwrap();
    let _unread = response.await.unwrap();
    eventually("another client is served", async || {
        gateway.request(reqwest::Method::GET, "/").send().await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_drain_waits_for_a_client_that_has_yet_to_read_its_response() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let [a] = backends().await;
    a.always(Reply::ok().body("x".repeat(60_000) + "end"));
    let mut gateway =
        Gateway::start(&format!("{H2C}{}", with_pool(format!("backends: [{a}]")))).await;
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4_096).unwrap();
    let mut socket = socket.connect(gateway.address).await.unwrap();
    // The preface, empty SETTINGS, and HEADERS for GET http://a/.
    let request = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\0\x06\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01a";
    socket.write_all(request).await.unwrap();
    eventually("A has answered", async || !a.got("/").is_empty()).await;
    gateway.process.signal(Signal::SIGTERM);
    // Longer than an idle connection lasts in a drain. Then a WINDOW_UPDATE, as a reader sends.
    tokio::time::sleep(std::time::Duration::from_millis(1_200)).await;
    socket.write_all(b"\0\0\x04\x08\0\0\0\0\0\0\0\x10\0").await.unwrap();
    let mut received = Vec::new();
    socket.read_to_end(&mut received).await.unwrap();
    assert!(received.windows(4).any(|bytes| bytes == b"xend"));
    drop(socket);
    assert!(gateway.process.exit().await.success());
}
