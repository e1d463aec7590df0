//! The pods of a Service, from its EndpointSlices. This file has the source that watches one Service by
//! itself, and `shared` has the watch that all the sources of a supplied server read.

mod endpoint_slice;
mod reader;
pub mod shared;
mod slice;
mod slice_index;
mod tenant_slice;

use std::collections::BTreeMap;

use anyhow::ensure;
use async_trait::async_trait;
use evenkeel_config::{Entry, KubernetesSource};
use evenkeel_watch::{Change, Watch};
use kube::{Api, ResourceExt};
use tokio::time::sleep;

use self::endpoint_slice::{EndpointSlice, SERVICE_LABEL};
use self::slice::{Slice, entries, target_port};
use super::feed::{Feed, backoff};

pub(super) struct KubernetesFeed {
    source: KubernetesSource,
    watch: Option<Watch<EndpointSlice>>,
    is_failing: bool,
    /// How many times in a row no client could be built.
    failed_connects: u32,
    slices: BTreeMap<String, Slice>,
    /// Whether the Service has ever had a slice.
    has_found_service: bool,
}

impl KubernetesFeed {
    pub fn new(source: KubernetesSource) -> Self {
        Self {
            source,
            watch: None,
            is_failing: false,
            failed_connects: 0,
            slices: BTreeMap::new(),
            has_found_service: false,
        }
    }

    /// After a failure the kubeconfig is read again, since it may have been mended or rotated.
    async fn next_changes(&mut self) -> anyhow::Result<Vec<Change<EndpointSlice>>> {
        if let Some(watch) = self.watch.as_mut().filter(|_| !self.is_failing) {
            return watch.next().await;
        }
        let api = self.connect().await?;
        let watch = match &mut self.watch {
            Some(watch) => {
                watch.reconnect(api);
                watch
            }
            none => {
                let selector = format!("{SERVICE_LABEL}={}", self.source.service);
                none.insert(Watch::new(api).labels(&selector))
            }
        };
        watch.next().await
    }

    async fn connect(&mut self) -> anyhow::Result<Api<EndpointSlice>> {
        if self.failed_connects > 0 {
            sleep(backoff(self.failed_connects)).await;
        }
        let client = evenkeel_watch::connect(self.source.kubeconfig.as_deref()).await;
        self.failed_connects =
            if client.is_ok() { 0 } else { self.failed_connects.saturating_add(1) };
        Ok(match &self.source.namespace {
            Some(namespace) => Api::namespaced(client?, namespace.as_str()),
            None => Api::default_namespaced(client?),
        })
    }

    fn apply(&mut self, change: Change<EndpointSlice>) {
        let read = |slice: &EndpointSlice| {
            let port = target_port(slice, self.source.port.as_ref());
            (slice.name_any(), Slice::read(slice, port, |_| true))
        };
        match change {
            Change::Listed(all) => self.slices = all.iter().map(read).collect(),
            Change::Applied(slice) => self.slices.extend([read(&slice)]),
            Change::Deleted(slice) => drop(self.slices.remove(&slice.name_any())),
        }
    }
}

#[async_trait]
impl Feed for KubernetesFeed {
    async fn next(&mut self) -> anyhow::Result<Option<Vec<Entry>>> {
        let changes = self.next_changes().await;
        self.is_failing = changes.is_err();
        for change in changes? {
            self.apply(change);
        }
        // Kubernetes keeps an empty slice for a Service without pods, so none at all means a wrong name. A
        // Service that is deleted later must still empty the pool.
        self.has_found_service |= !self.slices.is_empty();
        ensure!(
            self.has_found_service,
            "there is no EndpointSlice for this Service; check `service` and `namespace`"
        );
        entries(self.slices.values()).map(Some)
    }
}
