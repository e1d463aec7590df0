//! Request bodies that are read before a backend is chosen.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use bytes::Bytes;
use nix::sys::signal::Signal;
use rustix::process::Resource;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

const IN_MEMORY: &str = r#"buffered_bytes{place="memory"}"#;
const ON_DISK: &str = r#"buffered_bytes{place="disk"}"#;
const OVERFLOWS: &str = r#"buffer_overflows_total{direction="request"}"#;
const CHUNKED: &str = "Transfer-Encoding: chunked";

/// Sends a request's head with these lines, and the start of its body.
async fn begin(gateway: &Gateway, lines: &str, start: &str) -> TcpStream {
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    let request = format!("PUT /upload HTTP/1.1\r\nHost: a\r\n{lines}\r\n\r\n{start}");
    client.write_all(request.as_bytes()).await.unwrap();
    client
}

/// Sends the rest of a body, and returns the answer's status.
async fn finish(client: &mut TcpStream, rest: &str) -> String {
    client.write_all(rest.as_bytes()).await.unwrap();
    read_until(client, "\r\n\r\n").await[9..12].to_owned()
}

fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

async fn until_in_flight(gateway: &Gateway, backend: impl std::fmt::Display) {
    eventually("the backend is chosen", async || gateway.backend(&backend).await["in_flight"] == 1)
        .await;
}

#[tokio::test]
async fn a_slow_upload_holds_no_backend_until_it_is_whole() {
    let [a] = backends().await;
    let gateway = Gateway::with_pool(format!("backends: [{{address: {a}, max_conns: 1}}]")).await;
    let mut client = begin(&gateway, "Content-Length: 10", "hello").await;
    gateway.until_metric(IN_MEMORY, 5.0).await;
    assert_eq!(gateway.get("/").await, (200, "A".into()));
    assert_eq!(gateway.backend(&a).await["in_flight"], 0);

    assert_eq!(finish(&mut client, "world").await, "200");
    assert_eq!(a.got("/upload")[0].body, b"helloworld");
    gateway.until_metric(IN_MEMORY, 0.0).await;

    let mut client = begin(&gateway, "Content-Length: 2\r\nConnection: Content-Length", "").await;
    assert_eq!(finish(&mut client, "hi").await, "200");
    assert_eq!(a.got("/upload")[1].header("content-length"), Some("2"));
}

#[tokio::test]
async fn a_body_of_unknown_length_is_sent_with_its_length() {
    let [a] = backends().await;
    let gateway = Gateway::start(&format!("{H2C}{}", with_pool(format!("backends: [{a}]")))).await;
    for length in [0, 5, 100_000, 1_000_000] {
        let body = numbered_text(length);
        let chunks: String =
            body.as_bytes().chunks(30_000).map(|c| chunk(str::from_utf8(c).unwrap())).collect();
        let mut client = begin(&gateway, CHUNKED, &chunks).await;
        assert_eq!(finish(&mut client, &chunk("")).await, "200");

        let request = http::Request::put("http://a/upload").body(()).unwrap();
        let (response, mut stream) =
            connect_http2(&gateway).await.send_request(request, false).unwrap();
        stream.send_data(Bytes::from(body.clone()), true).unwrap();
        assert_eq!(response.await.unwrap().status(), 200);

        for got in a.got("/upload").iter().rev().take(2) {
            assert_eq!(got.header("content-length"), Some(&*length.to_string()), "{}", got.head);
            assert_eq!(got.header("transfer-encoding"), None);
            assert!(got.body == body.as_bytes());
        }
    }
}

#[tokio::test]
async fn a_body_in_chunks_that_pauses_is_streamed_unless_the_route_always_buffers() {
    let [a] = backends().await;
    let route = |mode| {
        format!(
            "routes: [{{pool: app, buffer: {{request: {mode}}}}}]\npools: {{app: {{backends: [{a}]}}}}"
        )
    };
    let (auto, always) =
        (Gateway::start(&route("auto")).await, Gateway::start(&route("Always")).await);
    for start in ["hello".to_owned(), numbered_text(300_000)] {
        let mut waiting = begin(&always, CHUNKED, &chunk(&start)).await;
        let mut streaming = begin(&auto, CHUNKED, &chunk(&start)).await;
        until_in_flight(&auto, &a).await;
        assert_eq!(always.backend(&a).await["in_flight"], 0);

        let rest = chunk("world") + &chunk("");
        for (client, coding) in [(&mut streaming, Some("chunked")), (&mut waiting, None)] {
            assert_eq!(finish(client, &rest).await, "200");
            let got = a.got("/upload").pop().unwrap();
            assert_eq!(got.header("transfer-encoding"), coding);
            assert!(got.body == format!("{start}world").as_bytes());
        }
        eventually("it has ended", async || auto.backend(&a).await["in_flight"] == 0).await;
    }
    assert_eq!(auto.metric(OVERFLOWS).await, Some(0.0));
}

