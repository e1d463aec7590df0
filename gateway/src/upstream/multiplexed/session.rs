//! The `h2` crate's client on one socket: its handshake, its settings and its PINGs.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use evenkeel_config::Address;
use evenkeel_policy::{Failure, FailureKind};
use h2::client::{Builder, SendRequest};
use h2::{Ping, PingPong};
use tokio::time::{sleep, timeout};

use crate::upstream::connection::{BackendConnection, connect};
use crate::upstream::failures::{failure, http2_failure, http2_not_agreed};
use crate::upstream::transport::{CONNECTION_WINDOW, STREAM_WINDOW, Transport};

/// Larger frames than the default make fewer writes to a client for a large body.
const MAX_FRAME_BYTES: u32 = 64 << 10;
/// What `h2` may queue for each upload. Its default is 400 KiB.
const SEND_BUFFER_BYTES: usize = 128 << 10;
/// The limit that `h2` reports until the backend's SETTINGS have come. They make it a `u32`, or `usize::MAX`.
const UNKNOWN_STREAM_LIMIT: usize = usize::MAX - 1;
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// An open socket that speaks HTTP/2. Dropping it fails its streams.
pub struct Session(Box<h2::client::Connection<BackendConnection>>);

impl Session {
    /// Connects, and sends the preface. It does not wait for the backend's own.
    pub async fn open(
        backend: Address,
        transport: Transport<'_>,
        connect_timeout: Duration,
    ) -> Result<(Self, SendRequest<Bytes>), Failure> {
        let connected = connect(backend, transport, connect_timeout).await;
        let socket = connected.map_err(|error| failure(&error.into_up()))?;
        if !socket.allows_http2() {
            return Err(failure(&http2_not_agreed()));
        }
        let handshake = Builder::new()
            .enable_push(false)
            .initial_max_send_streams(UNKNOWN_STREAM_LIMIT)
            .max_frame_size(MAX_FRAME_BYTES)
            .max_send_buffer_size(SEND_BUFFER_BYTES)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake(socket);
        let (sender, h2) = handshake.await.map_err(http2_failure)?;
        Ok((Self(Box::new(h2)), sender))
    }

    /// Reads and writes all that it can. Is ready once the connection has ended, and gives the cause.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        let ended = Pin::new(&mut *self.0).poll(cx);
        ended.map(|ended| {
            ended.map_or_else(http2_failure, |()| Failure::closed(FailureKind::Closed))
        })
    }

    /// The backend's MAX_CONCURRENT_STREAMS. `None` until its SETTINGS have come.
    pub fn stream_limit(&self) -> Option<usize> {
        Some(self.0.max_concurrent_send_streams()).filter(|&limit| limit != UNKNOWN_STREAM_LIMIT)
    }

    /// `None` after the first call.
    pub fn pings(&mut self) -> Option<PingPong> {
        self.0.ping_pong()
    }

    /// Closes the socket now. If no sender is left, a GOAWAY goes first where that needs no wait.
    pub fn close(mut self) {
        let _ = self.poll(&mut Context::from_waker(Waker::noop()));
    }
}

/// Sends a PING after each `interval`, until one gets no answer in time.
pub async fn until_unanswered_ping(pings: Option<PingPong>, interval: Duration) -> Failure {
    let Some(mut pings) = pings else { return std::future::pending().await };
    loop {
        sleep(interval).await;
        if !matches!(timeout(PING_TIMEOUT, pings.ping(Ping::opaque())).await, Ok(Ok(_))) {
            return Failure::new(FailureKind::Closed, "no answer to a PING");
        }
    }
}
