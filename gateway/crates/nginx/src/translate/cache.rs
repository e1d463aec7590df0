//! `proxy_cache` and the directives that go with it.
//!
//! Where nginx keeps responses apart by something that the gateway's key lacks, the route gets no cache.

use anyhow::Result;

use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::parse::values::{self, parameter, time_to_yaml};
use crate::yaml::Map;

/// The variables of a `proxy_cache_key` that the gateway's key covers.
const IN_KEY: &str = "args host http_host is_args proxy_host query_string request request_method request_uri \
    scheme server_name uri";
/// The variables of `proxy_cache_bypass` and `proxy_no_cache` whose cases the gateway's own rules cover.
const BYPASSED: &str =
    "http_authorization http_cache_control http_pragma http_upgrade upstream_http_set_cookie";
/// Where those rules are not quite nginx's.
const DIFFERENCES: [(&str, &str); 2] = [
    ("$http_authorization", "no longer holds for a response that is marked `public`"),
    ("$http_pragma", "ignores `Pragma`; a client's `Cache-Control: no-cache` is heeded"),
];
/// These ask for what the gateway does anyway.
const ALWAYS_ON: [&str; 4] = [
    "proxy_cache_background_update",
    "proxy_cache_convert_head",
    "proxy_cache_lock",
    "proxy_cache_revalidate",
];
const ERRORS: [&str; 7] =
    ["error", "timeout", "invalid_header", "http_500", "http_502", "http_503", "http_504"];
/// nginx's default for a zone's `inactive`.
const INACTIVE_MS: u64 = 600_000;
/// nginx's `max_size` is of a disk, and may be more than the machine's memory.
const MAX_IMPORTED_MIB: u64 = 1_024;

/// A route's `cache`, if it is to have one. `is_for_auth` says that the location answers an `auth_request`.
pub fn route_cache(scope: &Scope<'_>, is_for_auth: bool) -> Result<Option<Map>> {
    let Some(cache) = scope.one("proxy_cache") else { return Ok(None) };
    let zone = cache.only()?;
    let is_unbuffered =
        !scope.peek("proxy_buffering").is_empty() && !scope.is_on("proxy_buffering")?;
    // nginx stores nothing that it does not buffer.
    if zone == "off" || is_unbuffered {
        return Ok(None);
    }
    let obstacle = if is_for_auth {
        Some("is not carried over for `auth_request`, whose service is asked about every request")
    } else if zone.contains('$') {
        Some("is chosen by a variable, so its routes have no cache")
    } else {
        None
    };
    if let Some(why) = obstacle {
        cache.remark(Loss::Dropped, why);
        return Ok(None);
    }
    if !keeps_responses_apart(scope) {
        return Ok(None);
    }
    for name in ALWAYS_ON {
        scope.accept(name, "on");
    }
    for methods in scope.all("proxy_cache_methods") {
        if methods.words().contains(&"POST") {
            methods.remark(Loss::Changed, "loses POST, whose responses are never stored");
        }
    }
    let cache = Map::default()
        .with("ttl", ttl(scope)?.map(time_to_yaml))
        .with("stale_if_error", stale_if_error(scope, zone)?.map(time_to_yaml));
    Ok(Some(cache))
}

/// `server.cache`, from the `max_size` of all zones together. `scope` is that of the `http` block.
pub fn limits(scope: &Scope<'_>) -> Result<Map> {
    let mut total = None;
    for path in scope.all("proxy_cache_path") {
        if let Some(size) = setting(path, "max_size") {
            let size = values::size(path, size)?.map_or(0, |size| size.bytes.div_ceil(1 << 20));
            *total.get_or_insert(0) += size;
        }
        path.remark(
            Loss::Changed,
            "becomes one cache in memory, of at most 1 GiB; see `server.cache`",
        );
    }
    let size = total.filter(|&size| size > 0).map(|size| size.min(MAX_IMPORTED_MIB));
    Ok(Map::default().with("size", size.map(|size| format!("{size}MiB"))))
}

