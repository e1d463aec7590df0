//! `limit_req` and `limit_conn`. Each zone becomes a group.

use anyhow::Result;
use evenkeel_config::{LimitKey, MAX_LIMITS, Name};

use crate::model::handler::Limits;
use crate::model::requests::Requests;
use crate::model::value::Value;
use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::parse::values::parameter;
use crate::translate::context::Context;
use crate::translate::maps;
use crate::yaml::{Map, Yaml};

/// The largest `burst` or `max` that the gateway takes.
const MAX_ALLOWANCE: u64 = 1_000_000;
/// The variables that no request lacks.
const NEVER_EMPTY: [&str; 7] = ["client_ip", "host", "method", "path", "port", "scheme", "uri"];

/// Divides the requests until the key of each zone in force is one template in each part.
pub fn resolve_keys(
    context: &Context<'_>,
    scope: &Scope<'_>,
    mut requests: Requests,
) -> Result<Vec<Requests>> {
    let limits = ["limit_req", "limit_conn"].into_iter().flat_map(|name| scope.peek(name));
    let keys: Vec<_> = limits.filter_map(|limit| zone_of(limit, scope)).map(key_text).collect();
    if keys.is_empty() || requests.is_side_trip {
        return Ok(vec![requests]);
    }
    // As a key, an address means the same in either form.
    requests.variables.insert("binary_remote_addr".into(), Some(Value::variable("client_ip")));
    maps::resolve(context, requests, &keys.iter().map(String::as_str).collect::<Vec<_>>())
}

/// The limits in force, for requests that [`resolve_keys`] has given and that have passed their guards.
pub fn read(context: &Context<'_>, scope: &Scope<'_>, requests: &Requests) -> Limits {
    let read_all = |name: &str| {
        let mut found = Vec::new();
        for limit in scope.all(name).into_iter().filter(|limit| limit.first() != "off") {
            if scope.one(&format!("{name}_dry_run")).is_some_and(|flag| flag.first() == "on") {
                limit.remark(Loss::Dropped, "is only a dry run");
                continue;
            }
            match translate(limit, context, scope, requests) {
                Ok(_) if found.len() == MAX_LIMITS => {
                    limit.remark(Loss::Access, "is one limit more than a route can have");
                }
                Ok(keys) => found.extend(keys),
                Err(why) => limit.remark(Loss::Access, why),
            }
        }
        found
    };
    if requests.is_side_trip {
        return Limits::default();
    }
    Limits { rate: read_all("limit_req"), concurrency: read_all("limit_conn") }
}

/// Marks the limits in force as read, for an answer that nginx gives before it counts the request.
pub fn pass_over(scope: &Scope<'_>) {
    scope.all("limit_req");
    scope.all("limit_conn");
}

/// Notes that a rewrite takes requests to another location before the limits in force count them.
pub fn leave_behind(scope: &Scope<'_>) {
    for limit in ["limit_req", "limit_conn"].into_iter().flat_map(|name| scope.peek(name)) {
        limit.pass_over();
    }
}

/// `None` if the key is empty for these requests, which nginx then leaves unlimited. The error says why the
/// limit is lost, continuing "`DIRECTIVE` ...".
fn translate(
    limit: &Directive,
    context: &Context<'_>,
    scope: &Scope<'_>,
    requests: &Requests,
) -> Result<Option<Map>, &'static str> {
    let zone = zone_of(limit, scope).ok_or("names a zone that these files do not define")?.read();
    let group = zone_name(zone).filter(|name| Name::is_valid(name));
    let group = group.ok_or("has a zone whose name no group can have")?;
    let is_first = |first: &&&Directive| zone_of(first, scope).is_some_and(|own| own.is(zone));
    if scope.peek(&limit.name).iter().find(is_first).is_some_and(|first| !first.is(limit)) {
        return Err("names its zone a second time");
    }
    let numbers = if limit.name == "limit_req" { rate(limit, zone) } else { concurrency(limit) };
    let numbers = numbers.ok_or("has a number that the gateway does not take")?;
    let key = context.definitions.expand(&key_text(zone), requests);
    // nginx counts a request before it asks the auth service.
    let key = key.map(|key| key.with(|name| name.starts_with("auth:").then(String::new)));
    let key = key.filter(|key| LimitKey::parse(&key.text_template()).is_ok());
    let key = key.ok_or("has a key with no equivalent")?;
    if key.size() == 0 {
        return Ok(None);
    }
    if key.as_text().is_none() && !NEVER_EMPTY.iter().any(|name| key.has(name)) {
        limit.remark(Loss::Changed, "counts a request that has no key by its client's address");
    }
    if scope.one(&format!("{}_status", limit.name)).is_none_or(|status| status.first() != "429") {
        limit.remark(Loss::Changed, "refuses with 429");
    }
    let key = (!key.is("client_ip")).then(|| key.text_template());
    Ok(Some(numbers.with("key", key).with("group", group)))
}

fn rate(limit: &Directive, zone: &Directive) -> Option<Map> {
    let rate = argument(zone, "rate")?;
    let (count, seconds) = match rate.strip_suffix("r/m") {
        Some(count) => (count, 60.0),
        None => (rate.trim_end_matches("r/s"), 1.0),
    };
    let per_second = f64::from(count.parse::<u32>().ok()?) / seconds;
    let excess = u64::from(argument(limit, "burst").unwrap_or("0").parse::<u32>().ok()?);
    if excess > 0 && argument(limit, "nodelay").is_none() {
        limit.remark(Loss::Changed, "lets a burst through at once, as with `nodelay`");
    }
    // nginx's burst is on top of the one request that is always let in.
    let burst = excess + 1;
    ((0.001..=1e6).contains(&per_second) && burst <= MAX_ALLOWANCE).then(|| {
        let per_second = Yaml::Scalar(((per_second * 1e4).round() / 1e4).to_string());
        Map::default().with("per_second", per_second).with("burst", burst)
    })
}

fn concurrency(limit: &Directive) -> Option<Map> {
    let max =
        limit.args.get(1)?.parse::<u64>().ok().filter(|max| (1..=MAX_ALLOWANCE).contains(max))?;
    Some(Map::default().with("max", max))
}

/// The `limit_req_zone` or `limit_conn_zone` that a limit names.
fn zone_of<'a>(limit: &Directive, scope: &Scope<'a>) -> Option<&'a Directive> {
    let name = argument(limit, "zone").unwrap_or(limit.first());
    let zones = scope.peek(&format!("{}_zone", limit.name));
    zones.iter().copied().find(|zone| zone_name(zone) == Some(name))
}

fn zone_name(zone: &Directive) -> Option<&str> {
    argument(zone, "zone")?.split(':').next()
}

/// Tengine takes several words for a key.
fn key_text(zone: &Directive) -> String {
    let is_key = |word: &&str| !matches!(parameter(word).0, "zone" | "rate" | "sync");
    zone.words().into_iter().filter(is_key).collect()
}

fn argument<'a>(directive: &'a Directive, wanted: &str) -> Option<&'a str> {
    let mut parameters = directive.args.iter().map(|word| parameter(word));
    parameters.find(|&(name, _)| name == wanted).map(|(_, value)| value)
}
