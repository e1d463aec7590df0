//! BackendTLSPolicies and BalancingPolicies: which one applies to a Service's port, and the keys
//! that it adds to that port's pool.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Slot;
use std::sync::Arc;

use evenkeel_config::{BaseConfig, HeldFiles};
use serde_json::{Map, Value, json};

use super::Deployment;
use super::credentials::{Credentials, KeyPair};
use crate::cluster::{Cluster, ObjectId, Stored};
use crate::objects::builtin::Service;
use crate::objects::gateway::Gateway;
use crate::objects::policy::{BackendTlsPolicy, BalancingPolicy, Policy};
use crate::objects::{Key, Reference, Spec};
use crate::status::{ACCEPTED, Condition, Entry, Fault, RESOLVED_REFS, Status};

/// The keys of a pool that a BalancingPolicy may set. The others say where the backends are and how
/// to reach them, which is for the Service and BackendTLSPolicy to decide.
pub const BALANCING_KEYS: [&str; 12] = [
    "algorithm",
    "hash",
    "health_check",
    "panic_threshold_percent",
    "passive_health",
    "prefer_zone",
    "ralb",
    "retries",
    "slow_start",
    "sticky",
    "timeouts",
    "vnswrr",
];

/// The keys that a valid policy adds to a pool, and the files that those keys name.
#[derive(Default, PartialEq)]
pub struct PoolKeys {
    pub keys: Map<String, Value>,
    pub files: HeldFiles,
}

/// The policy that has won a Service or one of its ports.
pub struct Winner {
    pub policy: Key,
    /// `None` if the policy is invalid.
    pub keys: Option<Arc<PoolKeys>>,
}

/// The winners of one kind of policy, by Service and by the name of a port.
#[derive(Default)]
pub struct Winners(HashMap<(Key, Option<String>), Winner>);

impl Winners {
    /// A policy for the port comes before one for the whole Service.
    pub fn for_port(&self, service: &Key, port_name: Option<&str>) -> Option<&Winner> {
        let of = |name: Option<&str>| self.0.get(&(service.clone(), name.map(str::to_owned)));
        if self.0.is_empty() { None } else { of(port_name).or_else(|| of(None)) }
    }
}

#[derive(Default)]
pub struct Policies {
    pub tls: Winners,
    pub balancing: Winners,
    /// The statuses of the policies that name each Service.
    statuses: HashMap<Key, Vec<(ObjectId, Arc<Status>)>>,
}

/// What a policy comes to by itself, whatever its targets are.
struct Verdict {
    keys: Result<PoolKeys, Fault>,
    /// Its conditions but `Accepted`.
    conditions: Vec<Condition>,
    /// Whether the policy counts as accepted although it has no usable keys.
    is_accepted_anyway: bool,
}

impl Policies {
    pub fn read(
        cluster: &Cluster,
        deployment: &Deployment,
        credentials: &mut Credentials,
        client_certificate: Option<&KeyPair>,
    ) -> Self {
        let Deployment { gateway, base, .. } = deployment;
        let mut policies = Self::default();
        policies.tls = policies.rank(cluster, gateway, |id, policy| {
            judge_tls(cluster, base, credentials, client_certificate, id, policy)
        });
        policies.balancing =
            policies.rank(cluster, gateway, |_, policy| judge_balancing(base, policy));
        policies
    }

    /// Adds the statuses of the policies for `services`. A policy has room for only 16 Gateways, so a
    /// Gateway reports only on those that its routes lead to.
    pub fn add_statuses(&self, services: &[Key], statuses: &mut Vec<(ObjectId, Arc<Status>)>) {
        statuses
            .extend(services.iter().filter_map(|key| self.statuses.get(key)).flatten().cloned());
    }

    /// Gives each target to its oldest policy of the kind `P`, whether or not that is valid.
    fn rank<P: Policy + Stored>(
        &mut self,
        cluster: &Cluster,
        gateway: &Key,
        mut judge: impl FnMut(&ObjectId, &P) -> Verdict,
    ) -> Winners {
        let mut winners = Winners::default();
        let mut oldest_first = Vec::from_iter(P::objects(cluster));
        oldest_first.sort_by_key(|(_, policy)| policy.created());
        for (key, policy) in oldest_first {
            let id = ObjectId::of::<P>(key);
            let Verdict { keys, mut conditions, is_accepted_anyway } = judge(&id, &policy.spec);
            let mut faults =
                Vec::from_iter(keys.as_ref().err().filter(|_| !is_accepted_anyway).cloned());
            let keys = keys.ok().map(Arc::new);
            let mut services = Vec::new();
            for target in policy.spec.targets() {
                if !target.is_to(Service::KIND, Service::KIND) {
                    let message =
                        format!("a target must be a Service, not a {}", target.kind_name());
                    faults.push(Fault::new("Invalid", message));
                    continue;
                }
                let service = Key::new(&key.namespace, &target.name);
                faults.extend(missing_target(cluster, &service, target));
                match winners.0.entry((service.clone(), target.section_name.clone())) {
                    Slot::Vacant(slot) => {
                        slot.insert(Winner { policy: key.clone(), keys: keys.clone() });
                    }
                    Slot::Occupied(slot) if slot.get().policy == *key => {}
                    Slot::Occupied(slot) => {
                        let (name, older) = (&target.name, &slot.get().policy.name);
                        let message = format!("the older policy {older} has the Service {name}");
                        faults.push(Fault::new("Conflicted", message));
                    }
                }
                services.push(service);
            }
            conditions.insert(0, Condition::unless(ACCEPTED, Fault::of_all(&faults).as_ref()));
            let status =
                Arc::new(Status::Entries(vec![Entry { parent: ancestor(gateway), conditions }]));
            for service in services {
                self.statuses.entry(service).or_default().push((id.clone(), status.clone()));
            }
        }
        winners
    }
}

