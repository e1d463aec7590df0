//! The resumption of TLS sessions with backends, which only the fast path does for each backend.

use rustls::HandshakeKind::{self, Full, Resumed};
use rustls::version::{TLS12, TLS13};

use super::tls_backend::{TlsBackend, server_config, server_config_for};
use crate::harness::*;

/// Each request gets a connection of its own.
fn config(backends: &str, tls: &str) -> String {
    let pool = with_pool(format!("backends: [{backends}], keepalive: false, tls: {{{tls}}}"));
    format!("server: {{fast_path: true}}\n{pool}")
}

fn kinds(backend: &TlsBackend) -> Vec<HandshakeKind> {
    backend.take_handshakes().iter().map(|handshake| handshake.kind).collect()
}

#[tokio::test]
async fn backends_with_one_name_and_their_own_ticket_keys_each_resume() {
    for version in [&TLS13, &TLS12] {
        let ([a, b], site) = (backends().await, Site::new());
        Authority::new().issue(&site, "backend", &["app.test"]);
        let a = TlsBackend::start(&a, server_config_for(&site, None, &[version])).await;
        let b = TlsBackend::start(&b, server_config_for(&site, None, &[version])).await;
        let gateway = site.start(&config(&format!("{a}, {b}"), "sni: app.test, ca: ca.pem")).await;
        gateway.order(8).await;
        for backend in [a, b] {
            assert_eq!(kinds(&backend), [Full, Resumed, Resumed, Resumed], "{version:?}");
        }
    }
}

#[tokio::test]
async fn a_session_outlives_a_reload_but_not_a_change_of_certificates() {
    let ([a], site, ca) = (backends().await, Site::new(), Authority::new());
    ca.issue(ca.issue(&site, "backend", &["app.test"]), "gateway", &["gateway.test"]);
    let backend = TlsBackend::start(&a, server_config(&site, Some(&ca))).await;
    let tls = "sni: app.test, ca: ca.pem, cert: gateway.pem, key: gateway.key";
    let config = config(&backend.to_string(), tls);
    let gateway = site.start(&config).await;
    gateway.order(1).await;
    gateway.reload(&config).await;
    gateway.order(1).await;
    assert_eq!(kinds(&backend), [Full, Resumed]);

    ca.issue(&gateway.site, "gateway", &["renewed.test"]);
    gateway.reload(&config).await;
    gateway.order(2).await;
    assert_eq!(kinds(&backend), [Full, Resumed]);

    Authority::new().issue(&gateway.site, "other", &["other.test"]);
    gateway.reload(&config).await;
    assert_eq!(gateway.get("/").await.0, 502);
}
