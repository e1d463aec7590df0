//! The headers that tell a pool who the user is. No client may supply one, on any route to that pool.

use std::collections::{BTreeSet, HashMap};

use evenkeel_config::{
    Condition, Config, DestinationId, HeaderEdits, RouteConfig, Subject, Template, Variable,
    is_same_to_cgi,
};

use crate::protocol::message::is_among;

/// What a client proves itself with, and `Host`, which a request cannot do without.
const EXEMPT: [&str; 3] = ["authorization", "cookie", "host"];

pub struct IdentityHeaders<'a> {
    config: &'a Config,
    /// In lower case. Pools with the same backends share them.
    names: HashMap<DestinationId, BTreeSet<String>>,
}

impl<'a> IdentityHeaders<'a> {
    pub fn of(config: &'a Config) -> Self {
        let mut names = HashMap::<_, BTreeSet<_>>::new();
        let mut add = |pool: &str, name: &str| {
            if !is_among(name, &EXEMPT) {
                for destination in config.destinations_of(pool) {
                    names.entry(*destination).or_default().insert(name.to_ascii_lowercase());
                }
            }
        };
        for route in &config.routes {
            for name in proven_names(route) {
                route
                    .pools()
                    .filter(|(key, _)| *key != "auth")
                    .for_each(|(_, pool)| add(pool, name));
            }
            for share in &route.share_edits {
                fields_in(route, &share.request_headers)
                    .for_each(|(name, _)| add(&share.pool, name));
            }
            if let Some(auth) = &route.auth {
                fields_in(route, &auth.request_headers).for_each(|(name, _)| add(&auth.pool, name));
            }
        }
        Self { config, names }
    }

    /// The identity headers of all the pools that `route` sends requests to.
    pub fn for_route(&self, route: &RouteConfig) -> Vec<String> {
        if self.names.is_empty() {
            return Vec::new();
        }
        let destinations = route.pools().flat_map(|(_, pool)| self.config.destinations_of(pool));
        let names = destinations.filter_map(|own| self.names.get(own)).flatten();
        names.collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }
}

/// Whether `route` gives its backend a proven value for the header `name`.
pub fn proves(route: &RouteConfig, name: &str) -> bool {
    !is_among(name, &EXEMPT) && proven_names(route).any(|own| is_same_to_cgi(own, name))
}

/// The headers that `route` copies from its auth service, or makes from what has been proven.
fn proven_names(route: &RouteConfig) -> impl Iterator<Item = &str> {
    let copied = route.auth.iter().flat_map(|auth| &auth.copy_headers).map(|name| &*name.0);
    copied.chain(fields_in(route, &route.request_headers).map(|(name, _)| name))
}

/// The fields that `edits` of `route` make from what a guard or a certificate has proven.
pub fn fields_in<'a>(
    route: &'a RouteConfig,
    edits: &'a HeaderEdits,
) -> impl Iterator<Item = (&'a str, &'a Template)> {
    edits.new_fields().filter(|(_, template)| is_proven(template, &route.conditions))
}

/// A named group is proven if the last of `conditions` to capture it took it from what is proven.
fn is_proven(template: &Template, conditions: &[(Subject, Condition)]) -> bool {
    template.variables().any(|variable| match variable {
        Variable::ClientSubject => true,
        Variable::Group(name) => {
            let source = conditions.iter().rposition(|(_, condition)| {
                condition.regex.as_ref().is_some_and(|regex| regex.has_group(name, false))
            });
            source.is_some_and(|at| {
                matches!(&conditions[at].0, Subject::Template(subject) if is_proven(subject, &conditions[..at]))
            })
        }
        other => other.is_learnt_by_guard(),
    })
}
