//! From one rule of an HTTPRoute or a GRPCRoute to the configuration's routes.

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_config::{BaseConfig, CheckedRoute, MAX_SHARE};
use serde_json::{Value, json};

use super::attachment::{Attachment, ServingPort};
use super::filters::{self, Keys};
use super::matches::Match;
use super::names::name_of;
use super::pools::{Lookup, Pool, Pools};
use super::ports::listener_name;
use crate::cluster::ObjectId;
use crate::objects::Key;
use crate::objects::route::{BackendRef, Mirror, Rule};
use crate::status::Fault;

/// What a rule's references lead to, in the order in which the rule has them.
#[derive(PartialEq)]
pub struct Backends {
    shares: Box<[Result<Arc<Pool>, Fault>]>,
    mirrors: Box<[Result<Arc<Pool>, Fault>]>,
}

impl Backends {
    pub fn resolve<M: Match>(
        pools: &mut Pools,
        lookup: Lookup<'_>,
        route: &ObjectId,
        rule: &Rule<M>,
    ) -> Self {
        let all = &rule.backend_refs;
        let shares = all.iter().map(|backend| {
            let port_of =
                |own: &BackendRef| (own.service.key(&route.key.namespace), own.service.port);
            let mut twins =
                all.iter().filter(|own| all.len() == 1 || port_of(own) == port_of(backend));
            let copy = twins.position(|own| own.filters == backend.filters).unwrap_or_default();
            pools.resolve(lookup, route, &backend.service, copy)
        });
        let shares = shares.collect();
        let mirrors = mirrors(rule).map(|own| pools.resolve(lookup, route, &own.backend_ref, 0));
        Self { shares, mirrors: mirrors.collect() }
    }

    pub fn all(&self) -> impl Iterator<Item = &Result<Arc<Pool>, Fault>> {
        self.shares.iter().chain(&self.mirrors)
    }
}

pub fn mirrors<M: Match>(rule: &Rule<M>) -> impl Iterator<Item = &Mirror> {
    rule.filters.iter().filter_map(|filter| filter.request_mirror.as_deref())
}

/// The translation of one rule.
#[derive(Default)]
pub struct RulePlan {
    pub routes: Vec<CheckedRoute>,
    /// Whether any of `routes` leads to the pool `unresolved`.
    pub has_unresolved_share: bool,
    /// Why the rule, or one of its matches, cannot be served as it is written.
    pub fault: Option<String>,
    /// Whether any request is served as the rule says.
    pub has_valid_match: bool,
}

/// What the rules of one route have in common.
pub struct RuleContext<'a> {
    pub base: &'a BaseConfig,
    pub route: &'a Key,
    pub attachment: &'a Attachment,
    pub unresolved: &'a str,
}

