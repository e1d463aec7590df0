//! The running gateway: how it starts, serves until it is told to stop, and drains. `service` holds
//! the request threads, `listen` their sockets, `reload` changes of configuration, and `lifecycle`
//! the signals and upgrades. `supplied` starts a gateway whose configurations come from no file.
//!
//! Requests have threads to themselves. Everything else runs on the caller's runtime, which is
//! called the control runtime.

mod lifecycle;
mod listen;
mod reload;
mod service;
mod supplied;
mod sweeper;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use evenkeel_pool::Change;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, timeout};

use self::lifecycle::signals::Signals;
use self::lifecycle::upgrade::{Predecessor, Successor};
use self::lifecycle::{drain, readiness, systemd};
use self::listen::admin_listeners::AdminListeners;
use self::listen::client_connection::Drain;
use self::listen::listeners::Listeners;
use self::reload::Reloader;
pub use self::reload::socket::request_reload;
use self::service::Service;
pub use self::supplied::Supply;
use crate::admin::Admin;
use crate::config_source::ConfigSource;
use crate::shared_state::{Readiness, SharedState};
use crate::state_file::StateFile;

/// How long early connections wait in the backlog for the first discovery and health checks. After
/// this time the pools that are ready serve, so one slow source cannot hold up the others.
const WARM_UP_TIMEOUT: Duration = Duration::from_secs(1);

/// A gateway that has started, with its request threads and its control tasks.
pub struct Server {
    pub listeners: Vec<SocketAddr>,
    pub admin_address: Option<SocketAddr>,
    pub admin: Arc<Admin>,
    service: Service,
    signals: Signals,
    /// Resolves when a new process has taken over in an upgrade.
    successor: BoxFuture<'static, Successor>,
    admin_listeners: AdminListeners,
    tasks: JoinSet<()>,
    certificate_upkeep: AbortHandle,
}

impl Server {
    /// Starts the gateway, and returns once its listeners accept. Anything wrong with the file or
    /// an address fails at once, and in an upgrade leaves the running process as it was.
    pub async fn start(source: ConfigSource, is_upgrade: bool) -> anyhow::Result<Self> {
        let mut signals = Signals::take().context("cannot handle signals")?;
        let config = Arc::new(source.load()?);
        service::raise_descriptor_limit();
        crate::upstream::create_connectors()?;
        let admin_token = config.read_admin_token()?;
        let shared = Arc::new(SharedState::new(&config)?);
        let how = if is_upgrade { "in an upgrade; earlier changes are in the log" } else { "" };
        shared.journal.note(Change::Started, how, Instant::now());

        let mut predecessor =
            if is_upgrade { Some(Predecessor::connect(&config).await?) } else { None };
        let inherited = predecessor.as_mut().map(Predecessor::take_sockets);
        let sockets = Listeners::bind(&config, inherited.unwrap_or_default())?;
        let sockets_for_successor = sockets.duplicate()?;
        let listeners: Vec<_> = sockets.proxy.iter().map(|(_, (address, _))| *address).collect();
        let admin_address = sockets.admin.as_ref().map(|(address, _)| *address);

        let moved_splits = shared.load_overrides();
        let draft_removal = shared.remove_abandoned_drafts();
        let reloader = Reloader::start(config, admin_token, None, shared.clone()).await?;
        shared.generation().policy.router.groups.add_missing_overrides(moved_splits.clone());
        if !is_upgrade && shared.split_overrides().len() < moved_splits.len() {
            // An override that has lapsed must not return when the file's shares do.
            shared.save_overrides().await;
        }
        let (reloads, reload_requests) = mpsc::channel(16);
        let reload_socket = reload::socket::listen(reloads.clone());
        let admin = Arc::new(Admin::new(shared.clone(), reloads));
        let mut admin_listeners = AdminListeners::new(sockets.admin, sockets.metrics);
        match &mut predecessor {
            // The old process answers on the admin sockets until it has been replaced.
            Some(predecessor) => predecessor.restore_state(&shared, &reloader.key_readers).await?,
            None => admin_listeners.serve(&admin)?,
        }
        let warm_up = reloader.warm_up().boxed().shared();
        let _ = timeout(WARM_UP_TIMEOUT, warm_up.clone()).await;
        let is_stopped = is_upgrade && signals.is_stop_pending();
        ensure!(!is_stopped, "stopped before taking over; the running gateway goes on");

        shared.generation().pools.values().for_each(|pool| pool.mark_serving());
        let service = Service::start(&shared, sockets.proxy)?;
        let was_ready = predecessor.as_ref().is_some_and(Predecessor::is_ready);
        if let Some(predecessor) = predecessor {
            predecessor.replace(&shared).await;
        }
        let successor =
            Successor::listen(service.listeners.clone(), sockets_for_successor, shared.clone());
        if is_upgrade {
            readiness::take_over(&shared, was_ready);
            admin_listeners.serve(&admin)?;
        }
        listeners.iter().for_each(|address| tracing::info!(%address, "proxy listening"));

        let (mut tasks, certificate_upkeep) = start_upkeep(&shared);
        tasks.spawn(reloader.serve_reloads(source, reload_requests, service.listeners.clone()));
        tasks.spawn(reload_socket);
        tasks.spawn(draft_removal);
        tasks.spawn(readiness::become_ready_after(warm_up, shared));
        Ok(Self {
            listeners,
            admin_address,
            admin,
            service,
            signals,
            successor,
            admin_listeners,
            tasks,
            certificate_upkeep,
        })
    }

