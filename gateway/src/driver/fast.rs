//! The fast path: ordinary requests to HTTP/1 backends, from and into byte buffers. Its driver for HTTP/2
//! backends is in `http2`.
//!
//! It is chosen from the request's head and pool, before any attempt. There is no later handover to Pingora,
//! so it must handle every response that a backend may give.

mod buffer;
mod head;
mod http2;

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use evenkeel_config::Address;
use evenkeel_policy::message::{Edits, Fields};
use evenkeel_policy::{Attempts, Failure, FailureKind, Framing};
use http::StatusCode;
use tokio::io::AsyncWrite;
use tokio::time::Instant;

use self::buffer::Buffer;
pub use self::head::WireHead;
pub use self::http2::Http2Driver;
use super::backend::{BackendStream, Driver, OutgoingHead, PieceEnd, ResponseHead, Tunnel};
use crate::upstream::failures::failure;
use crate::upstream::{self, BackendConnection, ConnectionKey, IdleConnections, Transport};
use crate::wire::response::{self, BodyDecoder, Head, InvalidHead};

/// The fast path, for one request.
pub struct FastDriver<'a> {
    pub idle: &'a IdleConnections,
    pub head: &'a mut WireHead,
}

/// One attempt's use of a connection.
pub struct FastStream<'a> {
    idle: &'a IdleConnections,
    key: ConnectionKey,
    connection: BackendConnection,
    /// How many bytes TLS has taken but not sent yet. The pipeline learns of them once they have left.
    unflushed: usize,
    buffer: Buffer,
    /// The decoder of the response's body, once the final head has come.
    body: Option<BodyDecoder>,
    /// How many bytes of the buffer the piece that was taken last came from.
    taken: usize,
    keeps_alive: bool,
}

impl<'a> FastDriver<'a> {
    fn backend(&self, key: ConnectionKey, connection: BackendConnection) -> FastStream<'a> {
        FastStream {
            idle: self.idle,
            key,
            connection,
            unflushed: 0,
            buffer: Buffer::default(),
            body: None,
            taken: 0,
            keeps_alive: false,
        }
    }
}

impl<'a> Driver for FastDriver<'a> {
    type Stream = FastStream<'a>;

    fn replace_head(
        &mut self,
        head: &OutgoingHead<'_, impl Fields + ?Sized, impl Edits>,
    ) -> Result<Option<Vec<u8>>, Failure> {
        let (head, bytes) = WireHead::write(head);
        *self.head = head;
        Ok(Some(bytes))
    }

    #[inline]
    fn prepare_attempt(
        &mut self,
        address: Address,
        attempts: &Attempts,
        bytes: &mut Vec<u8>,
        now: Instant,
    ) -> Option<FastStream<'a>> {
        self.head.update(bytes, address, attempts.count());
        let key = ConnectionKey::new(address, attempts.config.tls.as_ref());
        let connection = attempts.may_reuse_connection().then(|| self.idle.take(key, now))??;
        Some(self.backend(key, connection))
    }

    async fn connect(
        &self,
        address: Address,
        attempts: &Attempts,
        _: bool,
    ) -> Result<(FastStream<'a>, bool), Failure> {
        let transport = Transport::of_attempt(attempts);
        let key = ConnectionKey::new(address, transport.tls);
        match upstream::connect(address, transport, attempts.timeouts().connect).await {
            Ok(connection) => Ok((self.backend(key, connection), false)),
            Err(error) => Err(failure(&error.into_up())),
        }
    }
}

impl BackendStream for FastStream<'_> {
    #[inline]
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8], _: bool) -> Poll<Option<usize>> {
        if bytes.is_empty() {
            return Poll::Ready(Some(0));
        }
        if self.unflushed == 0 {
            match ready!(Pin::new(&mut self.connection).poll_write(cx, bytes)) {
                Ok(0) | Err(_) => return Poll::Ready(None),
                Ok(count) if self.connection.needs_flush() => self.unflushed = count,
                Ok(count) => return Poll::Ready(Some(count)),
            }
        }
        // Until the flush ends, the pipeline offers the same bytes again, and times the wait as a write.
        let flushed = ready!(Pin::new(&mut self.connection).poll_flush(cx));
        let count = std::mem::take(&mut self.unflushed);
        Poll::Ready(flushed.is_ok().then_some(count))
    }

    fn poll_finish(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    #[inline]
    fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        max_bytes: usize,
    ) -> Poll<Result<(), Failure>> {
        Poll::Ready(match ready!(self.buffer.poll_fill(cx, &mut self.connection, max_bytes)) {
            Ok(0) if !self.body.as_mut().is_some_and(BodyDecoder::ends_on_close) => {
                Err(Failure::closed(FailureKind::Closed))
            }
            Ok(_) => Ok(()),
            Err(error) => Err(Failure::io(FailureKind::Closed, &error)),
        })
    }

    #[inline]
    fn take_head(
        &mut self,
        take: impl FnOnce(&ResponseHead<'_>) -> Result<Framing, Failure>,
    ) -> Result<Option<StatusCode>, Failure> {
        let parsed = response::with_head(self.buffer.unread(), |head| {
            let Head { status, reason, fields, .. } = *head;
            let framing =
                take(&ResponseHead { status, reason, fields, may_switch: false, is_last: None })?;
            if !status.is_informational() {
                self.body = Some(BodyDecoder::new(framing));
                self.keeps_alive = head.keeps_alive();
            }
            Ok(status)
        });
        let Some((taken, length)) = parsed.map_err(|InvalidHead| Failure::INVALID_HEAD)? else {
            return Ok(None);
        };
        self.buffer.consume(length);
        taken.map(Some)
    }

    #[inline]
    fn take_piece(&mut self) -> (&[u8], PieceEnd) {
        let Some(body) = &mut self.body else { return (&[], PieceEnd::More) };
        let decoded = body.decode(self.buffer.unread());
        self.taken = decoded.consumed;
        let end = if body.is_done() { PieceEnd::Last } else { PieceEnd::More };
        (&self.buffer.unread()[..decoded.data], decoded.fault.map_or(end, PieceEnd::Invalid))
    }

    #[inline]
    fn free_piece(&mut self) {
        self.buffer.consume(std::mem::take(&mut self.taken));
    }

    /// The response must have ended exactly where it said, with nothing behind it.
    #[inline]
    fn release(mut self, attempts: &Attempts) {
        let is_exact =
            self.body.is_some_and(|body| body.is_exact()) && self.buffer.unread().is_empty();
        if is_exact && self.keeps_alive && attempts.keeps_alive() {
            let expires = Instant::now() + attempts.config.timeouts.upstream_idle;
            self.idle.keep(self.key, self.connection, expires);
        }
    }

    fn into_tunnel(self) -> Option<Tunnel> {
        None
    }
}
