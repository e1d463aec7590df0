//! One attempt: the request goes to a backend while its response comes back.

use std::future::poll_fn;
use std::task::{Context, Poll};

use evenkeel_policy::message::{Edits, NoEdits};
use evenkeel_policy::{Attempts, Failure, FailureKind, Framing, Progress};
use http::{HeaderMap, StatusCode};
use tokio::time::Instant;

use super::exchange::Exchange;
use super::upload::Upload;
use crate::batch::after_ready_tasks;
use crate::cache::{BackendHead, Verdict, with_status};
use crate::downstream::{Client, ResponseStart};
use crate::driver::{BackendStream, PieceEnd, ResponseHead};

const SHORT_BODY_BYTES: u64 = 1 << 10;

/// How an attempt has ended well.
pub enum Ending {
    /// Both messages have passed the backend's connection whole, so that may serve again.
    Complete,
    /// The backend has not had all of the request, or the rest of its response is not wanted.
    UploadCutShort,
    /// The backend has agreed to another protocol, and the client has its 101.
    Switched,
}

/// One attempt on a backend that is connected. It enforces the request's `read` and `write` timeouts and the
/// client's `read`, for both drivers.
pub struct Relay<'a, 'e, C, B> {
    pub exchange: &'a mut Exchange<'e, C>,
    pub backend: &'a mut B,
    pub attempts: &'a mut Attempts,
    pub upload: &'a mut Upload,
}

impl<C: Client, B: BackendStream> Relay<'_, '_, C, B> {
    pub async fn run(mut self) -> Result<Ending, Failure> {
        let mut framing = None;
        loop {
            let Self { exchange, backend, attempts, upload } = &mut self;
            let take = |head: &ResponseHead<'_>| {
                queue_head(head, exchange, attempts, upload).inspect(|own| framing = Some(*own))
            };
            match backend.take_head(take)? {
                None => self.receive().await?,
                Some(status) if status.is_informational() => {
                    exchange.client.send(&[], false, exchange.timer).await?;
                    if status == StatusCode::SWITCHING_PROTOCOLS {
                        return Ok(Ending::Switched);
                    }
                }
                Some(_) => break,
            }
        }
        if self.exchange.diversion.is_some() {
            return Box::pin(self.discard_response(framing.is_some_and(is_empty))).await;
        }
        if self.upload.is_all_read() {
            self.upload.drop_spool();
        }
        loop {
            let exchange = &mut *self.exchange;
            let (piece, end) = self.backend.take_piece();
            let is_last = matches!(end, PieceEnd::Last);
            if exchange.cache.is_none() || show_piece_to_cache(exchange, piece, &end)? {
                let piece =
                    exchange.filtered(piece, is_last || matches!(end, PieceEnd::Trailers(_)));
                exchange.download.put(exchange.client, &piece, is_last)?;
            }
            self.backend.free_piece();
            if exchange.client.flushes_to_socket() {
                after_ready_tasks().await;
            }
            match end {
                PieceEnd::More => self.receive().await?,
                PieceEnd::Last => break,
                PieceEnd::Trailers(trailers) => break self.put_trailers(trailers),
                PieceEnd::Invalid(fault) => {
                    return Err(Failure::new(FailureKind::InvalidResponse, fault));
                }
            }
        }
        self.attempts.response_ended();
        self.finish_upload().await
    }

    /// Ends an attempt whose response the client does not get. Its body is awaited only for the cache: backends that
    /// redirect may declare the length of a file that they never send.
    async fn discard_response(&mut self, is_empty: bool) -> Result<Ending, Failure> {
        loop {
            let (piece, end) = self.backend.take_piece();
            if !matches!(end, PieceEnd::Invalid(_)) {
                show_piece_to_cache(self.exchange, piece, &end)?;
            }
            self.backend.free_piece();
            match end {
                PieceEnd::More if is_empty || self.exchange.download.is_awaited => {
                    self.receive().await?
                }
                PieceEnd::Last if self.upload.is_all_written() => {
                    return self.finish_upload().await;
                }
                _ => return Ok(Ending::UploadCutShort),
            }
        }
    }

    fn put_trailers(&mut self, mut trailers: Box<HeaderMap>) {
        let edits = self.attempts.receive_trailers(&*trailers, Instant::now());
        let dropped: Vec<_> =
            trailers.keys().filter(|name| edits.drops(name.as_str())).cloned().collect();
        for name in dropped {
            trailers.remove(name);
        }
        self.exchange.download.put_trailers(trailers);
    }

    /// Waits for more of the response, and meanwhile carries on with the request and with what has come before.
    async fn receive(&mut self) -> Result<(), Failure> {
        let mut waiting_since = None;
        poll_fn(|cx| {
            let Exchange { client, timer, download, .. } = &mut *self.exchange;
            let has_room = download.poll_room(cx, *client, timer)?.is_ready();
            self.advance_upload(cx, &mut waiting_since)?;
            if !has_room {
                // Only the client is being waited for, and its `write` timeout limits that.
                waiting_since = None;
                return Poll::Pending;
            }
            if let Poll::Ready(received) = self.backend.poll_receive(cx, C::MAX_PIECE_BYTES) {
                return Poll::Ready(received);
            }
            if let Poll::Ready(failure) = self.exchange.client.poll_disconnect(cx) {
                return Poll::Ready(Err(failure));
            }
            self.poll_timeout(cx, &mut waiting_since).map(Err)
        })
        .await
    }

    /// A backend may answer before it has the whole request. After a success it is still sent the rest.
    async fn finish_upload(&mut self) -> Result<Ending, Failure> {
        let mut waiting_since = None;
        poll_fn(|cx| {
            let Exchange { client, timer, download, .. } = &mut *self.exchange;
            let _ = download.poll_send(cx, *client, timer)?;
            let wants_more = !self.attempts.should_stop_upload();
            if wants_more {
                self.advance_upload(cx, &mut waiting_since)?;
            }
            if self.backend.poll_finish(cx).is_ready() && self.upload.is_all_written() {
                return Poll::Ready(Ok(Ending::Complete));
            }
            if !wants_more || self.upload.has_write_failed() {
                return Poll::Ready(Ok(Ending::UploadCutShort));
            }
            if let Poll::Ready(failure) = self.exchange.client.poll_disconnect(cx) {
                return Poll::Ready(Err(failure));
            }
            // The backend has answered, so only the client can still fail the request.
            self.poll_timeout(cx, &mut waiting_since).map(|failure| match failure.kind {
                FailureKind::ClientTimeout => Err(failure),
                _ => Ok(Ending::UploadCutShort),
            })
        })
        .await
    }

    /// Any progress of the upload begins the present wait anew.
    fn advance_upload(
        &mut self,
        cx: &mut Context<'_>,
        waiting_since: &mut Option<Instant>,
    ) -> Result<(), Failure> {
        if self.upload.advance(cx, self.exchange, self.backend, self.attempts)? {
            *waiting_since = None;
        }
        Ok(())
    }

    /// Is ready once the present wait has lasted too long. The limit is that of whoever is being waited for.
    fn poll_timeout(&mut self, cx: &mut Context<'_>, since: &mut Option<Instant>) -> Poll<Failure> {
        let (timeouts, client) = (self.attempts.timeouts(), &self.exchange.client);
        let waits_on_client = !client.is_body_done() && !self.upload.has_write_failed();
        let (limit, failure) = match client.read_timeout() {
            _ if self.upload.waits_on_backend() => {
                (timeouts.write + B::WRITE_GRACE, Failure::WRITE_TIMEOUT)
            }
            Some(limit) if waits_on_client && limit <= timeouts.read => {
                (limit, Failure::CLIENT_READ_TIMEOUT)
            }
            _ => (timeouts.read, Failure::READ_TIMEOUT),
        };
        let deadline = *since.get_or_insert_with(Instant::now) + limit;
        self.exchange.timer.poll_until(cx, deadline).map(|()| failure)
    }
}

