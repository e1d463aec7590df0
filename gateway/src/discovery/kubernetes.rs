//! A Service's EndpointSlices, listed and then watched.
//!
//! `kube-runtime`'s watcher is not used: it starts each watch anew without a pause or a word, so a server
//! that has gone silent would look healthy.

mod slice;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use async_trait::async_trait;
use evenkeel_config::{Entry, KubernetesSource, ServicePort};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, ResourceExt};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::slice::{Slice, entries};
use super::feed::{Feed, backoff};
use crate::upstream::fetch::TIMEOUT;

/// The server is asked to end each watch after this long, which shows that it is still there.
const WATCH_SECONDS: u32 = 20;
/// A watch that ends sooner has failed.
const MIN_WATCH: Duration = Duration::from_secs(1);
const PAGE_SIZE: u32 = 500;

type Event = kube::Result<WatchEvent<EndpointSlice>>;

pub(super) struct KubernetesFeed {
    source: KubernetesSource,
    slices: Option<Slices>,
    failures_in_a_row: u32,
    /// Whether the Service has ever had a slice.
    has_found_service: bool,
}

/// A whole list, and the watch that keeps it current.
struct Slices {
    api: Api<EndpointSlice>,
    selector: String,
    port: Option<ServicePort>,
    by_name: BTreeMap<String, Slice>,
    version: String,
    /// With when it began.
    watch: Option<(BoxStream<'static, Event>, Instant)>,
}

impl KubernetesFeed {
    pub fn new(source: KubernetesSource) -> Self {
        Self { source, slices: None, failures_in_a_row: 0, has_found_service: false }
    }

    /// After an error it starts afresh: only a new list shows that all is well again.
    async fn advance(&mut self) -> anyhow::Result<Slices> {
        if let Some(mut slices) = self.slices.take() {
            slices.follow(None).await?;
            return Ok(slices);
        }
        if self.failures_in_a_row > 0 {
            sleep(backoff(self.failures_in_a_row)).await;
        }
        let mut slices = Slices::connect(&self.source).await?;
        slices.list().await?;
        // A list that works proves nothing about the watch, which needs a permission of its own.
        if self.failures_in_a_row > 0 {
            slices.follow(Some(Duration::from_millis(500))).await?;
        }
        Ok(slices)
    }
}

#[async_trait]
impl Feed for KubernetesFeed {
    async fn next(&mut self) -> anyhow::Result<Option<Vec<Entry>>> {
        let advanced = self.advance().await;
        self.failures_in_a_row =
            if advanced.is_ok() { 0 } else { self.failures_in_a_row.saturating_add(1) };
        let slices = &self.slices.insert(advanced?).by_name;
        // Kubernetes keeps an empty slice for a Service without pods, so none at all means a wrong name. A
        // Service that is deleted later must still empty the pool.
        self.has_found_service |= !slices.is_empty();
        ensure!(
            self.has_found_service,
            "there is no EndpointSlice for this Service; check `service` and `namespace`"
        );
        entries(slices).map(Some)
    }
}

impl Slices {
    async fn connect(source: &KubernetesSource) -> anyhow::Result<Self> {
        let client = Client::try_from(client_config(source).await?)?;
        Ok(Self {
            api: match &source.namespace {
                Some(namespace) => Api::namespaced(client, namespace.as_str()),
                None => Api::default_namespaced(client),
            },
            selector: format!("kubernetes.io/service-name={}", source.service),
            port: source.port.clone(),
            by_name: BTreeMap::new(),
            version: String::new(),
            watch: None,
        })
    }

    async fn list(&mut self) -> anyhow::Result<()> {
        let mut query = ListParams::default().labels(&self.selector).limit(PAGE_SIZE);
        (self.by_name, self.watch) = (BTreeMap::new(), None);
        loop {
            let page = answered(self.api.list(&query)).await?;
            page.items.iter().for_each(|slice| self.insert(slice));
            self.version = page.metadata.resource_version.unwrap_or_default();
            query.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if query.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Returns once the server has been heard from, or after `time_limit`.
    async fn follow(&mut self, time_limit: Option<Duration>) -> anyhow::Result<()> {
        let (mut events, began) = match self.watch.take() {
            Some(watch) => watch,
            None => {
                let query = WatchParams::default().labels(&self.selector).timeout(WATCH_SECONDS);
                (answered(self.api.watch(&query, &self.version)).await?.boxed(), Instant::now())
            }
        };
        let overdue = began + Duration::from_secs(WATCH_SECONDS.into()) + TIMEOUT;
        let deadline = time_limit.map_or(overdue, |limit| Instant::now() + limit);
        let mut next = timeout_at(deadline, events.next()).await.ok();
        ensure!(next.is_some() || time_limit.is_some(), "the API server has gone silent");
        while let Some(event) = next {
            let is_early = began.elapsed() < MIN_WATCH;
            match event.transpose().map_err(root_cause)? {
                None if is_early => bail!("the API server ends each watch at once"),
                None => return Ok(()),
                // The server has dropped the history that we were following.
                Some(WatchEvent::Error(status)) if status.code == 410 && !is_early => {
                    return self.list().await;
                }
                Some(event) => self.apply(event)?,
            }
            next = events.next().now_or_never();
        }
        self.watch = Some((events, began));
        Ok(())
    }

    fn apply(&mut self, event: WatchEvent<EndpointSlice>) -> anyhow::Result<()> {
        let version = match event {
            WatchEvent::Added(slice) | WatchEvent::Modified(slice) => {
                self.insert(&slice);
                slice.resource_version()
            }
            WatchEvent::Deleted(slice) => {
                self.by_name.remove(&slice.name_any());
                slice.resource_version()
            }
            WatchEvent::Bookmark(bookmark) => Some(bookmark.metadata.resource_version),
            WatchEvent::Error(status) => bail!("{}", status.message),
        };
        self.version = version.context("the API server sent an event with no version")?;
        Ok(())
    }

    fn insert(&mut self, slice: &EndpointSlice) {
        self.by_name.insert(slice.name_any(), Slice::read(slice, self.port.as_ref()));
    }
}

async fn answered<T>(call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    let silence = |_| anyhow!("the API server did not answer within {TIMEOUT:?}");
    timeout(TIMEOUT, call).await.map_err(silence)?.map_err(root_cause)
}

fn root_cause(error: kube::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::new(error).root_cause())
}

async fn client_config(source: &KubernetesSource) -> anyhow::Result<kube::Config> {
    let mut config = match &source.kubeconfig {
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
    // `kube` takes one from HTTPS_PROXY. As for the other sources, proxies are ignored.
    config.proxy_url = None;
    Ok(config)
}

/// A parser's message can quote the file, keys and tokens included.
fn unusable_kubeconfig(error: kube::config::KubeconfigError) -> anyhow::Error {
    match error {
        kube::config::KubeconfigError::Parse(_) => anyhow!("the kubeconfig is not valid"),
        other => anyhow!("cannot use the kubeconfig: {other}"),
    }
}
