//! From a reference to a Service's port to a pool.

use std::collections::HashMap;
use std::sync::Arc;

use evenkeel_config::{BaseConfig, CheckedPool, HeldFiles};
use serde_json::json;

use super::memo::Memo;
use super::names::name_of;
use super::policies::{Policies, PoolKeys};
use super::references::permitted;
use crate::cluster::{Cluster, ObjectId};
use crate::objects::builtin::Service;
use crate::objects::route::GrpcRoute;
use crate::objects::{Key, Reference, Spec};
use crate::status::Fault;

/// The name of the pool that has no backends, and that answers 500 for every invalid reference.
const UNRESOLVED: &str = "unresolved";
/// The values of a Service port's `appProtocol` that mean HTTP/2.
const HTTP2_PROTOCOLS: [&str; 4] = ["kubernetes.io/h2c", "h2c", "http2", "grpc"];
/// Those that mean TLS.
const TLS_PROTOCOLS: [&str; 2] = ["kubernetes.io/wss", "https"];

pub struct Pool {
    pub name: Arc<str>,
    pub checked: CheckedPool,
}

/// A route knows a pool only by its name, so new settings of the pool do not change the route.
impl PartialEq for Pool {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

#[derive(Default)]
pub struct Pools {
    validated: Memo<PoolId, Settings, Result<Arc<Pool>, Fault>>,
    /// The pools that have been looked up since the context last changed.
    current: HashMap<PoolId, Result<Arc<Pool>, Fault>>,
    unresolved: Option<Arc<Pool>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct PoolId {
    service: Key,
    port: i64,
    is_for_grpc: bool,
    copy: usize,
}

#[derive(PartialEq)]
struct Settings {
    port_name: Option<String>,
    is_http2: bool,
    from_policies: Vec<Arc<PoolKeys>>,
}

/// What a pool is looked up in.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub cluster: &'a Cluster,
    pub base: &'a BaseConfig,
    pub policies: &'a Policies,
}

impl Pools {
    /// Must be called when anything but a route has changed.
    pub fn start_context(&mut self) {
        self.current.clear();
        self.validated.forget_unused();
    }

    /// The pool that `route` means by `reference`. A split names each pool once, so a rule that lists
    /// one port twice with different filters asks for a second `copy` of its pool.
    pub fn resolve(
        &mut self,
        lookup: Lookup<'_>,
        route: &ObjectId,
        reference: &Reference,
        copy: usize,
    ) -> Result<Arc<Pool>, Fault> {
        if !reference.is_to(Service::KIND, Service::KIND) {
            let message = format!("a backend must be a Service, not a {}", reference.kind_name());
            return Err(Fault::new("InvalidKind", message));
        }
        let service = permitted::<Service>(lookup.cluster, route, reference)?;
        let port = reference.port.unwrap_or_default();
        let id = PoolId { service, port, is_for_grpc: route.is::<GrpcRoute>(), copy };
        if let Some(known) = self.current.get(&id) {
            return known.clone();
        }
        let pool = settings(lookup, &id).and_then(|(id, settings)| {
            self.validated.get(id.clone(), settings, |own| validate(lookup.base, &id, own))
        });
        // Faults are not kept, since routes could name any number of Services that do not exist.
        if pool.is_ok() {
            self.current.insert(id, pool.clone());
        }
        pool
    }

    /// The pool for the share of an invalid reference, and for a rule that cannot be served.
    pub fn unresolved(&mut self, base: &BaseConfig) -> Option<Arc<Pool>> {
        if self.unresolved.is_none() {
            let checked =
                base.pool(UNRESOLVED, &json!({"unavailable_status": 500}), &HeldFiles::new());
            self.unresolved =
                Some(Arc::new(Pool { name: UNRESOLVED.into(), checked: checked.ok()? }));
        }
        self.unresolved.clone()
    }
}

/// Also returns the pool's true identity: where a port speaks HTTP/2 anyway, both kinds of route share it.
fn settings(lookup: Lookup<'_>, id: &PoolId) -> Result<(PoolId, Settings), Fault> {
    let (name, number) = (&id.service, id.port);
    let not_found = |message: String| Fault::new("BackendNotFound", message);
    let service = lookup.cluster.services.get(name);
    let service = &service.ok_or_else(|| not_found(format!("there is no Service {name}")))?.spec;
    if service.kind == "ExternalName" {
        // Its name could lead to any host, or around a ReferenceGrant.
        let message = format!("the Service {name} is an ExternalName, which is not supported");
        return Err(Fault::new("InvalidKind", message));
    }
    let mut ports = service.ports.iter();
    let port =
        ports.find(|own| own.port == number && own.protocol.as_deref().unwrap_or("TCP") == "TCP");
    let port =
        port.ok_or_else(|| not_found(format!("the Service {name} has no TCP port {number}")))?;
    let protocol = port.app_protocol.as_deref().unwrap_or_default().to_ascii_lowercase();

    let mut from_policies = Vec::new();
    match lookup.policies.tls.for_port(name, port.name.as_deref()) {
        Some(winner) => from_policies.push(winner.keys.clone().ok_or_else(|| {
            let message = format!("the BackendTLSPolicy {} is invalid", winner.policy);
            Fault::new("InvalidBackendTLSPolicy", message)
        })?),
        None if TLS_PROTOCOLS.contains(&&*protocol) => {
            let message = format!(
                "port {number} of the Service {name} has the appProtocol {protocol}, which needs a BackendTLSPolicy"
            );
            return Err(Fault::new("UnsupportedProtocol", message));
        }
        None => {}
    }
    // An invalid BalancingPolicy leaves the defaults in force, so it fails no request.
    let balancing = lookup.policies.balancing.for_port(name, port.name.as_deref());
    from_policies.extend(balancing.and_then(|winner| winner.keys.clone()));
    let is_declared = HTTP2_PROTOCOLS.contains(&&*protocol);
    let settings = Settings {
        port_name: port.name.clone(),
        is_http2: is_declared || id.is_for_grpc,
        from_policies,
    };
    Ok((PoolId { is_for_grpc: id.is_for_grpc && !is_declared, ..id.clone() }, settings))
}

fn validate(base: &BaseConfig, id: &PoolId, settings: &Settings) -> Result<Arc<Pool>, Fault> {
    let (port, copy) = (id.port.to_string(), format!("copy-{}", id.copy));
    let details = [Some(&*port), id.is_for_grpc.then_some("grpc"), (id.copy > 0).then_some(&*copy)];
    let name = name_of(&id.service, details.into_iter().flatten());
    let Key { namespace, name: service } = &id.service;
    let mut source = json!({"type": "kubernetes", "namespace": **namespace, "service": **service});
    if let Some(port) = settings.port_name.as_deref().filter(|name| !name.is_empty()) {
        source["port_name"] = port.into();
    }
    let protocol = if settings.is_http2 { "http2" } else { "http1" };
    let mut pool = json!({"discovery": [source], "protocol": protocol});
    let mut files = HeldFiles::new();
    for own in &settings.from_policies {
        own.keys.iter().for_each(|(key, value)| pool[key] = value.clone());
        files.extend(own.files.clone());
    }
    match base.pool(&name, &pool, &files) {
        Ok(checked) => Ok(Arc::new(Pool { name: name.into(), checked })),
        Err(error) => {
            Err(Fault::new("UnsupportedValue", format!("the Service {}: {error}", id.service)))
        }
    }
}
