//! How long a response may be used (RFC 9111, section 4.2, and RFC 5861).
//!
//! `pingora-cache` reads `Cache-Control`. Its own calculation is not used, because that ignores `Age` and `Date`,
//! and lets a response with `no-cache` be served stale.

use std::time::{Duration, SystemTime};

use evenkeel_config::RouteCache;
use evenkeel_policy::message::{Fields, decimal};
use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderValue};
use pingora_cache::cache_control::{
    CacheControl, DELTA_SECONDS_OVERFLOW_VALUE, DirectiveKey, InterpretCacheControl,
};
use tokio::time::Instant;

/// What a response says about its own use. A route's settings fill the gaps at each use, so a reload changes
/// them for the responses that are stored already.
#[derive(Clone, Copy)]
pub struct Freshness {
    pub received: Instant,
    initial_age: Duration,
    /// `None` if the response states none.
    pub lifetime: Option<Duration>,
    stale_while_revalidate: Duration,
    /// `None` if the response leaves it to the route.
    stale_if_error: Option<Duration>,
    pub is_public: bool,
}

/// When a response's head came.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub instant: Instant,
    pub date: SystemTime,
    /// How long after its request it came.
    pub delay: Duration,
}

impl Freshness {
    pub fn of(response: &impl Fields, arrival: Arrival) -> Self {
        let control = cache_control(response);
        let has = |key| control.as_ref().is_some_and(|control| control.has_directive(&key));
        let date = date_in(response, "date").unwrap_or(arrival.date);
        let lifetime = if has(DirectiveKey::NoCache) || has_conflicting_lifetimes(response) {
            Some(Duration::ZERO)
        } else if has(DirectiveKey::SMaxAge) || has(DirectiveKey::MaxAge) {
            // A lifetime that cannot be read has run out.
            Some(control.as_ref().and_then(CacheControl::fresh_duration).unwrap_or_default())
        } else {
            lifetime_by_expires(response, date)
        };
        let lifetime = lifetime.into_iter().chain(lifetime_for_nginx(response, date)).min();
        // A route's `ttl` counts from the arrival, so a backend's slow clock cannot use it up.
        let made = if lifetime.is_some() { date } else { arrival.date };
        let forbids_stale = has(DirectiveKey::NoCache)
            || has(DirectiveKey::MustRevalidate)
            || has(DirectiveKey::ProxyRevalidate);
        let window = |read: fn(&CacheControl) -> pingora_core::Result<Option<u32>>| {
            let stated = control.as_ref().and_then(|control| seconds(read(control)));
            if forbids_stale { Some(Duration::ZERO) } else { stated }
        };
        Self {
            received: arrival.instant,
            initial_age: initial_age(response, made, arrival),
            lifetime,
            stale_while_revalidate: window(CacheControl::stale_while_revalidate)
                .unwrap_or_default(),
            // `s-maxage` forbids stale answers too, but yields to a window that the same response gives.
            stale_if_error: window(CacheControl::stale_if_error)
                .or(has(DirectiveKey::SMaxAge).then_some(Duration::ZERO)),
            is_public: has(DirectiveKey::Public),
        }
    }

    pub fn age(&self, now: Instant) -> Duration {
        self.initial_age + now.saturating_duration_since(self.received)
    }

    pub fn lifetime_on(&self, route: &RouteCache) -> Duration {
        self.lifetime.or(route.ttl).unwrap_or_default()
    }

    pub fn is_fresh(&self, route: &RouteCache, now: Instant) -> bool {
        self.age(now) < self.lifetime_on(route)
    }

    /// Whether the response may answer a request without a wait for the backend.
    pub fn is_usable_at_once(&self, route: &RouteCache, now: Instant) -> bool {
        self.age(now) < self.lifetime_on(route) + self.stale_while_revalidate
    }

    pub fn is_usable_on_error(&self, route: &RouteCache, now: Instant) -> bool {
        let window = self.stale_if_error.or(route.stale_if_error).unwrap_or_default();
        !window.is_zero() && self.age(now) < self.lifetime_on(route) + window
    }
}

/// What a request's `Cache-Control` asks of a stored response (section 5.2.1).
#[derive(Clone, Copy, Default)]
pub struct Demands {
    max_age: Option<Duration>,
    min_fresh: Option<Duration>,
}

