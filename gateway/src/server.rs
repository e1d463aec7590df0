//! Start, signals and drain.
//!
//! Requests have threads to themselves. Everything else runs on the caller's: the control runtime.

mod client_connection;
mod listeners;
mod proxy_protocol;
mod reload;
mod running_pool;
mod service;
mod upgrade;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwapOption;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::admin::{Admin, Readiness, StateFile};
use crate::pool::Change;
use listeners::{Bound, Listeners};
use reload::{Deployment, load_config};
use service::Service;
use upgrade::{Predecessor, Successor};

/// How long early connections wait in the backlog for first discovery and health checks. After it
/// the pools that are ready serve, so one slow source cannot hold up the others.
const WARM_UP_TIMEOUT: Duration = Duration::from_secs(1);

/// How long calls to the admin API get to finish in an upgrade. New ones wait meanwhile.
const ADMIN_DRAIN_TIMEOUT: Duration = Duration::from_millis(300);
/// How long the access log gets to write its last lines.
const LOG_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Server {
    pub listeners: Vec<SocketAddr>,
    pub admin_address: Option<SocketAddr>,
    pub admin: Arc<Admin>,
    service: Service,
    signals: Signals,
    successor: BoxFuture<'static, Successor>,
    admin_listeners: JoinSet<()>,
    stop_admin: CancellationToken,
    tasks: JoinSet<()>,
}

struct Signals {
    hang_up: Signal,
    terminate: Signal,
    interrupt: Signal,
    reopen: Signal,
}

impl Signals {
    fn take() -> std::io::Result<Self> {
        Ok(Self {
            hang_up: signal(SignalKind::hangup())?,
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            reopen: signal(SignalKind::user_defined1())?,
        })
    }
}

impl Server {
    /// Returns once the listeners accept. Anything wrong with the file or an address fails at once,
    /// and in an upgrade leaves the running process as it was.
    pub async fn start(path: &Path, is_upgrade: bool) -> anyhow::Result<Self> {
        let mut signals = Signals::take().context("cannot handle signals")?;
        let config = Arc::new(load_config(path)?);
        crate::upstream::check_system_cas()?;
        let (reloads, reload_requests) = mpsc::channel(16);
        let admin = Arc::new(Admin {
            pools: Arc::default(),
            overrides: Arc::default(),
            telemetry: Arc::default(),
            token: ArcSwapOption::from_pointee(config.read_admin_token()?),
            readiness: Mutex::new(Readiness::Starting),
            reloads,
            state_file: config.server.state_file.as_deref().map(StateFile::new).transpose()?,
            journal: Default::default(),
            algorithm_writer: Default::default(),
        });
        let how = if is_upgrade { "in an upgrade; earlier changes are in the log" } else { "" };
        admin.journal.note(Change::Started, how, Instant::now());
        service::raise_descriptor_limit();
        let (predecessor, inherited, inherited_state) = if is_upgrade {
            let addresses: Vec<_> =
                config.listeners.iter().map(|listener| listener.address).collect();
            let (predecessor, sockets, inherited_state) =
                Predecessor::connect(&addresses).await.context("cannot upgrade")?;
            (Some(predecessor), sockets, Some(inherited_state))
        } else {
            (None, Vec::new(), None)
        };
        let sockets = Listeners::bind(&config, inherited)?;
        let for_successor = sockets.duplicate()?;
        if let Some(file) = &admin.state_file {
            file.load(&admin.overrides, &admin.telemetry);
        }
        let deployment = Deployment::start(path, config.clone(), admin.clone()).await?;
        let pools = admin.pools.load_full();
        let admin_address = sockets.admin.as_ref().map(|(address, _)| *address);
        let (mut admin_listeners, stop_admin) = (JoinSet::new(), CancellationToken::new());
        let mut admin_sockets = [("admin", sockets.admin), ("metrics", sockets.metrics)];
        if let Some(inherited_state) = inherited_state {
            admin.overrides.replace(inherited_state.overrides);
            pools.values().for_each(|pool| pool.open());
            join_all(
                inherited_state
                    .pools
                    .into_iter()
                    .filter_map(|(name, pool_state)| Some(pool_state.restore(pools.get(&name)?))),
            )
            .await;
        } else {
            serve_admin(&mut admin_sockets, &admin, &stop_admin, &mut admin_listeners)?;
        }

        let warm_up = deployment.warm_up().boxed().shared();
        let _ = timeout(WARM_UP_TIMEOUT, warm_up.clone()).await;
        if is_upgrade {
            let stops = [&mut signals.interrupt, &mut signals.terminate];
            let is_stopped = stops.into_iter().any(|signal| signal.recv().now_or_never().is_some());
            anyhow::ensure!(!is_stopped, "stopped before taking over; the running gateway goes on");
        }
        pools.values().for_each(|pool| pool.open());
        let listeners: Vec<_> = sockets.proxy.iter().map(|(address, _)| *address).collect();
        let (router, listener_settings) =
            (deployment.router.clone(), deployment.listener_settings.clone());
        let service = Service::start(
            router,
            admin.telemetry.clone(),
            sockets.proxy,
            listener_settings,
            &config.server,
        )?;
        if let Some(predecessor) = predecessor {
            // Before the old process exits, or systemd would take the service for ended.
            let _ = sd_notify::notify(&[NotifyState::MainPid(std::process::id())]);
            if let Some(overrides) = predecessor.request_drain().await {
                admin.overrides.replace(overrides);
                pools.values().for_each(|pool| pool.wake());
            }
            admin.save_overrides().await;
        }
        let successor =
            Successor::wait_for(Successor::listen(&listeners), for_successor, admin.clone())
                .boxed();
        if is_upgrade {
            become_ready(&admin);
            serve_admin(&mut admin_sockets, &admin, &stop_admin, &mut admin_listeners)?;
        }
        listeners.iter().for_each(|address| tracing::info!(%address, "proxy listening"));

        let mut tasks = JoinSet::new();
        tasks.spawn(deployment.serve_reloads(reload_requests));
        tasks.spawn(admin.clone().maintain_overrides());
        let warmed = admin.clone();
        tasks.spawn(warm_up.map(move |()| become_ready(&warmed)));
        Ok(Self {
            listeners,
            admin_address,
            admin,
            service,
            signals,
            successor,
            admin_listeners,
            stop_admin,
            tasks,
        })
    }

