use std::sync::Arc;

use evenkeel_config::{Config, ListenerId, Networks, ServerConfig};
use tokio_rustls::TlsAcceptor;

use super::tls::{self, Resumption};

/// How one listener treats new connections. A connection keeps those that it was accepted under.
pub struct ListenerSettings {
    pub id: ListenerId,
    pub server: Arc<ServerConfig>,
    /// Who may send a PROXY header.
    pub trusted_proxies: Networks,
    pub tls: Option<TlsAcceptor>,
    resumption: Resumption,
    pub h2c: bool,
    pub proxy_protocol: bool,
}

impl ListenerSettings {
    /// In the order of [`Config::listeners_by_address`].
    pub fn all(config: &Config, previous: &[Arc<Self>]) -> anyhow::Result<Vec<Arc<Self>>> {
        let server = Arc::new(config.server.clone());
        let all =
            config.listeners_by_address().into_iter().enumerate().map(|(index, (_, listener))| {
                let kept = previous.get(index).map(|previous| previous.resumption.clone());
                let resumption = kept.map_or_else(Resumption::new, Ok)?;
                Ok(Arc::new(Self {
                    id: listener.id(),
                    server: server.clone(),
                    trusted_proxies: listener.trusted_proxies(&server).clone(),
                    tls: listener
                        .tls
                        .as_ref()
                        .map(|tls| tls::acceptor(tls, &resumption))
                        .transpose()?,
                    resumption,
                    h2c: listener.h2c,
                    proxy_protocol: listener.proxy_protocol,
                }))
            });
        all.collect()
    }
}
