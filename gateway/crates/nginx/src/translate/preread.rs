//! `proxy_pass` in a `stream` block, which `ssl_preread` lets a `map` choose by the TLS server name.

use std::collections::BTreeMap;

use anyhow::Result;
use evenkeel_config::HostPattern;

use crate::parse::directive::{Directive, Loss, printable};
use crate::parse::values::{accepted, variable_suffix, without_braces};
use crate::translate::context::Context;

/// The upstream or address for each server name, with `Any` for the default. `None` if `pass` has a
/// variable that is not such a map's.
pub fn choices<'a>(
    pass: &'a Directive,
    can_preread: bool,
    context: &'a Context<'_>,
) -> Result<Option<BTreeMap<HostPattern, &'a str>>> {
    let target = pass.only()?;
    if !target.contains('$') {
        return Ok(Some(BTreeMap::from([(HostPattern::Any, target)])));
    }
    let target = without_braces(target).to_ascii_lowercase();
    let map = variable_suffix(&target, "$").and_then(|name| context.definitions.maps.get(name));
    let is_by_name = |map: &&&Directive| without_braces(map.first()) == "$ssl_preread_server_name";
    let Some(&map) = map.filter(is_by_name).filter(|_| can_preread) else { return Ok(None) };
    let (has_wildcards, default) = (map.child("hostnames").is_some(), map.child("default"));
    let default = default.map_or("", Directive::first);
    let mut choices = BTreeMap::new();
    for entry in map
        .read()
        .children()
        .iter()
        .filter(|entry| entry.args.len() == 1 && entry.name != "include")
    {
        let hosts = hosts_of(&entry.name, has_wildcards);
        let is_lost = match (entry.first(), &hosts) {
            // nginx closes such a connection, and the gateway does so only if nothing else takes it.
            ("", _) => entry.name != "default" && (!default.is_empty() || has_wildcards),
            (value, Some(hosts)) => {
                choices.extend(hosts.iter().map(|host| (host.clone(), value)));
                false
            }
            (value, None) => !entry.name.is_empty() || value != default,
        };
        if is_lost {
            let loss = if default.is_empty() && !entry.first().is_empty() {
                Loss::Routing
            } else {
                Loss::Access
            };
            map.remark(
                loss,
                format!(
                    "loses `{}`, whose clients are treated as those of other names",
                    printable(&entry.name)
                ),
            );
        }
    }
    Ok(Some(choices))
}

/// `None` for a key that no pattern of `passthrough` can express.
fn hosts_of(key: &str, has_wildcards: bool) -> Option<Vec<HostPattern>> {
    let spellings = match key.strip_prefix('.') {
        _ if key == "default" => return Some(vec![HostPattern::Any]),
        Some(domain) if has_wildcards => vec![domain.to_owned(), format!("*{key}")],
        _ => vec![key.into()],
    };
    let is_name = |host: &HostPattern| match host {
        HostPattern::Exact(name) => {
            !name.starts_with('[') && name.parse::<std::net::IpAddr>().is_err()
        }
        HostPattern::Under(_) => has_wildcards,
        HostPattern::Any | HostPattern::BeforeAll => false,
    };
    spellings.iter().map(|spelling| accepted(spelling).filter(is_name)).collect()
}
