//! The listeners of a Gateway and of its ListenerSets, merged into one list without conflicts.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use evenkeel_config::HostPattern;

use super::credentials::{Credentials, KeyPair};
use super::hostnames::{ANY, widenings};
use crate::cluster::{Cluster, ObjectId};
use crate::objects::gateway::{self, FrontendTls, Gateway};
use crate::objects::route::{GrpcRoute, HttpRoute};
use crate::objects::{ApiKind, Key, Spec};
use crate::status::Fault;

const ROUTE_KINDS: [&ApiKind; 2] = [HttpRoute::KIND, GrpcRoute::KIND];

/// One listener, and all that is wrong with it.
pub struct Listener {
    pub spec: gateway::Listener,
    /// The kinds of route that it takes.
    pub route_kinds: Vec<&'static str>,
    pub certificates: Vec<KeyPair>,
    /// The listener has lost its port or its hostname to another.
    pub conflict: Option<Fault>,
    /// Any other reason for which the listener is not accepted.
    pub refusal: Option<Fault>,
    /// The references that do not resolve. The listener may serve all the same.
    pub unresolved: Vec<Fault>,
}

impl Listener {
    pub fn hostname(&self) -> &str {
        self.spec.hostname.as_deref().unwrap_or(ANY)
    }

    pub fn has_tls(&self) -> bool {
        self.spec.protocol == "HTTPS"
    }

    fn is_supported(&self) -> bool {
        self.has_tls() || self.spec.protocol == "HTTP"
    }

    /// Why the listener is not accepted.
    pub fn rejection(&self) -> Option<&Fault> {
        self.conflict.as_ref().or(self.refusal.as_ref())
    }

    /// Whether the listener goes into the configuration.
    pub fn serves(&self) -> bool {
        self.rejection().is_none() && (!self.has_tls() || !self.certificates.is_empty())
    }
}

/// How the certificates of clients are checked on one port.
pub struct ClientCheck {
    /// The CAs, in PEM.
    pub authorities: String,
    pub is_insecure_fallback: bool,
}

#[derive(Default)]
pub struct Listeners {
    pub all: Vec<Listener>,
    /// The part of `all` that the Gateway, and each ListenerSet that it allows, has written.
    pub by_owner: BTreeMap<ObjectId, Range<usize>>,
    /// For each port and hostname, the listener in `all` that has it. A listener that cannot serve
    /// keeps its hostname, so that its requests do not reach the routes of a wider one.
    pub by_port: BTreeMap<i64, HashMap<String, usize>>,
    pub client_checks: HashMap<i64, ClientCheck>,
}

impl Listeners {
    /// Adds the listeners of `owner`, which give way to all that were added before.
    pub fn add(
        &mut self,
        cluster: &Cluster,
        credentials: &mut Credentials,
        owner: ObjectId,
        specs: &[gateway::Listener],
    ) {
        let mut own =
            Vec::from_iter(specs.iter().map(|spec| read(cluster, credentials, &owner, spec)));
        // Between listeners of one owner the API allows no winner.
        let conflicts = Vec::from_iter(own.iter().enumerate().map(|(index, listener)| {
            let others = own.iter().enumerate().filter(|(other, _)| *other != index);
            let mut siblings = others.map(|(_, other)| other).filter(|other| other.is_supported());
            self.conflict_with_earlier(listener).or_else(|| {
                siblings
                    .find_map(|other| conflict(listener, other))
                    .filter(|_| listener.is_supported())
            })
        }));
        let start = self.all.len();
        for (listener, conflict) in own.iter_mut().zip(conflicts) {
            listener.conflict = conflict;
        }
        for (index, listener) in (start..).zip(&own) {
            if listener.conflict.is_none() && listener.is_supported() {
                let hostnames = self.by_port.entry(listener.spec.port).or_default();
                hostnames.insert(listener.hostname().to_owned(), index);
            }
        }
        self.all.extend(own);
        self.by_owner.insert(owner, start..self.all.len());
    }

    fn conflict_with_earlier(&self, listener: &Listener) -> Option<Fault> {
        let hostnames = self.by_port.get(&listener.spec.port)?;
        let rival = hostnames.get(listener.hostname()).or(hostnames.values().next())?;
        conflict(listener, &self.all[*rival])
    }

