//! A listener's accept loop, which shares connections out among the request threads.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::client_connection::{ClientConnection, Drain};
use crate::downstream::{ConnectionGuard, ConnectionTable, ListenerSettings};
use crate::pipeline::Pipeline;

/// The pause after a failed accept, which means that descriptors or memory have run out.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// At `max_connections`, how often to look for a connection that has been silent for too long.
const ROOM_CHECK: Duration = Duration::from_millis(20);
/// The most bytes that wait unsent in a client's socket. Linux would queue megabytes and report the socket
/// writable only once a third of them had left, so a slow download would seem to have stalled.
const MAX_UNSENT_BYTES: u32 = 128 << 10;

/// The state that all the accept loops share.
pub struct Acceptor {
    pub pipeline: Arc<Pipeline>,
    pub threads: Vec<Handle>,
    pub table: Arc<ConnectionTable>,
    /// The most clients at once when `max_connections` is not set.
    pub default_cap: usize,
    /// The most clients that the descriptors allow, whatever `max_connections` says.
    pub highest_cap: usize,
}

/// The address of one accept loop, and the channels through which a reload or a drain steers that
/// loop.
pub struct Controls {
    /// The address that the listener is bound to.
    pub address: SocketAddr,
    pub settings: watch::Receiver<Arc<ListenerSettings>>,
    /// Setting this ends the loop, and drains the connections that the loop accepted.
    pub draining: watch::Receiver<Option<Drain>>,
}

impl Acceptor {
    pub async fn accept(self: Arc<Self>, listener: TcpListener, controls: Controls) {
        // Accepted sockets inherit this option.
        if let Err(error) = SockRef::from(&listener).set_tcp_notsent_lowat(MAX_UNSENT_BYTES) {
            tracing::warn!("cannot set TCP_NOTSENT_LOWAT: {error}");
        }
        // A socket that an upgrade has handed over may lack this one.
        if let Err(error) = SockRef::from(&listener).set_tcp_nodelay(true) {
            tracing::warn!("cannot set TCP_NODELAY: {error}");
        }
        let mut draining = controls.draining.clone();
        loop {
            let accepted = tokio::select! {
                biased;
                _ = draining.wait_for(Option::is_some) => break,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok(accepted) => self.admit(accepted, &controls).await,
                Err(error) => {
                    crate::telemetry::accept_failed(&error);
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        // Closing the listener would reset the connections that the kernel has already taken.
        while let Some(Ok(accepted)) = listener.accept().now_or_never() {
            self.admit(accepted, &controls).await;
        }
    }

    /// Gives a connection to a request thread, once there is room under `max_connections`. Later
    /// clients wait in the kernel's backlog meanwhile.
    async fn admit(&self, (socket, peer): (TcpStream, SocketAddr), controls: &Controls) {
        let (settings, guard) = match self.try_register(controls) {
            Some(registered) => registered,
            None => self.wait_for_room(controls).await,
        };
        let thread = &self.threads[guard.thread];
        let client = ClientConnection {
            pipeline: self.pipeline.clone(),
            settings,
            address: controls.address,
            guard: Arc::new(guard),
            draining: controls.draining.clone(),
            is_unopened: false.into(),
        };
        if thread.id() == Handle::current().id() {
            client.spawn(socket, peer);
        } else if let Ok(socket) = socket.into_std() {
            // The socket's events must wake the thread that serves it.
            let _in_runtime = thread.enter();
            let moved = TcpStream::from_std(socket);
            drop(moved.map(|socket| client.spawn(socket, peer)));
        }
    }

    fn try_register(
        &self,
        controls: &Controls,
    ) -> Option<(Arc<ListenerSettings>, ConnectionGuard)> {
        let settings = controls.settings.borrow().clone();
        let cap = settings.server.max_connections.map_or(self.default_cap, |cap| cap as usize);
        let guard =
            self.table.register(cap.min(self.highest_cap), settings.server.client_timeouts.head)?;
        Some((settings, guard))
    }

    async fn wait_for_room(&self, controls: &Controls) -> (Arc<ListenerSettings>, ConnectionGuard) {
        crate::telemetry::at_max_connections();
        let waiting = &self.pipeline.shared.metrics.waiting_listeners;
        waiting.inc();
        scopeguard::defer!(waiting.dec());
        loop {
            let _ = tokio::time::timeout(ROOM_CHECK, self.table.closed.notified()).await;
            if let Some(registered) = self.try_register(controls) {
                return registered;
            }
        }
    }
}
