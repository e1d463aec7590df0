//! A backend behind TLS, which records its handshakes.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use evenkeel_config::crypto_provider;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{HandshakeKind, NamedGroup, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::harness::*;

pub struct TlsBackend {
    address: SocketAddr,
    handshakes: Arc<Mutex<Vec<Handshake>>>,
}

#[derive(Clone)]
pub struct Handshake {
    pub kind: HandshakeKind,
    pub group: Option<NamedGroup>,
    pub sni: Option<String>,
    pub alpn: Option<Vec<u8>>,
}

/// Serves the certificate that was issued as `backend`, with ticket keys of its own. With `client_ca`, it
/// asks for a client's certificate.
pub fn server_config(site: &Site, client_ca: Option<&Authority>) -> ServerConfig {
    server_config_for(site, client_ca, rustls::ALL_VERSIONS)
}

pub fn server_config_for(
    site: &Site,
    client_ca: Option<&Authority>,
    versions: &[&'static rustls::SupportedProtocolVersion],
) -> ServerConfig {
    let provider = Arc::new(crypto_provider());
    let clients = client_ca.map_or_else(WebPkiClientVerifier::no_client_auth, |ca| {
        WebPkiClientVerifier::builder_with_provider(ca.roots(), provider.clone()).build().unwrap()
    });
    let chain = vec![CertificateDer::from_pem_file(site.path("backend.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(site.path("backend.key")).unwrap();
    let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(versions);
    let builder = builder.unwrap().with_client_cert_verifier(clients);
    let mut config = builder.with_single_cert(chain, key).unwrap();
    config.ticketer = rustls::crypto::aws_lc_rs::Ticketer::new().unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    config
}

impl TlsBackend {
    /// Puts TLS before `plain`.
    pub async fn start(plain: &Backend, config: ServerConfig) -> Self {
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let listener = tokio::net::TcpListener::bind((own_ip(), 0)).await.unwrap();
        let backend = Self { address: listener.local_addr().unwrap(), handshakes: Arc::default() };
        let (handshakes, handle) = (backend.handshakes.clone(), plain.handler());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let Ok(stream) = acceptor.accept(socket).await else { continue };
                let session = stream.get_ref().1;
                handshakes.lock().push(Handshake {
                    kind: session.handshake_kind().unwrap(),
                    group: session.negotiated_key_exchange_group().map(|group| group.name()),
                    sni: session.server_name().map(String::from),
                    alpn: session.alpn_protocol().map(Vec::from),
                });
                handle(stream);
            }
        });
        backend
    }

    /// The handshakes that have succeeded since the last call.
    pub fn take_handshakes(&self) -> Vec<Handshake> {
        std::mem::take(&mut self.handshakes.lock())
    }
}

impl fmt::Display for TlsBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
