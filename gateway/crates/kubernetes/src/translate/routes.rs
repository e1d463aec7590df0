//! HTTPRoutes and GRPCRoutes as a whole, and their statuses.
//!
//! A route is translated in two steps. Resolving finds its listeners and its pools, and is cheap
//! enough to repeat after any change. Planning validates its rules, and is repeated only when the
//! route or the result of the first step has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_config::{BaseConfig, CheckedRoute};

use super::Context;
use super::attachment::{Attachment, attach};
use super::gateway::GatewayPlan;
use super::matches::Match;
use super::pools::{Lookup, Pool, Pools};
use super::rule::{Backends, RuleContext, RulePlan, mirrors};
use crate::cluster::{Cluster, ObjectId, Stored};
use crate::objects::route::{GrpcMatch, HttpMatch, Route};
use crate::objects::{Key, Object, Reference};
use crate::status::{ACCEPTED, Condition, Entry, Fault, RESOLVED_REFS, Status};

/// A regex may take 256 KiB, and the API lets a route have thousands.
const MAX_REGEXES: usize = 64;

/// The routes that name the Gateway or one of its ListenerSets.
#[derive(Default)]
pub struct Routes {
    http: BTreeMap<Key, Known<HttpMatch>>,
    grpc: BTreeMap<Key, Known<GrpcMatch>>,
}

/// A translated route, and what it was translated from.
struct Known<M: Match> {
    spec: Arc<Route<M>>,
    generation: i64,
    context_version: u64,
    translated: Translated,
}

pub struct Translated {
    pub id: ObjectId,
    pub plan: Arc<RoutePlan>,
    created: i64,
    resolved: Resolved,
    /// The indexes of the listeners that it attaches to.
    listeners: Vec<usize>,
    /// The Services that it names, whether or not they exist, if a listener takes it.
    services: Box<[Key]>,
}

#[derive(PartialEq)]
struct Resolved {
    attachment: Attachment,
    /// The backends of each rule.
    backends: Vec<Backends>,
}

pub struct RoutePlan {
    pub routes: Box<[CheckedRoute]>,
    pub status: Arc<Status>,
    is_accepted: bool,
    /// The pool `unresolved`, if any of `routes` leads to it.
    unresolved: Option<Arc<Pool>>,
}

impl Routes {
    pub fn update(
        &mut self,
        cluster: &Cluster,
        base: &BaseConfig,
        context: &Context,
        pools: &mut Pools,
    ) {
        let (Ok(gateway), Some(unresolved)) = (&context.gateway, pools.unresolved(base)) else {
            return *self = Self::default();
        };
        let lookup = Lookup { cluster, base, policies: &context.policies };
        let mut pass =
            Pass { lookup, gateway, pools, unresolved, context_version: context.version };
        pass.update(&mut self.http);
        pass.update(&mut self.grpc);
    }

    /// Between equal matches, the older route wins, and then the first by namespace and name.
    pub fn oldest_first(&self) -> Vec<&Translated> {
        let http = self.http.values().map(|known| &known.translated);
        let mut all = Vec::from_iter(http.chain(self.grpc.values().map(|known| &known.translated)));
        all.sort_by_key(|route| route.created);
        all
    }
}

impl Translated {
    /// The pools that its routes lead to. One may come twice.
    pub fn pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        let resolved = self.resolved.backends.iter().flat_map(Backends::all).flatten();
        resolved.chain(&self.plan.unresolved).filter(|_| !self.plan.routes.is_empty())
    }

    pub fn services(&self) -> &[Key] {
        &self.services
    }

    /// The indexes of the listeners that count it as attached.
    pub fn listeners(&self) -> impl Iterator<Item = usize> {
        self.listeners.iter().copied().filter(|_| self.plan.is_accepted)
    }

    /// Its status if it is left out because of `fault`.
    pub fn refused(&self, fault: &Fault) -> (ObjectId, Arc<Status>) {
        (self.id.clone(), Arc::new(status(&self.resolved.attachment, Some(fault), &[])))
    }
}

/// One pass over the routes.
struct Pass<'a> {
    lookup: Lookup<'a>,
    gateway: &'a GatewayPlan,
    pools: &'a mut Pools,
    unresolved: Arc<Pool>,
    context_version: u64,
}

