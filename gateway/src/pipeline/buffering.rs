//! Reading a request's body before a backend is chosen.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use evenkeel_policy::{BodyWait, Failure, RequestState};
use tokio::time::Instant;

use super::buffer_room::BufferRoom;
use super::exchange::Exchange;
use crate::buffers::{Direction, Spool};
use crate::downstream::Client;
use crate::timer::Timer;

/// A body of unknown length that is silent for this long is taken for a stream.
const PAUSE: Duration = Duration::from_secs(1);

/// Reads the request's body into `spool`, until it ends, finds no room, or pauses where `wait` allows that.
/// `read_timeout` limits each wait for the client.
pub async fn fill_spool(
    exchange: &mut Exchange<'_, impl Client>,
    spool: &mut Spool,
    room: BufferRoom<'_>,
    wait: BodyWait,
    read_timeout: Duration,
) -> Result<(), Failure> {
    let (limit, after_limit) = match wait {
        BodyWait::UntilPause if PAUSE < read_timeout => (PAUSE, Ok(())),
        _ => (read_timeout, Err(Failure::CLIENT_READ_TIMEOUT)),
    };
    let mut waiting_since = None;
    poll_fn(|cx| {
        while !exchange.client.is_body_done() {
            match spool.poll_room(cx)? {
                Poll::Pending => return exchange.client.poll_disconnect(cx).map(Err),
                Poll::Ready(false) => {
                    room.count_overflow(Direction::Request);
                    break;
                }
                Poll::Ready(true) => {}
            }
            if exchange.poll_body(cx, spool.end())?.is_pending() {
                let deadline = *waiting_since.get_or_insert_with(Instant::now) + limit;
                return exchange.timer.poll_until(cx, deadline).map(|()| after_limit.clone());
            }
            waiting_since = None;
        }
        Poll::Ready(Ok(()))
    })
    .await
}

/// Reads the request's body to its end and keeps none of it, so no stage sees it either. `read_timeout` limits
/// each wait for the client.
pub async fn drain(
    client: &mut impl Client,
    timer: &mut Timer,
    state: Option<&RequestState>,
    read_timeout: Duration,
) -> Result<(), Failure> {
    let mut piece = Vec::new();
    while !client.is_body_done() {
        let deadline = Instant::now() + read_timeout;
        poll_fn(|cx| match client.poll_body(cx, &mut piece) {
            Poll::Pending => {
                timer.poll_until(cx, deadline).map(|()| Err(Failure::CLIENT_READ_TIMEOUT))
            }
            read => read,
        })
        .await?;
        piece.clear();
        if let Some(state) = state {
            state.check_body_size(client.outcome().body_bytes_received)?;
        }
    }
    Ok(())
}
