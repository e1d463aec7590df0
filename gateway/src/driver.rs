//! The drivers move a request's bytes. Every decision about it is the policy's.
//!
//! Each request is offered to the fast path first. What that declines goes, untouched, to Pingora.

mod fast;
mod pingora;

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, ready};

use bytes::BytesMut;
use pingora_core::protocols::http::v2::server::{
    H2Accept, HttpSession, default_h2_options, handshake,
};
use tokio::io::{AsyncRead, ReadBuf};

use crate::downstream::{ClientSocket, Connection};
use crate::policy::{Peer, Policy};
use crate::telemetry::Fallback;
use crate::upstream::IdleConnections;
use fast::{FastDriver, Offer, Request, Timer};
use pingora::{ClientStream, PingoraDriver};

/// The most that one read of a head takes: a TLS record's worth.
const HEAD_READ_BYTES: usize = 16 << 10;
const MAX_MALFORMED_STREAMS: u32 = 100;

pub struct Drivers {
    policy: Arc<Policy>,
    fast: FastDriver,
    pingora: PingoraDriver,
}

/// What the streams of one HTTP/2 connection share.
struct Http2Client {
    drivers: Arc<Drivers>,
    connection: Arc<Connection>,
    peer: Peer,
}

impl Drivers {
    pub fn new(policy: Policy, idle_connections: Arc<IdleConnections>) -> Self {
        let policy = Arc::new(policy);
        let pingora = PingoraDriver::new(policy.clone(), idle_connections.clone());
        Self { fast: FastDriver { policy: policy.clone(), idle_connections }, policy, pingora }
    }

    /// Serves requests until the connection ends. `input` is what has been read already.
    pub async fn serve_http1(
        &self,
        mut socket: ClientSocket,
        mut input: BytesMut,
        peer: &Peer,
        max_head_bytes: usize,
    ) -> Option<()> {
        let mut timer = Timer::default();
        loop {
            let reason = match self.fast.offer_http1(&mut input, socket.connection(), peer) {
                Offer::Taken(request) => {
                    self.fast.serve_http1(request, &mut socket, &mut input, &mut timer).await?;
                    continue;
                }
                Offer::Incomplete if input.len() <= max_head_bytes => {
                    read_more(&mut socket, &mut input).await?;
                    continue;
                }
                Offer::Incomplete => Fallback::Headers,
                Offer::Declined(reason) => reason,
            };
            self.policy.telemetry.drivers.count_fallback(reason);
            socket.connection().head_has_begun();
            // Boxed, so that an idle connection does not carry Pingora's state for a request.
            (socket, input) =
                Box::pin(self.pingora.serve_http1(socket, input, peer, max_head_bytes)).await?;
        }
    }

    /// Serves streams until the connection ends. `early` is what has been read already.
    pub async fn serve_http2(
        self: &Arc<Self>,
        socket: ClientSocket,
        early: BytesMut,
        peer: Peer,
        max_head_bytes: usize,
    ) -> Option<()> {
        let connection = socket.connection().clone();
        let client = Arc::new(Http2Client { drivers: self.clone(), connection, peer });
        let mut options = default_h2_options();
        options.max_header_list_size(max_head_bytes as u32);
        let mut h2 = handshake(ClientStream::for_http2(socket, early), Some(options)).await.ok()?;
        let (digest, mut drain) = (Arc::default(), pin!(client.connection.until_draining()));
        let (mut has_said_goodbye, mut malformed) = (false, 0);
        while malformed < MAX_MALFORMED_STREAMS {
            let accepted = tokio::select! {
                biased;
                () = &mut drain, if !has_said_goodbye => None,
                accepted = HttpSession::from_h2_conn(&mut h2, Arc::clone(&digest)) => Some(accepted.ok()??),
            };
            match accepted {
                Some(H2Accept::Session(stream)) => {
                    // Here, while the head is still in the cache.
                    let offered = self.fast.offer_stream(&stream, &client.connection, &client.peer);
                    tokio::spawn(client.clone().serve_stream(Box::new(stream), offered));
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

impl Http2Client {
    async fn serve_stream(
        self: Arc<Self>,
        mut stream: Box<HttpSession>,
        offered: Result<Box<Request>, Fallback>,
    ) {
        let Self { drivers, connection, peer } = &*self;
        match offered {
            Ok(request) => drivers.fast.serve_stream(request, &mut stream, connection).await,
            Err(reason) => {
                drivers.policy.telemetry.drivers.count_fallback(reason);
                Box::pin(drivers.pingora.serve_stream(*stream, connection, peer)).await;
            }
        }
    }
}

/// Waits for more of a head, with no buffer on the heap but what has come so far. `None` if the
/// connection has ended.
async fn read_more(socket: &mut ClientSocket, input: &mut BytesMut) -> Option<()> {
    if input.is_empty() {
        *input = BytesMut::new();
    } else {
        socket.connection().head_has_begun();
    }
    poll_fn(|cx| {
        let mut space = [MaybeUninit::uninit(); HEAD_READ_BYTES];
        let mut buffer = ReadBuf::uninit(&mut space);
        let read = ready!(Pin::new(&mut *socket).poll_read(cx, &mut buffer));
        input.extend_from_slice(buffer.filled());
        Poll::Ready(read.ok().filter(|()| !buffer.filled().is_empty()))
    })
    .await
}
