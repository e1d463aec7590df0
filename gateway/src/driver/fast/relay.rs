//! One attempt: the request goes to a backend while its response comes back.

use std::future::poll_fn;
use std::task::{Context, Poll};

use evenkeel_policy::{Attempts, Failure, FailureKind, Progress, RequestState};
use tokio::time::Instant;

use super::buffer::Buffer;
use super::upstream_request::UpstreamRequest;
use crate::downstream::{Client, StatusLine};
use crate::timer::Timer;
use crate::upstream::Socket;
use crate::wire::response::{self, BodyDecoder, Head, InvalidHead};

pub struct Relay<'a, C> {
    pub client: &'a mut C,
    pub backend: &'a mut Socket,
    pub state: &'a RequestState,
    pub attempts: &'a mut Attempts,
    pub upload: &'a mut UpstreamRequest,
    pub timer: &'a mut Timer,
}

/// What a final head says of the rest.
struct Response {
    body: BodyDecoder,
    keeps_alive: bool,
}

impl<C: Client> Relay<'_, C> {
    /// Returns whether the backend's connection is fit for another request: both messages have ended
    /// exactly where they said.
    pub async fn run(mut self) -> Result<bool, Failure> {
        let mut buffer = Buffer::default();
        let Response { mut body, keeps_alive } = loop {
            let parsed = response::with_head(buffer.unread(), |head| self.take_head(head));
            let Some((taken, length)) = parsed.map_err(|InvalidHead| Failure::INVALID_HEAD)? else {
                if self.receive(&mut buffer).await? == 0 {
                    return Err(Failure::closed(FailureKind::Closed));
                }
                continue;
            };
            buffer.consume(length);
            match taken? {
                Some(response) => break response,
                None => self.client.send(&[], false, self.timer).await?,
            }
        };
        loop {
            let decoded = body.decode(buffer.unread());
            if self.client.queue_piece(&buffer.unread()[..decoded.data]) {
                buffer.consume(decoded.consumed);
                self.client.send(&[], body.is_done(), self.timer).await?;
            } else {
                let piece = &buffer.unread()[..decoded.data];
                self.client.send(piece, body.is_done(), self.timer).await?;
                buffer.consume(decoded.consumed);
            }
            if let Some(fault) = decoded.fault {
                return Err(Failure::new(FailureKind::InvalidResponse, fault));
            }
            if body.is_done() {
                break;
            }
            if self.receive(&mut buffer).await? == 0 && !body.ends_on_close() {
                return Err(Failure::closed(FailureKind::Closed));
            }
        }
        let is_exact = body.is_exact() && buffer.unread().is_empty();
        drop(buffer);
        Ok(self.finish_upload().await? && keeps_alive && is_exact)
    }

    /// Gives the head to the policy, and queues it for the client. `None` for an interim one.
    fn take_head(&mut self, head: &Head<'_>) -> Result<Option<Response>, Failure> {
        let Head { status, reason, fields, .. } = *head;
        let can_be_resent = self.client.is_body_done() && self.upload.is_replayable();
        let progress = Progress { may_switch: false, can_be_resent };
        let edits =
            self.state.receive(status.as_u16(), fields, progress, self.attempts, Instant::now())?;
        self.client.queue_head(StatusLine { status, reason }, fields, &edits, edits.framing)?;
        let body = BodyDecoder::new(edits.framing);
        Ok((!status.is_informational()).then(|| Response { body, keeps_alive: head.keeps_alive() }))
    }

    /// Waits for more of the response, and meanwhile carries on with the request. Returns how many
    /// bytes came; 0 if the backend has closed.
    async fn receive(&mut self, buffer: &mut Buffer) -> Result<usize, Failure> {
        let mut waiting_since = None;
        poll_fn(|cx| {
            self.advance_upload(cx, &mut waiting_since)?;
            if let Poll::Ready(read) = buffer.poll_fill(cx, self.backend, C::MAX_PIECE_BYTES) {
                return Poll::Ready(read.map_err(|error| Failure::io(FailureKind::Closed, &error)));
            }
            if let Poll::Ready(failure) = self.client.poll_disconnect(cx) {
                return Poll::Ready(Err(failure));
            }
            self.poll_timeout(cx, &mut waiting_since).map(Err)
        })
        .await
    }

    /// A backend may answer before it has the whole request. Returns whether it took all.
    async fn finish_upload(&mut self) -> Result<bool, Failure> {
        let mut waiting_since = None;
        poll_fn(|cx| {
            let wants_more = !self.attempts.should_stop_upload();
            if wants_more {
                self.advance_upload(cx, &mut waiting_since)?;
            }
            let is_sent = self.client.is_body_done() && !self.upload.waits_on_backend();
            if is_sent || !wants_more || self.upload.has_write_failed() {
                return Poll::Ready(Ok(is_sent && !self.upload.has_write_failed()));
            }
            if let Poll::Ready(failure) = self.client.poll_disconnect(cx) {
                return Poll::Ready(Err(failure));
            }
            // The backend has answered, so only the client can still fail the request.
            self.poll_timeout(cx, &mut waiting_since).map(|failure| match failure.kind {
                FailureKind::ClientTimeout => Err(failure),
                _ => Ok(false),
            })
        })
        .await
    }

    /// Any progress begins the wait anew.
    fn advance_upload(
        &mut self,
        cx: &mut Context<'_>,
        waiting_since: &mut Option<Instant>,
    ) -> Result<(), Failure> {
        let received = |total| self.state.uploaded(total, self.attempts, Instant::now());
        if self.upload.advance(cx, self.client, self.backend, received)? {
            *waiting_since = None;
        }
        Ok(())
    }

    /// The limit is that of whoever is being waited for.
    fn poll_timeout(&mut self, cx: &mut Context<'_>, since: &mut Option<Instant>) -> Poll<Failure> {
        let timeouts = &self.attempts.config.timeouts;
        let waits_on_client = !self.client.is_body_done() && !self.upload.has_write_failed();
        let (limit, kind, text) = match self.client.read_timeout() {
            _ if self.upload.waits_on_backend() => {
                (timeouts.write, FailureKind::WriteTimeout, "write timeout")
            }
            Some(limit) if waits_on_client && limit <= timeouts.read => {
                (limit, FailureKind::ClientTimeout, "read timeout")
            }
            _ => (timeouts.read, FailureKind::ReadTimeout, "read timeout"),
        };
        let deadline = *since.get_or_insert_with(Instant::now) + limit;
        self.timer.poll_until(cx, deadline).map(|()| Failure::new(kind, text))
    }
}
