//! TLS toward clients.

use std::collections::HashMap;
use std::sync::Arc;

use evenkeel_config::{ListenerTls, crypto_provider};
use rustls::SupportedCipherSuite;
use rustls::server::{
    ClientHello, ProducesTickets, ResolvesServerCert, ServerSessionMemoryCache,
    StoresServerSessions,
};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

/// For TLS 1.2 clients that take no ticket; rustls's default.
const SESSIONS: usize = 256;

/// What a listener needs to resume sessions. It outlives reloads. rustls rotates the tickets' keys every
/// six hours.
#[derive(Clone)]
pub struct Resumption {
    tickets: Arc<dyn ProducesTickets>,
    sessions: Arc<dyn StoresServerSessions>,
}

impl Resumption {
    pub fn new() -> Result<Self, rustls::Error> {
        let tickets = rustls::crypto::ring::Ticketer::new()?;
        Ok(Self { tickets, sessions: ServerSessionMemoryCache::new(SESSIONS) })
    }
}

/// TLS 1.2 and 1.3, offering HTTP/2 and HTTP/1.1.
pub fn acceptor(tls: &ListenerTls, resumption: &Resumption) -> Result<TlsAcceptor, rustls::Error> {
    let mut by_name: HashMap<String, Keys> = HashMap::new();
    for certificate in &tls.loaded {
        for name in &certificate.names {
            by_name.entry(name.clone()).or_default().push(certificate.key.clone());
        }
    }
    let like_the_first = tls.loaded.iter().filter(|other| other.names == tls.loaded[0].names);
    let default = like_the_first.map(|certificate| certificate.key.clone()).collect();
    let provider = Arc::new(crypto_provider());
    let resolver = SniResolver { by_name, default, suites: provider.cipher_suites.clone() };
    let mut config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(resolver));
    config.alpn_protocols = [&b"h2"[..], b"http/1.1", b"http/1.0"].map(Vec::from).into();
    (config.ticketer, config.session_storage) =
        (resumption.tickets.clone(), resumption.sessions.clone());
    Ok(Arc::new(config).into())
}

/// In the order of the file.
type Keys = Vec<Arc<CertifiedKey>>;

#[derive(Debug)]
struct SniResolver {
    by_name: HashMap<String, Keys>,
    default: Keys,
    suites: Vec<SupportedCipherSuite>,
}

impl ResolvesServerCert for SniResolver {
    /// The exact name, else a wildcard for its first label, else the default. Of several for one name, the
    /// first that the client can use.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default();
        let wildcard = || self.by_name.get(&format!("*.{}", name.split_once('.')?.1));
        let keys = self.by_name.get(name).or_else(wildcard).unwrap_or(&self.default);
        let is_usable = |certified: &&Arc<CertifiedKey>| {
            let mut shared =
                self.suites.iter().filter(|own| hello.cipher_suites().contains(&own.suite()));
            certified.key.choose_scheme(hello.signature_schemes()).is_some()
                && shared
                    .any(|suite| suite.usable_for_signature_algorithm(certified.key.algorithm()))
        };
        keys.iter().find(is_usable).or(keys.first()).cloned()
    }
}
