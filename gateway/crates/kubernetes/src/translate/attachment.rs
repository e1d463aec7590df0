//! Which listeners a route attaches to, and for which hostnames.

use std::collections::{BTreeMap, BTreeSet};

use super::gateway::GatewayPlan;
use super::hostnames::{ANY, intersection};
use super::references::allows;
use crate::cluster::{Cluster, ObjectId};
use crate::objects::gateway::{Gateway, ListenerSet};
use crate::objects::{Reference, Spec};
use crate::status::Fault;

/// A port that serves a route.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServingPort {
    pub number: i64,
    pub has_tls: bool,
}

#[derive(PartialEq)]
pub struct Attachment {
    /// The route's references to our Gateway and its ListenerSets, each with why it is refused.
    pub parents: Box<[(Reference, Option<Fault>)]>,
    /// The hostnames for which each port serves the route.
    pub hostnames: Box<[(ServingPort, Box<[String]>)]>,
}

/// Attaches the route `id`. Also returns the indexes of the listeners that count it as attached.
pub fn attach(
    cluster: &Cluster,
    gateway: &GatewayPlan,
    id: &ObjectId,
    parents: &[Reference],
    hostnames: &[String],
) -> (Attachment, Vec<usize>) {
    let any = [ANY.to_owned()];
    let hostnames = if hostnames.is_empty() { &any } else { hostnames };
    let mut attaching = Attaching {
        cluster,
        gateway,
        id,
        hostnames,
        by_port: BTreeMap::new(),
        listeners: BTreeSet::new(),
    };
    let mut ours = Vec::new();
    for parent in parents {
        let key = parent.key(&id.key.namespace);
        let fault = if parent.is_to(Gateway::KIND, Gateway::KIND) && key == gateway.key {
            attaching.attach_to(&ObjectId::of::<Gateway>(&key), parent).err()
        } else if parent.is_to(ListenerSet::KIND, Gateway::KIND)
            && let Some(refusal) = gateway.sets.get(&key)
        {
            match refusal {
                Some(_) => Some(Fault::new("NoMatchingParent", "the ListenerSet is not accepted")),
                None => attaching.attach_to(&ObjectId::of::<ListenerSet>(&key), parent).err(),
            }
        } else {
            continue;
        };
        ours.push((parent.clone(), fault));
    }
    let by_port =
        attaching.by_port.into_iter().map(|(port, own)| (port, own.into_iter().collect()));
    let attachment = Attachment { parents: ours.into(), hostnames: by_port.collect() };
    (attachment, attaching.listeners.into_iter().collect())
}

struct Attaching<'a> {
    cluster: &'a Cluster,
    gateway: &'a GatewayPlan,
    id: &'a ObjectId,
    hostnames: &'a [String],
    by_port: BTreeMap<ServingPort, BTreeSet<String>>,
    listeners: BTreeSet<usize>,
}

impl Attaching<'_> {
    fn attach_to(&mut self, owner: &ObjectId, parent: &Reference) -> Result<(), Fault> {
        let (listeners, namespace) = (&self.gateway.listeners, &self.id.key.namespace);
        let mut indexes = Vec::from_iter(listeners.by_owner[owner].clone());
        indexes.retain(|&index| {
            let spec = &listeners.all[index].spec;
            parent.section_name.as_ref().is_none_or(|name| *name == spec.name)
                && parent.port.is_none_or(|port| port == spec.port)
        });
        if indexes.is_empty() {
            return Err(Fault::new(
                "NoMatchingParent",
                "no listener has this sectionName and port",
            ));
        }
        indexes.retain(|&index| {
            let listener = &listeners.all[index];
            let allowed = &listener.spec.allowed_routes.namespaces;
            listener.route_kinds.contains(&self.id.kind.name)
                && allows(self.cluster, allowed, "Same", &owner.key.namespace, namespace)
        });
        if indexes.is_empty() {
            let kind = self.id.kind.name;
            let message = format!("no listener's allowedRoutes takes a {kind} of {namespace}");
            return Err(Fault::new("NotAllowedByListeners", message));
        }
        let mut is_attached = false;
        for index in indexes {
            let listener = &listeners.all[index];
            let port = ServingPort { number: listener.spec.port, has_tls: listener.has_tls() };
            for common in
                self.hostnames.iter().filter_map(|own| intersection(own, listener.hostname()))
            {
                is_attached = true;
                self.listeners.insert(index);
                // A listener with a narrower hostname keeps its requests to its own routes.
                if listener.serves() && listeners.for_hostname(port.number, common) == Some(index) {
                    self.by_port.entry(port).or_default().insert(common.to_owned());
                }
            }
        }
        let message = "none of the route's hostnames falls under a listener's";
        if is_attached { Ok(()) } else { Err(Fault::new("NoMatchingListenerHostname", message)) }
    }
}
