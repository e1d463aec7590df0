//! One watch for each kind, across all namespaces.

use std::pin::pin;

use evenkeel_watch::{Change, FailingWatches, Watch, is_not_found};
use kube::{Api, Client};
use prometheus::IntGauge;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::cluster::{Cluster, KindVisitor, ObjectId, Stored};
use crate::metrics::Metrics;
use crate::objects::builtin::Secret;
use crate::objects::gateway::{Gateway, GatewayClass};
use crate::objects::route::HttpRoute;
use crate::objects::{Object, Spec};

/// What one watch has heard. Run on the cluster, it returns the objects that have a new version.
pub type Update = Box<dyn FnOnce(&mut Cluster) -> Vec<ObjectId> + Send>;

/// The running watches. They stop when this is dropped.
pub struct Watches {
    pub updates: mpsc::Receiver<Update>,
    failing: FailingWatches,
    _tasks: JoinSet<()>,
}

impl Watches {
    /// Starts the watches, and returns once each has listed its kind into `cluster`.
    pub async fn start(
        client: &Client,
        metrics: &Metrics,
        failing: FailingWatches,
        cluster: &mut Cluster,
    ) -> (Self, Vec<ObjectId>) {
        let (sender, mut updates) = mpsc::channel::<Update>(64);
        let (unlisted, mut all_listed) = mpsc::channel(1);
        let mut starter =
            Starter { client, metrics, failing, sender, unlisted, tasks: JoinSet::new() };
        Cluster::for_each_kind(&mut starter);
        let Starter { tasks, unlisted, failing, .. } = starter;
        drop(unlisted);
        let mut listed = Vec::new();
        loop {
            tokio::select! {
                biased;
                Some(update) = updates.recv() => listed.extend(update(cluster)),
                _ = all_listed.recv() => break,
            }
        }
        // A list may have been sent between the two looks of the last round.
        listed.extend(apply_waiting(&mut updates, cluster));
        (Self { updates, failing, _tasks: tasks }, listed)
    }

    /// Applies `first` and whatever else has arrived, and returns the objects that have a new version. If
    /// that changes what is served, it goes on until the failing watches have recovered or are given up.
    pub async fn apply(&mut self, first: Update, cluster: &mut Cluster) -> Vec<ObjectId> {
        let version = cluster.version;
        let mut touched = first(cluster);
        touched.extend(apply_waiting(&mut self.updates, cluster));
        if cluster.version == version {
            return touched;
        }
        let mut recovered = pin!(self.failing.recovered());
        let outcome = loop {
            tokio::select! {
                biased;
                outcome = &mut recovered => break outcome,
                Some(update) = self.updates.recv() => touched.extend(update(cluster)),
            }
        };
        if let Err(kinds) = outcome {
            tracing::warn!(?kinds, "changes no longer wait for these failing watches");
        }
        // A watch counts as recovered as soon as it has sent its list.
        touched.extend(apply_waiting(&mut self.updates, cluster));
        touched
    }
}

/// Applies the updates that have arrived by now, and no later ones.
fn apply_waiting(updates: &mut mpsc::Receiver<Update>, cluster: &mut Cluster) -> Vec<ObjectId> {
    let waiting = (0..updates.len()).map_while(|_| updates.try_recv().ok());
    waiting.flat_map(|update| update(cluster)).collect()
}

struct Starter<'a> {
    client: &'a Client,
    metrics: &'a Metrics,
    failing: FailingWatches,
    sender: mpsc::Sender<Update>,
    /// Each watch holds a copy until it has sent its first list.
    unlisted: mpsc::Sender<()>,
    tasks: JoinSet<()>,
}

impl KindVisitor for Starter<'_> {
    fn visit<S: Stored>(&mut self) {
        let mut watch = Watch::new(Api::<Object<S>>::all(self.client.clone()));
        if S::KIND == Secret::KIND {
            watch = watch.fields("type=kubernetes.io/tls");
        }
        let gauge = self.metrics.watch_failing.with_label_values(&[S::KIND.name]);
        let (sender, unlisted) = (self.sender.clone(), self.unlisted.clone());
        self.tasks.spawn(follow(watch, sender, unlisted, self.failing.clone(), gauge));
    }
}

/// A failure changes nothing in the cluster's state, so the last state serves. It is logged when it
/// starts or changes, and when it ends.
async fn follow<S: Stored>(
    mut watch: Watch<Object<S>>,
    updates: mpsc::Sender<Update>,
    unlisted: mpsc::Sender<()>,
    failing: FailingWatches,
    gauge: IntGauge,
) {
    let kind = S::KIND.name;
    let is_required = [GatewayClass::KIND, Gateway::KIND, HttpRoute::KIND].contains(&S::KIND);
    let (mut unlisted, mut failure) = (Some(unlisted), None);
    loop {
        match watch.next().await {
            Ok(changes) => {
                gauge.set(0);
                if failure.take().is_some() {
                    tracing::info!(kind, "the watch works again");
                }
                let has_list = changes.iter().any(|change| matches!(change, Change::Listed(_)));
                let update = |cluster: &mut Cluster| {
                    changes.into_iter().flat_map(|change| cluster.apply(change)).collect()
                };
                if updates.send(Box::new(update)).await.is_err() {
                    return;
                }
                failing.recover(kind);
                unlisted.take_if(|_| has_list);
            }
            Err(error) => {
                let is_missing = is_not_found(&error);
                let cause = match is_missing {
                    true => "its CustomResourceDefinition is not installed".to_owned(),
                    false => format!("{error:#}"),
                };
                if failure.as_ref() != Some(&cause) {
                    tracing::warn!(kind, "cannot watch this kind: {cause}");
                }
                failure = Some(cause);
                // A cluster need not have the other kinds' definitions, and then has none of their objects.
                let is_harmless = is_missing && !is_required;
                if is_harmless {
                    failing.recover(kind);
                } else if gauge.get() == 0 {
                    failing.fail(kind);
                }
                gauge.set((!is_harmless).into());
                unlisted.take_if(|_| is_harmless);
            }
        }
    }
}
