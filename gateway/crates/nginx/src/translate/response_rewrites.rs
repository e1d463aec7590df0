//! `proxy_redirect`, `proxy_cookie_path` and `proxy_cookie_domain`, and how nginx completes a redirect.

use anyhow::Result;

use crate::model::requests::Requests;
use crate::model::target::Target;
use crate::model::value::Value;
use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::translate::context::Context;
use crate::translate::cookie_flags;
use crate::translate::locations::Location;
use crate::yaml::Map;

/// The route's `rewrite_redirects` and `rewrite_cookies`.
pub fn read(
    target: &Target<'_>,
    location: &Location<'_>,
    scope: &Scope<'_>,
    requests: &Requests,
    context: &Context<'_>,
) -> Result<Map> {
    if target.is_grpc {
        return Ok(Map::default());
    }
    let origin = origin(scope, requests)?;
    let by_default = default_redirect(target, location).map(|(from, to)| {
        Map::default()
            .with("from", from.to_url_yaml())
            .with("to", absolute(&origin, to).to_url_yaml())
    });
    let rules = |name: &str, origin: &Value| {
        let mut rules = Vec::new();
        for directive in scope.all(name) {
            context.spend(1, directive)?;
            match directive.words()[..] {
                ["off"] => return Ok(Vec::new()),
                ["default"] => rules.extend(by_default.clone()),
                [from, to] => rules.extend(rule(directive, (from, to), origin, requests, context)?),
                _ => return Err(directive.invalid("takes two texts, or `off`")),
            }
        }
        Ok(rules)
    };
    let redirects = match scope.peek("proxy_redirect") {
        [] => Vec::from_iter(by_default.clone()),
        _ => rules("proxy_redirect", &origin)?,
    };
    let cookies = (Map::default().with("path", rules("proxy_cookie_path", &Value::default())?))
        .with("domain", rules("proxy_cookie_domain", &Value::default())?)
        .with("flags", cookie_flags::read(scope, requests, context)?);
    Ok(Map::default().with("rewrite_redirects", redirects).with("rewrite_cookies", cookies))
}

/// `None` for a `proxy_pass` with variables, which has no default.
fn default_redirect(target: &Target<'_>, location: &Location<'_>) -> Option<(Value, Value)> {
    let url = Some(target.directive.first()).filter(|url| !url.contains('$'))?;
    Some(match target.uri {
        Some(_) => (Value::text(url), Value::text(location.text).encoded()),
        None => (Value::text(format!("{url}/")), Value::text("/")),
    })
}

fn rule(
    directive: &Directive,
    (from, to): (&str, &str),
    origin: &Value,
    requests: &Requests,
    context: &Context<'_>,
) -> Result<Option<Map>> {
    let mut requests = requests.clone();
    let start = match from.strip_prefix('~') {
        Some(pcre) => {
            let ignores_case = pcre.starts_with('*') || directive.name == "proxy_cookie_domain";
            let regex = context.regex(pcre.trim_start_matches('*'), ignores_case, directive)?;
            regex.filter(|regex| regex.excluded.is_none()).map(|regex| {
                requests.captures = (1..=regex.names.len())
                    .map(|number| Value::variable(number.to_string()))
                    .collect();
                let named = regex.names.iter().zip(&requests.captures);
                requests.variables.extend(
                    named.filter_map(|(name, group)| Some((name.clone()?, Some(group.clone())))),
                );
                Map::default().with("regex", regex.compiled.to_string())
            })
        }
        None => context
            .definitions
            .expand(from, &requests)
            .map(|from| Map::default().with("from", from.to_url_yaml())),
    };
    // `proxy_cookie_path / "/; secure"` is the old way to add attributes.
    let to = context.definitions.expand(&to.replace("; ", ";"), &requests);
    let rule =
        start.zip(to).map(|(start, to)| start.with("to", absolute(origin, to).to_url_yaml()));
    if rule.is_none() {
        // A cookie that keeps its backend's path or domain may reach more sites, or lack `Secure`.
        let loss = if directive.name == "proxy_redirect" { Loss::Dropped } else { Loss::Access };
        directive.remark(loss, "needs backtracking, or a variable with no equivalent");
    }
    Ok(rule)
}

/// What nginx puts before a Location that starts with a slash.
pub fn origin(scope: &Scope<'_>, requests: &Requests) -> Result<Value> {
    let is_off = |name| Ok::<_, anyhow::Error>(!scope.peek(name).is_empty() && !scope.is_on(name)?);
    if is_off("absolute_redirect")? {
        return Ok(Value::default());
    }
    let arrival = &requests.arrival;
    let scheme = if arrival.has_trusted_proxies {
        Value::text(arrival.scheme())
    } else {
        Value::variable("scheme")
    };
    let name = requests.variables.get("server_name").cloned().flatten();
    let host = if scope.is_on("server_name_in_redirect")? { name } else { None };
    let origin = scheme.and(&Value::text("://")).and(&host.unwrap_or(Value::variable("host")));
    let has_port =
        arrival.port != if arrival.is_tls { 443 } else { 80 } && !is_off("port_in_redirect")?;
    Ok(if has_port { origin.and(&Value::text(":")).and(&Value::variable("port")) } else { origin })
}

/// A variable at the start is taken for a path, unless it is known to be something else.
pub fn absolute(origin: &Value, location: Value) -> Value {
    let is_path = match location.head() {
        "" => location
            .variables()
            .next()
            .is_some_and(|name| ["uri", "path"].contains(&name) || name.parse::<u8>().is_ok()),
        head => head.starts_with('/'),
    };
    if is_path { origin.clone().and(&location) } else { location }
}
