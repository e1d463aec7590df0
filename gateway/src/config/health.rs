//! A pool's `health_check` and `passive_health`.

use std::time::Duration;

use http::HeaderValue;
use http::uri::PathAndQuery;
use serde::{Deserialize, Deserializer};

use super::error::{ConfigError, shorten};
use super::values::{StatusRange, Statuses, at_least_ms, from_text, port, within};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct HealthCheckConfig {
    #[serde(rename = "type")]
    pub kind: ProbeKind,
    #[serde(deserialize_with = "request_path")]
    pub path: PathAndQuery,
    /// The `Host` header or gRPC authority. Default: the address probed.
    #[serde(deserialize_with = "host_header")]
    pub host: Option<HeaderValue>,
    /// Default: the backend's own.
    #[serde(deserialize_with = "port")]
    pub port: Option<u16>,
    /// Leave out the pool's `tls` and `protocol`, as for a separate management port.
    pub plain: bool,
    pub statuses: Statuses,
    /// The gRPC service to ask about. Default: the server as a whole.
    pub service: String,
    #[serde(deserialize_with = "at_least_ms::<_, 10>")]
    pub interval: Duration,
    #[serde(deserialize_with = "at_least_ms::<_, 1>")]
    pub timeout: Duration,
    #[serde(deserialize_with = "within::<_, 1, 1000>")]
    pub rise: u32,
    #[serde(deserialize_with = "within::<_, 1, 1000>")]
    pub fall: u32,
    #[serde(deserialize_with = "within::<_, 1, 100_000>")]
    pub max_per_second: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProbeKind {
    Http,
    Tcp,
    Grpc,
}

impl Default for HealthCheckConfig {
    fn default() -> Self {
        Self {
            kind: ProbeKind::Http,
            path: PathAndQuery::from_static("/healthz"),
            host: None,
            port: None,
            plain: false,
            statuses: Statuses(vec![StatusRange(200..=399)]),
            service: String::new(),
            interval: Duration::from_secs(2),
            timeout: Duration::from_secs(1),
            rise: 2,
            fall: 3,
            max_per_second: 500,
        }
    }
}

impl HealthCheckConfig {
    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        if self.statuses.0.is_empty() {
            return Err(ConfigError::new("is empty, so no check could pass").under("statuses"));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct PassiveHealth {
    /// Failures in a row that eject a backend. 0 turns ejection off.
    pub max_fails: u32,
    #[serde(deserialize_with = "at_least_ms::<_, 10>")]
    pub fail_timeout: Duration,
    #[serde(deserialize_with = "within::<_, 0, 100>")]
    pub max_ejected_percent: u32,
    /// Responses that count as failures too.
    pub statuses: Statuses,
}

impl Default for PassiveHealth {
    fn default() -> Self {
        Self {
            max_fails: 5,
            fail_timeout: Duration::from_secs(10),
            max_ejected_percent: 50,
            statuses: Statuses::default(),
        }
    }
}

pub(super) fn request_path<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<PathAndQuery, D::Error> {
    from_text(deserializer, |text| {
        text.parse().ok().filter(|_| text.starts_with('/')).ok_or_else(|| {
            format!(
                "expected a path that starts with / and has no spaces, found `{}`",
                shorten(text)
            )
        })
    })
}

fn host_header<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<HeaderValue>, D::Error> {
    from_text(deserializer, |text| {
        let is_authority = !text.contains('@') && text.parse::<http::uri::Authority>().is_ok();
        let value = text.parse().ok().filter(|_| is_authority);
        value
            .map(Some)
            .ok_or_else(|| format!("expected HOST or HOST:PORT, found `{}`", shorten(text)))
    })
}
