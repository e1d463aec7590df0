//! Where a pool asks for its backends' CPU use.

use std::path::PathBuf;
use std::time::Duration;

use http::uri::PathAndQuery;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::diagnostics::error::ConfigError;
use crate::values::HttpUrl;
use crate::values::file_store::FileStore;
use crate::values::forms::{Port, RequestPath, Time, Within, port};

const NODE_EXPORTER_PORT: u16 = 9100;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PollSettings {
    /// The port to ask; `evenkeel agent` is on 9903. Default: the backend's own.
    #[serde(deserialize_with = "port")]
    #[schemars(with = "Port")]
    pub port: Option<u16>,
    /// The path to ask for.
    #[serde(with = "RequestPath")]
    pub path: PathAndQuery,
    /// The time between polls of one backend.
    #[serde(with = "Time::<10>")]
    pub interval: Duration,
    /// The most polls a second, which stretches the interval of a large pool.
    #[serde(with = "Within::<1, 100_000>")]
    pub max_per_second: u32,
    /// What answers.
    pub format: PollFormat,
}

impl Default for PollSettings {
    fn default() -> Self {
        let path = PathAndQuery::from_static("/load");
        Self {
            port: None,
            path,
            interval: Duration::from_secs(1),
            max_per_second: 500,
            format: PollFormat::Load,
        }
    }
}

impl PollSettings {
    pub(crate) fn finish(&mut self) {
        if self.format == PollFormat::NodeExporter {
            self.port.get_or_insert(NODE_EXPORTER_PORT);
            if self.path == Self::default().path {
                self.path = PathAndQuery::from_static("/metrics");
            }
        }
    }

    /// The time between polls of one backend, as `max_per_second` leaves it.
    pub fn interval_among(&self, backends: usize) -> Duration {
        self.interval.max(Duration::from_secs(backends as u64) / self.max_per_second)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PollFormat {
    /// A percentage or an ORCA report, as from `evenkeel agent`.
    Load,
    /// Prometheus's node_exporter. The port is then 9100 and the path /metrics, unless they are set.
    NodeExporter,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct PrometheusSettings {
    /// The server, or any other with its query API.
    #[schemars(extend("examples" = ["http://127.0.0.1:9090"]))]
    pub url: HttpUrl,
    /// PromQL for one series a machine, from 0 to 1.
    #[serde(default = "node_exporter_query")]
    pub query: String,
    /// The label that holds a backend's address, or its machine's IP address or host name.
    #[serde(default = "instance")]
    pub label: String,
    /// The time between queries.
    #[serde(default = "seconds::<5>", with = "Time::<10>")]
    pub interval: Duration,
    /// How long a change in traffic takes to show in the query's figures. Too short a time makes
    /// weights swing, and too long a one makes them settle slowly.
    #[serde(default = "seconds::<60>", with = "Time::<0>")]
    pub lag: Duration,
    /// A file with a bearer token, read for each query.
    pub token_file: Option<PathBuf>,
}

/// The use between the last two scrapes, whatever their interval. A `rate` needs a range that suits the
/// interval: a short one finds no two samples, and a long one lags. The `and` drops a machine as soon as
/// its scrape fails, where the range alone would repeat its last figure for minutes.
fn node_exporter_query() -> String {
    r#"1 - avg without (cpu) (sum without (mode) (irate(node_cpu_seconds_total{mode=~"idle|iowait"}[4m]) and node_cpu_seconds_total{mode=~"idle|iowait"}))"#.into()
}

fn instance() -> String {
    "instance".into()
}

fn seconds<const COUNT: u64>() -> Duration {
    Duration::from_secs(COUNT)
}

impl PrometheusSettings {
    pub(crate) fn finish(&mut self, store: FileStore<'_>) -> Result<(), ConfigError> {
        if let Some(path) = &mut self.token_file {
            *path = store.on_disk(path).map_err(|error| error.under("token_file"))?;
        }
        let blank = [("query", &self.query), ("label", &self.label)]
            .into_iter()
            .find(|(_, text)| text.trim().is_empty());
        blank.map_or(Ok(()), |(key, _)| Err(ConfigError::new("is empty; leave it out").under(key)))
    }
}
