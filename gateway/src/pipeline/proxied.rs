//! A client's request that goes to a pool: its body first, then its attempts, and then what is left of its response.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use evenkeel_policy::{Attempts, BodyWait, Failure};
use tokio::time::Instant;

use super::buffer_room::BufferRoom;
use super::buffering::{drain, fill_spool};
use super::exchange::Exchange;
use super::outgoing::Outgoing;
use super::reply::send_continue;
use super::resources::Pipeline;
use super::total_timeout::within_total_timeout;
use crate::buffers::Direction;
use crate::cache::Observer;
use crate::downstream::Client;

/// An admitted request that a backend is to answer.
pub struct Proxied {
    pub attempts: Attempts,
    pub outgoing: Outgoing,
    pub expects_continue: bool,
    /// The request has a body, which the backend is not to get.
    pub discards_body: bool,
    pub body_wait: BodyWait,
    /// The length of the request's body, if the client has given one.
    pub body_length: Option<u64>,
    pub cache: Option<Box<Observer>>,
}

impl Proxied {
    /// Forwards the request, and returns once the client has its response or its tunnel has ended.
    pub async fn run(
        &mut self,
        pipeline: &Pipeline,
        exchange: &mut Exchange<'_, impl Client>,
        room: BufferRoom<'_>,
        mut now: Instant,
    ) -> Result<(), Failure> {
        if self.discards_body {
            Box::pin(self.discard_body(exchange)).await?;
            now = Instant::now();
        }
        if exchange.client.is_body_done() {
            exchange.stages.iter_mut().for_each(|stage| stage.see_request_piece(&[], true));
        } else {
            room.connection.is_uploading.store(true, Relaxed);
            if self.expects_continue {
                Box::pin(send_continue(exchange)).await?;
            }
            if self.body_wait != BodyWait::None {
                // A small body has mostly come with its head, and then needs no spool.
                poll_fn(|cx| Poll::Ready(self.outgoing.upload.read(cx, exchange))).await?;
                if !exchange.client.is_body_done() {
                    Box::pin(self.buffer_body(exchange, room)).await?;
                    now = Instant::now();
                }
            }
            if self.body_length.is_none() {
                let received = exchange.client.outcome().body_bytes_received;
                let length = exchange.client.is_body_done().then_some(received);
                self.outgoing.frame_body(length, self.attempts.config.protocol);
            }
        }
        exchange.cache = self.cache.take();
        match pipeline.forward(exchange, &mut self.attempts, &mut self.outgoing, now).await {
            Ok(Some(mut tunnel)) => {
                let limit = self.attempts.timeouts().tunnel;
                Box::pin(exchange.client.relay_tunnel(&mut tunnel.stream, &tunnel.early, limit))
                    .await
            }
            Ok(None) if exchange.download.is_caught_up() => Ok(()),
            Ok(None) => Box::pin(self.deliver_rest(exchange)).await,
            Err(failure) => {
                if failure.kind.is_upstream() && !exchange.download.is_caught_up() {
                    // The client gets what came before the failure, as it would if it had kept up.
                    let _ = Box::pin(self.deliver_rest(exchange)).await;
                }
                Err(failure)
            }
        }
    }

    /// Frees the request's body, and sends the rest of the response.
    async fn deliver_rest(
        &mut self,
        exchange: &mut Exchange<'_, impl Client>,
    ) -> Result<(), Failure> {
        self.outgoing.upload.drop_spool();
        deliver_rest(exchange, &mut self.attempts).await
    }

    /// Reads the request's body to its end, and frames an empty one for the backend.
    async fn discard_body(
        &mut self,
        exchange: &mut Exchange<'_, impl Client>,
    ) -> Result<(), Failure> {
        if self.expects_continue && !exchange.client.is_body_done() {
            send_continue(exchange).await?;
        }
        let read_timeout = exchange.client.read_timeout().unwrap_or(self.attempts.timeouts().read);
        within_total_timeout(
            self.attempts.deadline,
            pin!(drain(exchange.client, exchange.timer, exchange.state, read_timeout)),
        )
        .await?;
        self.outgoing.frame_body(Some(0), self.attempts.config.protocol);
        self.attempts.refresh_settings();
        Ok(())
    }

    /// Waits for the request's body. No backend has been chosen yet.
    async fn buffer_body(
        &mut self,
        exchange: &mut Exchange<'_, impl Client>,
        room: BufferRoom<'_>,
    ) -> Result<(), Failure> {
        if self.body_length.is_some_and(|length| !room.could_hold(length)) {
            room.count_overflow(Direction::Request);
            return Ok(());
        }
        let mut spool = room.new_spool(Direction::Request);
        self.outgoing.upload.move_body_to(&mut spool);
        let read_timeout = exchange.client.read_timeout().unwrap_or(self.attempts.timeouts().read);
        let fill = fill_spool(exchange, &mut spool, room, self.body_wait, read_timeout);
        within_total_timeout(self.attempts.deadline, pin!(fill)).await?;
        self.outgoing.upload.take_body_from(spool);
        self.attempts.refresh_settings();
        Ok(())
    }
}

/// Frees the backend, and sends the part of its response that the client has yet to take.
pub async fn deliver_rest(
    exchange: &mut Exchange<'_, impl Client>,
    attempts: &mut Attempts,
) -> Result<(), Failure> {
    attempts.release_backend();
    let send = poll_fn(|cx| exchange.download.poll_send(cx, exchange.client, exchange.timer));
    within_total_timeout(attempts.deadline, pin!(send)).await
}