    /// Applies the Gateway's checks of client certificates to every port that has TLS.
    pub fn check_clients(
        &mut self,
        cluster: &Cluster,
        credentials: &mut Credentials,
        gateway: &Key,
        frontend: &FrontendTls,
    ) {
        let from = ObjectId::of::<Gateway>(gateway);
        for listener in self.all.iter_mut().filter(|listener| listener.has_tls()) {
            let Some(validation) = frontend.validation_on(listener.spec.port) else { continue };
            let references = &validation.ca_certificate_refs;
            let found =
                credentials.authorities(cluster, &from, references, "InvalidCACertificateKind");
            listener.unresolved.extend(found.faults);
            if found.pem.is_empty() {
                let message = "none of the Gateway's CAs for client certificates is valid";
                listener.refusal = Some(Fault::new("NoValidCACertificate", message));
            }
            let is_insecure_fallback = validation.is_insecure_fallback();
            let check = ClientCheck { authorities: found.pem, is_insecure_fallback };
            self.client_checks.insert(listener.spec.port, check);
        }
    }

    /// The listener that gets the requests for `hostname` on `port`.
    pub fn for_hostname(&self, port: i64, hostname: &str) -> Option<usize> {
        let hostnames = self.by_port.get(&port)?;
        widenings(hostname).find_map(|wider| hostnames.get(&wider).copied())
    }
}

/// Why `listener` cannot stand beside `other`. The message does not name `other`, which may be
/// another namespace's.
fn conflict(listener: &Listener, other: &Listener) -> Option<Fault> {
    let (port, hostname) = (listener.spec.port, listener.hostname());
    if port != other.spec.port {
        None
    } else if listener.spec.protocol != other.spec.protocol {
        let message = format!("another listener has port {port} for {}", other.spec.protocol);
        Some(Fault::new("ProtocolConflict", message))
    } else {
        let message = format!("another listener has the hostname {hostname} on port {port}");
        (hostname == other.hostname()).then(|| Fault::new("HostnameConflict", message))
    }
}

fn read(
    cluster: &Cluster,
    credentials: &mut Credentials,
    owner: &ObjectId,
    spec: &gateway::Listener,
) -> Listener {
    let mut listener = Listener {
        spec: spec.clone(),
        route_kinds: Vec::new(),
        certificates: Vec::new(),
        conflict: None,
        refusal: None,
        unresolved: Vec::new(),
    };
    if !listener.is_supported() {
        let message = format!("the protocol {} is not supported; use HTTP or HTTPS", spec.protocol);
        listener.refusal = Some(Fault::new("UnsupportedProtocol", message));
        return listener;
    }
    if let Err(error) = serde_json::from_value::<HostPattern>(listener.hostname().into()) {
        listener.refusal = Some(Fault::new("UnsupportedValue", format!("hostname: {error}")));
    }
    let listed = &spec.allowed_routes.kinds;
    let is_listed = |kind| listed.iter().any(|own| own.is_to(kind, HttpRoute::KIND));
    let kinds = ROUTE_KINDS.into_iter().filter(|kind| listed.is_empty() || is_listed(kind));
    listener.route_kinds = kinds.map(|kind| kind.name).collect();
    for unknown in
        listed.iter().filter(|own| !ROUTE_KINDS.iter().any(|k| own.is_to(k, HttpRoute::KIND)))
    {
        let message =
            format!("{} is not supported; use HTTPRoute or GRPCRoute", unknown.kind_name());
        listener.unresolved.push(Fault::new("InvalidRouteKinds", message));
    }
    if listener.has_tls() {
        const INVALID: &str = "InvalidCertificateRef";
        if spec.tls.certificate_refs.is_empty() {
            listener.unresolved.push(Fault::new(INVALID, "HTTPS needs tls.certificateRefs"));
        }
        for reference in &spec.tls.certificate_refs {
            match credentials.key_pair(cluster, owner, reference, INVALID) {
                Ok(pair) => listener.certificates.push(pair),
                Err(fault) => listener.unresolved.push(fault),
            }
        }
    }
    listener
}