fn is_empty(framing: Framing) -> bool {
    matches!(framing, Framing::NoBody { .. } | Framing::Length(0))
}

/// Returns whether the client gets the piece too.
fn show_piece_to_cache(
    exchange: &mut Exchange<'_, impl Client>,
    piece: &[u8],
    end: &PieceEnd,
) -> Result<bool, Failure> {
    let Some(cache) = &mut exchange.cache else { return Ok(true) };
    if matches!(end, PieceEnd::Trailers(_)) {
        cache.see_trailers();
    }
    let is_for_client = cache.see_piece(piece, matches!(end, PieceEnd::Last))?;
    exchange.download.is_awaited = cache.is_awaited();
    Ok(is_for_client)
}

/// Gives a response's head to the policy, and queues it for the client. Returns how its body is framed.
#[inline]
fn queue_head(
    &ResponseHead { status, reason, fields, may_switch, is_last }: &ResponseHead<'_>,
    exchange: &mut Exchange<'_, impl Client>,
    attempts: &mut Attempts,
    upload: &Upload,
) -> Result<Framing, Failure> {
    let can_be_resent = exchange.client.is_body_done() && upload.is_replayable();
    let progress = Progress { may_switch, can_be_resent };
    let received = attempts.receive(status.as_u16(), fields, progress, Instant::now())?;
    let framing = received.framing;
    let is_last = is_last.unwrap_or(is_empty(framing));
    let start = ResponseStart { status, reason, framing, is_last, date: None };
    let (cache_status, with_cache_status);
    let mut fields = fields;
    if let Some(cache) = exchange.cache.as_mut().filter(|_| !status.is_informational()) {
        let head = BackendHead { status, reason, fields, received, attempts };
        let Verdict::Pass(value) = cache.see_head(&head)? else { return Ok(framing) };
        cache_status = value;
        with_cache_status = with_status(fields, cache_status.as_deref());
        fields = &with_cache_status;
    }
    exchange.diversion =
        exchange.state.and_then(|state| state.diversion(status.as_u16(), fields, attempts));
    if exchange.diversion.is_some() {
        return Ok(framing);
    }
    // A short response comes in one piece, so its fields need not be searched.
    let is_short = matches!(framing, Framing::NoBody { .. } | Framing::Length(..=SHORT_BODY_BYTES));
    exchange.download.may_hold =
        !is_short && exchange.state.is_some_and(|state| state.holds_response(fields));
    match exchange.state {
        Some(state) => exchange.queue_head(
            start,
            fields,
            &state.response_edits(status.as_u16(), fields, received, attempts),
        )?,
        None => exchange.client.queue_head(start, fields, &NoEdits)?,
    }
    Ok(framing)
}
