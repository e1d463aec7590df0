//! From a rule's filters and timeouts to a route's keys. Mirrors need pools, so `rule` has them.

use std::time::Duration;

use evenkeel_config::{MAX_DURATION, parse_duration};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::attachment::ServingPort;
use crate::objects::route::{
    Cors, Filter, Header, HeaderModifier, PathModifier, Redirect, Timeouts,
};

/// What cannot stand in a path, or would mean something else in a template.
const NOT_IN_PATH: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'`')
    .add(b'{')
    .add(b'}');

pub type Keys = Map<String, Value>;

/// The keys for the filters of a rule, but for a redirect's own.
pub fn of_rule(filters: &[Filter]) -> Result<Keys, String> {
    let mut keys = Keys::new();
    for filter in filters {
        if let Some(rewrite) = &filter.url_rewrite {
            keys.extend(rewrite.path.as_ref().map(path_key).transpose()?);
        } else if let Some(redirect) = &filter.request_redirect {
            keys.extend(redirect.path.as_ref().map(path_key).transpose()?);
        } else if let Some(cors) = &filter.cors {
            keys.insert("cors".into(), cors_keys(cors));
        } else if let Some(edits) = header_key(filter) {
            keys.extend([edits]);
        } else if filter.request_mirror.is_none() {
            return Err(format!("a filter of the type {} is not supported", filter.kind));
        }
    }
    let rewrites = filters.iter().filter_map(|filter| filter.url_rewrite.as_ref());
    if let Some(host) = rewrites.filter_map(|rewrite| rewrite.hostname.as_deref()).next() {
        let set = &mut keys.entry("request_headers").or_insert(json!({"set": {}}))["set"];
        set.as_object_mut()
            .into_iter()
            .for_each(|set| set.retain(|name, _| !name.eq_ignore_ascii_case("host")));
        set["Host"] = host.into();
    }
    Ok(keys)
}

/// The keys for the filters of one backend, as a share of a split takes them.
pub fn of_backend(filters: &[Filter]) -> Result<Keys, String> {
    let unsupported =
        |kind| format!("a backendRef takes no filter of the type {kind}; move it to the rule");
    filters
        .iter()
        .map(|filter| header_key(filter).ok_or_else(|| unsupported(&filter.kind)))
        .collect()
}

fn header_key(filter: &Filter) -> Option<(String, Value)> {
    let (key, edits): (_, &HeaderModifier) = match &filter.request_header_modifier {
        Some(edits) => ("request_headers", edits),
        None => ("response_headers", filter.response_header_modifier.as_ref()?),
    };
    // Of several headers with the same name, only the first counts.
    let by_name = |headers: &[Header]| {
        let mut map = Map::new();
        for Header { name, value } in headers {
            if !map.keys().any(|own| own.eq_ignore_ascii_case(name)) {
                map.insert(name.clone(), value.as_str().into());
            }
        }
        map
    };
    // To the API `*` is a header's name, and to the configuration it is every header.
    let remove = Vec::from_iter(edits.remove.iter().filter(|name| *name != "*"));
    Some((
        key.into(),
        json!({"set": by_name(&edits.set), "add": by_name(&edits.add), "remove": remove}),
    ))
}

fn path_key(modifier: &PathModifier) -> Result<(String, Value), String> {
    let encoded = |path: &str| {
        format!("/{}", utf8_percent_encode(path.strip_prefix('/').unwrap_or(path), NOT_IN_PATH))
    };
    let (key, value) = match (&*modifier.kind, modifier.replace_prefix_match.trim_end_matches('/'))
    {
        ("ReplaceFullPath", _) => ("replace_path", encoded(&modifier.replace_full_path).into()),
        ("ReplacePrefixMatch", "") => ("strip_prefix", true.into()),
        ("ReplacePrefixMatch", prefix) => ("rewrite", encoded(prefix).into()),
        (other, _) => return Err(format!("a path modifier of the type {other} is not supported")),
    };
    Ok((key.into(), value))
}

/// The value of the key `redirect`, for requests that arrive on `listener`.
pub fn redirect(filter: &Redirect, listener: ServingPort) -> Value {
    let default_port = |scheme| if scheme == "https" { 443 } else { 80 };
    let given = filter.scheme.as_deref();
    let scheme = given.unwrap_or(if listener.has_tls { "https" } else { "http" });
    let port = filter.port.or(given.map(default_port)).unwrap_or(listener.number);
    let host = filter.hostname.as_deref().unwrap_or("{host}");
    let location = match (port == default_port(scheme), given) {
        // Behind a trusted proxy that ends TLS, the request's scheme is not the listener's.
        (true, None) if filter.port.is_none() => format!("{{scheme}}://{host}{{target}}"),
        (true, _) => format!("{scheme}://{host}{{target}}"),
        (false, _) => format!("{scheme}://{host}:{port}{{target}}"),
    };
    json!({"location": {"template": location}, "status": filter.status_code.unwrap_or(302)})
}

fn cors_keys(cors: &Cors) -> Value {
    // No header has a name with a `*` in it, and with credentials a browser ignores an exposed `*`.
    let names = |names: &[String], allows_all: bool| {
        let kept =
            names.iter().filter(|name| if *name == "*" { allows_all } else { !name.contains('*') });
        Value::from_iter(kept.cloned())
    };
    let methods = match cors.allow_methods.is_empty() {
        true => json!(["GET", "HEAD", "POST"]),
        false => json!(cors.allow_methods),
    };
    let seconds = cors.max_age.and_then(|own| u64::try_from(own).ok()).unwrap_or(5);
    json!({
        "origins": cors.allow_origins,
        "methods": methods,
        "headers": names(&cors.allow_headers, true),
        "expose": names(&cors.expose_headers, !cors.allow_credentials),
        "credentials": cors.allow_credentials,
        "insecure_any_origin": cors.allow_credentials,
        "max_age": format!("{}s", seconds.min(MAX_DURATION.as_secs())),
    })
}

/// Both of the API's timeouts bound the whole request, with its retries, and the shorter counts.
/// The waits for the backend get the same limit, so that a pool's shorter one does not cut in first.
pub fn of_timeouts(timeouts: &Timeouts) -> Result<Keys, String> {
    let limit = |text: &Option<String>| -> Result<Option<Duration>, String> {
        let time = text.as_deref().map(parse_duration).transpose()?;
        Ok(time.map(|time| if time.is_zero() { MAX_DURATION } else { time }))
    };
    let (request, backend) = (limit(&timeouts.request)?, limit(&timeouts.backend_request)?);
    let Some(shortest) = request.into_iter().chain(backend).min() else { return Ok(Keys::new()) };
    let time = format!("{}ms", shortest.as_millis());
    let mut keys =
        Keys::from_iter([("timeouts".into(), json!({"total": time, "read": time, "write": time}))]);
    if Some(shortest) != request && shortest != MAX_DURATION {
        // The time of `backendRequest` starts with the backend's request, so nothing may come before that.
        keys.insert("buffer".into(), json!({"request": "never"}));
    }
    Ok(keys)
}