impl RuleContext<'_> {
    /// The requests of a rule that cannot be served get 500. If they went on to a wider rule, they
    /// could get around a filter that was meant to keep them out.
    pub fn plan<M: Match>(&self, rule: &Rule<M>, backends: &Backends) -> RulePlan {
        let mut plan = RulePlan::default();
        let action = self.action(rule, backends);
        let refusal = Keys::from_iter([("pool".into(), self.unresolved.into())]);
        let every_request = [M::default()];
        for one_match in if rule.matches.is_empty() { &every_request[..] } else { &rule.matches } {
            let matching = one_match.keys();
            let routes_for = |action: &Keys, may_redirect| {
                self.routes(rule, matching.as_ref().map_err(String::clone)?, action, may_redirect)
            };
            match action.clone().and_then(|action| Ok((routes_for(&action.keys, true)?, action))) {
                Ok((routes, action)) => {
                    plan.routes.extend(routes);
                    plan.has_valid_match = true;
                    plan.has_unresolved_share |= action.has_unresolved_share;
                }
                Err(fault) => {
                    plan.routes.extend(routes_for(&refusal, false).unwrap_or_default());
                    plan.fault.get_or_insert(fault);
                    plan.has_unresolved_share = true;
                }
            }
        }
        plan
    }

    /// One route for each set of ports that serve the same hostnames with the same redirect. A route
    /// that no port serves is validated all the same, so that its status does not depend on that.
    fn routes<M: Match>(
        &self,
        rule: &Rule<M>,
        matching: &Keys,
        action: &Keys,
        may_redirect: bool,
    ) -> Result<Vec<CheckedRoute>, String> {
        let redirect = rule.filters.iter().find_map(|own| own.request_redirect.as_deref());
        let redirect = redirect.filter(|_| may_redirect);
        let mut groups: BTreeMap<(&[String], Option<ServingPort>), Vec<String>> = BTreeMap::new();
        for &(port, ref hostnames) in &self.attachment.hostnames {
            groups
                .entry((hostnames, redirect.and(Some(port))))
                .or_default()
                .push(listener_name(port.number));
        }
        let check = |place: Value, port: Option<ServingPort>| {
            let mut route = place;
            route["name"] = name_of(self.route, rule.name.as_deref()).into();
            matching.iter().chain(action).for_each(|(key, value)| route[key] = value.clone());
            if let Some((filter, port)) = redirect.zip(port) {
                route["redirect"] = filters::redirect(filter, port);
            }
            self.base.route(&route).map_err(|error| error.to_string())
        };
        if groups.is_empty() {
            check(json!({}), Some(ServingPort { number: 80, has_tls: false }))?;
        }
        let groups = groups.into_iter();
        groups
            .map(|((hosts, port), on)| check(json!({"host": hosts, "listeners": on}), port))
            .collect()
    }

    /// The keys that say what happens to a request, but for a redirect's own.
    fn action<M: Match>(&self, rule: &Rule<M>, backends: &Backends) -> Result<Action, String> {
        if rule.retry.is_some() || rule.session_persistence.is_some() {
            return Err("retry and sessionPersistence are not supported; a BalancingPolicy has `retries` and `sticky`".into());
        }
        let mut keys = filters::of_rule(&rule.filters)?;
        if rule.filters.iter().any(|filter| filter.request_redirect.is_some()) {
            return Ok(Action { keys, has_unresolved_share: false });
        }
        keys.extend(filters::of_timeouts(&rule.timeouts)?);
        // A mirror whose reference is invalid is left out.
        let copies = mirrors(rule).zip(&backends.mirrors).filter_map(|(mirror, pool)| {
            Some(json!({"pool": *pool.as_ref().ok()?.name, "percent": percent(mirror)}))
        });
        let copies = Vec::from_iter(copies);
        if !copies.is_empty() {
            keys.insert("mirror".into(), copies.into());
        }

        let mut shares: BTreeMap<&str, (i64, Keys)> = BTreeMap::new();
        for (backend, pool) in rule.backend_refs.iter().zip(&backends.shares) {
            let (weight, edits) =
                (backend.weight.unwrap_or(1), filters::of_backend(&backend.filters)?);
            match pool {
                Ok(pool) => shares.entry(&pool.name).or_insert((0, edits)).0 += weight,
                Err(_) if weight > 0 => shares.entry(self.unresolved).or_default().0 += weight,
                Err(_) => {}
            }
        }
        if shares.values().all(|(weight, _)| *weight == 0) {
            shares.insert(self.unresolved, (1, Keys::new()));
        }
        let has_unresolved_share = shares.contains_key(self.unresolved);
        keys.extend(split(shares));
        Ok(Action { keys, has_unresolved_share })
    }
}

#[derive(Clone)]
struct Action {
    keys: Keys,
    has_unresolved_share: bool,
}

/// The API gives each backend its share even when it has no endpoints, so there is no failover.
fn split(shares: BTreeMap<&str, (i64, Keys)>) -> Keys {
    if let Some((&pool, (_, edits))) = shares.first_key_value()
        && shares.len() == 1
        && edits.is_empty()
    {
        return Keys::from_iter([("pool".into(), pool.into())]);
    }
    // The weights of one port add up, and may then be over the limit.
    let largest = shares.values().map(|(weight, _)| *weight).max().unwrap_or_default();
    let divisor = (largest - 1) / i64::from(MAX_SHARE) + 1;
    let shares = shares.into_iter().map(|(pool, (weight, mut share))| {
        share.insert("share".into(), ((weight + divisor - 1) / divisor).into());
        (pool.to_owned(), share.into())
    });
    Keys::from_iter([
        ("split".into(), Keys::from_iter(shares).into()),
        ("split_failover".into(), false.into()),
    ])
}

fn percent(mirror: &Mirror) -> f64 {
    match &mirror.fraction {
        Some(own) => {
            f64::from(own.numerator) * 100.0 / f64::from(own.denominator.unwrap_or(100).max(1))
        }
        None => mirror.percent.unwrap_or(100).into(),
    }
}
