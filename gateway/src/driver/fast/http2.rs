//! The fast path to HTTP/2 backends, on the `h2` crate's client.

mod request;
mod response;

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use evenkeel_config::Address;
use evenkeel_policy::message::{Edits, Fields};
use evenkeel_policy::{Attempts, Failure, FailureKind, Framing};
use h2::SendStream;
use http::StatusCode;
use http::uri::Scheme;
use tokio::time::Instant;

use self::response::Response;
use super::head::WireHead;
use crate::driver::backend::{BackendStream, Driver, OutgoingHead, PieceEnd, ResponseHead, Tunnel};
use crate::upstream::failures::http2_failure;
use crate::upstream::{
    ConnectionSettings, MAX_SHARED_UPLOAD_BYTES, MultiplexedConnections, Sharing, StreamSlot,
};

/// The fast path to an HTTP/2 pool, for one request.
pub struct Http2Driver<'a> {
    connections: &'a MultiplexedConnections,
    head: &'a mut WireHead,
    /// Which connections the present attempt may use.
    sharing: Sharing,
}

/// One attempt's stream. Dropped before both messages have ended, it is reset, and its connection goes on.
pub struct Http2BackendStream {
    /// `None` until the request's head has been sent.
    upload: Option<SendStream<Bytes>>,
    response: Response,
    slot: StreamSlot,
    is_secure: bool,
}

impl<'a> Http2Driver<'a> {
    pub fn new(connections: &'a MultiplexedConnections, head: &'a mut WireHead) -> Self {
        Self { connections, head, sharing: Sharing::Private }
    }
}

/// Which connections may carry the present attempt of the request whose head starts `bytes`.
#[inline]
fn sharing(attempts: &Attempts, bytes: &[u8]) -> Sharing {
    let is_large = request::content_length(bytes).is_some_and(|own| own > MAX_SHARED_UPLOAD_BYTES);
    // One GOAWAY can send many requests back at once, and they should not open a connection each. But only a
    // connection's first stream is safe from the next GOAWAY, so the last attempt is such a stream.
    let may_share_new_connection =
        || attempts.keeps_alive() && attempts.count() < attempts.max_attempts();
    match (attempts.may_reuse_connection(), is_large) {
        (true, false) => Sharing::Shared,
        (true, true) => Sharing::Exclusive,
        (false, false) if may_share_new_connection() => Sharing::Fresh,
        (false, _) => Sharing::Private,
    }
}

impl Driver for Http2Driver<'_> {
    type Stream = Http2BackendStream;

    const BATCHES_WRITES: bool = true;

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
    ) -> Option<Http2BackendStream> {
        self.head.update(bytes, address, attempts.count());
        self.sharing = sharing(attempts, bytes);
        let settings = ConnectionSettings::of(&attempts.timeouts());
        let slot = self.connections.take(address, &attempts.config, settings, self.sharing, now)?;
        Some(Http2BackendStream::new(slot, attempts))
    }

    async fn connect(
        &self,
        address: Address,
        attempts: &Attempts,
        _: bool,
    ) -> Result<(Http2BackendStream, bool), Failure> {
        let settings = ConnectionSettings::of(&attempts.timeouts());
        let (slot, is_reused) =
            self.connections.connect(address, attempts, settings, self.sharing).await?;
        Ok((Http2BackendStream::new(slot, attempts), is_reused))
    }
}

impl Http2BackendStream {
    fn new(slot: StreamSlot, attempts: &Attempts) -> Self {
        let is_secure = attempts.config.tls.is_some();
        Self { upload: None, response: Response::Unasked, slot, is_secure }
    }

    /// Opens the stream with the head that starts `bytes`, and returns that head's length.
    fn send_head(&mut self, bytes: &[u8], is_last: bool) -> Result<usize, Failure> {
        let scheme = if self.is_secure { Scheme::HTTPS } else { Scheme::HTTP };
        let (request, length) = request::from_wire(bytes, scheme).ok_or(Failure::new(
            FailureKind::ClientInvalid,
            "HTTP/2 cannot carry the request's target or headers",
        ))?;
        let mut sender = self.slot.sender().ok_or(Failure::closed(FailureKind::NeverBegun))?;
        let (response, upload) = sender
            .send_request(request, is_last && length == bytes.len())
            .map_err(http2_failure)?;
        (self.response, self.upload) = (Response::Awaited(response), Some(upload));
        Ok(length)
    }
}

/// Sends as much of `bytes` as the backend's window allows, and returns how much; `None` if the stream has closed.
fn poll_send(
    cx: &mut Context<'_>,
    upload: &mut SendStream<Bytes>,
    bytes: &[u8],
    is_last: bool,
) -> Poll<Option<usize>> {
    upload.reserve_capacity(bytes.len());
    while upload.capacity() == 0 && !bytes.is_empty() {
        if !matches!(ready!(upload.poll_capacity(cx)), Some(Ok(_))) {
            return Poll::Ready(None);
        }
    }
    let count = upload.capacity().min(bytes.len());
    let piece = Bytes::copy_from_slice(&bytes[..count]);
    Poll::Ready(upload.send_data(piece, is_last && count == bytes.len()).ok().map(|()| count))
}

impl BackendStream for Http2BackendStream {
    #[inline]
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
        is_last: bool,
    ) -> Poll<Option<usize>> {
        let Some(upload) = &mut self.upload else {
            let sent = self.send_head(bytes, is_last);
            return Poll::Ready(sent.map_err(|own| self.response = Response::Failed(own)).ok());
        };
        let sent = poll_send(cx, upload, bytes, is_last);
        self.slot.set_upload_waiting(sent.is_pending());
        sent
    }

    /// The connection's task sends what is queued, even after the stream has been dropped.
    fn poll_finish(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    #[inline]
    fn poll_receive(&mut self, cx: &mut Context<'_>, _: usize) -> Poll<Result<(), Failure>> {
        self.response.poll_receive(cx)
    }

    #[inline]
    fn take_head(
        &mut self,
        take: impl FnOnce(&ResponseHead<'_>) -> Result<Framing, Failure>,
    ) -> Result<Option<StatusCode>, Failure> {
        self.response.take_head(take)
    }

    #[inline]
    fn take_piece(&mut self) -> (&[u8], PieceEnd) {
        self.response.take_piece()
    }

    #[inline]
    fn free_piece(&mut self) {
        self.response.free_piece();
    }

    /// The connection is kept however its streams end.
    fn release(self, _: &Attempts) {}

    fn into_tunnel(self) -> Option<Tunnel> {
        None
    }
}
