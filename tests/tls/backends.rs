//! TLS toward backends, which must be the same on both drivers.

use std::time::Duration;

use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::tls_backend::{TlsBackend, server_config};
use crate::harness::*;

const VERIFIED: &str = "tls: {sni: app.test, ca: ca.pem}";
const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// A site with `ca.pem`, and a certificate `backend` for `app.test`.
fn certified_site() -> Site {
    let site = Site::new();
    Authority::new().issue(&site, "backend", &["app.test"]);
    site
}

#[tokio::test]
async fn backends_are_verified_and_shown_a_client_certificate() {
    let ([a], site, ca) = (backends().await, Site::new(), Authority::new());
    ca.issue(&site, "backend", &["app.test"]);
    ca.issue(&site, "gateway", &["gateway.test"]);
    let backend = TlsBackend::start(&a, server_config(&site, Some(&ca))).await;
    let identity = "cert: gateway.pem, key: gateway.key";
    let config = |tls: &str| with_pool(format!("backends: [{backend}], tls: {{{tls}}}"));
    let verified = format!("sni: app.test, ca: ca.pem, {identity}");
    let checked = format!("backends: [{backend}], health_check: {{}}, tls: {{{verified}}}");
    let gateway = site.start(&with_pool(checked)).await;
    assert_eq!((gateway.order(1).await, a.got("/healthz").len()), ("A".into(), 1));

    for (tls, status) in [
        (format!("sni: app.test, {identity}"), 502),
        (format!("ca: ca.pem, {identity}"), 502),
        ("sni: app.test, ca: ca.pem".into(), 502),
        (format!("insecure_skip_verify: true, {identity}"), 200),
        (verified.clone(), 200),
    ] {
        gateway.reload(&config(&tls)).await;
        assert_eq!(gateway.get("/").await.0, status, "{tls}");
    }
    gateway.until_logged("UnknownIssuer").await;

    // A pooled connection must not outlive the trust that it was made under.
    Authority::new().issue(&gateway.site, "other", &["other.test"]);
    gateway.reload(&config(&verified)).await;
    assert_eq!(gateway.get("/").await.0, 502);
}

#[tokio::test]
async fn on_a_host_without_cas_the_log_gives_the_real_cause() {
    let ([a], site) = (backends().await, Site::new());
    site.write("none.pem", "")
        .configure(&with_pool(format!("backends: [{a}], tls: {{insecure_skip_verify: true}}")));
    let mut run = evenkeel();
    run.args(["run", "-c"])
        .arg(site.path("evenkeel.yaml"))
        .env("SSL_CERT_FILE", site.path("none.pem"));
    let gateway = site.attach(Process::spawn(&mut run)).await;
    assert_eq!(gateway.get("/").await.0, 502);
    gateway.until_logged("the system has no CA certificates").await;
}

#[tokio::test]
async fn the_systems_cas_serve_by_default_and_names_default_to_the_address() {
    let ([a], site, ca) = (backends().await, Site::new(), Authority::new());
    let ip = own_ip();
    ca.issue(&site, "backend", &[&ip.to_string(), "localhost", "a-b.app.test"]);
    let (acceptor, handle) = (tls_acceptor(&site, "backend", b"http/1.1"), a.handler());
    let tcp = tokio::net::TcpListener::bind((ip, 0)).await.unwrap();
    let address = tcp.local_addr().unwrap();
    let (unix_acceptor, handle_unix) = (acceptor.clone(), a.handler());
    tokio::spawn(async move {
        while let Ok((socket, _)) = tcp.accept().await {
            handle(acceptor.accept(socket).await.unwrap());
        }
    });
    let unix = tokio::net::UnixListener::bind(site.path("app.sock")).unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = unix.accept().await {
            handle_unix(unix_acceptor.accept(socket).await.unwrap());
        }
    });
    site.configure(&format!(
        "routes: [{{path: /ip, pool: ip}}, {{path: /unix, pool: unix}}, {{path: /odd, pool: odd}}]
pools:
  ip: {{backends: [{address}], tls: {{}}}}
  unix: {{backends: ['unix:app.sock'], tls: {{}}}}
  odd: {{backends: [{address}], tls: {{sni: a_b.app.test}}}}"
    ));
    let mut run = evenkeel();
    run.args(["run", "-c"]).arg(site.path("evenkeel.yaml"));
    let process = Process::spawn(run.env("SSL_CERT_FILE", site.path("ca.pem")));
    let gateway = site.attach(process).await;
    for path in ["/ip", "/unix", "/odd"] {
        assert_eq!(gateway.get(path).await, (200, "A".into()), "{path}");
    }
}

