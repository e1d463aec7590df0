use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use evenkeel_config::{Config, ListenerId, Networks, ServerConfig};

use super::tls::Tls;
use crate::certificates::Acme;

/// How one listener treats new connections. A connection keeps those that it was accepted under.
pub struct ListenerSettings {
    pub id: ListenerId,
    /// The address of the listener's socket, once that takes clients under these settings.
    pub bound_address: OnceLock<SocketAddr>,
    pub server: Arc<ServerConfig>,
    /// Who may send a PROXY header.
    pub trusted_proxies: Networks,
    pub tls: Option<Tls>,
    pub h2c: bool,
    pub proxy_protocol: bool,
}

impl ListenerSettings {
    /// In the order of the file.
    pub fn all(
        config: &Config,
        previous: &[Arc<Self>],
        acme: &Arc<Acme>,
    ) -> anyhow::Result<Vec<Arc<Self>>> {
        let server = Arc::new(config.server.clone());
        let all = config.listeners.iter().map(|listener| {
            let before = previous
                .iter()
                .find(|own| own.id == listener.id())
                .and_then(|own| own.tls.as_ref());
            let tls = listener
                .tls
                .as_ref()
                .map(|tls| Tls::new(tls, &[b"h2", b"http/1.1", b"http/1.0"], before, acme));
            Ok(Arc::new(Self {
                id: listener.id(),
                bound_address: OnceLock::new(),
                server: server.clone(),
                trusted_proxies: listener.trusted_proxies(&server).clone(),
                tls: tls.transpose()?,
                h2c: listener.h2c,
                proxy_protocol: listener.proxy_protocol,
            }))
        });
        all.collect()
    }

    /// Whether a connection that `other` let in would get in under these too.
    pub fn admits_like(&self, other: &Self) -> bool {
        let admission = |settings: &Self| settings.tls.as_ref().map(|tls| tls.admission);
        admission(self) == admission(other)
    }
}
