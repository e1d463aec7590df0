//! From the cluster's objects to a configuration and statuses. This folder does no I/O and reads no
//! clock. It may use `objects`, `cluster`, and the types of `status`.
//!
//! Each object becomes settings with the YAML's own keys, and those are validated piece by piece,
//! so that a fault stays with the object that has it.

mod addresses;
mod attachment;
mod class;
mod credentials;
mod filters;
mod gateway;
mod hostnames;
mod listeners;
mod matches;
mod memo;
mod names;
mod policies;
mod pools;
mod ports;
mod references;
mod routes;
mod rule;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use evenkeel_config::{BaseConfig, Config, ConfigError, MAX_POOLS};

use self::credentials::Credentials;
use self::gateway::GatewayPlan;
use self::policies::Policies;
use self::pools::{Pool, Pools};
use self::ports::{Port, Ports};
use self::routes::{RoutePlan, Routes};
use crate::cluster::Cluster;
use crate::objects::Key;
use crate::status::{Fault, Statuses};

/// What the operator has told this process, apart from the API's objects.
pub struct Deployment {
    /// The Gateway to serve.
    pub gateway: Key,
    pub base: BaseConfig,
    /// The local addresses on which each of the Gateway's ports is opened.
    pub bind: Vec<IpAddr>,
    /// Whether each connection starts with a PROXY header.
    pub proxy_protocol: bool,
    /// The addresses at which clients reach the Gateway. Without any, those of `service` count.
    pub addresses: Vec<String>,
    /// The Service in front of the replicas.
    pub service: Option<Key>,
}

/// The addresses that the proxy could not bind, each with the cause.
pub type Unbound = BTreeMap<SocketAddr, String>;

pub struct Translation {
    /// The configuration, or `None` if it is the same as that of the previous translation.
    pub config: Option<Result<Config, ConfigError>>,
    pub statuses: Statuses,
    /// Why nothing is served, when no status can say so.
    pub notice: Option<String>,
}

/// Translates one Gateway. The result depends only on the arguments of [`translate`](Self::translate).
/// What the translator keeps between calls only saves work, and hands the proxy the same validated
/// pieces for the same settings, so that a change costs little more than what it changes.
pub struct Translator {
    deployment: Deployment,
    context: Option<Context>,
    credentials: Credentials,
    ports: Ports,
    pools: Pools,
    routes: Routes,
    assembled: Option<Pieces>,
}

/// All that the translation of a route depends on, besides the route.
struct Context {
    /// The cluster's `context_version` that it was made from.
    version: u64,
    gateway: Result<GatewayPlan, String>,
    ports: Vec<Arc<Port>>,
    policies: Policies,
}

/// What a configuration is assembled from, with the routes in the order of their precedence.
struct Pieces {
    ports: Vec<Arc<Port>>,
    routes: Vec<Arc<RoutePlan>>,
    pools: BTreeMap<Arc<str>, Arc<Pool>>,
}

impl Translator {
    pub fn new(deployment: Deployment) -> Self {
        Self {
            deployment,
            context: None,
            credentials: Credentials::default(),
            ports: Ports::default(),
            pools: Pools::default(),
            routes: Routes::default(),
            assembled: None,
        }
    }

    pub fn translate(&mut self, cluster: &Cluster, unbound: &Unbound) -> Translation {
        let current = self.context.take().filter(|own| own.version == cluster.context_version);
        let context = current.unwrap_or_else(|| self.read_context(cluster));
        self.routes.update(cluster, &self.deployment.base, &context, &mut self.pools);

        let mut statuses = Vec::from_iter(class::statuses(cluster));
        let mut pieces =
            Pieces { ports: context.ports.clone(), routes: Vec::new(), pools: BTreeMap::new() };
        let mut attached_routes = BTreeMap::new();
        for route in self.routes.oldest_first() {
            context.policies.add_statuses(route.services(), &mut statuses);
            let new_pools = route.pools().filter(|pool| !pieces.pools.contains_key(&pool.name));
            let new_pools = BTreeMap::from_iter(new_pools.map(|pool| (&pool.name, pool)));
            if pieces.pools.len() + new_pools.len() > MAX_POOLS {
                let message = format!("older routes already use the limit of {MAX_POOLS} pools");
                statuses.push(route.refused(&Fault::new("TooManyBackends", message)));
                continue;
            }
            pieces.pools.extend(new_pools.into_values().map(|own| (own.name.clone(), own.clone())));
            pieces.routes.push(route.plan.clone());
            statuses.push((route.id.clone(), route.plan.status.clone()));
            route.listeners().for_each(|index| *attached_routes.entry(index).or_default() += 1);
        }
        if let Ok(gateway) = &context.gateway {
            statuses.extend(gateway.statuses(&attached_routes, unbound));
        }

        let is_new = !self.assembled.as_ref().is_some_and(|before| before.is_same_as(&pieces));
        let config = is_new.then(|| pieces.assemble(&self.deployment.base));
        let notice = context.gateway.as_ref().err().cloned();
        (self.assembled, self.context) = (Some(pieces), Some(context));
        Translation { config, statuses: statuses.into_iter().collect(), notice }
    }

    fn read_context(&mut self, cluster: &Cluster) -> Context {
        let Self { deployment, credentials, .. } = self;
        let mut gateway = GatewayPlan::read(cluster, deployment, credentials);
        let ports = match &mut gateway {
            Ok(gateway) => self.ports.open(deployment, &mut gateway.listeners),
            Err(_) => Vec::new(),
        };
        let client_certificate = gateway.as_ref().ok().and_then(GatewayPlan::client_certificate);
        let policies = Policies::read(cluster, deployment, credentials, client_certificate);
        credentials.forget_unused();
        self.pools.start_context();
        Context { version: cluster.context_version, gateway, ports, policies }
    }
}

impl Pieces {
    fn is_same_as(&self, other: &Self) -> bool {
        fn same<'a, T: 'a>(
            ours: impl IntoIterator<Item = &'a Arc<T>>,
            theirs: impl IntoIterator<Item = &'a Arc<T>>,
        ) -> bool {
            ours.into_iter().map(Arc::as_ptr).eq(theirs.into_iter().map(Arc::as_ptr))
        }
        same(&self.ports, &other.ports)
            && same(&self.routes, &other.routes)
            && same(self.pools.values(), other.pools.values())
    }

    fn assemble(&self, base: &BaseConfig) -> Result<Config, ConfigError> {
        let listeners = self.ports.iter().flat_map(|port| &port.listeners);
        let routes = self.routes.iter().flat_map(|plan| &plan.routes);
        let routes = routes.chain(self.ports.iter().flat_map(|port| &port.isolating_routes));
        let pools = self.pools.values().map(|pool| (pool.name.to_string(), pool.checked.clone()));
        base.assemble(listeners.cloned().collect(), routes.cloned().collect(), pools.collect())
    }
}
