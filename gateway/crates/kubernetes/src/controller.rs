//! The loop that joins the watches, the translation and the status writer.

use std::sync::Arc;

use evenkeel_config::Config;
use evenkeel_watch::FailingWatches;
use kube::Client;
use tokio::sync::watch;
use tokio::task::block_in_place;

use crate::cluster::Cluster;
use crate::election::Election;
use crate::metrics::Metrics;
use crate::status::writer::StatusWriter;
use crate::translate::{Deployment, Translator, Unbound};
use crate::watches::Watches;

/// Keeps a proxy's configuration, and the status of the objects behind it, in line with the API.
pub struct Controller {
    pub client: Client,
    pub deployment: Deployment,
    /// Gets a configuration once every kind has been listed, and another after each change to it.
    pub configs: watch::Sender<Arc<Config>>,
    pub unbound: watch::Receiver<Unbound>,
    /// The controller's watches report here, and so does the proxy's watch of EndpointSlices.
    pub failing: FailingWatches,
    pub metrics: Metrics,
}

impl Controller {
    /// Runs until `stop` resolves, and then gives up the Lease. It needs a runtime of several threads.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let mut election = Election::new(self.client.clone(), &self.deployment.gateway.name);
        tokio::select! {
            () = self.follow_cluster(&mut election) => {}
            () = stop => {}
        }
        election.resign().await;
    }

    async fn follow_cluster(self, election: &mut Election) {
        let mut cluster = Cluster::default();
        let (watches, listed) =
            Watches::start(&self.client, &self.metrics, self.failing.clone(), &mut cluster).await;
        tracing::info!(gateway = %self.deployment.gateway, "synced with the API server");
        let mut writer = StatusWriter::new(self.client.clone(), self.deployment.gateway.clone());
        listed.into_iter().for_each(|id| writer.observe(id, &cluster));
        // A replica stands for election only now that it knows what to write.
        let (sender, leads) = watch::channel(false);
        tokio::join!(election.campaign(&sender), self.reconcile(cluster, watches, writer, leads));
    }

    async fn reconcile(
        mut self,
        mut cluster: Cluster,
        mut watches: Watches,
        mut writer: StatusWriter,
        mut leads: watch::Receiver<bool>,
    ) {
        let mut translator = Translator::new(self.deployment);
        let (mut translated, mut notice) = (None, None);
        loop {
            let inputs = (cluster.version, self.unbound.borrow_and_update().clone());
            if translated.as_ref() != Some(&inputs) {
                let translation = block_in_place(|| translator.translate(&cluster, &inputs.1));
                match translation.config {
                    Some(Ok(config)) => drop(self.configs.send_replace(Arc::new(config))),
                    Some(Err(error)) => tracing::error!("the last configuration stays: {error}"),
                    None => {}
                }
                if translation.notice != notice {
                    notice = translation.notice;
                    notice.iter().for_each(|notice| tracing::warn!("{notice}"));
                }
                writer.want(translation.statuses);
                translated = Some(inputs);
            }
            let is_leader = *leads.borrow_and_update();
            self.metrics.leader.set(is_leader.into());
            if is_leader {
                writer.start_writes(&cluster);
            }
            tokio::select! {
                Some(first) = watches.updates.recv() => {
                    for id in watches.apply(first, &mut cluster).await {
                        writer.observe(id, &cluster);
                    }
                }
                Ok(()) = self.unbound.changed() => {}
                Ok(()) = leads.changed() => {}
                () = writer.progress() => {}
            }
        }
    }
}