#[tokio::test]
async fn pools_share_idle_connections_only_if_their_tls_is_the_same() {
    let ([a], site) = (backends().await, certified_site());
    let backend = TlsBackend::start(&a, server_config(&site, None)).await;
    let pools = [
        ("unverified", "tls: {sni: other.test, ca: ca.pem, insecure_skip_verify: true}", 200, 1),
        ("misnamed", "tls: {sni: other.test, ca: ca.pem}", 502, 0),
        ("verified", VERIFIED, 200, 1),
        ("alike", VERIFIED, 200, 0),
        ("untrusting", "tls: {sni: app.test}", 502, 0),
        ("plain", "", 502, 0),
    ];
    let (mut routes, mut settings) = (String::new(), String::new());
    for (name, tls, ..) in pools {
        routes += &format!("  - {{path: /{name}, pool: {name}}}\n");
        settings += &format!("  {name}: {{backends: [{backend}], {tls}}}\n");
    }
    let config = format!("server: {{threads: 1}}\nroutes:\n{routes}pools:\n{settings}");
    let gateway = site.start(&config).await;
    for (name, _, status, new_connections) in pools {
        assert_eq!(gateway.get(&format!("/{name}")).await.0, status, "{name}");
        let handshakes = backend.take_handshakes();
        assert_eq!(handshakes.len(), new_connections, "{name}");
        for handshake in handshakes {
            assert!(handshake.sni.is_some_and(|sni| sni.ends_with(".test")));
            assert_eq!(handshake.alpn.unwrap(), b"http/1.1");
        }
    }
}

#[tokio::test]
async fn both_drivers_log_a_failure_in_the_same_words() {
    let (issuer, ca) = (Site::new(), Authority::new());
    ca.issue(&issuer, "backend", &["app.test"]);
    let acceptor = tls_acceptor(&issuer, "backend", b"http/1.1");
    let backend = serve_raw(move |socket| {
        let accept = acceptor.accept(socket);
        async move {
            let Ok(mut stream) = accept.await else { return };
            let head = read_until(&mut stream, "\r\n\r\n").await;
            if head.contains("/body") {
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\nok").await.unwrap();
            }
            if head.contains("/notify") {
                stream.shutdown().await.unwrap();
            }
        }
    })
    .await;
    let silent = serve_raw(async |mut socket| drop(socket.read_to_end(&mut Vec::new()).await));
    let plain = serve_raw(async |mut socket| {
        socket.write_all(OK).await.unwrap();
        drop(socket.read_to_end(&mut Vec::new()).await);
    });
    let (silent, plain) = (silent.await, plain.await);
    let backends = [
        ("/name", backend, "other.test", "not valid for name"),
        ("/silent", silent, "app.test", "connect timeout"),
        ("/plain", plain, "app.test", "corrupt message"),
        ("/cut", backend, "app.test", "without sending TLS close_notify"),
        ("/notify", backend, "app.test", "closed early"),
        ("/body", backend, "app.test", "without sending TLS close_notify"),
    ];
    let (mut routes, mut pools) = (String::new(), String::new());
    for (path, address, sni, _) in &backends {
        let (name, ca) = (&path[1..], issuer.path("ca.pem"));
        let connect = if *address == silent { "100ms" } else { "30s" };
        routes += &format!("  - {{path: {path}, pool: {name}}}\n");
        pools += &format!(
            "  {name}: {{backends: [{address}], tls: {{sni: {sni}, ca: {ca:?}}}, timeouts: {{connect: {connect}}}}}\n"
        );
    }
    let mut logged = Vec::new();
    for fast_path in [true, false] {
        let server =
            format!("server: {{fast_path: {fast_path}}}\naccess_log: {{path: access.log}}");
        let gateway = Gateway::start(&format!("{server}\nroutes:\n{routes}pools:\n{pools}")).await;
        let mut own = Vec::new();
        for (count, (path, _, _, cause)) in (1..).zip(&backends) {
            gateway
                .raw(format!("GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"))
                .await;
            let mut line = gateway.log_line(count).await;
            assert_contains(&line.to_string(), cause);
            own.push((
                line["status"].take(),
                line["error"].take(),
                line["attempts"][0]["error"].take(),
            ));
        }
        logged.push(own);
    }
    assert_eq!(logged[0], logged[1]);
}

