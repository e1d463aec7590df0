//! One client connection from accept to close: its handshakes, then HTTP/1, HTTP/2 or TCP, all under
//! the timeouts for a head and for idleness.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::handshakes::{Established, Purpose};
use crate::downstream::{
    ClientExpiry, ClientSocket, ConnectionGuard, ListenerSettings, Phase, Transport,
};
use crate::pipeline::Pipeline;

/// In a shutdown, a connection is closed once it has been idle this long.
const DRAIN_IDLE: Duration = Duration::from_millis(500);

/// The reason why connections are draining. In every drain, a client's next request is answered
/// with `Connection: close`.
#[derive(Clone, Copy, PartialEq)]
pub enum Drain {
    Shutdown,
    /// A new process has taken over. Idle connections stay, since a close can cross a request on
    /// its way, and nobody waits for this process to exit.
    Upgrade,
    /// A reload has removed the listener. Idle connections stay too, but none outlasts
    /// `drain_timeout`.
    Listener,
    /// A reload has changed whom the listener's TLS lets in, or whether it serves HTTP. This is as `Listener`,
    /// except that TCP connections whose bytes pass unopened are left alone.
    Admission,
}

pub struct ClientConnection {
    pub pipeline: Arc<Pipeline>,
    pub settings: Arc<ListenerSettings>,
    /// The address that the listener is bound to.
    pub address: SocketAddr,
    pub guard: Arc<ConnectionGuard>,
    pub draining: watch::Receiver<Option<Drain>>,
    /// Set once the connection goes to a pool with no TLS ending here.
    pub is_unopened: AtomicBool,
}

impl ClientConnection {
    /// Serves the connection on the present runtime.
    pub fn spawn(self, socket: TcpStream, peer: SocketAddr) {
        if self.settings.is_plain_tcp() {
            tokio::spawn(self.run_plain_tcp(socket, peer));
        } else {
            tokio::spawn(self.run(socket, peer));
        }
    }

    /// Serves a connection that has no handshake and no head to time, and so needs only one task.
    async fn run_plain_tcp(self, socket: TcpStream, peer: SocketAddr) -> Option<()> {
        let client = self.tcp_client(&socket, peer);
        self.admit(&client)?;
        let destination = self.tcp_destination(&client)?;
        let mut socket = ClientSocket::new(Transport::Left(socket), self.guard.clone(), false);
        let outlasts_listener = async {
            let mut draining = self.draining.clone();
            if draining.wait_for(|drain| *drain == Some(Drain::Listener)).await.is_err() {
                std::future::pending::<()>().await;
            }
            sleep(self.settings.server.drain_timeout).await;
        };
        tokio::select! {
            biased;
            () = self.pipeline.serve_tcp(&mut socket, client, destination) => {}
            () = outlasts_listener => {}
            () = self.guard.connection.eviction.notified() => {}
        }
        Some(())
    }

    async fn run(self, socket: TcpStream, peer: SocketAddr) {
        let client = Arc::new(self);
        let (connection, serving) = (&client.guard.connection, client.clone());
        let serve = async move { serving.serve(socket, peer).await };
        // Serving has a task of its own, or each of its wake-ups would poll the timeouts too.
        let serve = AbortOnDropHandle::new(tokio::spawn(serve));
        tokio::select! {
            biased;
            _ = serve => {}
            () = client.times_out() => connection.time_out(),
            () = connection.eviction.notified() => {}
        }
    }

    /// Returns when the connection has been waiting too long. It sleeps no longer than the shortest
    /// deadline, so requests need not set a timer each.
    async fn times_out(&self) {
        let timeouts = self.settings.server.client_timeouts;
        let (mut draining, mut last_moment) = (self.draining.clone(), None);
        loop {
            let drain = *draining.borrow_and_update();
            let must_end = drain == Some(Drain::Listener)
                || (drain == Some(Drain::Admission) && !self.is_unopened.load(Relaxed));
            if must_end
                && *last_moment.get_or_insert(Instant::now() + self.settings.server.drain_timeout)
                    <= Instant::now()
            {
                return;
            }
            let is_draining = drain.is_some();
            if is_draining {
                self.guard.connection.begin_drain();
            }
            let (phase, since) = self.guard.connection.phase();
            let allowed = match phase {
                Phase::Serving(_) => None,
                Phase::New | Phase::Idle
                    if drain == Some(Drain::Shutdown)
                        && !self.guard.connection.is_backed_up.load(Relaxed) =>
                {
                    Some(DRAIN_IDLE)
                }
                Phase::New | Phase::Head => Some(timeouts.head),
                Phase::Idle => Some(timeouts.idle),
            };
            let (now, deadline) = (Instant::now(), allowed.map(|allowed| since + allowed));
            if deadline.is_some_and(|deadline| deadline <= now) {
                return;
            }
            let next_look =
                now + if is_draining { DRAIN_IDLE } else { timeouts.head.min(timeouts.idle) };
            tokio::select! {
                () = sleep_until(deadline.map_or(next_look, |deadline| deadline.min(next_look))) => {}
                _ = draining.changed(), if !is_draining => {}
            }
        }
    }

    async fn serve(&self, socket: TcpStream, peer: SocketAddr) -> Option<()> {
        // Boxed, so that an idle connection does not carry a handshake's state.
        let Established { transport, early, purpose, revocation_task: _revocation_task } =
            Box::pin(self.establish(socket, peer)).await?;
        let (peer, is_http2, expiry) = match purpose {
            Purpose::Http { peer, is_http2, expiry } => (peer, is_http2, expiry),
            Purpose::Tcp(target) => {
                self.is_unopened.store(matches!(transport, Transport::Left(_)), Relaxed);
                let mut socket = ClientSocket::new(transport, self.guard.clone(), false);
                socket.unread(early);
                let serve = async move {
                    let (client, destination) = *target;
                    self.pipeline.serve_tcp(&mut socket, client, destination).await;
                };
                Box::pin(serve).await;
                return Some(());
            }
        };
        let _expiry_timer = self.drain_at(expiry);
        let socket = ClientSocket::new(transport, self.guard.clone(), is_http2);
        let max_head_bytes = self.settings.server.max_header_size as usize;
        if is_http2 {
            Box::pin(self.pipeline.serve_http2(socket, early, peer, max_head_bytes)).await
        } else {
            self.pipeline.serve_http1(socket, early, &peer, max_head_bytes).await
        }
    }

    /// Drains the connection when the client's certificate expires, unless the result is dropped first.
    fn drain_at(&self, expiry: ClientExpiry) -> Option<AbortOnDropHandle<()>> {
        if expiry == ClientExpiry::NEVER {
            return None;
        }
        let connection = self.guard.connection.clone();
        Some(AbortOnDropHandle::new(tokio::spawn(async move {
            expiry.passed().await;
            connection.begin_drain();
        })))
    }
}
