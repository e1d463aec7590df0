//! The headers that tell a pool who the user is. No client may supply one, on any route to that pool.

use std::collections::{BTreeSet, HashMap};

use evenkeel_config::{Config, DestinationId, HeaderEdits, RouteConfig, Template, Variable};

use crate::message::is_among;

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
            let copied = route.auth.iter().flat_map(|auth| &auth.copy_headers).map(|name| &*name.0);
            for name in copied.chain(fields_in(&route.request_headers).map(|(name, _)| name)) {
                route
                    .pools()
                    .filter(|(key, _)| *key != "auth")
                    .for_each(|(_, pool)| add(pool, name));
            }
            if let Some(auth) = &route.auth {
                fields_in(&auth.request_headers).for_each(|(name, _)| add(&auth.pool, name));
            }
        }
        Self { config, names }
    }

    /// Those of all the pools that `route` sends requests to.
    pub fn for_route(&self, route: &RouteConfig) -> Vec<String> {
        let destinations = route.pools().flat_map(|(_, pool)| self.config.destinations_of(pool));
        let names = destinations.filter_map(|own| self.names.get(own)).flatten();
        names.collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }
}

/// The fields that `edits` make from what a guard or a certificate has proven.
pub fn fields_in(edits: &HeaderEdits) -> impl Iterator<Item = (&str, &Template)> {
    let is_proven = |variable: &Variable| {
        matches!(variable, Variable::User | Variable::Auth(_) | Variable::ClientSubject)
    };
    edits.new_fields().filter(move |(_, template)| template.variables().any(is_proven))
}
