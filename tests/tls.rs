//! TLS toward clients and toward backends. The files of this folder test backends, key exchange,
//! and where certificates come from. These tests use the harness alone.

mod acme;
mod backend_names;
mod backend_sessions;
mod backends;
mod certificate_expiry;
mod certificates;
mod post_quantum;
mod revocation;
mod server_names;
mod tickets;
mod tls_backend;
mod unverified_clients;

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
