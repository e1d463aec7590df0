//! What the relay needs of a client, over HTTP/1.1 or HTTP/2.

use std::task::{Context, Poll};
use std::time::Duration;

use evenkeel_policy::message::Edits;
use evenkeel_policy::{Failure, Framing, Outcome};
use http::StatusCode;

use crate::timer::Timer;

#[derive(Clone, Copy)]
pub struct StatusLine<'a> {
    pub status: StatusCode,
    pub reason: &'a str,
}

pub trait Client {
    /// The most of a response to read from the backend at once.
    const MAX_PIECE_BYTES: usize;

    fn is_body_done(&self) -> bool;

    /// Appends more of an unfinished body.
    fn poll_body(&mut self, cx: &mut Context<'_>, into: &mut Vec<u8>) -> Poll<Result<(), Failure>>;

    /// Is ready if the client has left. Poll it in every wait that is not for the client itself.
    fn poll_disconnect(&mut self, cx: &mut Context<'_>) -> Poll<Failure>;

    /// How long a wait for a part of the body may take, where the protocol has such a limit.
    fn read_timeout(&self) -> Option<Duration>;

    /// Takes a response's head, interim or final. It has left once [`Self::send`] returns.
    fn queue_head(
        &mut self,
        line: StatusLine<'_>,
        fields: &[httparse::Header<'_>],
        edits: &impl Edits,
        framing: Framing,
    ) -> Result<(), Failure>;

    /// Takes a copy of a piece of the body, to leave with the next [`Self::send`], if that is cheap.
    /// Once it has, that call must have an empty piece.
    fn queue_piece(&mut self, piece: &[u8]) -> bool;

    /// Sends a piece of the response's body, which may be empty.
    async fn send(&mut self, piece: &[u8], is_last: bool, timer: &mut Timer)
    -> Result<(), Failure>;

    fn close_after_response(&mut self);

    fn outcome(&self) -> Outcome;
}
