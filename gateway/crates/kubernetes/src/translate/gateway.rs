//! The Gateway and its ListenerSets as a whole, and their statuses.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::Map;

use super::addresses::Addresses;
use super::class::takes_no_parameters;
use super::credentials::{Credentials, KeyPair};
use super::hostnames::widenings;
use super::listeners::{Listener, Listeners};
use super::references::allows;
use super::{Deployment, Unbound};
use crate::cluster::{Cluster, ObjectId};
use crate::objects::gateway::{Gateway, ListenerSet};
use crate::objects::{Key, Spec};
use crate::status::{
    ACCEPTED, CONTROLLER_NAME, Condition, Fault, ListenerStatus, PROGRAMMED, RESOLVED_REFS, Status,
};

pub struct GatewayPlan {
    pub key: Key,
    pub listeners: Listeners,
    /// Each ListenerSet that names the Gateway, with why it may not attach.
    pub sets: BTreeMap<Key, Option<Fault>>,
    /// Why the Gateway is not accepted, whatever its listeners are.
    refusal: Option<Fault>,
    addresses: Addresses,
    client_certificate: Option<Result<KeyPair, Fault>>,
    has_insecure_fallback: bool,
}

impl GatewayPlan {
    /// Fails, with a line for the log, if there is no Gateway of ours to write a status to. A class
    /// that is missing is no such case, so deleting a class does not take its Gateways down.
    pub fn read(
        cluster: &Cluster,
        deployment: &Deployment,
        credentials: &mut Credentials,
    ) -> Result<Self, String> {
        let key = deployment.gateway.clone();
        let gateway = cluster.gateways.get(&key);
        let spec = &gateway.ok_or(format!("there is no Gateway {key}, so nothing is served"))?.spec;
        if let Some(class) = cluster.classes.get(&Key::new("", &spec.gateway_class_name))
            && class.spec.controller_name != CONTROLLER_NAME
        {
            return Err(format!(
                "the class of the Gateway {key} is for {}, not for {CONTROLLER_NAME}, so nothing is served",
                class.spec.controller_name
            ));
        }
        let id = ObjectId::of::<Gateway>(&key);
        let addresses = Addresses::read(cluster, deployment, &spec.addresses);
        let parameters = spec.infrastructure.parameters_ref.as_ref();
        let refusal = parameters.map(|_| takes_no_parameters()).or(addresses.refusal.clone());

        let mut listeners = Listeners::default();
        listeners.add(cluster, credentials, id.clone(), &spec.listeners);
        let mut children = Vec::from_iter(cluster.listener_sets.iter().filter(|(own, set)| {
            let parent = &set.spec.parent_ref;
            parent.is_to(Gateway::KIND, Gateway::KIND) && parent.key(&own.namespace) == key
        }));
        children.sort_by_key(|(_, set)| set.created());
        let mut sets = BTreeMap::new();
        for (own, set) in children {
            let allowed = &spec.allowed_listeners.namespaces;
            let fault = if !allows(cluster, allowed, "None", &key.namespace, &own.namespace) {
                let message = "the Gateway's allowedListeners does not include this namespace";
                Some(Fault::new("NotAllowed", message))
            } else if refusal.is_some() {
                Some(Fault::new("ParentNotAccepted", "the Gateway is not accepted"))
            } else {
                let owner = ObjectId::of::<ListenerSet>(own);
                listeners.add(cluster, credentials, owner, &set.spec.listeners);
                None
            };
            sets.insert(own.clone(), fault);
        }
        listeners.check_clients(cluster, credentials, &key, &spec.tls.frontend);
        if refusal.is_some() {
            for listener in &mut listeners.all {
                listener
                    .refusal
                    .get_or_insert(Fault::new("Invalid", "the Gateway is not accepted"));
            }
        }
        let client_certificate =
            spec.tls.backend.client_certificate_ref.as_ref().map(|reference| {
                credentials.key_pair(cluster, &id, reference, "InvalidClientCertificateRef")
            });
        let has_insecure_fallback = spec.tls.frontend.has_insecure_fallback();
        Ok(Self {
            key,
            listeners,
            sets,
            refusal,
            addresses,
            client_certificate,
            has_insecure_fallback,
        })
    }

    /// The certificate that the Gateway shows to backends.
    pub fn client_certificate(&self) -> Option<&KeyPair> {
        self.client_certificate.as_ref()?.as_ref().ok()
    }

