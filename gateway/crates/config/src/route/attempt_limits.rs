//! A route's `timeouts` and `retries`, which replace those of its pools key by key.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::pool::{MAX_ATTEMPTS, Timeouts};
use crate::values::forms::{OptionalTime, Within};
use crate::values::{StatusRange, Statuses};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RouteTimeouts {
    /// For opening a connection. Default: the pool's.
    #[serde(with = "OptionalTime::<1>")]
    connect: Option<Duration>,
    /// For each wait to read, not the whole response. Default: the pool's.
    #[serde(with = "OptionalTime::<1>")]
    read: Option<Duration>,
    /// For each wait to write, not the whole request. Default: the pool's.
    #[serde(with = "OptionalTime::<1>")]
    write: Option<Duration>,
    /// For silence on a WebSocket or other tunnel, in place of `read`. Default: the pool's.
    #[serde(with = "OptionalTime::<1>")]
    tunnel: Option<Duration>,
    /// For a whole request, with its queueing, retries and response, but not a tunnel. Default: the pool's.
    #[serde(with = "OptionalTime::<1>")]
    total: Option<Duration>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RouteRetries {
    /// The most attempts at a request, counting the first. Default: the pool's.
    #[serde(with = "Within::<1, MAX_ATTEMPTS>")]
    pub attempts: Option<u32>,
    /// Answers after which an idempotent request tries another backend; `[]` for none. Default: the pool's.
    pub statuses: Option<Statuses>,
}

impl RouteTimeouts {
    /// Returns the timeouts of a request that takes this route to a pool with the timeouts `pool`.
    pub fn over(&self, pool: &Timeouts) -> Timeouts {
        Timeouts {
            connect: self.connect.unwrap_or(pool.connect),
            read: self.read.unwrap_or(pool.read),
            write: self.write.unwrap_or(pool.write),
            upstream_idle: pool.upstream_idle,
            tunnel: self.tunnel.unwrap_or(pool.tunnel),
            total: self.total.or(pool.total),
        }
    }
}

/// Writes the keys that the route sets, as in `read 5m, total 10m`.
fn write_keys(f: &mut fmt::Formatter<'_>, keys: &[(&str, Option<String>)]) -> fmt::Result {
    let set = keys.iter().filter_map(|(key, value)| Some(format!("{key} {}", value.as_ref()?)));
    match set.collect::<Vec<_>>().join(", ") {
        text if text.is_empty() => f.write_str("the pool's"),
        text => write!(f, "{text}; otherwise the pool's"),
    }
}

impl fmt::Display for RouteTimeouts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = [
            ("connect", self.connect),
            ("read", self.read),
            ("write", self.write),
            ("tunnel", self.tunnel),
            ("total", self.total),
        ];
        let as_text = |time| humantime::format_duration(time).to_string();
        write_keys(f, &keys.map(|(key, time)| (key, time.map(as_text))))
    }
}

impl fmt::Display for RouteRetries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let attempts = self.attempts.map(|count| count.to_string());
        let statuses = self.statuses.as_ref().map(|Statuses(ranges)| {
            let ranges =
                ranges.iter().map(|StatusRange(range)| match (range.start(), range.end()) {
                    (first, last) if first == last => first.to_string(),
                    (first, last) => format!("{first}-{last}"),
                });
            format!("[{}]", ranges.collect::<Vec<_>>().join(", "))
        });
        write_keys(f, &[("attempts", attempts), ("statuses", statuses)])
    }
}