/// Whether the gateway would share no response that nginx keeps from a client.
fn keeps_responses_apart(scope: &Scope<'_>) -> bool {
    let mut is_covered = true;
    let rules = [
        ("proxy_cache_key", IN_KEY),
        ("proxy_cache_bypass", BYPASSED),
        ("proxy_no_cache", BYPASSED),
    ];
    for (name, known) in rules {
        for directive in scope.all(name) {
            let is_known = |variable: &str| known.split(' ').any(|own| own == variable);
            let is_plain = |word: &String| {
                // Any constant but 0 turns the cache off.
                let is_always = name != "proxy_cache_key" && !word.starts_with('$') && word != "0";
                !is_always && variables_in(word).all(is_known)
            };
            if !directive.args.iter().all(is_plain) {
                directive.remark(Loss::Dropped, "has no equivalent, so its routes have no cache");
                is_covered = false;
            } else if name != "proxy_cache_key" {
                let differences =
                    DIFFERENCES.iter().filter(|(word, _)| directive.words().contains(word));
                differences.for_each(|(_, text)| directive.remark(Loss::Changed, *text));
            }
        }
    }
    is_covered
}

fn variables_in(word: &str) -> impl Iterator<Item = &str> {
    word.split('$').skip(1).map(|rest| {
        let mut parts = rest.trim_start_matches('{').split(|c: char| !values::is_in_name(c));
        parts.next().unwrap_or_default()
    })
}

/// The time of the first `proxy_cache_valid` that covers 200.
fn ttl(scope: &Scope<'_>) -> Result<Option<u64>> {
    let mut ttl = None;
    for valid in scope.all("proxy_cache_valid") {
        let words = valid.words();
        let (time, statuses) = words.split_last().ok_or_else(|| valid.invalid("needs a time"))?;
        let time = values::milliseconds(valid, time)?;
        let covers_200 =
            statuses.is_empty() || statuses.iter().any(|own| matches!(*own, "200" | "any"));
        if covers_200 && ttl.is_none() {
            ttl = Some(values::clamped(valid, time, 0..=*values::TIMES_MS.end()));
            let text = "becomes `ttl`, which covers 404 and permanent redirects too, but neither 302 nor \
                an answer to a request with a cookie";
            valid.remark(Loss::Changed, text);
        } else {
            valid.remark(Loss::Dropped, "is not carried over; a route has one `ttl`, that of 200");
        }
    }
    // To nginx, 0 means that nothing is stored.
    Ok(ttl.filter(|&time| time > 0))
}

/// nginx serves a stale response for as long as its zone keeps it.
fn stale_if_error(scope: &Scope<'_>, zone: &str) -> Result<Option<u64>> {
    let Some(stale) = scope.one("proxy_cache_use_stale") else { return Ok(None) };
    let words = stale.words();
    if words.contains(&"updating") {
        stale.remark(
            Loss::Changed,
            "loses `updating`; have the backend send `stale-while-revalidate`",
        );
    }
    if !words.iter().any(|word| ERRORS.contains(word)) {
        return Ok(None);
    }
    let is_own = |path: &&&Directive| {
        setting(path, "keys_zone").is_some_and(|own| own.split(':').next() == Some(zone))
    };
    let path = scope.peek("proxy_cache_path").iter().find(is_own);
    let inactive = path.and_then(|path| Some(values::timeout(path, setting(path, "inactive")?)));
    let text = "becomes `stale_if_error`, for every kind of failure and for as long as the zone's `inactive`";
    stale.remark(Loss::Changed, text);
    Ok(Some(inactive.transpose()?.unwrap_or(INACTIVE_MS)))
}

/// The value of `NAME=VALUE` in a `proxy_cache_path`.
fn setting<'a>(path: &'a Directive, name: &str) -> Option<&'a str> {
    path.args
        .iter()
        .map(|word| parameter(word))
        .find(|(own, _)| *own == name)
        .map(|(_, value)| value)
}
