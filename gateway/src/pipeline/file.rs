//! Sending a file.

use evenkeel_policy::message::Fields;
use evenkeel_policy::{Failure, FailureKind, Reply, RequestState};
use http_body_util::BodyExt;

use super::exchange::Exchange;
use super::reply::{NO_FIELDS, own_start};
use super::services::FileBody;
use crate::downstream::Client;

pub async fn send_file(
    exchange: &mut Exchange<'_, impl Client>,
    state: &RequestState,
    reply: &Reply,
    body: &mut FileBody,
) -> Result<(), Failure> {
    let declared = reply.content_length().filter(|_| !state.is_head() && reply.status != 304);
    let mut left = declared.unwrap_or(0);
    exchange.queue_head(own_start(reply.status, left), NO_FIELDS, &state.reply_fields(reply))?;
    loop {
        let frame = if left > 0 { body.frame().await } else { None };
        let frame =
            frame.transpose().map_err(|error| Failure::io(FailureKind::Internal, &error))?;
        let mut piece = match frame {
            Some(frame) => frame.into_data().unwrap_or_default(),
            None if left == 0 => Default::default(),
            None => return Err(Failure::new(FailureKind::Internal, "the file has become shorter")),
        };
        // A file that has grown must not spill into the next response.
        piece.truncate(left.try_into().unwrap_or(usize::MAX));
        left -= piece.len() as u64;
        let piece = exchange.filtered(&piece, left == 0);
        exchange.client.send(&piece, left == 0, exchange.timer).await?;
        if left == 0 {
            return Ok(());
        }
    }
}