    /// The statuses of the Gateway and its sets. `attached_routes` counts by the listeners' indexes.
    pub fn statuses(
        &self,
        attached_routes: &BTreeMap<usize, usize>,
        unbound: &Unbound,
    ) -> Vec<(ObjectId, Arc<Status>)> {
        let report =
            Report { attached_routes, unbound, overlapping: self.overlapping(), plan: self };
        let mut statuses = Vec::new();
        let mut attached_sets = 0;
        for (key, fault) in &self.sets {
            let id = ObjectId::of::<ListenerSet>(key);
            let (listeners, failing) = report.listeners_of(&id);
            let fault = fault.clone().or(failing.all.clone());
            attached_sets += usize::from(fault.is_none());
            let conditions = vec![
                accepted(fault.as_ref(), &failing),
                Condition::unless(PROGRAMMED, fault.as_ref()),
            ];
            statuses.push((id, Status::Whole { conditions, listeners, other_fields: Map::new() }));
        }

        let id = ObjectId::of::<Gateway>(&self.key);
        let (listeners, failing) = report.listeners_of(&id);
        let refusal = self.refusal.clone().or(failing.all.clone().filter(|_| attached_sets == 0));
        let invalid = refusal.as_ref().map(|fault| Fault::new("Invalid", &fault.message));
        let mut conditions = vec![
            accepted(refusal.as_ref(), &failing),
            Condition::unless(PROGRAMMED, invalid.as_ref().or(self.addresses.shortfall.as_ref())),
            Condition::unless(RESOLVED_REFS, self.unresolved(&id).as_ref()),
        ];
        if self.has_insecure_fallback {
            let cause = Fault::new(
                "ConfigurationChanged",
                "clients without a valid certificate are let in",
            );
            conditions.push(Condition::because_of("InsecureFrontendValidationMode", &cause));
        }
        let other_fields = Map::from_iter([
            ("addresses".into(), self.addresses.status.clone()),
            ("attachedListenerSets".into(), attached_sets.into()),
        ]);
        statuses.push((id, Status::Whole { conditions, listeners, other_fields }));
        statuses.into_iter().map(|(id, status)| (id, Arc::new(status))).collect()
    }

    fn unresolved(&self, id: &ObjectId) -> Option<Fault> {
        if let Some(Err(fault)) = &self.client_certificate {
            return Some(fault.clone());
        }
        let own = &self.listeners.all[self.listeners.by_owner[id].clone()];
        let names = own.iter().filter(|own| !own.unresolved.is_empty()).map(|own| &*own.spec.name);
        naming("ListenersNotResolved", "these listeners have references that do not resolve", names)
    }

    /// The indexes of the HTTPS listeners whose hostname covers, or is covered by, another's.
    fn overlapping(&self) -> HashSet<usize> {
        let mut overlapping = HashSet::new();
        for hostnames in self.listeners.by_port.values() {
            for (hostname, &index) in
                hostnames.iter().filter(|(_, i)| self.listeners.all[**i].has_tls())
            {
                for wider in widenings(hostname).skip(1).filter_map(|own| hostnames.get(&own)) {
                    overlapping.extend([index, *wider]);
                }
            }
        }
        overlapping
    }
}

/// What the statuses of listeners are made from.
struct Report<'a> {
    plan: &'a GatewayPlan,
    attached_routes: &'a BTreeMap<usize, usize>,
    unbound: &'a Unbound,
    overlapping: HashSet<usize>,
}

/// The listeners of one owner that do not serve.
struct Failing {
    some: Option<Fault>,
    /// The same fault, if none of its listeners serves.
    all: Option<Fault>,
}

impl Report<'_> {
    fn listeners_of(&self, owner: &ObjectId) -> (Vec<ListenerStatus>, Failing) {
        let indexes = self.plan.listeners.by_owner.get(owner).cloned().unwrap_or_default();
        let statuses = Vec::from_iter(indexes.map(|index| self.listener(index)));
        let is_failing = |status: &&ListenerStatus| {
            status.conditions.iter().any(|own| own.kind == PROGRAMMED && !own.holds)
        };
        let names = statuses.iter().filter(is_failing).map(|status| &*status.name);
        let some = naming("ListenersNotValid", "these listeners do not serve", names);
        let all = some.clone().filter(|_| statuses.iter().all(|status| is_failing(&status)));
        (statuses, Failing { some, all })
    }

    fn listener(&self, index: usize) -> ListenerStatus {
        let listener: &Listener = &self.plan.listeners.all[index];
        let mut causes = self.unbound.iter();
        let unbound = causes.find(|(address, _)| i64::from(address.port()) == listener.spec.port);
        let unbound = unbound.map(|(_, cause)| Fault::new("PortUnavailable", cause));
        let rejection = listener.rejection().or(unbound.as_ref());
        let unresolved = Fault::of_all(&listener.unresolved);
        let cause = rejection.or(unresolved.as_ref().filter(|_| !listener.serves()));
        let invalid = cause.map(|fault| Fault::new("Invalid", &fault.message));
        let mut conditions = vec![
            Condition::unless(ACCEPTED, rejection),
            Condition::unless(PROGRAMMED, listener.conflict.as_ref().or(invalid.as_ref())),
            Condition::unless(RESOLVED_REFS, unresolved.as_ref()),
        ];
        conditions
            .extend(listener.conflict.iter().map(|own| Condition::because_of("Conflicted", own)));
        if self.overlapping.contains(&index) {
            let message =
                "a client that reuses a connection to another listener of this port gets 421";
            let cause = Fault::new("OverlappingHostnames", message);
            conditions.push(Condition::because_of("OverlappingTLSConfig", &cause));
        }
        ListenerStatus {
            name: listener.spec.name.clone(),
            route_kinds: listener.route_kinds.clone(),
            attached_routes: self.attached_routes.get(&index).copied().unwrap_or_default(),
            conditions,
        }
    }
}

/// An owner with some listeners that serve is accepted, and its condition names the others.
fn accepted(refusal: Option<&Fault>, failing: &Failing) -> Condition {
    match (refusal, &failing.some) {
        (None, Some(fault)) => Condition::because_of(ACCEPTED, fault),
        _ => Condition::unless(ACCEPTED, refusal),
    }
}

fn naming<'a>(
    reason: &'static str,
    text: &str,
    names: impl Iterator<Item = &'a str>,
) -> Option<Fault> {
    let names = Vec::from_iter(names).join(", ");
    (!names.is_empty()).then(|| Fault::new(reason, format!("{text}: {names}")))
}
