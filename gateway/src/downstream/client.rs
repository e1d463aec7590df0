//! One request's client, as the pipeline sees it over HTTP/1 and HTTP/2 alike.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use evenkeel_policy::message::{Edits, Fields};
use evenkeel_policy::{Failure, Framing, Outcome, Slot};
use http::{HeaderMap, StatusCode};

use super::tunnel::TunnelEnd;
use crate::batch::after_ready_tasks;
use crate::timer::Timer;

/// A response's status line, and how its body ends.
#[derive(Clone, Copy)]
pub struct ResponseStart<'a> {
    pub status: StatusCode,
    pub reason: &'a str,
    /// How the body came. A client frames one of unknown length as its own protocol needs.
    pub framing: Framing,
    /// Neither a body nor trailers follow.
    pub is_last: bool,
    /// The `Date` of a stored response. Any other response is dated now.
    pub date: Option<&'a [u8]>,
}

/// The source of a request's body, and the receiver of its response. Besides the two protocols, a
/// subrequest implements it in memory.
pub trait Client {
    /// The most of a response to read from the backend at once.
    const MAX_PIECE_BYTES: usize;

    /// Whether all of the request's body has been taken.
    fn is_body_done(&self) -> bool;

    /// Appends more of an unfinished body, without its framing.
    fn poll_body(&mut self, cx: &mut Context<'_>, into: &mut Vec<u8>) -> Poll<Result<(), Failure>>;

    /// Is ready if the client has left. Poll it in every wait that is not for the client itself.
    fn poll_disconnect(&mut self, cx: &mut Context<'_>) -> Poll<Failure>;

    /// How long a wait for a piece of the body may take, where the protocol has such a limit.
    fn read_timeout(&self) -> Option<Duration> {
        None
    }

    /// Takes a response's head, interim or final. The head leaves with the next piece.
    fn queue_head(
        &mut self,
        start: ResponseStart<'_>,
        fields: &(impl Fields + ?Sized),
        edits: &impl Edits,
    ) -> Result<(), Failure>;

    /// Takes a piece of the response's body, which may be empty, without waiting. What the client cannot be sent
    /// at once is copied. The piece before it must have been [flushed](Self::poll_flush).
    fn queue_piece(&mut self, piece: &[u8], is_last: bool) -> Result<(), Failure>;

    /// Takes the trailers that follow all the body, if the protocol carries any. A last piece must still
    /// end the response.
    fn queue_trailers(&mut self, _trailers: HeaderMap) -> Result<(), Failure> {
        Ok(())
    }

    /// Whether the next flush makes a system call, and so is best made [in a batch](after_ready_tasks).
    fn flushes_to_socket(&self) -> bool {
        false
    }

    /// Is ready once all that is queued has been sent. It fails if the client takes nothing for its `write` timeout.
    fn poll_flush(&mut self, cx: &mut Context<'_>, timer: &mut Timer) -> Poll<Result<(), Failure>>;

    /// Sends what is queued, and then a piece of the response's body, which may be empty.
    async fn send(
        &mut self,
        piece: &[u8],
        is_last: bool,
        timer: &mut Timer,
    ) -> Result<(), Failure> {
        self.queue_piece(piece, is_last)?;
        if self.flushes_to_socket() {
            after_ready_tasks().await;
        }
        poll_fn(|cx| self.poll_flush(cx, timer)).await
    }

    /// After a 101, relays bytes until both sides have finished, either breaks, or both are silent for
    /// `limit`. `early` is what the backend sent behind its 101. Only HTTP/1.1 ever gets one.
    async fn relay_tunnel(
        &mut self,
        _backend: &mut impl TunnelEnd,
        _early: &[u8],
        _limit: Duration,
    ) -> Result<(), Failure> {
        Ok(())
    }

    /// Holds the request's slots of concurrency limits, at the longest until this is dropped. Once the request has all
    /// come, they are freed before the response's last bytes leave: a client that has those may send its next request
    /// at once, to another thread.
    fn hold_slots(&mut self, _slots: Vec<Slot>) {}

    /// Makes the next final response the last of its connection, unless that has other streams.
    fn close_after_response(&mut self) {}

    fn outcome(&self) -> Outcome;
}
