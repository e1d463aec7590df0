//! Writes each status that differs from the wanted one, a few at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use chrono::SecondsFormat;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::Statuses;
use super::merge::Merge;
use crate::cluster::{Cluster, ObjectId};
use crate::objects::Key;
use crate::objects::gateway::GatewayClass;

const MAX_WRITES_AT_ONCE: usize = 8;
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// After a write has failed, its object waits this long, doubled for each failure in a row.
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Failed writes are logged no more often than this.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// The statuses that are wanted, and the objects that may not have theirs yet. Every replica keeps
/// one up to date, so a new leader starts with all that its predecessor left undone.
pub struct StatusWriter {
    client: Client,
    gateway: Key,
    wanted: Statuses,
    due: BTreeSet<ObjectId>,
    being_written: BTreeSet<ObjectId>,
    writes: JoinSet<(ObjectId, anyhow::Result<()>)>,
    /// The objects whose last write failed, and how long each waited before it.
    waits: BTreeMap<ObjectId, Duration>,
    retries: BTreeSet<(Instant, ObjectId)>,
    last_logged: Option<Instant>,
}

impl StatusWriter {
    pub fn new(client: Client, gateway: Key) -> Self {
        Self {
            client,
            gateway,
            wanted: Statuses::new(),
            due: BTreeSet::new(),
            being_written: BTreeSet::new(),
            writes: JoinSet::new(),
            waits: BTreeMap::new(),
            retries: BTreeSet::new(),
            last_logged: None,
        }
    }

    /// Replaces the wanted statuses.
    pub fn want(&mut self, wanted: Statuses) {
        let mut before = std::mem::take(&mut self.wanted).into_iter().peekable();
        for (id, status) in &wanted {
            while let Some((gone, _)) = before.next_if(|(own, _)| own < id) {
                self.due.insert(gone);
            }
            let known = before.next_if(|(own, _)| own == id);
            if !known.is_some_and(|(_, own)| Arc::ptr_eq(&own, status) || own == *status) {
                self.due.insert(id.clone());
            }
        }
        self.due.extend(before.map(|(gone, _)| gone));
        self.wanted = wanted;
    }

    /// Notes that the API has reported a new version of an object, or its deletion.
    pub fn observe(&mut self, id: ObjectId, cluster: &Cluster) {
        // Gateways of different releases share a class, and would overwrite its list of features
        // for ever if each answered the other's write. So only a new generation of a class counts.
        let is_settled_class = id.is::<GatewayClass>()
            && cluster.observed(&id).is_some_and(|class| {
                class.status["conditions"][0]["observedGeneration"] == class.generation
            });
        let is_built_in = id.kind.group.is_empty();
        if !cluster.contains(&id) {
            self.due.remove(&id);
            self.waits.remove(&id);
        } else if !is_built_in && !is_settled_class {
            self.due.insert(id);
        }
    }

    /// Starts as many of the writes that are due as may run at once. Only the leader calls this.
    pub fn start_writes(&mut self, cluster: &Cluster) {
        let mut busy = Vec::new();
        while self.writes.len() < MAX_WRITES_AT_ONCE
            && let Some(id) = self.due.pop_first()
        {
            if self.being_written.contains(&id) {
                busy.push(id);
            } else if let Some(patch) = self.patch_for(&id, cluster) {
                self.being_written.insert(id.clone());
                let client = self.client.clone();
                self.writes.spawn(async move {
                    let result = write(client, &id, patch).await;
                    (id, result)
                });
            }
        }
        self.due.extend(busy);
    }

    /// The patch names the version that it was made from, so the API server refuses it if anyone
    /// has written since. That also makes it harmless for two replicas to lead for a moment.
    fn patch_for(&self, id: &ObjectId, cluster: &Cluster) -> Option<Value> {
        let observed = &cluster.observed(id)?;
        let now = &chrono::Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true);
        let merge = Merge { cluster, gateway: &self.gateway, id, observed, now };
        let fields = merge.changed_fields(self.wanted.get(id).map(|status| &**status))?;
        Some(json!({"metadata": {"resourceVersion": observed.resource_version}, "status": fields}))
    }

    /// Returns once a write has ended or a retry has come due. It may be cancelled at any point.
    pub async fn progress(&mut self) {
        let next_retry = self.retries.first().map(|(at, _)| *at);
        tokio::select! {
            Some(ended) = self.writes.join_next() => {
                if let Ok((id, result)) = ended {
                    self.record(id, result);
                }
            }
            () = sleep_until(next_retry.unwrap_or_else(Instant::now)), if next_retry.is_some() => {
                self.due.extend(self.retries.pop_first().map(|(_, id)| id));
            }
            else => std::future::pending().await,
        }
    }

    fn record(&mut self, id: ObjectId, result: anyhow::Result<()>) {
        self.being_written.remove(&id);
        let last_wait = self.waits.remove(&id);
        let Err(error) = result else { return };
        let code = match error.downcast_ref() {
            Some(kube::Error::Api(status)) => status.code,
            _ => 0,
        };
        if code == 404 {
            return;
        }
        let is_log_due = self.last_logged.is_none_or(|at| at.elapsed() >= LOG_INTERVAL);
        if code != 409 && is_log_due {
            let (kind, name, cause) = (id.kind.name, &id.key, error.root_cause());
            tracing::warn!("cannot write the status of {kind} {name}: {cause}");
            self.last_logged = Some(Instant::now());
        }
        let wait = last_wait.map_or(FIRST_RETRY, |wait| (wait * 2).min(LONGEST_RETRY));
        self.retries.insert((Instant::now() + wait, id.clone()));
        self.waits.insert(id, wait);
    }
}

async fn write(client: Client, id: &ObjectId, patch: Value) -> anyhow::Result<()> {
    let kind = GroupVersionKind::gvk(id.kind.group, id.kind.version, id.kind.name);
    let resource = ApiResource::from_gvk_with_plural(&kind, id.kind.plural);
    let api: Api<DynamicObject> = match &*id.key.namespace {
        "" => Api::all_with(client, &resource),
        namespace => Api::namespaced_with(client, namespace, &resource),
    };
    let parameters = PatchParams { field_manager: Some("evenkeel".into()), ..Default::default() };
    let patch = Patch::Merge(patch);
    let written = timeout(WRITE_TIMEOUT, api.patch_status(&id.key.name, &parameters, &patch));
    written.await.context("the API server did not answer")??;
    Ok(())
}