#[tokio::test]
async fn grpc_and_routes_that_never_buffer_get_a_backend_at_once() {
    let [a] = backends().await;
    for (setting, lines) in [
        ("never", "Content-Length: 10"),
        ("always", "Content-Length: 10\r\nContent-Type: application/grpc"),
    ] {
        let gateway = Gateway::start(&format!(
            "routes: [{{pool: app, buffer: {{request: {setting}}}}}]\npools: {{app: {{backends: [{a}]}}}}"
        ))
        .await;
        let mut client = begin(&gateway, lines, "hello").await;
        until_in_flight(&gateway, &a).await;
        assert_eq!(finish(&mut client, "world").await, "200");
    }
}

#[tokio::test]
async fn a_large_body_is_sent_again_after_a_failure_or_a_status() {
    let [a, b, c] = backends().await;
    a.always(Reply::hang_up());
    b.always(Reply::status(503));
    // It fails in the middle of the body.
    let impatient = serve_raw(async |mut socket: TcpStream| {
        socket.read_exact(&mut vec![0; 200_000]).await.unwrap();
    })
    .await;
    let body = numbered_text(20_000_000);
    for failing in [a.address, b.address, impatient] {
        let gateway = Gateway::with_pool(format!(
            "backends: [{failing}, {{address: {c}, backup: true}}], retries: {{statuses: [503]}}"
        ))
        .await;
        let mut client = begin(&gateway, "Content-Length: 20000000", "").await;
        assert_eq!(finish(&mut client, &body).await, "200");
        assert_eq!(gateway.metric("retries_total").await, Some(1.0));
        gateway.until_metric(ON_DISK, 0.0).await;
    }
    let received = [a.got("/upload"), b.got("/upload"), c.got("/upload")].concat();
    assert_eq!(received.len(), 5);
    assert!(received.iter().all(|got| got.body == body.as_bytes()));
}

#[tokio::test]
async fn a_buffers_file_is_private_has_no_name_and_goes_with_its_client() {
    let ([a], site) = (backends().await, Site::new());
    std::fs::create_dir(site.path("buffers")).unwrap();
    let pool = with_pool(format!("backends: [{a}]"));
    let gateway = site.start(&format!("server: {{buffers: {{directory: buffers}}}}\n{pool}")).await;
    let directory = gateway.site.path("buffers");
    let modes_of_open_files = || {
        let open = std::fs::read_dir(format!("/proc/{}/fd", gateway.process.id())).unwrap();
        let links = open.map(|entry| entry.unwrap().path());
        let own = links.filter(|link| link.read_link().is_ok_and(|to| to.starts_with(&directory)));
        own.filter_map(|link| Some(link.metadata().ok()?.permissions().mode() & 0o777))
            .collect::<Vec<_>>()
    };

    let client = begin(&gateway, "Content-Length: 2000000", &numbered_text(1_000_000)).await;
    gateway.until_metric("buffered_bytes", 1_000_000.0).await;
    assert!(gateway.metric(IN_MEMORY).await.unwrap() < 200_000.0);
    assert_eq!(modes_of_open_files(), [0o600]);
    assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 0);

    drop(client);
    gateway.until_metric("buffered_bytes", 0.0).await;
    eventually("the file is closed", async || modes_of_open_files().is_empty()).await;
    assert!(a.got("/upload").is_empty());
}

#[tokio::test]
async fn a_body_with_no_room_is_streamed_and_counted() {
    let [a] = backends().await;
    let body = numbered_text(1_000_000);
    for (buffers, file_size_limit) in [
        ("per_body: 300k", None),
        ("disk: 300k", None),
        ("memory: 0, disk: 0", None),
        ("directory: missing", None),
        ("directory: /proc", None),
        ("", Some(300_000)),
    ] {
        let pool = with_pool(format!("backends: [{a}]"));
        let gateway = Gateway::start(&format!("server: {{buffers: {{{buffers}}}}}\n{pool}")).await;
        let _full_disk = file_size_limit.map(|size| gateway.process.limit(Resource::Fsize, size));
        for (lines, sent) in
            [("Content-Length: 1000000", body.clone()), (CHUNKED, chunk(&body) + &chunk(""))]
        {
            assert_eq!(finish(&mut begin(&gateway, lines, "").await, &sent).await, "200");
            assert!(a.got("/upload").pop().unwrap().body == body.as_bytes(), "{buffers}");
        }
        assert_eq!(gateway.metric(OVERFLOWS).await, Some(2.0), "{buffers}");
        gateway.until_metric("buffered_bytes", 0.0).await;
        let check =
            evenkeel().args(["check", "-c"]).arg(gateway.site.path("evenkeel.yaml")).output();
        let warnings = String::from_utf8(check.unwrap().stderr).unwrap();
        let is_warned_of = warnings.contains("missing is not a directory");
        assert_eq!(is_warned_of, buffers.ends_with("missing"));
        if buffers.starts_with("directory") {
            gateway.until_logged("a body is streamed, since it cannot be buffered in /").await;
        }
    }
}

