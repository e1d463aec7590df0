//! Pingora's listening service, on a runtime of its own.
//!
//! Pingora's `Server` is not used: it sleeps through its whole grace period even when idle, and
//! has no reload.

use std::os::fd::IntoRawFd;
use std::sync::Arc;

use anyhow::Context;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use pingora_core::connectors::ConnectorOptions;
use pingora_core::server::Fds;
use pingora_core::server::configuration::ServerConf;
use pingora_core::services::Service as _;
use pingora_proxy::ProxyServiceBuilder;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use super::listeners::Bound;
use crate::config::{MAX_ATTEMPTS, ServerConfig};
use crate::proxy::Proxy;

const MAX_DEFAULT_IDLE_CONNECTIONS: u64 = 65_536;

/// Stops, without waiting for requests, when dropped.
pub struct Service {
    runtime: Option<Runtime>,
    shutdown: watch::Sender<bool>,
}

impl Service {
    pub fn start(proxy: Proxy, sockets: Vec<Bound>, config: &ServerConfig) -> anyhow::Result<Self> {
        // The idle pool is one for all backends and cannot grow later, so its size must come from
        // what the process may hold, not from pools that discovery has yet to fill.
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE)?.0;
        let by_default = (descriptors / 2).min(MAX_DEFAULT_IDLE_CONNECTIONS) as usize;
        let idle = config.max_idle_upstream_connections.map_or(by_default, |limit| limit as usize);
        let available = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = config.threads.map_or(available, |threads| threads as usize);
        tracing::info!(threads, descriptors, max_idle_upstream_connections = idle, "starting");

        let settings = ServerConf { max_retries: MAX_ATTEMPTS as usize, ..ServerConf::default() };
        let mut service = ProxyServiceBuilder::new(&Arc::new(settings), proxy)
            .client_options(ConnectorOptions::new(idle))
            .build();
        let mut fds = Fds::new();
        for (address, socket) in sockets {
            service.add_tcp(&address.to_string());
            fds.add(address.to_string(), socket.into_raw_fd());
        }
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("proxy")
            .enable_all()
            .build()
            .context("cannot start the request threads")?;
        let (shutdown, stop) = watch::channel(false);
        runtime.spawn(async move {
            service.start_service(Some(Arc::new(Mutex::new(fds))), stop, 1).await
        });
        Ok(Self { runtime: Some(runtime), shutdown })
    }

    /// Closes the listeners and idle connections. Requests in flight go on.
    pub fn stop_accepting(&self) {
        self.shutdown.send_replace(true);
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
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