#[tokio::test]
async fn a_large_upload_to_a_backend_that_pauses_arrives_to_its_last_byte() {
    const SIZE: usize = 12 << 20;
    let site = certified_site();
    let acceptor = tls_acceptor(&site, "backend", b"http/1.1");
    let backend = serve_raw(move |socket| {
        // With a small window, the gateway's socket is still full when the upload ends.
        socket2::SockRef::from(&socket).set_recv_buffer_size(64 << 10).unwrap();
        let accept = acceptor.accept(socket);
        async move {
            let mut stream = accept.await.unwrap();
            read_until(&mut stream, "\r\n\r\n").await;
            let mut body = vec![0; SIZE];
            for part in body.chunks_mut(64 << 10) {
                tokio::time::sleep(Duration::from_millis(2)).await;
                stream.read_exact(part).await.unwrap();
            }
            let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n");
            stream.write_all(&[head.as_bytes(), &body].concat()).await.unwrap();
            stream.shutdown().await.unwrap();
        }
    })
    .await;
    let gateway = site.start(&with_pool(format!("backends: [{backend}], {VERIFIED}"))).await;
    let body: Vec<u8> = (0..SIZE).map(|index| (index % 251) as u8).collect();
    let response = gateway.request(Method::PUT, "/").body(body.clone()).send().await.unwrap();
    assert!(response.bytes().await.unwrap() == body);
}

/// rustls cannot send a ticket late. A key update is the same kind of message, and can be sent at any time.
#[tokio::test]
async fn an_idle_connection_survives_messages_of_tls_but_not_data_or_a_change_of_settings() {
    let site = certified_site();
    let acceptor = tls_acceptor(&site, "backend", b"http/1.1");
    let (sender, mut connections) = mpsc::unbounded_channel();
    let backend = serve_raw(move |socket| {
        socket.set_nodelay(true).unwrap();
        let (accept, sender) = (acceptor.accept(socket), sender.clone());
        async move { sender.send(accept.await.unwrap()).unwrap() }
    })
    .await;
    let config = |tls| {
        let pool = with_pool(format!("backends: [{backend}], {tls}"));
        format!("server: {{fast_path: true, threads: 2}}\n{pool}")
    };
    let gateway = site.start(&config(VERIFIED)).await;
    // Two clients stay on two threads, so the connection also moves between those.
    let connect = async || tokio::net::TcpStream::connect(gateway.address).await.unwrap();
    let mut clients = [connect().await, connect().await];
    let mut stream = None;
    for turn in 0..8 {
        let client = &mut clients[turn / 2 % 2];
        client.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
        let mut own = match stream.take() {
            Some(kept) => kept,
            None => connections.recv().await.unwrap(),
        };
        read_until(&mut own, "\r\n\r\n").await;
        own.write_all(OK).await.unwrap();
        read_until(client, "\r\n\r\nok").await;
        // The gateway keeps the connection a moment after it has answered.
        gateway.admin_get("/metrics").await;
        if turn == 5 {
            own.write_all(b"HTTP/1.1 408 Timeout\r\n\r\n").await.unwrap();
            until_closed(own).await;
        } else {
            own.get_mut().1.refresh_traffic_keys().unwrap();
            own.flush().await.unwrap();
            stream = Some(own);
        }
    }
    gateway.reload(&config("tls: {sni: app.test}")).await;
    until_closed(stream.unwrap()).await;
}

async fn until_closed(mut stream: impl AsyncReadExt + Unpin) {
    let read = tokio::time::timeout(DEADLINE, stream.read_u8()).await;
    assert!(read.expect("the gateway keeps the connection").is_err());
}
