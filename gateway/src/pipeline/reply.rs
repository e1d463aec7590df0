//! Sending an answer of the gateway's own.

use evenkeel_policy::message::{NoEdits, OwnedFields};
use evenkeel_policy::{Failure, Framing, Reply, RequestState};
use http::StatusCode;

use super::exchange::Exchange;
use crate::downstream::{Client, ResponseStart};
use crate::timer::Timer;

pub const NO_FIELDS: &OwnedFields = &OwnedFields::new();

/// The start of an answer of the gateway's own, whose body has this many bytes.
pub fn own_start(status: StatusCode, length: u64) -> ResponseStart<'static> {
    let reason = status.canonical_reason().unwrap_or_default();
    ResponseStart {
        status,
        reason,
        framing: Framing::Length(length),
        is_last: length == 0,
        date: None,
    }
}

pub async fn send_continue(exchange: &mut Exchange<'_, impl Client>) -> Result<(), Failure> {
    exchange.client.queue_head(own_start(StatusCode::CONTINUE, 0), NO_FIELDS, &NoEdits)?;
    exchange.client.send(&[], false, exchange.timer).await
}

/// Sends a refusal, a redirect, a page or a gRPC status. These pass no stage.
pub async fn send_reply(
    client: &mut impl Client,
    state: &RequestState,
    reply: &Reply,
    timer: &mut Timer,
) -> Result<(), Failure> {
    if reply.closes() {
        return Err(Failure::DROPPED);
    }
    if client.outcome().status.is_some()
        && let Some(trailers) = reply.grpc_trailers()
    {
        return client.queue_trailers(trailers);
    }
    let body = if state.is_head() { &[][..] } else { &reply.body };
    client.queue_head(
        own_start(reply.status_to_send(), body.len() as u64),
        NO_FIELDS,
        &state.reply_fields(reply),
    )?;
    client.send(body, true, timer).await
}