impl Pass<'_> {
    fn update<M: Match>(&mut self, known: &mut BTreeMap<Key, Known<M>>)
    where
        Route<M>: Stored,
    {
        // Both maps are in the order of their keys, so one walk pairs them.
        let mut before = std::mem::take(known).into_iter().peekable();
        let routes = <Route<M>>::objects(self.lookup.cluster).iter().filter_map(|(key, route)| {
            while before.next_if(|(own, _)| own < key).is_some() {}
            let previous = before.next_if(|(own, _)| own == key).map(|(_, known)| known);
            let previous = previous.filter(|own| {
                Arc::ptr_eq(&own.spec, &route.spec) && own.generation == route.generation()
            });
            Some((key.clone(), self.translate(key, route, previous)?))
        });
        *known = routes.collect();
    }

    /// `previous` is from the same version of the route. Returns `None` for a route of other Gateways.
    fn translate<M: Match>(
        &mut self,
        key: &Key,
        route: &Object<Route<M>>,
        previous: Option<Known<M>>,
    ) -> Option<Known<M>>
    where
        Route<M>: Stored,
    {
        if previous.as_ref().is_some_and(|own| own.context_version == self.context_version) {
            return previous;
        }
        let (id, spec) = (ObjectId::of::<Route<M>>(key), &route.spec);
        let (attachment, listeners) =
            attach(self.lookup.cluster, self.gateway, &id, &spec.parent_refs, &spec.hostnames);
        if attachment.parents.is_empty() {
            return None;
        }
        let backends =
            spec.rules.iter().map(|rule| Backends::resolve(self.pools, self.lookup, &id, rule));
        let resolved = Resolved { attachment, backends: backends.collect() };
        let plan = match previous.map(|own| own.translated) {
            Some(before) if before.resolved == resolved => before.plan,
            _ => Arc::new(self.plan(key, spec, &resolved)),
        };
        let references = spec.rules.iter().filter(|_| !listeners.is_empty()).flat_map(|rule| {
            let shares = rule.backend_refs.iter().map(|backend| &backend.service);
            shares.chain(mirrors(rule).map(|mirror| &mirror.backend_ref))
        });
        let services = references.map(|reference| reference.key(&key.namespace)).collect();
        let translated =
            Translated { id, plan, created: route.created(), resolved, listeners, services };
        let (generation, context_version) = (route.generation(), self.context_version);
        Some(Known { spec: spec.clone(), generation, context_version, translated })
    }

    fn plan<M: Match>(&self, key: &Key, spec: &Route<M>, resolved: &Resolved) -> RoutePlan {
        let Resolved { attachment, backends } = resolved;
        let context = RuleContext {
            base: self.lookup.base,
            route: key,
            attachment,
            unresolved: &self.unresolved.name,
        };
        // Any namespace can write a route, so one that no listener takes must cost next to nothing.
        let is_attached = attachment.parents.iter().any(|(_, fault)| fault.is_none());
        let regexes: usize = spec.rules.iter().flat_map(|rule| &rule.matches).map(M::regexes).sum();
        let excess = (regexes > MAX_REGEXES).then(|| {
            Fault::new(
                "UnsupportedValue",
                format!("exceeds the limit of {MAX_REGEXES} regexes in a route"),
            )
        });
        let rules = spec.rules.iter().zip(backends).filter(|_| is_attached && excess.is_none());
        let rules: Vec<RulePlan> = rules.map(|(rule, own)| context.plan(rule, own)).collect();

        let faults = rules.iter().enumerate().filter_map(|(index, rule)| {
            Some(Fault::new(
                "UnsupportedValue",
                format!("rules[{index}]: {}", rule.fault.as_ref()?),
            ))
        });
        let invalid = excess.or(Fault::of_all(&Vec::from_iter(faults)));
        let is_accepted = invalid.is_none() || rules.iter().any(|rule| rule.has_valid_match);
        let extensions = spec.rules.iter().flat_map(|rule| {
            let of_backends = rule.backend_refs.iter().flat_map(|backend| &backend.filters);
            rule.filters
                .iter()
                .chain(of_backends)
                .filter_map(|filter| filter.extension_ref.as_deref())
        });
        let extensions = Vec::from_iter(extensions.map(unknown_extension));
        let unresolved =
            backends.iter().flat_map(Backends::all).filter_map(|own| own.as_ref().err());
        let mut conditions = vec![Condition::unless(
            RESOLVED_REFS,
            Fault::of_all(unresolved.chain(&extensions)).as_ref(),
        )];
        if let Some(fault) = invalid.as_ref().filter(|_| is_accepted) {
            // The API asks for these first words.
            let dropped = Fault::new(fault.reason, format!("Dropped Rule: {}", fault.message));
            conditions.push(Condition::because_of("PartiallyInvalid", &dropped));
        }
        RoutePlan {
            status: Arc::new(status(
                attachment,
                invalid.as_ref().filter(|_| !is_accepted),
                &conditions,
            )),
            is_accepted,
            unresolved: rules
                .iter()
                .any(|own| own.has_unresolved_share)
                .then(|| self.unresolved.clone()),
            routes: rules.into_iter().flat_map(|rule| rule.routes).collect(),
        }
    }
}

fn unknown_extension(reference: &Reference) -> Fault {
    Fault::new("InvalidKind", format!("the extension {} is not supported", reference.kind_name()))
}

/// An entry for each of our parents, with `conditions` after its own `Accepted`.
fn status(attachment: &Attachment, refusal: Option<&Fault>, conditions: &[Condition]) -> Status {
    let entries = attachment.parents.iter().map(|(parent, fault)| {
        let accepted = Condition::unless(ACCEPTED, fault.as_ref().or(refusal));
        Entry { parent: parent.clone(), conditions: [&[accepted], conditions].concat() }
    });
    Status::Entries(entries.collect())
}
