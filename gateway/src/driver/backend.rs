//! What the pipeline asks of a driver.

use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use evenkeel_config::Address;
use evenkeel_policy::message::{Edits, Fields, RequestHead};
use evenkeel_policy::{Attempts, Failure, Framing};
use http::{HeaderMap, StatusCode, Version};
use httparse::Header;
use pingora_core::protocols::Stream;
use tokio::time::Instant;

use crate::wire::capitalized;

/// The head that a backend is to get, from which a driver makes its own form.
pub struct OutgoingHead<'a, F: ?Sized, E> {
    /// The method and the fields, before `edits`.
    pub request: &'a RequestHead<'a, F>,
    pub target: &'a [u8],
    pub edits: &'a E,
    /// Each attempt adds its backend's address as `Host`.
    pub lacks_host: bool,
    /// Each attempt puts its own number into `traceparent`.
    pub is_traced: bool,
    pub is_tunnel: bool,
}

impl<F: Fields + ?Sized, E: Edits> OutgoingHead<'_, F, E> {
    /// Gives `put` each field, as HTTP/1 spells it.
    #[inline]
    pub fn for_each_field(&self, mut put: impl FnMut(&str, &[u8])) {
        let is_from_http2 = self.request.version == Version::HTTP_2;
        self.edits.apply(
            self.request.fields,
            #[inline(always)]
            |name, value| {
                put(if is_from_http2 { capitalized(name) } else { name }, value);
            },
        );
    }
}

/// One request's way to its backends. Each attempt gets a [`BackendStream`] from it.
pub trait Driver {
    type Stream: BackendStream;

    /// Whether the driver lets the writes of many requests leave together by itself. If not, the pipeline lets the
    /// thread's other tasks run before an attempt's first write.
    const BATCHES_WRITES: bool = false;

    /// Puts `head` in place of the request's head, but keeps the framing of its body. Gives the bytes that now start
    /// an attempt, if the driver writes its head there.
    fn replace_head(
        &mut self,
        head: &OutgoingHead<'_, impl Fields + ?Sized, impl Edits>,
    ) -> Result<Option<Vec<u8>>, Failure>;

    /// Prepares for the present attempt of `attempts`, and gives an idle connection if it has one at hand.
    /// `bytes` are all that the attempt will write so far, and start with the head if the driver put it there.
    fn prepare_attempt(
        &mut self,
        address: Address,
        attempts: &Attempts,
        bytes: &mut Vec<u8>,
        now: Instant,
    ) -> Option<Self::Stream>;

    /// Gives a connection for an attempt that got no idle one, and says whether it was open already.
    async fn connect(
        &self,
        address: Address,
        attempts: &Attempts,
        has_body: bool,
    ) -> Result<(Self::Stream, bool), Failure>;
}

/// The head of a backend's response, interim or final.
pub struct ResponseHead<'a> {
    pub status: StatusCode,
    pub reason: &'a str,
    pub fields: &'a [Header<'a>],
    /// Whether a 101 would open a tunnel.
    pub may_switch: bool,
    /// Whether the response ends with this head. `None` if its framing says that.
    pub is_last: Option<bool>,
}

/// What follows a piece of a response's body.
pub enum PieceEnd {
    More,
    Last,
    Trailers(Box<HeaderMap>),
    /// The rest of the body breaks the protocol, in this way.
    Invalid(&'static str),
}

/// A backend's connection after its 101.
#[derive(Debug)]
pub struct Tunnel {
    pub stream: Stream,
    /// What the backend sent behind the 101.
    pub early: BytesMut,
}

/// One attempt's connection or stream. The pipeline times it, and dropping it ends the attempt.
pub trait BackendStream {
    /// How much longer than `timeouts.write` the pipeline waits for a blocked write. A driver that reads
    /// nothing while it writes gives the write up itself, and needs this time to find an early response.
    const WRITE_GRACE: Duration = Duration::ZERO;

    /// Writes some of the request, and returns how much; `None` if the backend takes no more. With
    /// `is_last`, the request ends behind `bytes`, which may then be empty.
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
        is_last: bool,
    ) -> Poll<Option<usize>>;

    /// After the whole response, is ready once the driver holds nothing of the request that is still unsent.
    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<()>;

    /// Is ready once there is more of the response to take. It reads at most `max_bytes` if it can.
    fn poll_receive(&mut self, cx: &mut Context<'_>, max_bytes: usize)
    -> Poll<Result<(), Failure>>;

    /// Calls `take` on the next head, if that has come whole. `take` gives the framing of a final head.
    fn take_head(
        &mut self,
        take: impl FnOnce(&ResponseHead<'_>) -> Result<Framing, Failure>,
    ) -> Result<Option<StatusCode>, Failure>;

    /// The next piece of the body that has come, which may be empty.
    fn take_piece(&mut self) -> (&[u8], PieceEnd);

    /// Frees the piece that was taken last.
    fn free_piece(&mut self);

    /// Keeps the connection for another request, if it is fit for that. Both messages have ended.
    fn release(self, attempts: &Attempts);

    /// Gives up the connection after a 101.
    fn into_tunnel(self) -> Option<Tunnel>;
}