    /// Serves until a signal says to stop, or a new process has taken over.
    pub async fn run(mut self) {
        let successor = loop {
            tokio::select! {
                _ = self.signals.reload.recv() => {
                    // Nobody awaits the result. If the queue is full, a reload in it will read the
                    // latest file, so this one can be dropped.
                    let _ = self.admin.reloads.try_send(oneshot::channel().0);
                }
                _ = self.signals.reopen_log.recv() => reopen_access_log(&self.admin.shared),
                _ = self.signals.drain.recv() => break None,
                _ = self.signals.exit.recv() => return,
                successor = &mut self.successor => break Some(successor),
            }
        };
        self.drain(successor).await;
    }

    async fn drain(mut self, successor: Option<Successor>) {
        let shared = &self.admin.shared;
        // A process that no longer accepts could answer no challenge.
        self.certificate_upkeep.abort();
        // Closes the second handles on the listeners.
        drop(self.successor);
        if let Some(successor) = successor {
            tracing::info!("a new process has taken over");
            self.service.listeners.drain(Drain::Upgrade);
            self.admin_listeners.drain().await;
            shared.state_file.iter().for_each(StateFile::retire);
            successor.send_final_overrides(shared).await;
        } else {
            *shared.readiness.lock() = Readiness::Draining;
            self.service.listeners.drain(Drain::Shutdown);
            systemd::notify("STOPPING=1");
        }
        let mut clients_gone = std::pin::pin!(drain::wait_for_clients(shared));
        loop {
            tokio::select! {
                () = &mut clients_gone => break,
                _ = self.signals.reopen_log.recv() => reopen_access_log(shared),
                _ = self.signals.exit.recv() => return,
            }
        }
        self.tasks.abort_all();
        // Requests that this cuts off are still logged.
        drop(self.service);
        drain::flush_logs(shared).await;
    }
}

/// Starts the tasks that every gateway runs, and also returns a handle on the one that orders certificates.
fn start_upkeep(shared: &Arc<SharedState>) -> (JoinSet<()>, AbortHandle) {
    let mut tasks = JoinSet::new();
    tasks.spawn(shared.clone().sample_counters());
    tasks.spawn(shared.clone().maintain_overrides());
    tasks.spawn(shared.clone().record_rollbacks());
    tasks.spawn(shared.clone().maintain_ticket_secret());
    let certificate_upkeep = tasks.spawn(shared.clone().maintain_certificates());
    (tasks, certificate_upkeep)
}

fn reopen_access_log(shared: &SharedState) {
    shared.generation().access_log.iter().for_each(|log| log.reopen());
}
