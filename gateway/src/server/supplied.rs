//! A server whose configurations are supplied by another part of the process, and not read from a file.

mod change_log;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use evenkeel_config::Config;
use evenkeel_policy::SplitOverride;
use evenkeel_pool::Change;
use futures::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::change_log::ChangeLog;
use super::lifecycle::readiness;
use super::lifecycle::signals::Signals;
use super::listen::admin_listeners::AdminListeners;
use super::listen::listeners::Listeners;
use super::listen::open_listeners::OpenListeners;
use super::reload::{self, Reloader};
use super::service::{self, Service};
use super::{Server, start_upkeep};
use crate::admin::{Admin, ReloadRequest};
use crate::discovery::SharedSlices;
use crate::shared_state::SharedState;

/// How soon a listener that could not be bound is tried again, or a configuration that could not be built.
const RETRY_EVERY: Duration = Duration::from_millis(500);
/// How long the first configuration's listeners wait for its first health checks.
const WARM_UP_TIMEOUT: Duration = Duration::from_secs(2);
const NOTHING_TO_RELOAD: &str =
    "there is nothing to reload: this gateway applies each change of its configuration by itself";

/// What a supplied server is given, and what it tells its supplier.
pub struct Supply {
    /// The configurations. The first value has no listeners, routes or pools, and the first change means
    /// that the supplier has synced. The settings that need a restart are read from the first value only.
    pub configs: watch::Receiver<Arc<Config>>,
    /// The watch that every Kubernetes source reads.
    pub slices: Arc<SharedSlices>,
    /// The listeners that could not be bound, and why. It is sent after each configuration is put in force,
    /// and when a later try changes it.
    pub unbound: watch::Sender<BTreeMap<SocketAddr, String>>,
}

impl Server {
    /// Starts the admin and metrics listeners, and returns without waiting for `supply`. The gateway opens
    /// its listeners and becomes ready once the first changed configuration is in force.
    pub async fn start_supplied(supply: Supply) -> anyhow::Result<Self> {
        let signals = Signals::take().context("cannot handle signals")?;
        let config = supply.configs.borrow().clone();
        service::raise_descriptor_limit();
        crate::upstream::create_connectors()?;
        let admin_token = config.read_admin_token()?;
        let shared = Arc::new(SharedState::new(&config)?);
        shared.journal.note(Change::Started, "", Instant::now());
        let sockets = Listeners::bind_for_admin(&config)?;
        let admin_address = sockets.admin.as_ref().map(|(address, _)| *address);

        let moved_splits = shared.load_overrides();
        let draft_removal = shared.remove_abandoned_drafts();
        let slices = Some(supply.slices.clone());
        let reloader = Reloader::start(config, admin_token, slices, shared.clone()).await?;
        let (reloads, reload_requests) = mpsc::channel(16);
        let reload_socket = reload::socket::listen(reloads.clone());
        let admin = Arc::new(Admin::new(shared.clone(), reloads));
        let mut admin_listeners = AdminListeners::new(sockets.admin, sockets.metrics);
        admin_listeners.serve(&admin)?;
        let service = Service::start(&shared, Vec::new())?;

        let (mut tasks, certificate_upkeep) = start_upkeep(&shared);
        tasks.spawn(refuse_reloads(reload_requests));
        tasks.spawn(reload_socket);
        tasks.spawn(draft_removal);
        let follower = Follower {
            supply,
            reloader,
            listeners: service.listeners.clone(),
            first_checks: JoinSet::new(),
            log: ChangeLog::new(shared.clone()),
            shared,
        };
        tasks.spawn(follower.run(moved_splits));
        Ok(Self {
            listeners: Vec::new(),
            admin_address,
            admin,
            service,
            signals,
            successor: std::future::pending().boxed(),
            admin_listeners,
            tasks,
            certificate_upkeep,
        })
    }
}

async fn refuse_reloads(mut requests: mpsc::Receiver<ReloadRequest>) {
    while let Some(request) = requests.recv().await {
        tracing::warn!("{NOTHING_TO_RELOAD}");
        let _ = request.send(Err(NOTHING_TO_RELOAD.to_owned()));
    }
}

/// The task that puts each supplied configuration in force. It runs on through the drain.
struct Follower {
    supply: Supply,
    reloader: Reloader,
    listeners: Arc<OpenListeners>,
    first_checks: JoinSet<()>,
    log: ChangeLog,
    shared: Arc<SharedState>,
}

impl Follower {
    async fn run(mut self, moved_splits: Vec<SplitOverride>) {
        if self.supply.configs.changed().await.is_err() {
            return;
        }
        let _ = self.supply.slices.synced().wait_for(|&is_synced| is_synced).await;
        self.apply_newest().await;
        self.shared.generation().policy.router.groups.add_missing_overrides(moved_splits);
        let _ = timeout(WARM_UP_TIMEOUT, self.warm_up()).await;
        self.open_listeners();
        readiness::become_ready(&self.shared);
        loop {
            let has_unbound = !self.supply.unbound.borrow().is_empty();
            let log_due = self.log.due();
            tokio::select! {
                Ok(()) = self.supply.configs.changed() => {
                    self.apply_newest().await;
                    self.open_listeners();
                }
                () = sleep(RETRY_EVERY), if has_unbound => self.retry_listeners(),
                () = sleep_until(log_due.unwrap_or_else(Instant::now)), if log_due.is_some() => {
                    self.log.write();
                }
                Some(_) = self.first_checks.join_next() => {}
                else => return std::future::pending().await,
            }
        }
    }

    /// Returns once the newest configuration is in force. A valid one fails only for a fault of the
    /// machine's, such as a log that cannot be opened, so it is tried again.
    async fn apply_newest(&mut self) {
        loop {
            let config = self.supply.configs.borrow_and_update().clone();
            let started = Instant::now();
            let moved_splits = self.shared.split_overrides();
            match self.reloader.apply_supplied(config, &mut self.first_checks).await {
                Ok(()) => {
                    tracing::debug!(took = ?started.elapsed(), "configuration published");
                    self.shared.record_lapsed_splits(moved_splits).await;
                    return self.log.applied();
                }
                Err(error) => self.log.failed(&error),
            }
            sleep(RETRY_EVERY).await;
        }
    }

    async fn warm_up(&mut self) {
        while self.first_checks.join_next().await.is_some() {}
        self.reloader.warm_up().await;
    }

    fn open_listeners(&self) {
        self.supply.unbound.send_replace(self.bind_listeners());
    }

    fn retry_listeners(&self) {
        let unbound = self.bind_listeners();
        self.supply.unbound.send_if_modified(|last| std::mem::replace(last, unbound) != *last);
    }

    /// Makes the listeners those of the generation in force, and returns the ones that cannot be bound.
    fn bind_listeners(&self) -> BTreeMap<SocketAddr, String> {
        let generation = self.shared.generation();
        let last = self.supply.unbound.borrow().clone();
        // A gateway that drains binds nothing, which says nothing new about its addresses.
        let Some(attempts) = self.listeners.bind_each_new(&generation.config) else { return last };
        let (mut sockets, mut unbound) = (Vec::new(), BTreeMap::new());
        for (listener, socket) in attempts {
            let address = listener.address;
            match socket {
                Ok(socket) => sockets.push((listener.id(), socket)),
                Err(error) => {
                    let why = format!("cannot listen on {address}: {}", error.root_cause());
                    if last.get(&address) != Some(&why) {
                        tracing::error!("{why}; it is tried again until it works");
                    }
                    unbound.insert(address, why);
                }
            }
        }
        self.listeners.apply(sockets, &generation.listeners);
        unbound
    }
}