impl Demands {
    pub fn of(request: &impl Fields) -> Self {
        let Some(control) = cache_control(request) else { return Self::default() };
        let min_fresh = control.directives.get(&DirectiveKey::from_lowercase("min-fresh"));
        Self {
            max_age: control.no_cache().then_some(Duration::ZERO).or(seconds(control.max_age())),
            min_fresh: min_fresh
                .and_then(|value| seconds(value.as_ref()?.parse_as_delta_seconds().map(Some))),
        }
    }

    /// Whether no stored response will do without the backend's word.
    pub fn need_backend(&self) -> bool {
        self.max_age == Some(Duration::ZERO)
    }

    pub fn are_met_by(&self, response: &Freshness, route: &RouteCache, now: Instant) -> bool {
        // A client that sets either limit wants no stale response.
        let has_limit = self.max_age.is_some() || self.min_fresh.is_some();
        self.max_age.is_none_or(|limit| response.age(now) < limit)
            && (!has_limit || response.is_fresh(route, now + self.min_fresh.unwrap_or_default()))
    }
}

pub fn date_in(fields: &impl Fields, name: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(str::from_utf8(fields.value(name)?).ok()?).ok()
}

fn cache_control(fields: &impl Fields) -> Option<CacheControl> {
    let lines = fields.values_of("cache-control");
    let mut values = lines.filter_map(|line| HeaderValue::from_bytes(line.trim_ascii()).ok());
    let mut map = HeaderMap::from_iter([(CACHE_CONTROL, values.next()?)]);
    for value in values {
        map.append(CACHE_CONTROL, value);
    }
    CacheControl::from_headers_named(CACHE_CONTROL.as_str(), &map)
}

fn seconds(directive: pingora_core::Result<Option<u32>>) -> Option<Duration> {
    Some(Duration::from_secs(directive.ok()??.into()))
}

/// Whether `max-age` or `s-maxage` has two values, of which the parser would keep the last (section 4.2.1).
fn has_conflicting_lifetimes(response: &impl Fields) -> bool {
    [&b"max-age="[..], b"s-maxage="].into_iter().any(|name| {
        let mut values = response.items("cache-control").filter_map(|item| {
            let (start, value) = item.split_at_checked(name.len())?;
            start.eq_ignore_ascii_case(name).then_some(value)
        });
        values.next().is_some_and(|first| values.any(|other| other != first))
    })
}

/// An `Expires` that is invalid or given twice lies in the past (section 5.3).
fn lifetime_by_expires(response: &impl Fields, date: SystemTime) -> Option<Duration> {
    let lines = response.values_of("expires").count();
    let expires = date_in(response, "expires").filter(|_| lines == 1);
    (lines > 0).then(|| expires.and_then(|end| end.duration_since(date).ok()).unwrap_or_default())
}

/// The lifetime in `X-Accel-Expires`, which is in seconds, or after `@` a Unix time. A backend that was written for
/// nginx may limit a shared cache with this alone.
fn lifetime_for_nginx(response: &impl Fields, date: SystemTime) -> Option<Duration> {
    let value = response.value("x-accel-expires")?;
    let Some(time) = value.strip_prefix(b"@") else {
        return Some(Duration::from_secs(decimal(value)?.min(DELTA_SECONDS_OVERFLOW_VALUE.into())));
    };
    let end = Duration::from_secs(decimal(time)?.min(u32::MAX.into()));
    Some(end.saturating_sub(date.duration_since(SystemTime::UNIX_EPOCH).ok()?))
}

