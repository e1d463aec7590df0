//! Consul's `/v1/health/service`, followed with blocking queries:
//! <https://developer.hashicorp.com/consul/api-docs/features/blocking>.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use evenkeel_config::{BackendParams, ConsulSource, Endpoint, Entry, MAX_BACKENDS, Zone};
use serde::Deserialize;
use tokio::time::{Instant, sleep, sleep_until};

use super::at_most::AtMost;
use super::feed::{Feed, backoff};
use crate::upstream::fetch::{Fetch, TIMEOUT};

const WAIT: Duration = Duration::from_secs(30);
/// Under churn, one query a second after a burst of this many.
const BURST: u32 = 3;
const QUERY_GAP: Duration = Duration::from_secs(1);
/// Consul sends about 2 KB an instance.
const MAX_BYTES: usize = 256 << 20;

pub(super) struct ConsulFeed {
    source: ConsulSource,
    /// 0 asks for an answer at once.
    index: u64,
    failures_in_a_row: u32,
    /// When the bucket of queries will be full again.
    bucket_full_at: Instant,
    last_unusable: usize,
    /// Those of the last answer, failing ones too. Kept only with a token.
    last_instances: HashSet<Endpoint>,
    was_weightless: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Instance {
    node: Node,
    service: Service,
    checks: Option<AtMost<Check, 1_000>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Node {
    address: String,
    meta: Option<Meta>,
    locality: Option<Meta>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    #[serde(default)]
    address: String,
    #[serde(default)]
    port: i64,
    ports: Option<AtMost<NamedPort, 64>>,
    weights: Option<Weights>,
    meta: Option<Meta>,
    locality: Option<Meta>,
}

/// Metadata, or the `locality` of Consul 1.17 and later.
#[derive(Deserialize)]
struct Meta {
    zone: Option<String>,
    #[serde(rename = "Zone")]
    capitalized_zone: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NamedPort {
    port: i64,
    #[serde(default)]
    default: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Weights {
    passing: u16,
    warning: u16,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Check {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Passing,
    Warning,
    #[serde(other)]
    Worse,
}

impl Instance {
    /// The service's, or else its node's.
    fn zone(&self) -> Option<Zone> {
        let (service, node) = (&self.service, &self.node);
        let all =
            [&service.meta, &service.locality, &node.meta, &node.locality].into_iter().flatten();
        all.flat_map(|meta| [&meta.zone, &meta.capitalized_zone])
            .flatten()
            .find_map(|name| Zone::new(name))
    }

    /// `None` if the worst of the node's and the service's checks is worse than a warning.
    fn weight(&self) -> Option<u16> {
        let weights = self.service.weights.as_ref().unwrap_or(&Weights { passing: 1, warning: 1 });
        self.checks.iter().flat_map(|checks| &checks.0).try_fold(
            weights.passing,
            |weight, check| match check.status {
                Status::Passing => Some(weight),
                Status::Warning => Some(weights.warning),
                Status::Worse => None,
            },
        )
    }

    fn endpoint(&self) -> Option<Endpoint> {
        let Service { address, port, ports, .. } = &self.service;
        let host = if address.is_empty() { &self.node.address } else { address };
        let default_port =
            || ports.iter().flat_map(|ports| &ports.0).find(|port| port.default).map(|p| p.port);
        let port = if *port == 0 { default_port()? } else { *port };
        Endpoint::new(host, port.try_into().ok()?).ok()
    }
}

impl ConsulFeed {
    pub fn new(source: ConsulSource) -> Self {
        let bucket_full_at = Instant::now();
        Self {
            source,
            index: 0,
            failures_in_a_row: 0,
            bucket_full_at,
            last_unusable: 0,
            last_instances: HashSet::new(),
            was_weightless: false,
        }
    }

    async fn fetch_instances(&mut self) -> anyhow::Result<Vec<Instance>> {
        let source = &self.source;
        let mut url = source.address.with_path(&["v1", "health", "service", &source.service]);
        url.query_pairs_mut()
            .append_pair("index", &self.index.to_string())
            .append_pair("wait", &format!("{}s", WAIT.as_secs()))
            .extend_pairs(source.datacenter.iter().map(|dc| ("dc", dc)))
            .extend_pairs(source.tag.iter().map(|tag| ("tag", tag)));
        let fetch = Fetch {
            url,
            headers: Default::default(),
            token_file: source.token_file.as_deref(),
            // Consul adds up to a sixteenth to the wait.
            timeout: TIMEOUT + if self.index == 0 { Duration::ZERO } else { WAIT + WAIT / 16 },
            max_bytes: MAX_BYTES,
        };
        let (headers, body) = fetch.run().await?;
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        ensure!(
            header("x-consul-results-filtered-by-acls") != Some("true"),
            "Consul withheld instances; the token needs `service:read` and `node:read`"
        );
        let index = header("x-consul-index").and_then(|index| index.parse::<u64>().ok());
        let index =
            index.context("the answer has no X-Consul-Index; is this Consul's HTTP port?")?;
        let AtMost::<Instance, { 2 * MAX_BACKENDS }>(instances) =
            tokio::task::spawn_blocking(move || serde_json::from_slice(&body))
                .await?
                .context("the answer is not a list of instances")?;
        self.index = if index < self.index { 0 } else { index.max(1) };
        Ok(instances)
    }

    async fn query(&mut self) -> anyhow::Result<Option<Vec<Entry>>> {
        let was_blocking = self.index != 0;
        let mut instances = self.fetch_instances().await?;
        // Consul serves a blocking query from a stream, and that never says when a token has hidden
        // instances. A plain query does.
        if self.source.token_file.is_some() {
            let endpoints = |all: &[Instance]| all.iter().filter_map(Instance::endpoint).collect();
            let mut found = endpoints(&instances);
            if was_blocking && !self.last_instances.is_subset(&found) {
                self.index = 0;
                instances = self.fetch_instances().await?;
                found = endpoints(&instances);
            }
            self.last_instances = found;
        }
        let service = self.source.service.as_str();

        // One bad registration must not freeze the rest.
        let unusable = instances.iter().filter(|instance| instance.endpoint().is_none()).count();
        if std::mem::replace(&mut self.last_unusable, unusable) < unusable {
            tracing::warn!(service, "ignoring {unusable} Consul instances with no address or port");
        }
        let entries = instances.iter().filter_map(|instance| {
            let passing = instance.service.weights.as_ref().map_or(1, |weights| weights.passing);
            let (weight, down) =
                instance.weight().map_or((passing, true), |weight| (weight, false));
            let params =
                BackendParams { weight, down, zone: instance.zone(), ..BackendParams::default() };
            Some(Entry { endpoint: instance.endpoint()?, params })
        });
        let mut entries: Vec<_> = entries.collect();
        // Of two instances at one address, the first counts.
        entries.sort_by_key(|entry| entry.params.down);
        let weights =
            entries.iter().filter(|entry| !entry.params.down).map(|entry| entry.params.weight);
        let is_weightless = weights.max() == Some(0);
        if !std::mem::replace(&mut self.was_weightless, is_weightless) && is_weightless {
            tracing::warn!(
                service,
                "every Consul instance is in `warning`, with a warning weight of 0"
            );
        }
        Ok(Some(entries))
    }
}

#[async_trait]
impl Feed for ConsulFeed {
    async fn next(&mut self) -> anyhow::Result<Option<Vec<Entry>>> {
        if self.failures_in_a_row > 0 {
            sleep(backoff(self.failures_in_a_row)).await;
        }
        self.bucket_full_at = self.bucket_full_at.max(Instant::now()) + QUERY_GAP;
        if let Some(allowed_at) = self.bucket_full_at.checked_sub(BURST * QUERY_GAP) {
            sleep_until(allowed_at).await;
        }
        let answer = self.query().await;
        if answer.is_ok() {
            self.failures_in_a_row = 0;
        } else {
            // A Consul that comes back may count from the start, and would hold an old index.
            (self.index, self.failures_in_a_row) = (0, self.failures_in_a_row.saturating_add(1));
        }
        answer
    }
}
