//! The pools that get whole connections, from `tcp` or `tls.passthrough`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Config;
use crate::diagnostics::error::ConfigError;
use crate::pool::health::ProbeKind;
use crate::server::ListenerConfig;
use crate::yaml::document::Node;

impl Config {
    /// The pools that listeners send connections to, and that no route uses.
    pub(crate) fn tcp_only_pools(&self) -> BTreeSet<&str> {
        let mut pools: BTreeSet<_> =
            self.listeners.iter().flat_map(ListenerConfig::tcp_pools).collect();
        if pools.is_empty() {
            return pools;
        }
        for (_, pool) in self.routes.iter().flat_map(|route| route.pools()) {
            pools.remove(pool);
        }
        pools
    }

    /// Checks that each pool which a listener names exists. An error's path starts within `listeners`.
    pub(super) fn check_tcp_pools(&self) -> Result<(), ConfigError> {
        for (index, listener) in self.listeners.iter().enumerate() {
            if let Some(tcp) = &listener.tcp {
                self.check_pool_name(&tcp.pool)
                    .map_err(|error| error.under("pool").under("tcp").at_index(index))?;
            }
            for (name, pool) in listener.tls.iter().flat_map(|tls| tls.passthrough.entries()) {
                self.check_pool_name(pool).map_err(|error| {
                    error.under(&name.to_string()).under("passthrough").under("tls").at_index(index)
                })?;
            }
        }
        Ok(())
    }

    /// Gives `type: tcp` to the health check of each pool that no route uses. `lacks_type` says by a pool's name
    /// what [`has_check_without_type`] says of it, since a key at its default looks unset in the model.
    pub(super) fn default_to_tcp_checks(&mut self, lacks_type: impl Fn(&str) -> bool) {
        let names: Vec<_> = self.tcp_only_pools().into_iter().map(str::to_owned).collect();
        for name in names.iter().filter(|name| lacks_type(name)) {
            let pool = self.pools.get_mut(name).map(Arc::make_mut);
            if let Some(check) = pool.and_then(|pool| pool.health_check.as_mut()) {
                check.kind = ProbeKind::Tcp;
            }
        }
    }
}

/// Whether the pool has a health check that names neither its type nor anything that only HTTP has.
pub(super) fn has_check_without_type(pool: &Node) -> bool {
    pool.field("health_check").is_some_and(|check| {
        ["type", "path", "statuses", "host"].iter().all(|key| check.node.field(key).is_none())
    })
}
