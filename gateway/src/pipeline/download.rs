//! A response's body on its way to the client. What the client cannot take yet may be held in a spool.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use evenkeel_policy::Failure;
use http::HeaderMap;
use tokio::time::Instant;

use super::buffer_room::BufferRoom;
use crate::buffers::{Direction, Spool};
use crate::downstream::Client;
use crate::timer::Timer;

/// A response is held only from this long after its client first fell behind. A quick client falls behind for
/// moments too, and over HTTP/2 with every piece, and most responses end before that is worth a copy.
const PATIENCE: Duration = Duration::from_millis(20);

/// The part of a response that has come from the backend, and has yet to be sent.
///
/// A piece goes straight to a client that has caught up, so holding delays nothing.
#[derive(Default)]
pub struct Download<'a> {
    /// `None` if no response may be held, as for a subrequest.
    room: Option<BufferRoom<'a>>,
    /// Whether the policy lets this response be held.
    pub may_hold: bool,
    /// The cache is collecting the response, which is then held so that no other request waits for this client.
    pub is_awaited: bool,
    /// The client has a piece that it has yet to flush.
    is_flushing: bool,
    has_overflowed: bool,
    holds_from: Option<Instant>,
    backlog: Option<Box<Spool>>,
    /// The response ends behind the backlog, with these trailers if it has any.
    is_end_held: bool,
    trailers: Option<Box<HeaderMap>>,
}

impl<'a> Download<'a> {
    pub fn new(room: BufferRoom<'a>) -> Self {
        Self { room: Some(room), ..Self::default() }
    }

    /// Whether the client has been sent all that has come.
    #[inline]
    pub fn is_caught_up(&self) -> bool {
        !self.is_flushing
            && !self.is_end_held
            && !self.backlog.as_ref().is_some_and(|backlog| backlog.has_unread())
    }

    /// Takes the next piece. Unless it is the first, [`Self::poll_room`] must have been ready.
    #[inline]
    pub fn put(
        &mut self,
        client: &mut impl Client,
        piece: &[u8],
        is_last: bool,
    ) -> Result<(), Failure> {
        let is_behind = !self.is_caught_up();
        if let Some(backlog) = self.backlog.as_mut().filter(|_| is_behind) {
            backlog.end().extend_from_slice(piece);
            self.is_end_held = is_last;
            return Ok(());
        }
        self.is_flushing = true;
        client.queue_piece(piece, is_last)
    }

    /// Ends the response with trailers.
    pub fn put_trailers(&mut self, trailers: Box<HeaderMap>) {
        self.trailers = Some(trailers);
        self.is_end_held = true;
    }

    /// Sends all that the client takes, and is ready once the client has caught up.
    #[inline]
    pub fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut impl Client,
        timer: &mut Timer,
    ) -> Poll<Result<(), Failure>> {
        loop {
            if self.is_flushing {
                ready!(client.poll_flush(cx, timer))?;
                self.is_flushing = false;
            }
            if self.is_caught_up() {
                return Poll::Ready(Ok(()));
            }
            ready!(self.poll_queue_held(cx, client))?;
            self.is_flushing = true;
        }
    }

    fn poll_queue_held(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut impl Client,
    ) -> Poll<Result<(), Failure>> {
        if let Some(backlog) = self.backlog.as_mut().filter(|backlog| backlog.has_unread()) {
            let piece = ready!(backlog.poll_read(cx))?;
            return Poll::Ready(client.queue_piece(&piece, false));
        }
        self.is_end_held = false;
        if let Some(trailers) = self.trailers.take() {
            client.queue_trailers(*trailers)?;
        }
        Poll::Ready(client.queue_piece(&[], true))
    }

    /// Sends all that the client takes, and is ready if another piece may be [put](Self::put).
    #[inline]
    pub fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut impl Client,
        timer: &mut Timer,
    ) -> Poll<Result<(), Failure>> {
        if self.poll_send(cx, client, timer)?.is_ready() {
            return Poll::Ready(Ok(()));
        }
        self.poll_backlog_room(cx, timer)
    }

    /// Where there is no room, only the client's progress wakes the task, and the response is streamed.
    fn poll_backlog_room(
        &mut self,
        cx: &mut Context<'_>,
        timer: &mut Timer,
    ) -> Poll<Result<(), Failure>> {
        let Some(room) = self.room.filter(|_| self.may_hold || self.is_awaited) else {
            return Poll::Pending;
        };
        if self.backlog.is_none() {
            let now = Instant::now();
            let start = *self.holds_from.get_or_insert(now + PATIENCE);
            if now < start {
                if timer.poll_until(cx, start).is_ready() {
                    // The timer also serves the client's write timeout, for which the next poll sets it again.
                    cx.waker().wake_by_ref();
                }
                return Poll::Pending;
            }
        }
        let backlog = self.backlog.get_or_insert_with(|| room.new_spool(Direction::Response));
        if ready!(backlog.poll_room(cx))? {
            return Poll::Ready(Ok(()));
        }
        if !std::mem::replace(&mut self.has_overflowed, true) {
            room.count_overflow(Direction::Response);
        }
        Poll::Pending
    }
}
