//! Which pool gets a listener's connection.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use evenkeel_config::ListenerConfig;
use evenkeel_pool::{LocalRef, ShardedArc};

use crate::protocol::refusal::Refusal;
use crate::routing::pool_ref::PoolRef;

/// The pools that one listener passes connections to, under one configuration.
pub struct ListenerPools {
    config: ListenerConfig,
    by_name: HashMap<String, ShardedArc<PoolRef>>,
}

/// The pool that a connection is passed to.
pub struct TcpDestination {
    pub(crate) pool_ref: LocalRef<PoolRef>,
    /// The connection's own TLS goes to the backend, so the pool's `tls` does not apply.
    pub(crate) is_passthrough: bool,
}

impl ListenerPools {
    /// Gives `None` for a listener that only serves HTTP.
    pub fn new(config: &ListenerConfig, pool_refs: &HashMap<&str, Arc<PoolRef>>) -> Option<Self> {
        let by_name: HashMap<_, _> = config
            .tcp_pools()
            .filter_map(|name| Some((name.to_owned(), pool_refs.get(name)?.clone().into())))
            .collect();
        (!by_name.is_empty()).then(|| Self { config: config.clone(), by_name })
    }

    /// Whether the pool depends on the server name in the client's TLS hello.
    pub fn has_passthrough(&self) -> bool {
        self.config.tls.as_ref().is_some_and(|tls| !tls.passthrough.is_empty())
    }

    /// Checks a client against the listener's `allow` and `deny`, before any of its bytes are read.
    pub fn admit(&self, client: IpAddr) -> Result<(), Refusal> {
        self.config.admits(client).then_some(()).ok_or(Refusal::AddressDenied)
    }

    /// The pool that `tls.passthrough` has for a hello with this server name.
    pub fn for_server_name(&self, name: Option<&str>) -> Option<TcpDestination> {
        let pool = self.config.tls.as_ref()?.passthrough.pool_for(name)?;
        Some(TcpDestination { pool_ref: self.by_name.get(pool)?.local_ref(), is_passthrough: true })
    }

    /// The pool of `tcp`, for a connection that `tls.passthrough` does not take.
    pub fn for_others(&self, client: IpAddr) -> Result<TcpDestination, Refusal> {
        let tcp = self.config.tcp.as_ref().ok_or(Refusal::NoRoute)?;
        if !tcp.admits(client) {
            return Err(Refusal::AddressDenied);
        }
        let pool_ref = self.by_name.get(&tcp.pool).ok_or(Refusal::NoRoute)?.local_ref();
        Ok(TcpDestination { pool_ref, is_passthrough: false })
    }
}