#[tokio::test]
async fn the_streams_of_one_connection_share_the_room_of_one_body() {
    let [a] = backends().await;
    let pool = with_pool(format!("backends: [{a}]"));
    let gateway =
        Gateway::start(&format!("{H2C}server: {{buffers: {{per_body: 1MB}}}}\n{pool}")).await;
    let (mut client, body) = (connect_http2(&gateway).await, Bytes::from(numbered_text(900_000)));
    let mut uploads = Vec::new();
    for _ in 0..2 {
        let request = http::Request::put("http://a/upload").header("content-length", body.len());
        let (response, mut stream) = client.send_request(request.body(()).unwrap(), false).unwrap();
        stream.send_data(body.slice(..800_000), false).unwrap();
        uploads.push((response, stream));
        eventually("it is buffered", async || {
            gateway.metric("buffered_bytes").await >= Some(800_000.0)
        })
        .await;
    }
    gateway.until_metric(OVERFLOWS, 1.0).await;
    until_in_flight(&gateway, &a).await;
    for (response, mut stream) in uploads {
        stream.send_data(body.slice(800_000..), true).unwrap();
        assert_eq!(response.await.unwrap().status(), 200);
    }
    assert!(a.got("/upload").iter().all(|got| got.body == body));
}

#[tokio::test]
async fn a_body_that_stalls_or_is_too_large_is_refused_without_a_backend() {
    let [a] = backends().await;
    for (server, route, pool, status) in [
        ("client_timeouts: {read: 100ms}", "", "", "408"),
        ("", "", "timeouts: {total: 100ms}", "504"),
        ("", "max_body_size: 4", "", "413"),
    ] {
        let gateway = Gateway::start(&format!(
            "server: {{{server}}}\nroutes: [{{pool: app, {route}}}]\npools: {{app: {{backends: [{a}], {pool}}}}}"
        ))
        .await;
        assert_eq!(finish(&mut begin(&gateway, CHUNKED, "").await, &chunk("hello")).await, status);
        assert_eq!(gateway.metric("upstream_connections_total").await, Some(0.0));
    }
}

#[tokio::test]
async fn an_upload_outlasts_a_reload_and_a_drain_and_goes_to_a_backend_of_the_new_file() {
    let [a, b] = backends().await;
    let mut gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
    let body = numbered_text(1_000_000);
    let mut client = begin(&gateway, "Content-Length: 1000000", &body[..500_000]).await;
    gateway.until_metric("buffered_bytes", 500_000.0).await;
    gateway.reload(&with_pool(format!("backends: [{b}]"))).await;
    gateway.until_members(&[&b]).await;
    gateway.process.signal(Signal::SIGTERM);
    eventually("it stops listening", async || TcpStream::connect(gateway.address).await.is_err())
        .await;
    tokio::time::sleep(Duration::from_millis(200)).await;

    assert_eq!(finish(&mut client, &body[500_000..]).await, "200");
    assert!(b.got("/upload")[0].body == body.as_bytes());
    drop(client);
    assert!(gateway.process.exit().await.success());
}

#[tokio::test]
async fn a_request_that_waits_through_a_reload_reaches_the_new_backends_in_the_new_way() {
    let ([plain, secure], site) = (backends().await, Site::new());
    plain.always(Reply::never());
    Authority::new().issue(&site, "site", &["a.test"]);
    let (acceptor, handler) = (tls_acceptor(&site, "site", b"http/1.1"), secure.handler());
    let handler = std::sync::Arc::new(parking_lot::Mutex::new(handler));
    let with_tls = serve_raw(move |socket| {
        let (handshake, handler) = (acceptor.accept(socket), handler.clone());
        async move {
            let stream = handshake.await.unwrap();
            handler.lock()(stream);
        }
    })
    .await;
    let http2 = serve_http2(async |request, mut respond| {
        let mut body = request.into_body();
        while body.data().await.is_some() {}
        respond.send_response(http::Response::new(()), true).unwrap();
    })
    .await;

    for (settings, queued_status) in [
        (format!("backends: [{with_tls}], tls: {{insecure_skip_verify: true}}"), "200"),
        (format!("backends: [{http2}], protocol: http2"), "503"),
    ] {
        let full =
            format!("backends: [{{address: {plain}, max_conns: 1}}], queue: {{timeout: 1h}}");
        let gateway = Gateway::with_pool(full).await;
        let _first = begin(&gateway, "Content-Length: 0", "").await;
        until_in_flight(&gateway, &plain).await;
        let mut queued = begin(&gateway, "Content-Length: 0", "").await;
        gateway.until_metric("queue_length", 1.0).await;
        let mut uploading = begin(&gateway, "Content-Length: 10", "hello").await;
        gateway.until_metric(IN_MEMORY, 5.0).await;

        gateway.reload(&with_pool(format!("{settings}, queue: {{timeout: 1h}}"))).await;
        assert_eq!(finish(&mut uploading, "world").await, "200", "{settings}");
        assert_eq!(finish(&mut queued, "").await, queued_status, "{settings}");
    }
}