fn ancestor(gateway: &Key) -> Reference {
    Reference {
        group: Some(Gateway::KIND.group.into()),
        kind: Some(Gateway::KIND.name.into()),
        namespace: Some(gateway.namespace.to_string()),
        name: gateway.name.to_string(),
        ..Reference::default()
    }
}

fn missing_target(cluster: &Cluster, service: &Key, target: &Reference) -> Option<Fault> {
    let message = match (cluster.services.get(service), &target.section_name) {
        (None, _) => format!("there is no Service {service}"),
        (Some(found), Some(name))
            if !found.spec.ports.iter().any(|own| own.name.as_ref() == Some(name)) =>
        {
            format!("the Service {service} has no port named {name}")
        }
        _ => return None,
    };
    Some(Fault::new("TargetNotFound", message))
}

/// A policy with any invalid CA makes its backends fail, but it is still accepted if it has a valid
/// one too. The API asks for both.
fn judge_tls(
    cluster: &Cluster,
    base: &BaseConfig,
    credentials: &mut Credentials,
    client_certificate: Option<&KeyPair>,
    id: &ObjectId,
    policy: &BackendTlsPolicy,
) -> Verdict {
    let validation = &policy.validation;
    let found =
        credentials.authorities(cluster, id, &validation.ca_certificate_refs, "InvalidKind");
    let unresolved = Fault::of_all(&found.faults);
    let conditions = vec![Condition::unless(RESOLVED_REFS, unresolved.as_ref())];
    if let Some(fault) = unresolved {
        let keys = Err(Fault::new("NoValidCACertificate", fault.message));
        return Verdict { keys, conditions, is_accepted_anyway: !found.pem.is_empty() };
    }
    let mut files = HeldFiles::new();
    let mut tls = client_certificate.map_or(json!({}), |pair| pair.settings(&mut files));
    tls["sni"] = validation.hostname.as_str().into();
    if !validation.subject_alt_names.is_empty() {
        let names = validation.subject_alt_names.iter();
        let names = names.map(|name| if name.kind == "URI" { &*name.uri } else { &*name.hostname });
        tls["subject_alt_names"] = names.collect();
    }
    let keys = if found.pem.is_empty() && validation.well_known_ca_certificates != "System" {
        Err(Fault::new("Invalid", "needs caCertificateRefs, or wellKnownCACertificates: System"))
    } else {
        if !found.pem.is_empty() {
            files.insert("ca.crt".into(), found.pem.into());
            tls["ca"] = "ca.crt".into();
        }
        checked(base, PoolKeys { keys: Map::from_iter([("tls".into(), tls)]), files })
    };
    Verdict { keys, conditions, is_accepted_anyway: false }
}

fn judge_balancing(base: &BaseConfig, policy: &BalancingPolicy) -> Verdict {
    let keys = &policy.settings;
    let mut ralb_keys = keys.get("ralb").and_then(Value::as_object).into_iter().flat_map(Map::keys);
    let keys = if let Some(key) = keys.keys().find(|key| !BALANCING_KEYS.contains(&key.as_str())) {
        Err(Fault::new("Invalid", format!("`{key}` is not one of {}", BALANCING_KEYS.join(", "))))
    } else if ralb_keys.any(|key| key.eq_ignore_ascii_case("prometheus") || key == "<<") {
        // Its URL would let any namespace make the gateway call any address.
        Err(Fault::new("Invalid", "ralb.prometheus cannot be set by a policy"))
    } else {
        checked(base, PoolKeys { keys: keys.clone(), files: HeldFiles::new() })
    };
    Verdict { keys, conditions: Vec::new(), is_accepted_anyway: false }
}

/// Validates the keys in a pool that has nothing else.
fn checked(base: &BaseConfig, own: PoolKeys) -> Result<PoolKeys, Fault> {
    let mut pool = own.keys.clone();
    pool.insert("unavailable_status".into(), 503.into());
    match base.pool("policy", &pool.into(), &own.files) {
        Ok(_) => Ok(own),
        Err(error) => Err(Fault::new("Invalid", error)),
    }
}
