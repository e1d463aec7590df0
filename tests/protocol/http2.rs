//! HTTP/2 and gRPC.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use http::Request;
use nix::sys::signal::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::transport::server::{Server, TcpIncoming};
use tonic_health::ServingStatus;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::harness::*;

/// Of a client that streams.
const PACE: Duration = Duration::from_millis(250);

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
        connect_http2(&gateway).await.send_request(request.body(()).unwrap(), true).unwrap();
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
    let mut client = connect_http2(&gateway).await;
    for round in 1..=5 {
        let (response, mut body) =
            client.send_request(Request::post("http://a/").body(()).unwrap(), false).unwrap();
        body.send_data(Bytes::from("once"), false).unwrap();
        eventually("the request is on its way", async || {
            gateway.metric("backend_requests_total").await == Some(round.into())
        })
        .await;
        body.send_data(Bytes::new(), true).unwrap();
        assert_eq!(response.await.unwrap().status(), 200);
    }
    let seen = a.got("/");
    assert!(seen.iter().all(|request| request.body == b"once"));
    assert!(seen.len() == 5 && seen.iter().any(|request| request.earlier_on_connection > 0));
}

#[tokio::test]
async fn trailers_pass_without_the_load_report_and_a_refused_stream_is_repeated() {
    let refusing =
        serve_http2(async |_, mut respond| respond.send_reset(h2::Reason::REFUSED_STREAM)).await;
    let answering = serve_http2(async |_, mut respond| {
        let fields = [("grpc-status", "0"), ("endpoint-load-metrics-bin", "CeF6FK5H4do/")];
        let trailers = fields.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let mut body = respond.send_response(http::Response::new(()), false).unwrap();
        body.send_trailers(trailers.into_iter().collect()).unwrap();
    })
    .await;
    let pool = with_pool(format!("protocol: http2, backends: [{refusing}, {answering}]"));
    let gateway = Gateway::start(&format!("{H2C}{pool}")).await;
    let mut client = connect_http2(&gateway).await;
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
    let sent = Arc::new(AtomicUsize::new(0));
    let counted = sent.clone();
    let backend = serve_http2(move |request, mut respond| {
        let sent = counted.clone();
        async move {
            let mut body = respond.send_response(http::Response::new(()), false).unwrap();
            if request.uri().path() != "/endless" {
                return body.send_data("xx".into(), true).unwrap();
            }
            body.reserve_capacity(1 << 30);
            while let Some(Ok(room)) = poll_fn(|cx| body.poll_capacity(cx)).await {
                body.send_data(vec![b'x'; room].into(), false).unwrap();
                sent.fetch_add(room, Relaxed);
            }
        }
    })
    .await;
    let pool = with_pool_on_one_thread(format!("protocol: http2, backends: [{backend}]"));
    let gateway =
        Gateway::start(&pool.replace("{pool:", "{buffer: {response: never}, pool:")).await;
    let mut unread = Vec::new();
    for _ in 0..3 {
        unread.push(gateway.request(reqwest::Method::GET, "/endless").send().await.unwrap());
    }
    // The unread bodies have filled every buffer on their way once they stand still while the same
    // thread and the same connection serve one request after another.
    let mut served_meanwhile = 0;
    let mut sent_before = 0;
    eventually("requests pass the stalled streams", async || {
        let answer = gateway.raw("GET / HTTP/1.0\r\n\r\n").await;
        assert!(answer.ends_with("\r\n\r\nxx"), "{answer}");
        let sent = sent.load(Relaxed);
        served_meanwhile = if sent > 0 && sent == sent_before { served_meanwhile + 1 } else { 0 };
        sent_before = sent;
        served_meanwhile == 20
    })
    .await;
    let in_flight = async || gateway.backend(backend).await["in_flight"].clone();
    eventually("only the stalled streams are left", async || in_flight().await == 3).await;
}

#[tokio::test]
async fn a_client_that_gives_no_window_makes_room_at_the_cap() {
    let [a] = backends().await;
    a.on("/large", Reply::ok().body("x".repeat(1 << 20)));
    let server = "server: {max_connections: 1, client_timeouts: {head: 1s, write: 1h}}";
    let gateway =
        Gateway::start(&format!("{H2C}{server}\n{}", with_pool(format!("backends: [{a}]")))).await;
    let mut client = connect_http2(&gateway).await;
    let (response, _) =
        client.send_request(Request::get("http://a/large").body(()).unwrap(), true).unwrap();
    let _unread = response.await.unwrap();
    gateway.until_served().await;
}

#[tokio::test]
async fn a_drain_waits_for_a_client_that_has_yet_to_read_its_response() {
    let [a] = backends().await;
    a.always(Reply::ok().body("x".repeat(60_000) + "end"));
    let pool = with_pool_on_one_thread(format!("backends: [{a}]"));
    let mut gateway = Gateway::start(&format!("{H2C}{pool}")).await;
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4_096).unwrap();
    let mut socket = socket.connect(gateway.address).await.unwrap();
    // The preface, empty SETTINGS, and HEADERS for GET http://a/.
    let request = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\0\x06\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01a";
    socket.write_all(request).await.unwrap();
    eventually("A has the request", async || !a.got("/").is_empty()).await;
    eventually("A has answered", async || gateway.backend(&a).await["in_flight"] == 0).await;
    // This connection falls idle after the reader's, so the drain comes to the reader's first.
    let mut idle = TcpStream::connect(gateway.address).await.unwrap();
    gateway.process.signal(Signal::SIGTERM);
    assert_eq!(tokio::time::timeout(DEADLINE, idle.read(&mut [0])).await.unwrap().unwrap(), 0);
    drop(idle);
    assert!(!gateway.process.has_exited());
    // A WINDOW_UPDATE, as a reader sends.
    socket.write_all(b"\0\0\x04\x08\0\0\0\0\0\0\0\x10\0").await.unwrap();
    let mut received = Vec::new();
    socket.read_to_end(&mut received).await.unwrap();
    assert!(received.windows(4).any(|bytes| bytes == b"xend"));
    drop(socket);
    assert!(gateway.process.exit().await.success());
}

