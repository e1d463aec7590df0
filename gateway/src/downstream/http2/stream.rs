//! One stream of an HTTP/2 client: its request's body, its response, and how it ends.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use evenkeel_config::GrpcType;
use evenkeel_policy::FailureKind::ClientLeft;
use evenkeel_policy::message::{Edits, Fields, is_among};
use evenkeel_policy::{Failure, Outcome, Slot};
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, DATE};
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use pingora_core::protocols::http::date::get_cached_date;
use tokio::time::Instant;

use super::body::Http2Body;
use super::totals::StreamTotals;
use crate::downstream::client::{Client, ResponseStart};
use crate::downstream::waits::{Direction, Waiter};
use crate::timer::Timer;

/// `h2` refuses a response that has any of these, and a route may have set one.
const NOT_IN_HTTP2: [&str; 4] = ["keep-alive", "proxy-connection", "te", "transfer-encoding"];
/// How long a client may go on with an upload that has been answered.
const LINGER: Duration = Duration::from_secs(2);

/// One stream, which counts against its connection's limit until dropped. Dropped before its response has
/// ended, it is reset with INTERNAL_ERROR.
pub struct Http2Stream {
    /// `None` once all has been read.
    body: Option<Http2Body>,
    respond: SendResponse<Bytes>,
    response: Option<SendStream<Bytes>>,
    totals: Arc<StreamTotals>,
    waiter: Waiter,
    has_ended: bool,
    is_grpc: bool,
    write_timeout: Duration,
    /// When the present wait for the client's window times out.
    write_deadline: Option<Instant>,
    /// What is left to send of the piece that was queued last, and whether the response ends with that.
    queued: Bytes,
    is_last_queued: bool,
    slots: Vec<Slot>,
    outcome: Outcome,
}

fn client_left(error: h2::Error) -> Failure {
    match (error.get_io(), error.reason()) {
        (Some(io), _) => Failure::io(ClientLeft, io),
        (_, Some(reason)) => {
            Failure { kind: ClientLeft, text: format!("HTTP/2 {reason:?}").into() }
        }
        _ => Failure::closed(ClientLeft),
    }
}

impl Http2Stream {
    pub fn new(
        fields: &HeaderMap,
        body: RecvStream,
        respond: SendResponse<Bytes>,
        totals: Arc<StreamTotals>,
        write_timeout: Duration,
    ) -> Self {
        let is_declared_empty = || fields.get(CONTENT_LENGTH).is_some_and(|length| length == "0");
        let body = Some(body).filter(|body| !body.is_end_stream() && !is_declared_empty());
        let kind = body.as_ref().and_then(|_| fields.get(CONTENT_TYPE));
        totals.add_stream();
        Self {
            is_grpc: kind.is_some_and(|kind| GrpcType::of(kind.as_bytes()).is_some()),
            waiter: Waiter::Stream(respond.stream_id().as_u32()),
            body: body.map(|body| Http2Body::new(body, totals.clone())),
            respond,
            response: None,
            totals,
            has_ended: false,
            write_timeout,
            write_deadline: None,
            queued: Bytes::new(),
            is_last_queued: false,
            slots: Vec::new(),
            outcome: Outcome::default(),
        }
    }

    /// What has been given to `h2` leaves only once this task yields to the connection's.
    fn free_slots_if_ended(&mut self) {
        if self.has_ended && self.is_body_done() {
            self.slots.clear();
        }
    }

    fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<Result<Reason, h2::Error>> {
        match &mut self.response {
            Some(response) => response.poll_reset(cx),
            None => self.respond.poll_reset(cx),
        }
    }

    /// Is ready once the wait for the client's window must be given up.
    fn poll_stalled_download(&mut self, cx: &mut Context<'_>, timer: &mut Timer) -> Poll<Failure> {
        if let Poll::Ready(failure) = self.poll_disconnect(cx) {
            return Poll::Ready(failure);
        }
        if self.totals.connection.waits.poll_cut(cx, self.waiter, Direction::Download).is_ready() {
            return Poll::Ready(Failure::cut_off());
        }
        let deadline =
            *self.write_deadline.get_or_insert_with(|| Instant::now() + self.write_timeout);
        timer.poll_until(cx, deadline).map(|()| Failure::new(ClientLeft, "write timeout"))
    }
}

impl Client for Http2Stream {
    /// Each stream of a client that reads nothing holds up to two pieces.
    const MAX_PIECE_BYTES: usize = 64 << 10;

    fn is_body_done(&self) -> bool {
        self.body.is_none()
    }

    fn poll_body(&mut self, cx: &mut Context<'_>, into: &mut Vec<u8>) -> Poll<Result<(), Failure>> {
        let Some(body) = &mut self.body else { return Poll::Ready(Ok(())) };
        let waits = &self.totals.connection.waits;
        let Poll::Ready(piece) = body.poll_piece(cx).map_err(client_left)? else {
            let cut = waits.poll_cut(cx, self.waiter, Direction::Upload);
            return cut.map(|()| Err(Failure::cut_off()));
        };
        waits.progress(self.waiter, Direction::Upload);
        let piece = piece.unwrap_or_default();
        into.extend_from_slice(&piece);
        self.outcome.body_bytes_received += piece.len();
        self.body.take_if(|body| body.is_done());
        Poll::Ready(Ok(()))
    }