/// The corrected initial age of section 4.2.3.
fn initial_age(response: &impl Fields, date: SystemTime, arrival: Arrival) -> Duration {
    // `Date` is cut to whole seconds, and servers reuse it for a second, so it can be this early in a new response.
    const DATE_TOLERANCE: Duration = Duration::from_secs(2);
    let apparent = arrival.date.duration_since(date).ok().filter(|age| *age >= DATE_TOLERANCE);
    let stated = response.items("age").next().and_then(decimal);
    // Without `Age` the response is the backend's own, and the delay is only the time that it took to make.
    let stated = stated.map(|age| {
        Duration::from_secs(age.min(DELTA_SECONDS_OVERFLOW_VALUE.into())) + arrival.delay
    });
    apparent.max(stated).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use evenkeel_policy::message::OwnedFields;

    use super::*;

    fn fields(text: &str) -> OwnedFields {
        let mut fields = OwnedFields::new();
        for (name, value) in text.split('|').filter_map(|line| line.split_once(": ")) {
            fields.add(name, value.as_bytes());
        }
        fields
    }

    fn arrival() -> Arrival {
        let date = httpdate::parse_http_date("Mon, 01 Jan 2024 00:01:00 GMT").unwrap();
        Arrival { instant: Instant::now(), date, delay: Duration::ZERO }
    }

    const ROUTE: RouteCache = RouteCache {
        ttl: Some(Duration::from_secs(7)),
        stale_if_error: Some(Duration::from_secs(100)),
    };

    #[test]
    fn a_response_is_fresh_then_usable_at_once_then_usable_on_error() {
        for (head, expected) in [
            ("", [7, 7, 107]),
            ("Cache-Control: max-age=10", [10, 10, 110]),
            ("Cache-Control: max-age=10|Age: 4, 9", [6, 6, 106]),
            ("Cache-Control: max-age=40|Date: Mon, 01 Jan 2024 00:00:30 GMT", [10, 10, 110]),
            ("Cache-Control: max-age=1|Date: Mon, 01 Jan 2024 00:00:59 GMT", [1, 1, 101]),
            ("Cache-Control: max-age=-1", [0, 0, 100]),
            ("Cache-Control: max-age=0|Cache-Control: max-age=10", [0, 0, 100]),
            ("Cache-Control: max-age=10, max-age=10", [10, 10, 110]),
            ("Cache-Control: max-age=1, stale-while-revalidate=5, stale-if-error=9", [1, 6, 10]),
            (
                "Cache-Control: max-age=1, stale-if-error=9|Cache-Control: must-revalidate",
                [1, 1, 0],
            ),
            ("Cache-Control: No-Cache, max-age=10, stale-while-revalidate=5", [0, 0, 0]),
            ("Cache-Control: max-age=10, s-maxage=3", [3, 3, 0]),
            ("Cache-Control: s-maxage=3, stale-while-revalidate=5, stale-if-error=9", [3, 8, 12]),
            (
                "Expires: Mon, 01 Jan 2024 01:00:20 GMT|Date: Mon, 01 Jan 2024 01:00:00 GMT",
                [20, 20, 120],
            ),
            ("Expires: 0", [0, 0, 100]),
            ("Date: Mon, 01 Jan 2024 00:00:00 GMT", [7, 7, 107]),
            ("X-Accel-Expires: 2", [2, 2, 102]),
            ("X-Accel-Expires: 20|Cache-Control: max-age=10", [10, 10, 110]),
            ("X-Accel-Expires: @1", [0, 0, 100]),
            ("X-Accel-Expires: @1704067263", [3, 3, 103]),
        ] {
            let arrival = arrival();
            let freshness = Freshness::of(&fields(head), arrival);
            let checks =
                [Freshness::is_fresh, Freshness::is_usable_at_once, Freshness::is_usable_on_error];
            let seconds = checks.map(|holds| {
                let at = |second| arrival.instant + Duration::from_secs(second);
                (0..200).filter(|&second| holds(&freshness, &ROUTE, at(second))).count()
            });
            assert_eq!(seconds, expected, "{head}");
        }
    }

    #[test]
    fn a_request_may_ask_for_a_younger_response() {
        let arrival = arrival();
        let response = Freshness::of(&fields("Cache-Control: max-age=10|Age: 4"), arrival);
        for (directive, expected) in [
            ("unknown", true),
            ("no-cache", false),
            ("max-age=3", false),
            ("max-age=5", true),
            ("min-fresh=5", true),
            ("min-fresh=7", false),
        ] {
            let demands = Demands::of(&fields(&format!("Cache-Control: {directive}")));
            assert_eq!(
                demands.are_met_by(&response, &ROUTE, arrival.instant),
                expected,
                "{directive}"
            );
        }
    }
}