#[tokio::test]
async fn progress_either_way_keeps_a_stream_alive_and_silence_ends_it() {
    let backend = serve_http2(async |request, mut respond| {
        let (head, mut body) = request.into_parts();
        while let Some(Ok(_)) = body.data().await {}
        if head.uri.path() == "/hang" {
            std::future::pending::<()>().await;
        }
        let _ = respond.send_response(http::Response::new(()), true);
    })
    .await;
    let pool = with_pool(format!("protocol: http2, backends: [{backend}], timeouts: {{read: 1s}}"));
    let gateway = Gateway::start(&format!("{H2C}{pool}")).await;
    let client = connect_http2(&gateway).await;
    let over_http2 = async |path, pieces, ends| {
        let request = Request::post(format!("http://a{path}")).body(()).unwrap();
        let (response, mut body) = client.clone().send_request(request, false).unwrap();
        for _ in 0..pieces {
            body.send_data("x".into(), false).unwrap();
            tokio::time::sleep(PACE).await;
        }
        body.send_data("x".into(), ends).unwrap();
        response.await.unwrap().status().as_u16()
    };
    let over_http1 = async |path, pieces, ends| {
        let mut socket = TcpStream::connect(gateway.address).await.unwrap();
        let head = format!("POST {path} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");
        socket.write_all(head.as_bytes()).await.unwrap();
        for _ in 0..pieces {
            socket.write_all(b"1\r\nx\r\n").await.unwrap();
            tokio::time::sleep(PACE).await;
        }
        socket.write_all(if ends { b"0\r\n\r\n" } else { b"1\r\nx\r\n" }).await.unwrap();
        read_until(&mut socket, "\r\n").await[9..12].parse::<u16>().unwrap()
    };
    let check = async |(path, pieces, ends, status)| {
        let got = tokio::join!(over_http2(path, pieces, ends), over_http1(path, pieces, ends));
        assert_eq!(got, (status, status), "{path} {pieces} {ends}");
    };
    let cases = [("/", 10, true, 200), ("/hang", 1, true, 504), ("/", 1, false, 408)];
    futures::future::join_all(cases.map(check)).await;
    assert_eq!(gateway.backend(backend).await["failures"], 2);
}

#[tokio::test]
async fn interim_responses_arrive_and_a_broken_response_is_an_internal_error() {
    let [a] = backends().await;
    let backend = serve_raw(async |mut socket| {
        read_until(&mut socket, "\r\n\r\n").await;
        let heads =
            "HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nx";
        socket.write_all(heads.as_bytes()).await.unwrap();
        // It dies once the client has sent the end of its request.
        read_until(&mut socket, "!").await;
    })
    .await;
    let gateway = Gateway::start(&format!(
        "{H2C}routes: [{{pool: app, buffer: {{request: never}}}}, {{path: /a, pool: a}}]\npools: {{app: {{backends: [{backend}]}}, a: {{backends: [{a}]}}}}"
    ))
    .await;
    let mut client = connect_http2(&gateway).await;
    let mut send = |request: http::request::Builder| {
        client.send_request(request.header("content-length", 1).body(()).unwrap(), false).unwrap()
    };
    let (mut response, mut body) =
        send(Request::put("http://a/a").header("expect", "100-continue"));
    assert_eq!(poll_fn(|cx| response.poll_informational(cx)).await.unwrap().unwrap().status(), 100);
    body.send_data("!".into(), true).unwrap();
    assert_eq!(response.await.unwrap().status(), 200);

    let (mut response, mut body) = send(Request::post("http://a/"));
    let hints = poll_fn(|cx| response.poll_informational(cx)).await.unwrap().unwrap();
    assert_eq!(hints.headers()["link"], "</a>");
    let mut response = response.await.unwrap().into_body();
    assert_eq!(response.data().await.unwrap().unwrap(), "x");
    body.send_data("!".into(), true).unwrap();
    let reason = response.data().await.unwrap().unwrap_err().reason();
    assert_eq!(reason, Some(h2::Reason::INTERNAL_ERROR));
}

#[tokio::test]
async fn a_tls_backend_is_told_https_whether_or_not_the_path_is_rewritten() {
    let (site, authority) = (Site::new(), Authority::new());
    authority.issue(&site, "site", &["127.0.0.1"]);
    let acceptor = tls_acceptor(&site, "site", b"h2");
    let backend = serve_raw(move |socket| {
        let handshake = acceptor.accept(socket);
        async move {
            let mut connection = h2::server::handshake(handshake.await.unwrap()).await.unwrap();
            while let Some(Ok((request, mut respond))) = connection.accept().await {
                let response = http::Response::builder().header("x-url", request.uri().to_string());
                respond.send_response(response.body(()).unwrap(), true).unwrap();
            }
        }
    })
    .await;
    let gateway = site
        .start(&format!(
            "{H2C}routes: [{{pool: app}}, {{path: /v1, pool: app, strip_prefix: true}}]
pools: {{app: {{protocol: http2, backends: [{backend}], tls: {{insecure_skip_verify: true}}}}}}"
        ))
        .await;
    let mut client = connect_http2(&gateway).await;
    for url in ["http://a/x?y", "https://a/v1/x?y"] {
        let (response, _) = client.send_request(Request::get(url).body(()).unwrap(), true).unwrap();
        assert_eq!(response.await.unwrap().headers()["x-url"], "https://a/x?y");
    }
}
