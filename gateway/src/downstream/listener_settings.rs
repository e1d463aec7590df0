use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use evenkeel_config::{Config, ListenerId, Networks, ServerConfig};
use evenkeel_policy::{ListenerPools, PoolRef};

use super::tls::Tls;
use crate::certificates::{Acme, TicketFile};

/// How one listener treats new connections. A connection keeps those that it was accepted under.
pub struct ListenerSettings {
    pub id: ListenerId,
    /// The address of the listener's socket, once that takes clients under these settings.
    pub bound_address: OnceLock<SocketAddr>,
    pub server: Arc<ServerConfig>,
    /// Who may send a PROXY header.
    pub trusted_proxies: Networks,
    /// `None` if no TLS ends here.
    pub tls: Option<Tls>,
    pub h2c: bool,
    pub proxy_protocol: bool,
    pub serves_http: bool,
    /// The pools of `tcp` and `tls.passthrough`, if the listener has either.
    pub pools: Option<ListenerPools>,
    /// Some pool has `proxy_protocol`, so a backend may be told which address a client has connected to.
    pub sends_proxy_headers: bool,
}

impl ListenerSettings {
    /// In the order of the file.
    pub fn all(
        config: &Config,
        previous: &[Arc<Self>],
        acme: &Arc<Acme>,
        ticket_file: &Arc<TicketFile>,
        pool_refs: &HashMap<&str, Arc<PoolRef>>,
    ) -> anyhow::Result<Vec<Arc<Self>>> {
        let server = Arc::new(config.server.clone());
        let ticket_file = server.ticket_secret_file.as_ref().map(|_| ticket_file);
        let sends_proxy_headers = config.pools.values().any(|pool| pool.proxy_protocol.is_some());
        let all = config.listeners.iter().map(|listener| {
            let before = previous
                .iter()
                .find(|own| own.id == listener.id())
                .and_then(|own| own.tls.as_ref());
            let serves_http = listener.serves_http();
            let protocols: &[&[u8]] =
                if serves_http { &[b"h2", b"http/1.1", b"http/1.0"] } else { &[] };
            let tls = listener
                .tls
                .as_ref()
                .filter(|tls| tls.has_certificates())
                .map(|tls| Tls::new(tls, protocols, before, acme, ticket_file));
            Ok(Arc::new(Self {
                id: listener.id(),
                bound_address: OnceLock::new(),
                server: server.clone(),
                trusted_proxies: listener.trusted_proxies(&server).clone(),
                tls: tls.transpose()?,
                h2c: listener.h2c,
                proxy_protocol: listener.proxy_protocol,
                serves_http,
                pools: ListenerPools::new(listener, pool_refs),
                sends_proxy_headers,
            }))
        });
        all.collect()
    }

    /// Whether connections go to the pool of `tcp` with no handshake before that.
    pub fn is_plain_tcp(&self) -> bool {
        !self.proxy_protocol
            && self.tls.is_none()
            && self.pools.as_ref().is_some_and(|pools| !pools.has_passthrough())
    }

    /// Whether a connection that `other` let in would get in under these too.
    pub fn admits_like(&self, other: &Self) -> bool {
        let admission = |settings: &Self| settings.tls.as_ref().map(|tls| tls.admission);
        admission(self) == admission(other) && self.serves_http == other.serves_http
    }
}
