//! One watch of the EndpointSlices of all Services, from which any number of pools read.
//!
//! A reader has no task. The watch's task hands each changed Service's pods to the pools that read that
//! Service, and no other pool wakes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::KubernetesSource;
use evenkeel_watch::{Change, FailingWatches, Watch};
use k8s_openapi::Resource as _;
use k8s_openapi::api::core::v1::Service;
use kube::Api;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::endpoint_slice::{EndpointSlice, SERVICE_LABEL};
use super::reader::{GRACE, Reader};
use super::slice_index::{ObjectName, SliceIndex};
use crate::discovery::Recipient;

/// How often, at most, the sources of unchanged Services are told that they are current.
const CONFIRM_EVERY: Duration = Duration::from_secs(5);
/// How often graces are checked for their end.
const RECHECK_EVERY: Duration = Duration::from_secs(1);

/// The EndpointSlices of every Service in the cluster. The watch runs until this value is dropped, and the
/// last state serves while the API server is away.
pub struct SharedSlices {
    store: Arc<Mutex<Store>>,
    default_namespace: String,
    is_synced: watch::Receiver<bool>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

/// One source's place among the readers of a Service, until dropped.
pub(in crate::discovery) struct Subscription {
    store: Arc<Mutex<Store>>,
    service: ObjectName,
    reader: Arc<Reader>,
}

#[derive(Default)]
struct Store {
    has_listed: bool,
    /// The failing watches of the whole process, of which this watch can be one.
    failing: FailingWatches,
    /// Why the watch is failing, if it is.
    error: Option<String>,
    index: SliceIndex,
    /// The readers by their Service.
    readers: HashMap<ObjectName, Vec<Arc<Reader>>>,
}

impl SharedSlices {
    /// Starts the watch, which needs permission to list and watch EndpointSlices in all namespaces. The
    /// watch reports the start and the end of each of its failures to `failing`.
    pub fn start(client: kube::Client, failing: FailingWatches) -> Arc<Self> {
        let store = Arc::new(Mutex::new(Store { failing, ..Store::default() }));
        let default_namespace = client.default_namespace().to_owned();
        let (synced, is_synced) = watch::channel(false);
        let watch = Watch::new(Api::all(client)).labels(SERVICE_LABEL);
        let tasks = [
            tokio::spawn(follow(watch, store.clone(), synced)),
            tokio::spawn(end_graces(store.clone())),
        ];
        Arc::new(Self {
            store,
            default_namespace,
            is_synced,
            _tasks: tasks.map(AbortOnDropHandle::new),
        })
    }

    /// A flag that is set for good once the first list has reached every reader.
    pub fn synced(&self) -> watch::Receiver<bool> {
        self.is_synced.clone()
    }

    /// Keeps `recipient` supplied with the pods that `source` names. Once the watch has synced, the
    /// recipient has its first answer when this returns.
    pub(in crate::discovery) fn subscribe(
        &self,
        source: &KubernetesSource,
        recipient: Recipient,
    ) -> Subscription {
        let namespace = source.namespace.as_ref().map(|namespace| namespace.as_str());
        let service = ObjectName {
            namespace: namespace.unwrap_or(&self.default_namespace).to_owned(),
            name: source.service.clone(),
        };
        let reader = Arc::new(Reader::new(source.port.clone(), recipient));
        let mut store = self.store.lock();
        if store.has_listed {
            reader.update(store.index.slices_of(&service));
        }
        if let Some(error) = &store.error {
            reader.recipient.state.fail(error);
        }
        store.readers.entry(service.clone()).or_default().push(reader.clone());
        Subscription { store: self.store.clone(), service, reader }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut store = self.store.lock();
        let Some(readers) = store.readers.get_mut(&self.service) else { return };
        readers.retain(|other| !Arc::ptr_eq(other, &self.reader));
        if readers.is_empty() {
            store.readers.remove(&self.service);
        }
    }
}

async fn follow(
    mut watch: Watch<EndpointSlice>,
    store: Arc<Mutex<Store>>,
    synced: watch::Sender<bool>,
) {
    let mut confirmed = Instant::now();
    loop {
        let changes = watch.next().await;
        let mut store = store.lock();
        match changes {
            Ok(changes) => {
                store.apply(changes);
                synced.send_if_modified(|synced| !std::mem::replace(synced, true));
                if confirmed.elapsed() >= CONFIRM_EVERY {
                    confirmed = Instant::now();
                    store.confirm();
                }
            }
            Err(error) => store.fail(format!("{error:#}")),
        }
    }
}

/// Ends each grace once its time is up, although no slice may have changed.
async fn end_graces(store: Arc<Mutex<Store>>) {
    loop {
        sleep(RECHECK_EVERY).await;
        let mut store = store.lock();
        // The last state serves for as long as this watch fails.
        if store.error.is_some() {
            continue;
        }
        let mut due = HashSet::from_iter(store.index.expire(Instant::now()));
        let in_grace =
            store.readers.iter().filter(|(_, readers)| readers.iter().any(|own| own.is_in_grace()));
        due.extend(in_grace.map(|(service, _)| service.clone()));
        store.update_readers(&due);
    }
}

impl Store {
    fn apply(&mut self, changes: Vec<Change<EndpointSlice>>) {
        // A change that moved routes away from a deleted Service may be waiting for the failing watches.
        let keep_until = self.failing.any().then(|| Instant::now() + GRACE);
        let mut changed = HashSet::new();
        for change in changes {
            if matches!(change, Change::Listed(_)) {
                self.has_listed = true;
                changed.extend(self.readers.keys().cloned());
            }
            changed.extend(self.index.apply(change, keep_until));
        }
        if self.error.take().is_some() {
            tracing::info!("the watch of EndpointSlices works again");
            // A list follows every failure. Ending the fault here spares each pool a line of its own.
            for reader in self.readers.values().flatten() {
                reader.recipient.state.confirm();
                reader.recipient.pool.wake();
            }
        }
        self.update_readers(&changed);
        self.failing.recover(EndpointSlice::KIND);
    }

    /// A Service and its slices cannot come to agree while the watch of either kind is failing, so no
    /// rename's grace runs down then. The update that ends this watch's failure still counts as part of it.
    fn update_readers(&self, services: &HashSet<ObjectName>) {
        let is_behind =
            [Service::KIND, EndpointSlice::KIND].iter().any(|kind| self.failing.contains(kind));
        for service in services {
            for reader in self.readers.get(service).into_iter().flatten() {
                if is_behind {
                    reader.restart_grace();
                }
                reader.update(self.index.slices_of(service));
            }
        }
    }

    /// Resets the age of every source whose last answer was taken.
    fn confirm(&self) {
        let states = self.readers.values().flatten().map(|reader| &reader.recipient.state);
        for state in states.filter(|state| state.error().is_none()) {
            state.confirm();
        }
    }

    /// Marks every source as failing, and logs the start of the fault once for them all.
    fn fail(&mut self, error: String) {
        let has_begun = self.error.is_none();
        if has_begun {
            self.failing.fail(EndpointSlice::KIND);
            tracing::warn!("the watch of EndpointSlices failed, so pools keep their pods: {error}");
        }
        for reader in self.readers.values().flatten() {
            reader.recipient.state.fail(&error);
            if has_begun {
                reader.recipient.pool.wake();
            }
        }
        self.error = Some(error);
    }
}
