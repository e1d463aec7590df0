//! Certificates that expire: those of clients, and those that listeners serve.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, HandshakeKind, SupportedProtocolVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::harness::*;

/// A client that resumes its sessions, and shows the certificate that was issued as `web`.
pub fn resuming_client(
    site: &Site,
    ca: &Authority,
    version: &'static SupportedProtocolVersion,
) -> TlsConnector {
    let chain = vec![CertificateDer::from_pem_file(site.path("web.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(site.path("web.key")).unwrap();
    let config = ClientConfig::builder_with_provider(evenkeel_config::crypto_provider().into())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_root_certificates(ca.roots())
        .with_client_auth_cert(chain, key);
    Arc::new(config.unwrap()).into()
}

pub async fn connect(client: &TlsConnector, address: SocketAddr) -> Option<TlsStream<TcpStream>> {
    let socket = TcpStream::connect(address).await.unwrap();
    client.connect("localhost".try_into().unwrap(), socket).await.ok()
}

/// Whether a request on `stream` gets 200.
pub async fn is_served(stream: &mut TlsStream<TcpStream>) -> bool {
    let mut answer = Vec::new();
    let _ = stream.write_all(b"HEAD /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").await;
    while !answer.ends_with(b"\r\n\r\n") && stream.read_buf(&mut answer).await.unwrap_or(0) > 0 {}
    answer.starts_with(b"HTTP/1.1 200")
}

/// The kind of handshake, if a new connection is served.
pub async fn visit(client: &TlsConnector, address: SocketAddr) -> Option<HandshakeKind> {
    let mut stream = connect(client, address).await?;
    is_served(&mut stream).await.then(|| stream.get_ref().1.handshake_kind().unwrap())
}

#[tokio::test]
async fn neither_a_session_nor_a_connection_outlasts_its_clients_certificate() {
    let (site, ca) = (Site::new(), Authority::new());
    ca.issue(&site, "site", &["localhost"]);
    let tls = "tls: {certificates: [{cert: site.pem, key: site.key}], client_ca: ca.pem}";
    let config = format!(
        "listeners: [{{address: 127.0.0.1:0, {tls}}}]\nadmin: {{address: 127.0.0.1:0, {tls}}}
routes: [{{respond: {{body: ok}}}}]"
    );
    let gateway = site.launch(&config).await;
    let expiry = SystemTime::now() + Duration::from_secs(8);
    ca.issue_for(&gateway.site, "web", &["web"], UNIX_EPOCH..expiry);

    let mut clients = Vec::new();
    for address in [gateway.address, gateway.admin] {
        for version in [&TLS12, &TLS13] {
            let client = resuming_client(&gateway.site, &ca, version);
            assert_eq!(visit(&client, address).await, Some(HandshakeKind::Full));
            // The later of these use tickets that came from a resumed session.
            for _ in 0..3 {
                assert_eq!(visit(&client, address).await, Some(HandshakeKind::Resumed));
            }
            let mut kept = connect(&client, address).await.unwrap();
            assert!(is_served(&mut kept).await && is_served(&mut kept).await);
            clients.push((client, address, kept));
        }
    }

    let is_past = async || SystemTime::now() > expiry + Duration::from_secs(1);
    eventually("the certificate has expired", is_past).await;
    for (client, address, mut kept) in clients {
        assert_eq!(visit(&client, address).await, None);
        eventually("the open connection ends", async || !is_served(&mut kept).await).await;
    }
    gateway.until_logged("certificate expired").await;
}

#[tokio::test]
async fn a_valid_certificate_is_served_before_one_that_is_not_and_expiry_is_warned_of() {
    let (site, ca, now) = (Site::new(), Authority::new(), SystemTime::now());
    let day = Duration::from_secs(86_400);
    let names = ["shop.test", "a.wild.test", "127.0.0.1"];
    ca.issue_for(&site, "expired", &names, UNIX_EPOCH..UNIX_EPOCH + 365 * day);
    ca.issue_for(&site, "future", &names, now + day..now + 90 * day);
    ca.issue_for(&site, "valid", &["www.test", "shop.test", "127.0.0.1"], now - day..now + day);
    ca.issue(&site, "wild", &["*.wild.test"]);
    let files = ["expired", "future", "valid", "wild"]
        .map(|stem| format!("{{cert: {stem}.pem, key: {stem}.key}}"));
    let config = format!(
        "listeners: [{{address: 127.0.0.1:0, tls: {{certificates: [{}]}}}}]
routes: [{{respond: {{body: ok}}}}]",
        files.join(", ")
    );
    let gateway = site.start(&config).await;
    for name in names {
        let client = ca.client().resolve(name, gateway.address).build().unwrap();
        let answer = client.get(format!("https://{name}:{}/", gateway.address.port())).send().await;
        assert_eq!(answer.unwrap().status(), 200, "{name}");
    }

    let mut check =
        Process::spawn(evenkeel().args(["check", "-c"]).arg(gateway.site.path("evenkeel.yaml")));
    assert!(check.exit().await.success());
    let expired = "expired.pem: the certificate expired at 1971-01-01T00:00:00Z";
    for warning in [
        expired,
        "future.pem: the certificate is not valid until",
        "valid.pem: the certificate expires soon",
    ] {
        assert_contains(&check.output(), warning);
        gateway.until_logged(warning).await;
    }
    assert!(!check.output().contains("wild.pem"));
    assert_contains(&gateway.admin_get("/page/data").await.1, expired);
}
