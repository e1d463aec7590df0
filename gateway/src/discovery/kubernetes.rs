//! A Service's EndpointSlices, listed and then watched.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use async_trait::async_trait;
use evenkeel_config::{BackendParams, Endpoint, Entry, KubernetesSource, ServicePort};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, ResourceExt};
use tokio::time::{sleep, timeout};

use super::feed::{Feed, backoff};

/// The server ends each watch after this long, which bounds how long a dead one goes unnoticed.
const WATCH_SECONDS: u32 = 60;
/// How often a quiet watch counts as a confirmation, and how long a page of the list may take.
const HEARTBEAT: Duration = Duration::from_secs(10);

pub(super) struct KubernetesFeed {
    source: KubernetesSource,
    watch: Option<Watch>,
    /// Counts the attempt under way.
    failures_in_a_row: u32,
}

struct Watch {
    events: BoxStream<'static, watcher::Result<Event<EndpointSlice>>>,
    slices: BTreeMap<String, Slice>,
    /// False while a list is coming in: half of one must never be used.
    is_whole: bool,
}

/// What one EndpointSlice gives.
#[derive(Default)]
struct Slice {
    is_ipv6: bool,
    ready: Vec<Endpoint>,
    terminating: Vec<Endpoint>,
    fault: Option<String>,
}

impl KubernetesFeed {
    pub fn new(source: KubernetesSource) -> Self {
        Self { source, watch: None, failures_in_a_row: 0 }
    }
}

#[async_trait]
impl Feed for KubernetesFeed {
    async fn next(&mut self) -> anyhow::Result<Option<Vec<Entry>>> {
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        // After an error the watch starts afresh: only a new list shows that all is well again.
        let mut watch = match self.watch.take() {
            Some(watch) => watch,
            None => {
                if self.failures_in_a_row > 1 {
                    sleep(backoff(self.failures_in_a_row - 1)).await;
                }
                Watch::open(&self.source).await?
            }
        };
        let port = self.source.port.as_ref();
        watch.catch_up(port, HEARTBEAT).await?;
        // A list that works proves nothing about the watch, which needs a permission of its own.
        if self.failures_in_a_row > 1 {
            watch.catch_up(port, Duration::from_millis(500)).await?;
        }
        self.failures_in_a_row = 0;
        entries(&self.watch.insert(watch).slices).map(Some)
    }
}

impl Watch {
    async fn open(source: &KubernetesSource) -> anyhow::Result<Self> {
        let config = match &source.kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).map_err(unusable_kubeconfig)?;
                let options = KubeConfigOptions::default();
                kube::Config::from_custom_kubeconfig(file, &options)
                    .await
                    .map_err(unusable_kubeconfig)?
            }
            None => kube::Config::infer().await.map_err(|_| {
                anyhow!("not in a pod, and no usable kubeconfig in $KUBECONFIG or ~/.kube/config")
            })?,
        };
        let client = Client::try_from(config)?;
        let api: Api<EndpointSlice> = match &source.namespace {
            Some(namespace) => Api::namespaced(client, namespace.as_str()),
            None => Api::default_namespaced(client),
        };
        let selector = format!("kubernetes.io/service-name={}", source.service);
        let config = watcher::Config::default().labels(&selector).timeout(WATCH_SECONDS);
        Ok(Self { events: watcher(api, config).boxed(), slices: BTreeMap::new(), is_whole: false })
    }

    /// Returns with a whole set of slices, after a change or after `time_limit`.
    async fn catch_up(
        &mut self,
        port: Option<&ServicePort>,
        time_limit: Duration,
    ) -> anyhow::Result<()> {
        loop {
            match timeout(if self.is_whole { time_limit } else { HEARTBEAT }, self.events.next())
                .await
            {
                Ok(event) => self.apply(event, port)?,
                Err(_) if self.is_whole => return Ok(()),
                Err(_) => bail!("the API server did not answer within {HEARTBEAT:?}"),
            }
            while let Some(event) = self.events.next().now_or_never() {
                self.apply(event, port)?;
            }
            if self.is_whole {
                return Ok(());
            }
        }
    }

    fn apply(
        &mut self,
        event: Option<watcher::Result<Event<EndpointSlice>>>,
        port: Option<&ServicePort>,
    ) -> anyhow::Result<()> {
        match event.context("the watch ended")? {
            Ok(Event::Init) => (self.slices, self.is_whole) = (BTreeMap::new(), false),
            Ok(Event::InitDone) => self.is_whole = true,
            Ok(Event::InitApply(slice) | Event::Apply(slice)) => {
                self.slices.insert(slice.name_any(), Slice::read(&slice, port));
            }
            Ok(Event::Delete(slice)) => drop(self.slices.remove(&slice.name_any())),
            // The server has dropped the history that we were following. The watcher lists again.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => self.is_whole = false,
            Err(error) => bail!("{}", anyhow::Error::new(error).root_cause()),
        }
        Ok(())
    }
}

