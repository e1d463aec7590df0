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

    /// Gives `type: tcp` to the health check of each pool that no route uses, unless the check names its type or
    /// something that only HTTP has. `roots` are the files, since a key at its default looks unset in the model.
    pub(super) fn default_to_tcp_checks(&mut self, roots: &[&Node]) {
        let names: Vec<_> = self.tcp_only_pools().into_iter().map(str::to_owned).collect();
        for name in names {
            let written = roots.iter().find_map(|root| {
                root.field("pools")?.node.field(&name)?.node.field("health_check")
            });
            let has_key = |key| written.is_some_and(|check| check.node.field(key).is_some());
            if !["type", "path", "statuses", "host"].into_iter().any(has_key)
                && let Some(check) = self
                    .pools
                    .get_mut(&name)
                    .and_then(|pool| Arc::make_mut(pool).health_check.as_mut())
            {
                check.kind = ProbeKind::Tcp;
            }
        }
    }
}
