//! A short account of how one configuration differs from another. It names parts, and quotes no value but a
//! route's host, path, pools and shares.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use super::EffectiveConfig;
use super::parts::Part;
use crate::values::digest::Digest;
use crate::{Config, RouteConfig};

/// How many parts a clause names. It counts the others.
const MAX_NAMES: usize = 3;

/// The listeners, routes or pools of a configuration, by what tells them apart. Several may share that.
type Items<'a> = BTreeMap<Cow<'a, str>, Item<'a>>;

#[derive(Default)]
struct Item<'a> {
    title: String,
    digests: Vec<&'a Digest>,
    /// The pools and shares of each route.
    destinations: Vec<&'a [(String, u32)]>,
}

impl Config {
    /// Says what has changed since `old`, as in `route shop: from blue to green;
    /// pools added: api`.
    pub fn changes_since(&self, old: &Self) -> String {
        let (before, after) = (&*old.effective, &*self.effective);
        if (before.public, before.secret) == (after.public, after.secret) {
            return "the configuration is the same".into();
        }
        let keys = before.parts.others.keys().chain(after.parts.others.keys());
        let others = keys.collect::<BTreeSet<_>>().into_iter().filter(|key| {
            let digest = |own: &EffectiveConfig| own.parts.others.get(*key).map(|part| part.digest);
            !["routes", "pools", "listeners"].contains(&key.as_str())
                && digest(before) != digest(after)
        });
        let mut clauses = changed_routes(old, self);
        clauses.extend(changed_pools(old, self));
        clauses.extend(compare("listeners", &old.listener_items(), &self.listener_items()));
        clauses.extend(clause("settings changed", others.map(String::as_str).collect()));
        if clauses.is_empty() && before.named_files != after.named_files {
            clauses.push("a file that the configuration names has changed".into());
        }
        if clauses.is_empty() { "only the order has changed".into() } else { clauses.join("; ") }
    }

    /// Whether both were made from one reading of the settings other than listeners, routes and pools.
    pub fn shares_base_with(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|config| config.effective.parts.others.values());
        own.map(Arc::as_ptr).eq(other.map(Arc::as_ptr))
    }

    /// Each route with its settings as written, which the hosts of a list share.
    fn routes_with_parts(&self) -> Vec<(&RouteConfig, &Arc<Part>)> {
        let written = self.routes.chunk_by(|_, next| next.is_for_further_host);
        (written.zip(&self.effective.parts.routes))
            .flat_map(|(copies, part)| copies.iter().map(move |route| (&**route, part)))
            .collect()
    }

    fn listener_items(&self) -> Items<'_> {
        let addresses = self.listeners.iter().map(|listener| listener.address.to_string());
        by_title(addresses.zip(&self.effective.parts.listeners))
    }
}

/// Leaves out the items with which both lists start and end.
fn without_common_ends<'a, T>(
    old: &'a [T],
    new: &'a [T],
    is_same: impl Fn(&T, &T) -> bool,
) -> [&'a [T]; 2] {
    let start = old.iter().zip(new).take_while(|(old, new)| is_same(old, new)).count();
    let (old, new) = (&old[start..], &new[start..]);
    let from_end = old.iter().rev().zip(new.iter().rev());
    let end = from_end.take_while(|(old, new)| is_same(old, new)).count();
    [&old[..old.len() - end], &new[..new.len() - end]]
}

fn is_same(old: &Arc<Part>, new: &Arc<Part>) -> bool {
    Arc::ptr_eq(old, new) || old.digest == new.digest
}

fn changed_routes(old: &Config, new: &Config) -> Vec<String> {
    fn key(route: &RouteConfig) -> &str {
        route.name.as_ref().map_or(route.identity(), |name| &*name.0)
    }
    let (old, new) = (old.routes_with_parts(), new.routes_with_parts());
    let differing = without_common_ends(&old, &new, |old, new| {
        std::ptr::eq(old.0, new.0) || is_same(old.1, new.1) && old.0.host == new.0.host
    });
    let keys: HashSet<_> = differing.into_iter().flatten().map(|(route, _)| key(route)).collect();
    let [old, new] = [&old, &new].map(|routes| {
        let mut items = Items::new();
        for (route, part) in routes.iter().filter(|(route, _)| keys.contains(key(route))) {
            let item = items.entry(key(route).into()).or_default();
            item.title =
                route.name.as_ref().map_or_else(|| route.to_string(), |name| name.0.to_string());
            item.digests.push(&part.digest);
            item.destinations.push(route.action.pools());
        }
        items
    });
    compare("routes", &old, &new)
}

fn changed_pools(old: &Config, new: &Config) -> Vec<String> {
    let [old, new] =
        without_common_ends(&old.effective.parts.pools, &new.effective.parts.pools, is_same)
            .map(|pools| by_title(pools.iter().map(|part| (part.key.to_string(), part))));
    compare("pools", &old, &new)
}

fn by_title<'a>(titled: impl Iterator<Item = (String, &'a Arc<Part>)>) -> Items<'a> {
    let mut items = Items::new();
    for (title, part) in titled {
        let item = items.entry(title.clone().into()).or_default();
        item.title = title;
        item.digests.push(&part.digest);
    }
    items
}

fn compare(kind: &str, old: &Items<'_>, new: &Items<'_>) -> Vec<String> {
    let (mut clauses, mut added, mut changed) = (Vec::new(), Vec::new(), Vec::new());
    for (key, item) in new {
        match old.get(&**key) {
            None => added.push(&*item.title),
            Some(before) if before.digests == item.digests => {}
            Some(before) => match moved_traffic(before, item) {
                Some(moved) if clauses.len() < MAX_NAMES => clauses.push(moved),
                _ => changed.push(&*item.title),
            },
        }
    }
    let removed = old.iter().filter(|(key, _)| !new.contains_key(&***key));
    let removed = removed.map(|(_, item)| &*item.title).collect();
    for (verb, titles) in [("added", added), ("removed", removed), ("changed", changed)] {
        clauses.extend(clause(&format!("{kind} {verb}"), titles));
    }
    clauses
}

/// Describes a route that has got other pools or other shares.
fn moved_traffic(old: &Item<'_>, new: &Item<'_>) -> Option<String> {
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
