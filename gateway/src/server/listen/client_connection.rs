//! One client connection from accept to close: PROXY header, TLS, then HTTP/1 or HTTP/2, all under
//! the timeouts for a head and for idleness.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::BytesMut;
use evenkeel_config::subject_of;
use evenkeel_policy::{DownstreamPeer, Refusal};
use rustls::Error::{InvalidCertificate, NoCertificatesPresented};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::proxy_protocol;
use crate::certificates::ACME_PROTOCOL;
use crate::downstream::{
    ClientExpiry, ClientSocket, ConnectionGuard, ListenerSettings, Phase, Transport,
};
use crate::pipeline::Pipeline;
use crate::telemetry::connection_refused;

const H2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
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
    /// A reload has removed or changed the listener. Idle connections stay too, but none outlasts
    /// `drain_timeout`.
    Listener,
}

pub struct ClientConnection {
    pub pipeline: Arc<Pipeline>,
    pub settings: Arc<ListenerSettings>,
    /// The port that the listener is bound to.
    pub port: u16,
    pub guard: Arc<ConnectionGuard>,
    pub draining: watch::Receiver<Option<Drain>>,
}

/// A connection after its handshakes.
struct Established {
    transport: Transport,
    peer: DownstreamPeer,
    is_http2: bool,
    /// The bytes that had to be read to tell the protocol.
    early: BytesMut,
    /// Drains the connection when the client's certificate expires.
    expiry_timer: Option<AbortOnDropHandle<()>>,
}

impl ClientConnection {
    pub async fn run(self, socket: TcpStream, peer: IpAddr) {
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
            if drain == Some(Drain::Listener)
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

    async fn serve(&self, socket: TcpStream, peer: IpAddr) -> Option<()> {
        // Boxed, so that an idle connection does not carry a handshake's state.
        let Established { transport, peer, is_http2, early, expiry_timer: _expiry_timer } =
            Box::pin(self.establish(socket, peer)).await?;
        let socket = ClientSocket::new(transport, self.guard.clone(), is_http2);
        let max_head_bytes = self.settings.server.max_header_size as usize;
        if is_http2 {
            Box::pin(self.pipeline.serve_http2(socket, early, peer, max_head_bytes)).await
        } else {
            self.pipeline.serve_http1(socket, early, &peer, max_head_bytes).await
        }
    }

    async fn establish(&self, mut socket: TcpStream, mut peer: IpAddr) -> Option<Established> {
        let (connection, settings) = (&self.guard.connection, &self.settings);
        let refusals = &self.pipeline.shared.counters.refusals;
        socket.set_nodelay(true).ok()?;
        if settings.proxy_protocol || settings.h2c || settings.tls.is_some() {
            socket.peek(&mut [0]).await.ok().filter(|&bytes| bytes > 0)?;
            connection.head_has_begun();
        }
        if settings.proxy_protocol {
            let source = if settings.trusted_proxies.contains(peer) {
                proxy_protocol::read(&mut socket).await
            } else {
                Err("it is not in trusted_proxies")
            };
            let refuse = |why: &&str| {
                refusals.count(Refusal::ProxyProtocol);
                connection_refused(peer, why);
            };
            peer = source.inspect_err(refuse).ok()?.unwrap_or(peer);
        }
        let (mut early, mut subject) = (BytesMut::new(), None);
        let mut expiry_timer = None;
        let (transport, is_http2) = if let Some(tls) = &settings.tls {
            let refuse = |error: &std::io::Error| {
                refusals.count(Refusal::Tls);
                match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                    Some(InvalidCertificate(_) | NoCertificatesPresented) => {
                        connection_refused(
                            peer,
                            &format!("`client_ca` does not let it in: {error}"),
                        );
                    }
                    _ => tracing::debug!(%peer, "TLS failed: {error}"),
                }
            };
            let (stream, expiry) = tls.acceptor.accept(socket).await.inspect_err(refuse).ok()?;
            let session = stream.get_ref().1;
            // A CA that validates a name needs only the handshake.
            if session.alpn_protocol() == Some(ACME_PROTOCOL) {
                return None;
            }
            subject = session.peer_certificates().and_then(|chain| subject_of(chain.first()?));
            expiry_timer = self.drain_at(expiry);
            let is_http2 = session.alpn_protocol() == Some(b"h2");
            (Transport::Right(Box::new(stream)), is_http2)
        } else {
            // Reads only as far as the bytes match, so a short HTTP/1 request is not kept waiting.
            while settings.h2c && early.len() < H2_PREFACE.len() && H2_PREFACE.starts_with(&early) {
                socket.read_buf(&mut early).await.ok().filter(|&bytes| bytes > 0)?;
            }
            (Transport::Left(socket), early.starts_with(H2_PREFACE))
        };
        connection.established();
        let mut peer = DownstreamPeer::new(peer, settings.tls.is_some(), settings.id, self.port);
        peer.subject = subject.map(Arc::from);
        Some(Established { transport, peer, is_http2, early, expiry_timer })
    }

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
