//! The request threads and their accept loops.
//!
//! Each thread has a runtime of its own, and a connection stays on the thread that it is given to.
//!
//! Pingora's `Server` and listening service are not used. They sleep through their grace period even
//! when idle, cut off idle connections on shutdown, and have no reload, no deadline for a request's
//! head, no cap on connections and no PROXY protocol without TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::FutureExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use super::client_connection::{ClientConnection, Drain};
use super::listeners::Bound;
use crate::downstream::{ConnectionGuard, ConnectionTable, ListenerSettings};
use crate::driver::Drivers;
use crate::shared_state::SharedState;
use crate::upstream::IdleConnections;

const THREAD_NAME: &str = "proxy";
const MAX_DEFAULT_IDLE_CONNECTIONS: usize = 65_536;
/// The pause after a failed accept, which means that descriptors or memory have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// At `max_connections`, how often to look for a connection that has been silent for too long.
const ROOM_CHECK: Duration = Duration::from_millis(20);

/// A thread finishes one batch of events before it asks for the next, so that a batch's state stays in
/// the cache. Tokio's defaults, 1,024 and 61, cost up to a tenth more CPU under load.
const EVENTS_A_BATCH: usize = 32;
const MAX_POLLS_A_BATCH: u32 = 1_024;

/// Stops, without waiting for requests, when dropped.
pub struct Service {
    _running: Vec<oneshot::Sender<()>>,
    _sweeper: AbortOnDropHandle<()>,
    draining: watch::Sender<Option<Drain>>,
}

struct Acceptor {
    drivers: Arc<Drivers>,
    threads: Vec<Handle>,
    table: Arc<ConnectionTable>,
    default_cap: usize,
    draining: watch::Receiver<Option<Drain>>,
}

impl Service {
    pub fn start(shared: &Arc<SharedState>, sockets: Vec<Bound>) -> anyhow::Result<Self> {
        let config = &shared.generation().config.server;
        // The idle pool is one for all backends and cannot grow later, so its size must come from
        // what the process may hold, not from pools that discovery has yet to fill. Clients and
        // their requests' connections share the other half.
        let descriptors = usize::try_from(getrlimit(Resource::RLIMIT_NOFILE)?.0)?;
        let by_default = (descriptors / 2).min(MAX_DEFAULT_IDLE_CONNECTIONS);
        let idle = config.max_idle_upstream_connections.map_or(by_default, |limit| limit as usize);
        let default_cap = (descriptors - by_default) / 2;
        let available = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = config.threads.map_or(available, |threads| threads as usize);
        let max_connections = config.max_connections.map_or(default_cap, |cap| cap as usize);
        tracing::info!(
            threads,
            descriptors,
            max_connections,
            max_idle_upstream_connections = idle,
            "starting"
        );

        let (draining, is_draining) = watch::channel(None);
        let table = Arc::new(ConnectionTable::new(shared.metrics.clone(), threads));
        let idle_connections = Arc::new(IdleConnections::new(idle, threads));
        let drivers = Drivers::new(shared.clone(), idle_connections.clone());
        let started: io::Result<(Vec<_>, Vec<_>)> = (0..threads).map(|_| start_thread()).collect();
        let (threads, running) = started.context("cannot start the request threads")?;
        let (drivers, sweeper) = (
            Arc::new(drivers),
            tokio::spawn(super::sweeper::run(idle_connections, shared.clone())),
        );
        let service =
            Self { _running: running, _sweeper: AbortOnDropHandle::new(sweeper), draining };
        let acceptor =
            Arc::new(Acceptor { drivers, threads, table, default_cap, draining: is_draining });
        let listeners = sockets.into_iter().enumerate().zip(acceptor.threads.iter().cycle());
        for ((index, (address, socket)), thread) in listeners {
            let _in_runtime = thread.enter();
            let listener = TcpListener::from_std(socket)?;
            thread.spawn(acceptor.clone().accept(listener, index, address.port()));
        }
        Ok(service)
    }

    /// Closes the listeners. Each connection closes once it has nothing to do.
    pub fn drain(&self, drain: Drain) {
        self.draining.send_replace(Some(drain));
    }
}

/// It runs until the sender is dropped.
fn start_thread() -> io::Result<(Handle, oneshot::Sender<()>)> {
    let mut builder = Builder::new_current_thread();
    builder.enable_all().max_io_events_per_tick(EVENTS_A_BATCH).event_interval(MAX_POLLS_A_BATCH);
    let runtime = builder.build()?;
    let (handle, (running, stop)) = (runtime.handle().clone(), oneshot::channel());
    std::thread::Builder::new().name(THREAD_NAME.into()).spawn(move || {
        let _ = runtime.block_on(stop);
        runtime.shutdown_background();
    })?;
    Ok((handle, running))
}

impl Acceptor {
    /// `index` is the listener's place in a generation's `listeners`.
    async fn accept(self: Arc<Self>, listener: TcpListener, index: usize, port: u16) {
        let mut draining = self.draining.clone();
        loop {
            let accepted = tokio::select! {
                biased;
                _ = draining.wait_for(Option::is_some) => break,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok(accepted) => self.admit(accepted, index, port).await,
                Err(error) => {
                    crate::telemetry::accept_failed(&error);
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        // Closing the listener would reset those that the kernel has already taken.
        while let Some(Ok(accepted)) = listener.accept().now_or_never() {
            self.admit(accepted, index, port).await;
        }
    }

    /// Waits for room under `max_connections`. Later clients wait in the kernel's backlog meanwhile.
    async fn admit(&self, (socket, peer): (TcpStream, SocketAddr), index: usize, port: u16) {
        let (settings, guard) = match self.try_register(index) {
            Some(registered) => registered,
            None => self.wait_for_room(index).await,
        };
        let (drivers, draining) = (self.drivers.clone(), self.draining.clone());
        let thread = &self.threads[guard.thread];
        let client = ClientConnection { drivers, settings, port, guard: Arc::new(guard), draining };
        let peer = peer.ip().to_canonical();
        if thread.id() == Handle::current().id() {
            thread.spawn(client.run(socket, peer));
        } else if let Ok(socket) = socket.into_std() {
            // Its events must wake the thread that serves it.
            let _in_runtime = thread.enter();
            let moved = TcpStream::from_std(socket);
            drop(moved.map(|socket| thread.spawn(client.run(socket, peer))));
        }
    }

    fn try_register(&self, index: usize) -> Option<(Arc<ListenerSettings>, ConnectionGuard)> {
        let settings = self.drivers.shared.generation().listeners[index].clone();
        let cap = settings.server.max_connections.map_or(self.default_cap, |cap| cap as usize);
        let guard = self.table.register(cap, settings.server.client_timeouts.head)?;
        Some((settings, guard))
    }

    async fn wait_for_room(&self, index: usize) -> (Arc<ListenerSettings>, ConnectionGuard) {
        crate::telemetry::at_max_connections();
        let waiting = &self.drivers.shared.metrics.waiting_listeners;
        waiting.inc();
        scopeguard::defer!(waiting.dec());
        loop {
            let _ = tokio::time::timeout(ROOM_CHECK, self.table.closed.notified()).await;
            if let Some(registered) = self.try_register(index) {
                return registered;
            }
        }
    }
}

/// Raises the soft limit on descriptors to the hard one. The usual 1,024 is less than a fleet.
pub fn raise_descriptor_limit() {
    let raised = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    if let Err(error) = raised {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
