//! Says once what many routes have in common, with YAML's anchors.

use std::collections::HashMap;

use crate::yaml::{Map, Yaml};

/// The keys that routes may take together from one anchor, with `<<`. Guards and destinations stay in sight.
const SETTINGS: [&str; 11] = [
    "buffer",
    "cache",
    "compression",
    "error_pages",
    "intercept_errors",
    "max_body_size",
    "request_headers",
    "response_headers",
    "retries",
    "rewrite_cookies",
    "timeouts",
];
/// A shorter value is easier to read in place.
const MIN_SHARED_BYTES: usize = 70;
/// `<<` is used for at least so many keys, in at least so many routes.
const MIN_MERGED: usize = 3;

/// Puts aliases into `routes`, and returns the values that they name.
pub fn share(routes: &mut [Yaml]) -> Vec<Yaml> {
    let mut routes: Vec<_> = routes.iter_mut().filter_map(Yaml::as_map_mut).collect();
    let mut groups = merge_settings(&mut routes);
    let mut anchors = alias_values(groups.iter_mut().chain(routes).collect());
    let named = groups.into_iter().enumerate();
    anchors.extend(named.map(|(index, group)| Yaml::from(group).anchored(group_name(index))));
    anchors
}

fn group_name(index: usize) -> String {
    format!("settings-{}", index + 1)
}

/// Returns the groups of settings that it has taken out of `routes`.
fn merge_settings(routes: &mut [&mut Map]) -> Vec<Map> {
    let is_setting = |key: &str| SETTINGS.contains(&key);
    let mut uses = HashMap::<Map, usize>::new();
    for route in routes.iter() {
        *uses.entry(route.filtered(is_setting)).or_default() += 1;
    }
    let (mut groups, mut indices) = (Vec::new(), HashMap::new());
    for route in routes {
        let settings = route.filtered(is_setting);
        if settings.len() < MIN_MERGED || uses[&settings] < MIN_MERGED {
            continue;
        }
        let index = *indices.entry(settings).or_insert_with_key(|settings| {
            groups.push(settings.clone());
            groups.len() - 1
        });
        let own = route.filtered(|key| !is_setting(key));
        **route = own.with(Map::MERGE, Yaml::alias(&group_name(index)));
    }
    groups
}

/// Returns the long values that were in `maps` more than once, each named for its key.
fn alias_values(mut maps: Vec<&mut Map>) -> Vec<Yaml> {
    let mut uses = HashMap::<Yaml, usize>::new();
    for (_, value) in maps.iter_mut().flat_map(|map| map.fields_mut()) {
        if value.is_collection_of(MIN_SHARED_BYTES) {
            *uses.entry(value.clone()).or_default() += 1;
        }
    }
    let (mut anchors, mut names) = (Vec::new(), HashMap::new());
    let mut counts = HashMap::<String, usize>::new();
    for (key, value) in maps.iter_mut().flat_map(|map| map.fields_mut()) {
        if uses.get(value).is_none_or(|&count| count < 2) {
            continue;
        }
        let name = names.entry(value.clone()).or_insert_with(|| {
            let count = counts.entry(key.to_owned()).or_default();
            *count += 1;
            let name = format!("{key}-{count}");
            anchors.push(value.clone().anchored(name.clone()));
            name
        });
        *value = Yaml::alias(name);
    }
    anchors
}
