//! The post-quantum key exchange, toward clients and toward backends.

use std::sync::Arc;

use rustls::HandshakeKind::Full;
use rustls::NamedGroup;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};

use super::tls_backend::{TlsBackend, server_config};
use crate::harness::*;

#[tokio::test]
async fn a_client_with_chromiums_groups_gets_ml_kem_in_one_round_trip() {
    let (site, ca) = (Site::new(), Authority::new());
    ca.issue(&site, "site", &["localhost"]);
    let tls = "tls: {certificates: [{cert: site.pem, key: site.key}]}";
    let config = format!(
        "listeners: [{{address: 127.0.0.1:0, {tls}}}]\nroutes: [{{respond: {{body: ok}}}}]"
    );
    let gateway = site.start(&config).await;

    // Like Chromium, rustls sends shares for the first group and for its X25519 half.
    let kx_groups = vec![X25519MLKEM768, X25519, SECP256R1, SECP384R1];
    let provider = CryptoProvider { kx_groups, ..rustls::crypto::aws_lc_rs::default_provider() };
    let builder = rustls::ClientConfig::builder_with_provider(provider.into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let config = builder.with_root_certificates(ca.roots()).with_no_client_auth();
    let socket = tokio::net::TcpStream::connect(gateway.address).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let stream = connector.connect("localhost".try_into().unwrap(), socket).await.unwrap();
    let session = stream.get_ref().1;
    assert_eq!(session.negotiated_key_exchange_group().unwrap().name(), NamedGroup::X25519MLKEM768);
    // A HelloRetryRequest would make it `FullWithHelloRetryRequest`.
    assert_eq!(session.handshake_kind(), Some(Full));
}

/// Left to itself, Pingora would install the `ring` provider, which has no such group.
#[tokio::test]
async fn both_drivers_and_health_checks_use_ml_kem_toward_backends() {
    for fast_path in [true, false] {
        let ([a], site) = (backends().await, Site::new());
        Authority::new().issue(&site, "backend", &["app.test"]);
        let backend = TlsBackend::start(&a, server_config(&site, None)).await;
        let pool = with_pool(format!(
            "backends: [{backend}], health_check: {{}}, tls: {{sni: app.test, ca: ca.pem}}"
        ));
        let gateway = site.start(&format!("server: {{fast_path: {fast_path}}}\n{pool}")).await;
        assert_eq!(gateway.order(1).await, "A");
        let handshakes = backend.take_handshakes();
        assert!(handshakes.len() >= 2, "one for the check, and one for the request");
        for handshake in handshakes {
            assert_eq!((handshake.kind, handshake.group), (Full, Some(NamedGroup::X25519MLKEM768)));
        }
    }
}