/// A parser's message can quote the file, keys and tokens included.
fn unusable_kubeconfig(error: kube::config::KubeconfigError) -> anyhow::Error {
    match error {
        kube::config::KubeconfigError::Parse(_) => anyhow!("the kubeconfig is not valid"),
        other => anyhow!("cannot use the kubeconfig: {other}"),
    }
}

impl Slice {
    fn read(slice: &EndpointSlice, wanted: Option<&ServicePort>) -> Self {
        let mut read = Self { is_ipv6: slice.address_type == "IPv6", ..Self::default() };
        let port = match target_port(slice, wanted) {
            Ok(port) => port,
            Err(fault) => return Self { fault: slice.endpoints.first().map(|_| fault), ..read },
        };
        for endpoint in &slice.endpoints {
            let conditions = endpoint.conditions.clone().unwrap_or_default();
            let address =
                endpoint.addresses.first().and_then(|host| Endpoint::new(host, port).ok());
            if conditions.ready.unwrap_or(true) {
                read.ready.extend(address);
            } else if conditions.serving.unwrap_or(true) && conditions.terminating.unwrap_or(false)
            {
                read.terminating.extend(address);
            }
        }
        read
    }
}

fn target_port(slice: &EndpointSlice, wanted: Option<&ServicePort>) -> Result<u16, String> {
    let ports = slice.ports.as_deref().unwrap_or_default();
    let found = match (wanted, ports) {
        (Some(ServicePort::Number(number)), _) => {
            ports.iter().find(|port| port.port == Some(i32::from(*number)))
        }
        (Some(ServicePort::Named(name)), _) => ports.iter().find(|p| p.name.as_ref() == Some(name)),
        (None, [only]) => Some(only),
        (None, _) => None,
    };
    found.and_then(|port| u16::try_from(port.port?).ok()).ok_or_else(|| {
        let offered: Vec<_> = (ports.iter())
            .map(|p| format!("{} ({})", p.port.unwrap_or(0), p.name.as_deref().unwrap_or_default()))
            .collect();
        format!("`port` must name one of the pods' ports: {}", offered.join(", "))
    })
}

/// As kube-proxy: the ready endpoints, or else the terminating ones that still serve. IPv6 slices
/// count only without IPv4 ones, since a dual-stack pod is in both.
fn entries(slices: &BTreeMap<String, Slice>) -> anyhow::Result<Vec<Entry>> {
    let tiers: [fn(&Slice) -> &[Endpoint]; 2] = [|slice| &slice.ready, |slice| &slice.terminating];
    for tier in tiers {
        for is_ipv6 in [false, true] {
            let entries: Vec<_> = (slices.values())
                .filter(|slice| slice.is_ipv6 == is_ipv6)
                .flat_map(tier)
                .map(|endpoint| Entry {
                    endpoint: endpoint.clone(),
                    params: BackendParams::default(),
                })
                .collect();
            if !entries.is_empty() {
                return Ok(entries);
            }
        }
    }
    match slices.values().find_map(|slice| slice.fault.as_ref()) {
        Some(fault) => bail!("{fault}"),
        None => Ok(Vec::new()),
    }
}
