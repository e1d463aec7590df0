//! One client connection from accept to close: PROXY header, TLS, then HTTP/1 or HTTP/2, all under
//! one watchdog.

use std::io::Cursor;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pingora_core::apps::{HttpPersistentSettings, HttpServerApp};
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::http::v2::server::{
    H2Accept, HttpSession, default_h2_options, handshake,
};
use pingora_proxy::HttpProxy;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::client_stream::{ClientStream, Transport};
use super::proxy_protocol;
use super::roll::Place;
use super::service::Door;
use crate::downstream::Phase;
use crate::driver::pingora::{CONNECTION, Proxy};
use crate::telemetry::connection_refused;

const H2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const MAX_MALFORMED_STREAMS: u32 = 100;
/// While draining, a connection is closed once it has been idle this long. A busy client's next
/// request comes sooner, and is answered with `Connection: close` rather than cut off in flight.
const DRAIN_IDLE: Duration = Duration::from_millis(500);

pub struct Session {
    pub proxy: Arc<HttpProxy<Proxy>>,
    pub door: Arc<Door>,
    pub place: Arc<Place>,
    pub draining: watch::Receiver<bool>,
}

impl Session {
    pub async fn run(self, socket: TcpStream) {
        let session = Arc::new(self);
        let (connection, serving) = (&session.place.connection, session.clone());
        let serve =
            CONNECTION.scope(connection.clone(), async move { serving.serve(socket).await });
        // A task of its own, or each of its wake-ups would poll the watchdog too.
        let serve = AbortOnDropHandle::new(tokio::spawn(serve));
        tokio::select! {
            biased;
            _ = serve => {}
            () = session.overstays() => {}
            () = connection.eviction.notified() => {}
        }
    }

    /// Returns when the connection has been waiting too long. It sleeps no longer than the shortest
    /// deadline, so requests need not set a timer each.
    async fn overstays(&self) {
        let timeouts = self.door.server.client_timeouts;
        let mut draining = self.draining.clone();
        loop {
            let is_draining = *draining.borrow_and_update();
            let (phase, since) = self.place.connection.phase();
            let allowed = match phase {
                Phase::Serving(_) => None,
                Phase::New | Phase::Idle
                    if is_draining && !self.place.connection.is_backed_up.load(Relaxed) =>
                {
                    Some(DRAIN_IDLE)
                }
                Phase::New | Phase::Head(_) => Some(timeouts.head),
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

    async fn serve(&self, socket: TcpStream) -> Option<()> {
        // Boxed, so that an idle connection does not carry a handshake's state.
        let (io, is_http2) = Box::pin(self.establish(socket)).await?;
        let limit = self.door.server.max_header_size as usize;
        let stream = Box::new(ClientStream::new(
            io,
            self.place.clone(),
            (!is_http2).then_some(limit),
            self.draining.clone(),
        ));
        if is_http2 {
            Box::pin(self.serve_http2(stream)).await
        } else {
            self.serve_http1(stream).await
        }
    }

    /// The transport, and whether it speaks HTTP/2.
    async fn establish(&self, mut socket: TcpStream) -> Option<(Box<dyn Transport>, bool)> {
        let (connection, door) = (&self.place.connection, &self.door);
        socket.set_nodelay(true).ok()?;
        if !door.proxy_protocol && !door.h2c && door.tls.is_none() {
            return Some((Box::new(socket), false));
        }
        connection.received(socket.peek(&mut [0]).await.ok().filter(|&bytes| bytes > 0)?);
        if door.proxy_protocol {
            let source = if door.server.trusts(connection.peer()) {
                proxy_protocol::read(&mut socket).await
            } else {
                Err("it is not in trusted_proxies")
            };
            let source =
                source.inspect_err(|why| connection_refused(connection.peer(), why)).ok()?;
            source.into_iter().for_each(|source| connection.set_peer(source));
        }
        let established: (Box<dyn Transport>, bool) = if let Some(tls) = &door.tls {
            let stream = tls.accept(socket).await;
            let stream = stream
                .inspect_err(
                    |error| tracing::debug!(peer = %connection.peer(), "TLS failed: {error}"),
                )
                .ok()?;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            (Box::new(stream), is_http2)
        } else if door.h2c {
            // Reads only as far as the bytes match, so a short HTTP/1 request is not kept waiting.
            let mut first = Vec::with_capacity(H2_PREFACE.len());
            while first.len() < H2_PREFACE.len() && H2_PREFACE.starts_with(&first) {
                socket.read_buf(&mut first).await.ok().filter(|&bytes| bytes > 0)?;
            }
            let (is_http2, (reader, writer)) = (first.starts_with(H2_PREFACE), socket.into_split());
            (Box::new(tokio::io::join(Cursor::new(first).chain(reader), writer)), is_http2)
        } else {
            (Box::new(socket), false)
        };
        connection.established();
        Some(established)
    }

    async fn serve_http1(&self, mut stream: Stream) -> Option<()> {
        let mut settings: Option<HttpPersistentSettings> = None;
        loop {
            // Pingora's state for a request is large, so it is made only once a request has come.
            if self.place.connection.has_no_backlog() {
                stream.try_peek(&mut []).await.ok()?;
            }
            let served = {
                let mut session = ServerSession::new_http1(stream);
                if let Some(settings) = settings {
                    settings.apply_to_session(&mut session);
                } else {
                    session.set_pipelining_enabled(true);
                    // Unlimited, as far as Pingora goes: the watchdog keeps the time.
                    session.set_keepalive(Some(0));
                }
                self.proxy.process_new_http(session, &self.draining)
            };
            (stream, settings) = served.await?.consume();
        }
    }

    async fn serve_http2(&self, stream: Stream) -> Option<()> {
        let mut options = default_h2_options();
        options.max_header_list_size(self.door.server.max_header_size as u32);
        let mut h2 = handshake(stream, Some(options)).await.ok()?;
        let (digest, mut draining) = (Arc::default(), self.draining.clone());
        let (mut has_said_goodbye, mut malformed) = (false, 0);
        while malformed < MAX_MALFORMED_STREAMS {
            let accepted = tokio::select! {
                accepted = HttpSession::from_h2_conn(&mut h2, Arc::clone(&digest)) => Some(accepted.ok()??),
                _ = draining.wait_for(|&is_draining| is_draining), if !has_said_goodbye => None,
            };
            match accepted {
                Some(H2Accept::Session(stream)) => {
                    let (proxy, draining) = (self.proxy.clone(), self.draining.clone());
                    let serve = async move {
                        drop(
                            proxy
                                .process_new_http(ServerSession::new_http2(stream), &draining)
                                .await,
                        )
                    };
                    tokio::spawn(CONNECTION.scope(self.place.connection.clone(), serve));
                }
                Some(H2Accept::Rejected) => malformed += 1,
                None => {
                    h2.graceful_shutdown();
                    has_said_goodbye = true;
                }
            }
        }
        None
    }
}
