//! TLS toward clients and toward backends. The files of this folder test where certificates come
//! from, and how they change. These tests use the harness alone.

mod acme;
mod certificate_expiry;
mod certificates;

use std::net::SocketAddr;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;

use crate::harness::*;

/// The protocol of the answer, if the gateway proves `name` to a client that trusts `ca`.
async fn visit(gateway: &Gateway, ca: &Authority, name: &str) -> Option<reqwest::Version> {
    let client = ca.client().resolve(name, gateway.address).build().unwrap();
    let response =
        client.get(format!("https://{name}:{}/", gateway.address.port())).send().await.ok()?;
    Some(response.error_for_status().unwrap().version())
}

#[tokio::test]
async fn certificates_are_chosen_by_name_and_replaced_by_a_reload() {
    let ([a], site, ca) = (backends().await, Site::new(), Authority::new());
    ca.issue(&site, "first", &["first.test", "127.0.0.1"]);
    ca.issue(&site, "wild", &["*.wild.test"]);
    let files = "[{cert: first.pem, key: first.key}, {cert: wild.pem, key: wild.key}]";
    let config = format!(
        "listeners: [{{address: 127.0.0.1:0, tls: {{certificates: {files}}}}}]\n{}",
        with_pool(format!("backends: [{a}]"))
    );
    let gateway = site.start(&config).await;
    for name in ["first.test", "A.wild.test", "127.0.0.1"] {
        assert_eq!(visit(&gateway, &ca, name).await, Some(reqwest::Version::HTTP_2), "{name}");
    }
    assert_eq!(visit(&gateway, &ca, "a.b.wild.test").await, None);
    assert_eq!(a.got("/")[0].header("x-forwarded-proto"), Some("https"));
    assert!(gateway.metric("certificate_expiry_timestamp_seconds").await > Some(4e9));

    let next = Authority::new();
    next.issue(&gateway.site, "wild", &["*.wild.test"]);
    gateway.reload(&config).await;
    assert!(visit(&gateway, &next, "a.wild.test").await.is_some());

    let (status, why) = gateway.try_reload(&config.replace("wild.key", "first.key")).await;
    assert_eq!(status, 400);
    assert_contains(&why, "listeners[0].tls.certificates[1].key");
    assert!(visit(&gateway, &next, "a.wild.test").await.is_some());
}

/// Puts TLS, with the certificate `backend`, before `plain`, and asks for a client's certificate.
async fn behind_tls(plain: &Backend, site: &Site, ca: &Authority) -> SocketAddr {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let clients =
        WebPkiClientVerifier::builder_with_provider(ca.roots(), provider.clone()).build().unwrap();
    let chain = vec![CertificateDer::from_pem_file(site.path("backend.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(site.path("backend.key")).unwrap();
    let config =
        rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_client_cert_verifier(clients).with_single_cert(chain, key);
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = tokio::net::TcpListener::bind((own_ip(), 0)).await.unwrap();
    let (address, handle) = (listener.local_addr().unwrap(), plain.handler());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            acceptor.accept(stream).await.into_iter().for_each(&handle);
        }
    });
    address
}

#[tokio::test]
async fn backends_are_verified_and_shown_a_client_certificate() {
    let ([a], site, ca) = (backends().await, Site::new(), Authority::new());
    ca.issue(&site, "backend", &["app.test"]);
    ca.issue(&site, "gateway", &["gateway.test"]);
    let backend = behind_tls(&a, &site, &ca).await;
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
async fn only_a_whole_response_is_followed_by_close_notify() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let backend = serve_raw(async |mut socket| {
        let is_whole = read_until(&mut socket, "\r\n\r\n").await.contains("/whole");
        let end = if is_whole { "0\r\n\r\n" } else { "" };
        let response =
            format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n{end}");
        socket.write_all(response.as_bytes()).await.unwrap();
    })
    .await;
    let (site, ca) = (Site::new(), Authority::new());
    ca.issue(&site, "site", &["localhost"]);
    let listener = "listeners: [{address: 127.0.0.1:0, tls: {certificates: [{cert: site.pem, key: site.key}]}}]";
    let gateway =
        site.start(&format!("{listener}\n{}", with_pool(format!("backends: [{backend}]")))).await;
    let config =
        rustls::ClientConfig::builder_with_provider(evenkeel_config::crypto_provider().into());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(ca.roots());
    let client =
        tokio_rustls::TlsConnector::from(std::sync::Arc::new(config.with_no_client_auth()));
    for (path, is_whole) in [("/whole", true), ("/cut", false)] {
        let socket = tokio::net::TcpStream::connect(gateway.address).await.unwrap();
        let mut stream = client.connect("localhost".try_into().unwrap(), socket).await.unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut response = Vec::new();
        assert_eq!(stream.read_to_end(&mut response).await.is_ok(), is_whole, "{path}");
        assert!(response.ends_with(b"\r\n\r\nok"), "{path}");
    }
}
