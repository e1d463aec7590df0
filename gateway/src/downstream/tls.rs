//! TLS toward clients.

use std::collections::HashMap;
use std::sync::Arc;

use evenkeel_config::{ListenerTls, crypto_provider};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

/// TLS 1.2 and 1.3, offering HTTP/2 and HTTP/1.1.
pub fn acceptor(tls: &ListenerTls) -> Result<TlsAcceptor, rustls::Error> {
    let mut by_name = HashMap::new();
    for certificate in &tls.loaded {
        for name in &certificate.names {
            by_name.entry(name.clone()).or_insert_with(|| certificate.key.clone());
        }
    }
    let resolver =
        SniResolver { by_name, default: tls.loaded.first().map(|first| first.key.clone()) };
    let mut config = rustls::ServerConfig::builder_with_provider(Arc::new(crypto_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(resolver));
    config.alpn_protocols = [&b"h2"[..], b"http/1.1", b"http/1.0"].map(Vec::from).into();
    config.ticketer = rustls::crypto::ring::Ticketer::new()?;
    Ok(Arc::new(config).into())
}

#[derive(Debug)]
struct SniResolver {
    by_name: HashMap<String, Arc<CertifiedKey>>,
    default: Option<Arc<CertifiedKey>>,
}

impl ResolvesServerCert for SniResolver {
    /// The exact name, else a wildcard for its first label, else the default.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default();
        let wildcard = || self.by_name.get(&format!("*.{}", name.split_once('.')?.1));
        self.by_name.get(name).or_else(wildcard).or(self.default.as_ref()).cloned()
    }
}
