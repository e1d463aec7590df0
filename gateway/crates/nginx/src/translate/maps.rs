//! `map`, and `$is_args`: variables that divide the requests by their value.

use anyhow::Result;
use regex::escape;

use crate::model::requests::{Requests, Test};
use crate::model::value::Value;
use crate::model::variables::names_in;
use crate::parse::directive::{Directive, Loss};
use crate::translate::context::Context;

/// Of maps that use other maps.
const MAX_DEPTH: usize = 16;

/// Divides the requests until every such variable in `texts` has one value in each part. As in nginx, it
/// then keeps that value.
pub fn resolve(context: &Context<'_>, requests: Requests, texts: &[&str]) -> Result<Vec<Requests>> {
    resolve_within(context, requests, texts, MAX_DEPTH)
}

fn resolve_within(
    context: &Context<'_>,
    requests: Requests,
    texts: &[&str],
    depth: usize,
) -> Result<Vec<Requests>> {
    let mut parts = vec![requests];
    for name in texts.iter().flat_map(|text| names_in(text)) {
        let map = context.definitions.maps.get(&name);
        if map.is_none() && name != "is_args" {
            continue;
        }
        for mut part in std::mem::take(&mut parts) {
            match map {
                None => {
                    let (without, is_any_left) =
                        part.divide(&part.args.clone(), &Test::Equals(String::new()), true);
                    let with = is_any_left.then_some(part);
                    for (part, mark) in [(without, ""), (with, "?")] {
                        parts.extend(part.map(|part| bound(part, &name, Some(Value::text(mark)))));
                    }
                }
                Some(map) if !part.variables.contains_key(&name) => match depth.checked_sub(1) {
                    Some(depth) => parts.extend(look_up(context, map, &name, part, depth)?),
                    None => return Err(map.invalid("depends on itself, or on too many other maps")),
                },
                Some(_) => parts.push(part),
            }
        }
    }
    Ok(parts)
}

fn bound(mut requests: Requests, name: &str, value: Option<Value>) -> Requests {
    requests.variables.insert(name.into(), value);
    requests
}

fn look_up(
    context: &Context<'_>,
    map: &Directive,
    name: &str,
    requests: Requests,
    depth: usize,
) -> Result<Vec<Requests>> {
    context.spend(map.children().len(), map)?;
    let Some(Table { entries, default }) = Table::read(context, map)? else {
        map.remark(
            Loss::Dropped,
            "has a regex that needs backtracking, so its variable is unknown",
        );
        return Ok(vec![bound(requests, name, None)]);
    };
    let mut parts = Vec::new();
    for mut rest in resolve_within(context, requests, &[map.first()], depth)? {
        let Some(source) = context.definitions.expand(map.first(), &rest) else {
            map.remark(
                Loss::Dropped,
                "looks up a variable with no equivalent, so its own is unknown",
            );
            parts.push(bound(rest, name, None));
            continue;
        };
        map.read();
        let (captures, mut is_any_left) = (rest.captures.clone(), true);
        let mut give = |part: Requests, text: &str| {
            for mut part in resolve_within(context, part, &[text], depth)? {
                let value = context.definitions.expand(text, &part);
                part.captures.clone_from(&captures);
                parts.push(bound(part, name, value));
            }
            context.spend(10, map)
        };
        let fixed = |text: &str| {
            let has_map = names_in(text).any(|name| context.definitions.maps.contains_key(&name));
            let value = context.definitions.expand(text, &rest).filter(|_| !has_map)?;
            rest.known(&value).as_text().map(str::to_owned)
        };
        // Plain keys exclude each other, so one that gives the default needs no case of its own.
        let are_plain = entries.iter().all(|(test, _)| matches!(test, Test::EqualsInAnyCase(_)));
        let usual = fixed(default).filter(|_| are_plain);
        let needed: Vec<_> =
            entries.iter().filter(|(_, text)| usual.is_none() || fixed(text) != usual).collect();
        for (test, text) in needed {
            let part;
            (part, is_any_left) = rest.divide(&source, test, true);
            part.map_or(Ok(()), |part| give(part, text))?;
            if !is_any_left {
                break;
            }
        }
        if is_any_left {
            give(rest, default)?;
        }
    }
    Ok(parts)
}

struct Table<'a> {
    /// In the order that nginx tries them.
    entries: Vec<(Test, &'a str)>,
    default: &'a str,
}

impl<'a> Table<'a> {
    /// `None` if one of its regexes has no equivalent.
    fn read(context: &Context<'_>, map: &'a Directive) -> Result<Option<Self>> {
        let (mut ranked, mut default, has_hosts) =
            (Vec::new(), "", map.child("hostnames").is_some());
        for entry in map.children().iter().filter(|entry| entry.args.len() == 1) {
            let key = &*entry.name;
            let (rank, regex, ignores_case) =
                match (key.strip_prefix('~'), wildcard(key).filter(|_| has_hosts)) {
                    _ if key == "include" => continue,
                    _ if key == "default" => {
                        default = entry.first();
                        continue;
                    }
                    (Some(regex), _) => {
                        ((3, 0), regex.trim_start_matches('*').into(), regex.starts_with('*'))
                    }
                    (_, Some((rank, regex))) => (rank, regex, true),
                    _ => {
                        let key = key.strip_prefix('\\').unwrap_or(key);
                        ranked.push(((0, 0), Test::EqualsInAnyCase(key.into()), entry.first()));
                        continue;
                    }
                };
            let Some(regex) = context.regex(&regex, ignores_case, map)? else { return Ok(None) };
            ranked.push((rank, Test::Matches(regex), entry.first()));
        }
        ranked.sort_by_key(|&(rank, ..)| rank);
        Ok(Some(Self {
            entries: ranked.into_iter().map(|(_, test, text)| (test, text)).collect(),
            default,
        }))
    }
}

/// A host name with a wildcard, as its place in nginx's order and a regex.
pub fn wildcard(name: &str) -> Option<((u8, isize), String)> {
    let (kind, regex) =
        match (name.strip_prefix("*."), name.strip_prefix('.'), name.strip_suffix(".*")) {
            (Some(domain), ..) => (1, format!(r"\.{}$", escape(domain))),
            (_, Some(domain), _) => (1, format!(r"(?:^|\.){}$", escape(domain))),
            (.., Some(start)) => (2, format!(r"^{}\.", escape(start))),
            _ => return None,
        };
    Some(((kind, -(name.len() as isize)), regex))
}
