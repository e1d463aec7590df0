//! Sending a stored response.

use evenkeel_config::Address;
use evenkeel_policy::{Attempts, Failure, RequestState};

use super::exchange::Exchange;
use crate::batch::after_ready_tasks;
use crate::cache::Answer;
use crate::downstream::{Client, ResponseStart};

/// A client that reads nothing holds a copy of one piece.
const PIECE_BYTES: usize = 64 << 10;

/// Sends `answer` through the route's edits and stages, as if the backend at `origin` had just sent it.
pub async fn send_stored(
    exchange: &mut Exchange<'_, impl Client>,
    state: &RequestState,
    answer: &Answer<'_>,
    origin: Option<Address>,
    attempts: &mut Attempts,
) -> Result<(), Failure> {
    exchange.diversion = state.diversion(answer.status.as_u16(), &answer.fields()[..], attempts);
    if exchange.diversion.is_some() {
        return Ok(());
    }
    queue_head(exchange, state, answer, origin, attempts)?;
    attempts.release_backend();
    let mut rest = answer.body;
    loop {
        let piece;
        (piece, rest) = rest.split_at(rest.len().min(PIECE_BYTES));
        let filtered = exchange.filtered(piece, rest.is_empty());
        exchange.client.send(&filtered, rest.is_empty(), exchange.timer).await?;
        if rest.is_empty() {
            return Ok(());
        }
        // A large body that never has to wait must not keep the thread to itself.
        after_ready_tasks().await;
    }
}

fn queue_head(
    exchange: &mut Exchange<'_, impl Client>,
    state: &RequestState,
    answer: &Answer<'_>,
    origin: Option<Address>,
    attempts: &Attempts,
) -> Result<(), Failure> {
    let Answer { status, framing, body, .. } = *answer;
    let fields = &answer.fields()[..];
    let edits = state.stored_response_edits(status.as_u16(), fields, framing, origin, attempts);
    let (reason, date) = (answer.reason(), answer.date());
    let start = ResponseStart { status, reason, framing, is_last: body.is_empty(), date };
    exchange.queue_head(start, fields, &edits)
}
