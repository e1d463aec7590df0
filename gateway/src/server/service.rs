//! The request threads.
//!
//! Each thread has a runtime of its own, and a connection stays on the thread that it is given to.
//!
//! Pingora's `Server` and listening service are not used. They sleep through their grace period even
//! when idle, cut off idle connections on shutdown, and have no reload, no deadline for a request's
//! head, no cap on connections and no PROXY protocol without TLS.

use std::io;
use std::sync::Arc;

use anyhow::Context;
use evenkeel_config::ListenerId;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::listen::acceptor::Acceptor;
use super::listen::listeners::Bound;
use super::listen::open_listeners::OpenListeners;
use crate::descriptors;
use crate::downstream::ConnectionTable;
use crate::pipeline::Pipeline;
use crate::shared_state::SharedState;
use crate::upstream::{IdleConnections, MultiplexedConnections};

const THREAD_NAME: &str = "proxy";
const MAX_DEFAULT_IDLE_CONNECTIONS: usize = 65_536;

/// A thread finishes one batch of events before it asks for the next, so that a batch's state stays in
/// the cache. Tokio's defaults, 1,024 and 61, cost up to a tenth more CPU under load.
const EVENTS_A_BATCH: usize = 32;
const MAX_POLLS_A_BATCH: u32 = 1_024;

/// The request threads and their listeners. Dropping this value stops the threads, without waiting
/// for requests.
pub struct Service {
    _running: Vec<oneshot::Sender<()>>,
    _sweeper: AbortOnDropHandle<()>,
    pub listeners: Arc<OpenListeners>,
}

impl Service {
    pub fn start(
        shared: &Arc<SharedState>,
        sockets: Vec<(ListenerId, Bound)>,
    ) -> anyhow::Result<Self> {
        let generation = shared.generation();
        let config = &generation.config.server;
        // The idle pool is one for all backends and cannot grow later, so its size must come from
        // what the process may hold, not from pools that discovery has yet to fill. Clients and
        // their requests' connections share the other half.
        let descriptors = descriptors::limit();
        let by_default = (descriptors / 2).min(MAX_DEFAULT_IDLE_CONNECTIONS);
        let idle = config.max_idle_upstream_connections.map_or(by_default, |limit| limit as usize);
        let default_cap = (descriptors - by_default) / 2;
        let available = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = config.threads.map_or(available, |threads| threads as usize);
        let budget = descriptors::for_traffic(&generation.config, threads);
        let highest_cap = descriptors::max_clients(budget);
        let max_connections = config.max_connections.map_or(default_cap, |cap| cap as usize);
        tracing::info!(
            threads,
            descriptors,
            descriptors_for_traffic = budget,
            max_connections = max_connections.min(highest_cap),
            max_idle_upstream_connections = idle,
            "starting"
        );

        let table = Arc::new(ConnectionTable::new(shared.metrics.clone(), threads));
        let idle_connections = Arc::new(IdleConnections::new(idle, threads));
        let multiplexed = Arc::new(MultiplexedConnections::new(idle, threads));
        let (http1, http2) = (idle_connections.clone(), multiplexed.clone());
        descriptors::set_budget(budget, move || http1.close_some() || http2.close_some());
        let pipeline =
            Pipeline::new(shared.clone(), idle_connections.clone(), multiplexed.clone(), budget);
        let started: io::Result<(Vec<_>, Vec<_>)> = (0..threads).map(|_| start_thread()).collect();
        let (threads, running) = started.context("cannot start the request threads")?;
        let (pipeline, sweeper) = (
            Arc::new(pipeline),
            tokio::spawn(super::sweeper::run(idle_connections, multiplexed, shared.clone())),
        );
        let listeners = Arc::new(OpenListeners::new(Acceptor {
            pipeline,
            threads,
            table,
            default_cap,
            highest_cap,
        }));
        listeners.apply_quietly(sockets, &shared.generation().listeners);
        Ok(Self { _running: running, _sweeper: AbortOnDropHandle::new(sweeper), listeners })
    }
}

/// Starts one request thread, which runs until the returned sender is dropped.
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

/// Raises the soft limit on descriptors to the hard one. The usual 1,024 is less than a fleet.
pub fn raise_descriptor_limit() {
    let raised = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    if let Err(error) = raised {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
