//! An HTTP/2 client's stream, for both drivers. Pingora's own session sends no interim response, and
//! refuses some requests without saying so.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use evenkeel_policy::FailureKind::ClientLeft;
use evenkeel_policy::{Failure, Outcome};
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, DATE};
use http::{HeaderMap, Response};
use pingora_core::protocols::http::date::get_cached_date;
use tokio::time::Instant;

use super::timer::Timer;
use crate::downstream::{Connection, Direction, Waiter};

/// `h2` refuses a response that has any of these, and a route may have set one.
pub const NOT_IN_HTTP2: [&str; 4] = ["keep-alive", "proxy-connection", "te", "transfer-encoding"];
/// How long a client may go on with an upload that has been answered.
const LINGER: Duration = Duration::from_secs(2);

/// Dropped before its response has ended, it is reset with INTERNAL_ERROR.
pub struct Http2Stream {
    /// `None` once all has been read.
    body: Option<RecvStream>,
    respond: SendResponse<Bytes>,
    response: Option<SendStream<Bytes>>,
    connection: Arc<Connection>,
    waiter: Waiter,
    has_ended: bool,
    is_grpc: bool,
    pub write_timeout: Duration,
    /// Set while a wait for the client's window lasts.
    write_deadline: Option<Instant>,
    pub outcome: Outcome,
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
        connection: Arc<Connection>,
        write_timeout: Duration,
    ) -> Self {
        let is_declared_empty = || fields.get(CONTENT_LENGTH).is_some_and(|length| length == "0");
        let body = Some(body).filter(|body| !body.is_end_stream() && !is_declared_empty());
        let kind = body.as_ref().and_then(|_| fields.get(CONTENT_TYPE));
        Self {
            is_grpc: kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")),
            waiter: Waiter::Stream(respond.stream_id().as_u32()),
            body,
            respond,
            response: None,
            connection,
            has_ended: false,
            write_timeout,
            write_deadline: None,
            outcome: Outcome::default(),
        }
    }

    pub fn is_body_done(&self) -> bool {
        self.body.is_none()
    }

    /// `h2` holds the body to its declared length. Nobody reads its trailers.
    pub fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        let Some(body) = &mut self.body else { return Poll::Ready(Ok(None)) };
        let Poll::Ready(piece) = body.poll_data(cx) else {
            let cut = self.connection.waits.poll_cut(cx, self.waiter, Direction::Upload);
            return cut.map(|()| Err(Failure::cut_off()));
        };
        let piece = piece.transpose().map_err(client_left)?;
        let length = piece.as_ref().map_or(0, Bytes::len);
        // It fails only if the stream has been reset, which the next call will say.
        let _ = body.flow_control().release_capacity(length);
        self.outcome.body_bytes_received += length;
        self.body.take_if(|body| piece.is_none() || body.is_end_stream());
        self.connection.waits.progress(self.waiter, Direction::Upload);
        Poll::Ready(Ok(piece))
    }

    pub fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        let reset = match &mut self.response {
            Some(response) => response.poll_reset(cx),
            None => self.respond.poll_reset(cx),
        };
        reset.map(|reset| client_left(reset.map_or_else(|error| error, h2::Error::from)))
    }

    /// `head` is interim or final.
    pub fn send_head(&mut self, mut head: Response<()>, is_last: bool) -> Result<(), Failure> {
        let status = head.status();
        if status.is_informational() {
            return self.respond.send_informational(head).map_err(client_left);
        }
        head.headers_mut().insert(DATE, get_cached_date());
        self.response = Some(self.respond.send_response(head, is_last).map_err(client_left)?);
        (self.outcome.status, self.has_ended) = (Some(status.as_u16()), is_last);
        Ok(())
    }

    /// Sends `piece` as the client's window allows, and leaves in it what has yet to be sent. Before the
    /// final head and after the end, it does nothing.
    pub fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        piece: &mut Bytes,
        is_last: bool,
        timer: &mut Timer,
    ) -> Poll<Result<(), Failure>> {
        let Some(response) = self.response.as_mut().filter(|_| !self.has_ended) else {
            return Poll::Ready(Ok(()));
        };
        while !piece.is_empty() {
            response.reserve_capacity(piece.len());
            let Poll::Ready(room) = poll_window(cx, response)? else {
                return self.poll_stalled_download(cx, timer).map(Err);
            };
            let part = piece.split_to(room.min(piece.len()));
            let (length, ends) = (part.len(), is_last && piece.is_empty());
            response.send_data(part, ends).map_err(client_left)?;
            self.outcome.body_bytes_sent += length;
            self.has_ended = ends;
            self.write_deadline = None;
            self.connection.waits.progress(self.waiter, Direction::Download);
        }
        if is_last && !std::mem::replace(&mut self.has_ended, true) {
            response.send_data(Bytes::new(), true).map_err(client_left)?;
        }
        Poll::Ready(Ok(()))
    }

    /// Is ready once the wait for the client's window must be given up.
    fn poll_stalled_download(&mut self, cx: &mut Context<'_>, timer: &mut Timer) -> Poll<Failure> {
        if self.connection.waits.poll_cut(cx, self.waiter, Direction::Download).is_ready() {
            return Poll::Ready(Failure::cut_off());
        }
        let deadline =
            *self.write_deadline.get_or_insert_with(|| Instant::now() + self.write_timeout);
        timer.poll_until(cx, deadline).map(|()| Failure::new(ClientLeft, "write timeout"))
    }

    pub fn send_trailers(&mut self, trailers: HeaderMap) -> Result<(), Failure> {
        if let Some(response) = self.response.as_mut().filter(|_| !self.has_ended) {
            response.send_trailers(trailers).map_err(client_left)?;
            self.has_ended = true;
        }
        Ok(())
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
        self.connection.waits.end(self.waiter);
        if !self.has_ended {
            self.respond.send_reset(Reason::INTERNAL_ERROR);
        } else if let Some(mut body) = self.body.take().filter(|_| !self.is_grpc)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(tokio::time::timeout(LINGER, async move {
                while let Some(Ok(piece)) = body.data().await {
                    let _ = body.flow_control().release_capacity(piece.len());
                }
            }));
        }
    }
}
