//! A route's `cache`.

use std::fmt;
use std::time::Duration;

use humantime::format_duration;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::values::forms::OptionalTime;

/// What the cache assumes of a response that does not say it in `Cache-Control` or `Expires`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RouteCache {
    /// How long a response that states no lifetime is fresh. Default: it is not stored.
    #[serde(with = "OptionalTime::<0>")]
    pub ttl: Option<Duration>,
    /// How long after it expires a response may stand in for a failing backend. Default: not at all.
    #[serde(with = "OptionalTime::<0>")]
    pub stale_if_error: Option<Duration>,
}

/// The settings in words, as `evenkeel explain` shows them.
impl fmt::Display for RouteCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("for as long as the backend allows")?;
        if let Some(ttl) = self.ttl {
            write!(f, ", or else {}", format_duration(ttl))?;
        }
        if let Some(time) = self.stale_if_error {
            write!(f, ", and {} longer if the backend fails", format_duration(time))?;
        }
        Ok(())
    }
}
