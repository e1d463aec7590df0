//! A pool's `health_check` and `passive_health`.

use std::time::Duration;

use http::HeaderValue;
use http::uri::PathAndQuery;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::diagnostics::error::{ConfigError, shorten};
use crate::values::forms::{Port, RequestPath, Time, Within, port};
use crate::values::{StatusRange, Statuses, from_text};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HealthCheckConfig {
    /// How to probe. In a pool that no route uses, a check without `path`, `statuses` or `host` is `tcp`.
    #[serde(rename = "type")]
    pub kind: ProbeKind,
    /// The path that an `http` probe asks for.
    #[serde(with = "RequestPath")]
    pub path: PathAndQuery,
    /// The `Host` header or gRPC authority. Default: the address probed.
    #[serde(deserialize_with = "host_header")]
    #[schemars(with = "String")]
    pub host: Option<HeaderValue>,
    /// The port to probe. Default: the backend's own.
    #[serde(deserialize_with = "port")]
    #[schemars(with = "Port")]
    pub port: Option<u16>,
    /// Leave out the pool's `tls`, `protocol` and `proxy_protocol`, as for a separate management port.
    pub plain: bool,
    /// The statuses that pass an `http` probe.
    #[schemars(extend("minItems" = 1))]
    pub statuses: Statuses,
    /// The gRPC service to ask about. Default: the server as a whole.
    pub service: String,
    /// The time between probes of one backend.
    #[serde(with = "Time::<10>")]
    pub interval: Duration,
    /// How long a probe may take.
    #[serde(with = "Time::<1>")]
    pub timeout: Duration,
    /// Passes in a row that make a backend healthy again.
    #[serde(with = "Within::<1, 1000>")]
    pub rise: u32,
    /// Failures in a row that make a backend unhealthy.
    #[serde(with = "Within::<1, 1000>")]
    pub fall: u32,
    /// The most probes a second, which stretches the interval of a large pool.
    #[serde(with = "Within::<1, 100_000>")]
    pub max_per_second: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProbeKind {
    /// A GET of `path` must answer with one of `statuses`.
    Http,
    /// A connection must open.
    Tcp,
    /// `grpc.health.v1` must answer SERVING.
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
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        if self.statuses.0.is_empty() {
            return Err(
                ConfigError::new("is empty, so no check could pass; write [2xx]").under("statuses")
            );
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PassiveHealth {
    /// Failures in a row that eject a backend. 0 turns ejection off.
    pub max_fails: u32,
    /// How long an ejection lasts. It doubles for a backend that keeps failing.
    #[serde(with = "Time::<10>")]
    pub fail_timeout: Duration,
    /// The largest share of the pool that may be ejected at once.
    #[serde(with = "Within::<0, 100>")]
    pub max_ejected_percent: u32,
    /// Responses that count as failures too.
    pub statuses: Statuses,
    /// Also eject a backend whose share of 5xx answers and failures stands out from its pool's.
    pub outliers: bool,
}

impl Default for PassiveHealth {
    fn default() -> Self {
        Self {
            max_fails: 5,
            fail_timeout: Duration::from_secs(10),
            max_ejected_percent: 50,
            statuses: Statuses::default(),
            outliers: false,
        }
    }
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
