//! One request's client, as the pipeline sees it over HTTP/1 and HTTP/2 alike.

use std::task::{Context, Poll};
use std::time::Duration;

use evenkeel_policy::message::{Edits, Fields};
use evenkeel_policy::{Failure, Framing, Outcome};
use http::{HeaderMap, StatusCode};
use tokio::io::{AsyncRead, AsyncWrite};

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

    /// Takes a response's head, interim or final. The head has left once [`Self::send`] returns.
    fn queue_head(
        &mut self,
        start: ResponseStart<'_>,
        fields: &(impl Fields + ?Sized),
        edits: &impl Edits,
    ) -> Result<(), Failure>;

    /// Copies a piece of the body, to leave with the next [`Self::send`], if that is cheap. Returns whether
    /// it did; `send` must then be given an empty piece.
    fn queue_piece(&mut self, _piece: &[u8]) -> bool {
        false
    }

    /// Takes the trailers that follow all the body, if the protocol carries any. [`Self::send`] must still
    /// end the response.
    fn queue_trailers(&mut self, _trailers: HeaderMap) -> Result<(), Failure> {
        Ok(())
    }

    /// Sends what is queued, and then a piece of the response's body, which may be empty.
    async fn send(&mut self, piece: &[u8], is_last: bool, timer: &mut Timer)
    -> Result<(), Failure>;

    /// After a 101, relays bytes until both sides have finished, either breaks, or both are silent for
    /// `limit`. `early` is what the backend sent behind its 101. Only HTTP/1.1 ever gets one.
    async fn relay_tunnel(
        &mut self,
        _backend: impl AsyncRead + AsyncWrite + Unpin,
        _early: &[u8],
        _limit: Duration,
    ) -> Result<(), Failure> {
        Ok(())
    }

    /// Makes the next final response the last of its connection, unless that has other streams.
    fn close_after_response(&mut self) {}

    fn outcome(&self) -> Outcome;
}
