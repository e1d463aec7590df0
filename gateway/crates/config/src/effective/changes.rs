//! A short account of how one configuration differs from another. It names parts, and quotes no value but a
//! route's host, path, pools and shares.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Config, RouteConfig};

/// How many parts a clause names. It counts the others.
const MAX_NAMES: usize = 3;

/// The listeners, routes or pools of a configuration, by what tells them apart. Several may share that.
type Parts<'a> = BTreeMap<String, Part<'a>>;

#[derive(Default)]
struct Part<'a> {
    title: String,
    digests: Vec<u64>,
    /// The pools and shares of each route.
    destinations: Vec<&'a [(String, u32)]>,
}

impl Config {
    /// Says what has changed since `old`, as in `route shop: from blue to green;
    /// pools added: api`.
    pub fn changes_since(&self, old: &Self) -> String {
        let (before, after) = (&old.effective, &self.effective);
        if before.digest == after.digest {
            return "the configuration is the same".into();
        }
        let keys: BTreeSet<_> = before.parts.keys().chain(after.parts.keys()).collect();
        let others = keys.into_iter().filter(|key| {
            !["routes", "pools", "listeners"].contains(&key.as_str())
                && before.parts.get(*key) != after.parts.get(*key)
        });
        let mut clauses = compare("routes", &old.route_parts(), &self.route_parts());
        clauses.extend(compare("pools", &old.pool_parts(), &self.pool_parts()));
        clauses.extend(compare("listeners", &old.listener_parts(), &self.listener_parts()));
        clauses.extend(clause("settings changed", others.map(String::as_str).collect()));
        if clauses.is_empty() && before.named_files != after.named_files {
            clauses.push("a file that the configuration names has changed".into());
        }
        if clauses.is_empty() { "only the order has changed".into() } else { clauses.join("; ") }
    }

    fn digests(&self, key: &str) -> impl Iterator<Item = u64> {
        self.effective.parts.get(key).into_iter().flatten().copied()
    }

    fn route_parts(&self) -> Parts<'_> {
        let mut parts = Parts::new();
        for (route, digest) in self.routes.iter().zip(self.digests("routes")) {
            let name_or = |other: fn(&RouteConfig) -> String| {
                route.name.as_ref().map_or_else(|| other(route), |name| name.0.to_string())
            };
            let part = parts.entry(name_or(|route| route.identity().into())).or_default();
            part.title = name_or(RouteConfig::to_string);
            part.digests.push(digest);
            part.destinations.push(route.action.pools());
        }
        parts
    }

    fn pool_parts(&self) -> Parts<'_> {
        by_title(self.pools.keys().cloned().zip(self.digests("pools")))
    }

    fn listener_parts(&self) -> Parts<'_> {
        let addresses = self.listeners.iter().map(|listener| listener.address.to_string());
        by_title(addresses.zip(self.digests("listeners")))
    }
}

fn by_title<'a>(titled: impl Iterator<Item = (String, u64)>) -> Parts<'a> {
    let mut parts = Parts::new();
    for (title, digest) in titled {
        let part = parts.entry(title.clone()).or_default();
        part.title = title;
        part.digests.push(digest);
    }
    parts
}

fn compare(kind: &str, old: &Parts<'_>, new: &Parts<'_>) -> Vec<String> {
    let (mut clauses, mut added, mut changed) = (Vec::new(), Vec::new(), Vec::new());
    for (key, part) in new {
        match old.get(key) {
            None => added.push(&*part.title),
            Some(before) if before.digests == part.digests => {}
            Some(before) => match moved_traffic(before, part) {
                Some(moved) if clauses.len() < MAX_NAMES => clauses.push(moved),
                _ => changed.push(&*part.title),
            },
        }
    }
    let removed = old.iter().filter(|(key, _)| !new.contains_key(*key));
    let removed = removed.map(|(_, part)| &*part.title).collect();
    for (verb, titles) in [("added", added), ("removed", removed), ("changed", changed)] {
        clauses.extend(clause(&format!("{kind} {verb}"), titles));
    }
    clauses
}

/// Describes a route that has got other pools or other shares.
fn moved_traffic(old: &Part<'_>, new: &Part<'_>) -> Option<String> {
    let describe = |pools: &[(String, u32)]| match pools {
        [(name, _)] => name.clone(),
        _ => pools
            .iter()
            .map(|(name, share)| format!("{name}={share}"))
            .collect::<Vec<_>>()
            .join(" "),
    };
    let mut pairs = old.destinations.iter().zip(&new.destinations);
    let (from, to) = pairs.find(|(from, to)| from != to && !from.is_empty() && !to.is_empty())?;
    (old.digests.len() == new.digests.len())
        .then(|| format!("route {}: from {} to {}", new.title, describe(from), describe(to)))
}

fn clause(heading: &str, titles: Vec<&str>) -> Option<String> {
    let (named, others) = titles.split_at(titles.len().min(MAX_NAMES));
    let more =
        if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    (!named.is_empty()).then(|| format!("{heading}: {}{more}", named.join(", ")))
}
