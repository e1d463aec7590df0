//! Start, signals and drain.
//!
//! Requests have a runtime to themselves. Everything else runs on the caller's: the control runtime.

mod listeners;
mod reload;
mod running_pool;
mod service;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use arc_swap::{ArcSwap, ArcSwapOption};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::admin::{Admin, Readiness, StateFile};
use crate::config::Config;
use crate::proxy::{Proxy, Router};
use listeners::Listeners;
use reload::Deployment;
use service::Service;

/// How long early connections wait in the backlog for first discovery and health checks. After it
/// the pools that are ready serve, so one slow source cannot hold up the others.
const WARM_UP_PATIENCE: Duration = Duration::from_secs(1);

pub struct Server {
    pub listeners: Vec<SocketAddr>,
    pub admin_address: Option<SocketAddr>,
    pub admin: Arc<Admin>,
    config: Arc<ArcSwap<Config>>,
    service: Service,
    signals: Signals,
    _tasks: JoinSet<()>,
}

struct Signals {
    hang_up: Signal,
    terminate: Signal,
    interrupt: Signal,
    /// Log rotators send it. It would end the process if nobody took it.
    _user: Signal,
}

impl Signals {
    fn take() -> std::io::Result<Self> {
        Ok(Self {
            hang_up: signal(SignalKind::hangup())?,
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            _user: signal(SignalKind::user_defined1())?,
        })
    }
}

impl Server {
    /// Returns once the listeners accept. Anything wrong with the file or an address fails at once.
    pub async fn start(path: &Path) -> anyhow::Result<Self> {
        let signals = Signals::take().context("cannot handle signals")?;
        let config = Config::load(path)?;
        let (reloads, reload_requests) = mpsc::channel(16);
        let admin = Arc::new(Admin {
            pools: Arc::default(),
            overrides: Arc::default(),
            telemetry: Arc::default(),
            token: ArcSwapOption::from_pointee(config.read_admin_token()?),
            readiness: Mutex::new(Readiness::Starting),
            reloads,
            state_file: config.server.state_file.as_deref().map(StateFile::new).transpose()?,
        });
        service::raise_descriptor_limit();
        let sockets = Listeners::bind(&config)?;
        if let Some(file) = &admin.state_file {
            file.load(&admin.overrides, &admin.telemetry);
        }

        let router = Arc::<Router>::default();
        let deployment = Deployment::start(path, config.clone(), admin.clone(), router.clone());
        let warm_up = deployment.warm_up().boxed().shared();
        let mut tasks = JoinSet::new();
        let admin_address = sockets.admin.as_ref().map(|(address, _)| *address);
        for (name, socket) in [("admin", sockets.admin), ("metrics", sockets.metrics)] {
            let Some((address, socket)) = socket else { continue };
            let routes = match name {
                "admin" => admin.all_routes(address.ip().is_loopback()),
                _ => admin.metrics_routes(),
            };
            let serve = axum::serve(tokio::net::TcpListener::from_std(socket)?, routes);
            tasks.spawn(serve.into_future().map(drop));
            tracing::info!(%address, "{name} listening");
        }

        let _ = timeout(WARM_UP_PATIENCE, warm_up.clone()).await;
        admin.pools.load().values().for_each(|pool| pool.open());
        let listeners: Vec<_> = sockets.proxy.iter().map(|(address, _)| *address).collect();
        let proxy = Proxy { router, telemetry: admin.telemetry.clone() };
        let service = Service::start(proxy, sockets.proxy, &config.server)?;
        listeners.iter().for_each(|address| tracing::info!(%address, "proxy listening"));

        let config = deployment.config();
        tasks.spawn(deployment.serve_reloads(reload_requests));
        tasks.spawn(admin.clone().tend_overrides());
        let warmed = admin.clone();
        tasks.spawn(warm_up.map(move |()| {
            let mut readiness = warmed.readiness.lock();
            if *readiness == Readiness::Starting {
                *readiness = Readiness::Ready;
                tracing::info!("ready");
            }
        }));
        Ok(Self { listeners, admin_address, admin, config, service, signals, _tasks: tasks })
    }

    /// Serves until a signal says to stop.
    pub async fn run(mut self) {
        loop {
            tokio::select! {
                _ = self.signals.hang_up.recv() => {
                    // A full queue holds a reload that has yet to read the file.
                    let _ = self.admin.reloads.try_send(oneshot::channel().0);
                }
                _ = self.signals.terminate.recv() => break,
                _ = self.signals.interrupt.recv() => return,
            }
        }
        *self.admin.readiness.lock() = Readiness::Draining;
        self.service.stop_accepting();
        let telemetry = &self.admin.telemetry;
        tracing::info!(in_flight = telemetry.in_flight(), "draining");
        let drained = async {
            loop {
                // The pause comes first: a request whose head is being read is not counted yet.
                sleep(Duration::from_millis(10)).await;
                if telemetry.in_flight() == 0 {
                    break;
                }
            }
        };
        tokio::select! {
            () = drained => tracing::info!("drained"),
            () = sleep(self.config.load().server.drain_timeout) => {
                tracing::warn!(in_flight = telemetry.in_flight(), "drain_timeout has passed");
            }
            _ = self.signals.interrupt.recv() => {}
        }
    }
}