    /// This also stores the part of the body that arrives during the wait.
    fn poll_disconnect(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        match self.body.as_mut().map(|body| body.store_arrived(cx)) {
            Some(Err(error)) => return Poll::Ready(client_left(error)),
            Some(Ok(true)) => self.totals.connection.waits.progress(self.waiter, Direction::Upload),
            Some(Ok(false)) | None => {}
        }
        self.poll_reset(cx).map(|reset| client_left(reset.map_or_else(|e| e, h2::Error::from)))
    }

    fn queue_head(
        &mut self,
        ResponseStart { status, is_last, date, .. }: ResponseStart<'_>,
        fields: &(impl Fields + ?Sized),
        edits: &impl Edits,
    ) -> Result<(), Failure> {
        let mut head = Response::new(());
        *head.status_mut() = status;
        let (map, mut is_valid) = (head.headers_mut(), true);
        map.reserve(fields.lines().size_hint().0 + 1);
        edits.apply(fields, |name, value| {
            let is_replaced = is_among(name, &["date"]) && !status.is_informational();
            if !is_replaced && !is_among(name, &NOT_IN_HTTP2) {
                let field = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
                is_valid &= field.is_some_and(|(name, value)| map.try_append(name, value).is_ok());
            }
        });
        if !is_valid {
            return Err(Failure::INVALID_HEAD);
        }
        if status.is_informational() {
            return self.respond.send_informational(head).map_err(client_left);
        }
        let date = date.and_then(|date| HeaderValue::from_bytes(date).ok());
        head.headers_mut().insert(DATE, date.unwrap_or_else(get_cached_date));
        self.response = Some(self.respond.send_response(head, is_last).map_err(client_left)?);
        (self.outcome.status, self.has_ended) = (Some(status.as_u16()), is_last);
        self.free_slots_if_ended();
        Ok(())
    }

    /// `h2` needs a copy in any case.
    fn queue_piece(&mut self, piece: &[u8], is_last: bool) -> Result<(), Failure> {
        self.queued = Bytes::copy_from_slice(piece);
        self.is_last_queued = is_last;
        Ok(())
    }

    /// Sends the piece as the client's window allows. Before the final head and after the end, it does nothing.
    fn poll_flush(&mut self, cx: &mut Context<'_>, timer: &mut Timer) -> Poll<Result<(), Failure>> {
        let Some(response) = self.response.as_mut().filter(|_| !self.has_ended) else {
            return Poll::Ready(Ok(()));
        };
        while !self.queued.is_empty() {
            response.reserve_capacity(self.queued.len());
            let Poll::Ready(room) = poll_window(cx, response)? else {
                return self.poll_stalled_download(cx, timer).map(Err);
            };
            let part = self.queued.split_to(room.min(self.queued.len()));
            let (length, ends) = (part.len(), self.is_last_queued && self.queued.is_empty());
            response.send_data(part, ends).map_err(client_left)?;
            self.outcome.body_bytes_sent += length;
            self.has_ended = ends;
            self.write_deadline = None;
            self.totals.connection.waits.progress(self.waiter, Direction::Download);
        }
        // Even an empty rest would keep the piece's memory.
        self.queued = Bytes::new();
        if self.is_last_queued && !std::mem::replace(&mut self.has_ended, true) {
            response.send_data(Bytes::new(), true).map_err(client_left)?;
        }
        self.free_slots_if_ended();
        Poll::Ready(Ok(()))
    }

    fn queue_trailers(&mut self, trailers: HeaderMap) -> Result<(), Failure> {
        if let Some(response) = self.response.as_mut().filter(|_| !self.has_ended) {
            response.send_trailers(trailers).map_err(client_left)?;
            self.has_ended = true;
            self.free_slots_if_ended();
        }
        Ok(())
    }

    fn hold_slots(&mut self, slots: Vec<Slot>) {
        self.slots.extend(slots);
    }

    fn outcome(&self) -> Outcome {
        self.outcome
    }
}

/// Is ready once some of what has been reserved may be sent, and gives how much.
fn poll_window(
    cx: &mut Context<'_>,
    response: &mut SendStream<Bytes>,
) -> Poll<Result<usize, Failure>> {
    loop {
        if let room @ 1.. = response.capacity() {
            return Poll::Ready(Ok(room));
        }
        ready!(response.poll_capacity(cx))
            .ok_or(Failure::closed(ClientLeft))?
            .map_err(client_left)?;
    }
}

impl Drop for Http2Stream {
    /// The reset that `h2` sends after an early response is legal, but makes curl drop the response.
    /// So the upload is given a moment to end. gRPC clients expect that reset.
    fn drop(&mut self) {
        self.totals.connection.waits.end(self.waiter);
        self.totals.remove_stream();
        if !self.has_ended {
            let is_cancelled = self.poll_reset(&mut Context::from_waker(Waker::noop())).is_ready();
            self.totals.cancelled.fetch_add(is_cancelled.into(), Relaxed);
            self.respond.send_reset(Reason::INTERNAL_ERROR);
        } else if let Some(mut body) = self.body.take().filter(|_| !self.is_grpc)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(tokio::time::timeout(LINGER, async move {
                while let Ok(Some(_)) = poll_fn(|cx| body.poll_piece(cx)).await {}
            }));
        }
    }
}