    /// Serves until a signal says to stop, or a new process has taken over.
    pub async fn run(mut self) {
        let telemetry = self.admin.telemetry.clone();
        let successor = loop {
            tokio::select! {
                _ = self.signals.hang_up.recv() => {
                    // A full queue holds a reload that has yet to read the file.
                    let _ = self.admin.reloads.try_send(oneshot::channel().0);
                }
                _ = self.signals.reopen.recv() => telemetry.access_log.load().iter().for_each(|log| log.reopen()),
                _ = self.signals.terminate.recv() => break None,
                _ = self.signals.interrupt.recv() => return,
                successor = &mut self.successor => break Some(successor),
            }
        };
        // Closes the second handles on the listeners.
        drop(self.successor);
        if let Some(successor) = successor {
            tracing::info!("a new process has taken over");
            self.service.drain();
            self.stop_admin.cancel();
            let _ = timeout(ADMIN_DRAIN_TIMEOUT, self.admin_listeners.join_all()).await;
            self.admin.state_file.iter().for_each(StateFile::retire);
            successor.send_final_overrides(&self.admin).await;
        } else {
            *self.admin.readiness.lock() = Readiness::Draining;
            self.service.drain();
            let _ = sd_notify::notify(&[NotifyState::Stopping]);
        }
        tracing::info!(in_flight = telemetry.in_flight(), "draining");
        let drain_timeout = telemetry
            .config
            .load()
            .as_ref()
            .map_or(Duration::ZERO, |config| config.server.drain_timeout);
        let reopen = async {
            loop {
                self.signals.reopen.recv().await;
                telemetry.access_log.load().iter().for_each(|log| log.reopen());
            }
        };
        tokio::select! {
            () = reopen => {}
            () = until(|| telemetry.connections.load(Relaxed) + telemetry.in_flight() == 0) => tracing::info!("drained"),
            () = sleep(drain_timeout) => tracing::warn!(in_flight = telemetry.in_flight(), "drain_timeout has passed"),
            _ = self.signals.interrupt.recv() => return,
        }
        self.tasks.abort_all();
        // Requests that this cuts off are still logged.
        drop(self.service);
        let is_written = || telemetry.access_log.load().iter().all(|log| log.is_written());
        let _ =
            timeout(LOG_FLUSH_TIMEOUT, until(|| telemetry.in_flight() == 0 && is_written())).await;
    }
}

/// Pauses before the first look too, so that the accept loops can take their last connections.
async fn until(holds: impl Fn() -> bool) {
    loop {
        sleep(Duration::from_millis(10)).await;
        if holds() {
            return;
        }
    }
}

fn become_ready(admin: &Admin) {
    let mut readiness = admin.readiness.lock();
    if *readiness == Readiness::Starting {
        *readiness = Readiness::Ready;
        // Outside systemd this does nothing.
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        tracing::info!("ready");
    }
}

fn serve_admin(
    sockets: &mut [(&str, Option<Bound>)],
    admin: &Arc<Admin>,
    stop: &CancellationToken,
    tasks: &mut JoinSet<()>,
) -> std::io::Result<()> {
    for (name, socket) in sockets {
        let Some((address, socket)) = socket.take() else { continue };
        let routes = if *name == "admin" {
            admin.all_routes(address.ip().is_loopback())
        } else {
            admin.metrics_routes()
        };
        let serve = axum::serve(tokio::net::TcpListener::from_std(socket)?, routes);
        tasks.spawn(
            serve.with_graceful_shutdown(stop.clone().cancelled_owned()).into_future().map(drop),
        );
        tracing::info!(%address, "{name} listening");
    }
    Ok(())
}
