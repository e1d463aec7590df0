//! One run of Pingora's proxy, as a [`BackendStream`].

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use evenkeel_policy::{Attempts, Failure, FailureKind, Framing, stops_upload};
use futures::future::BoxFuture;
use http::{StatusCode, Version};
use httparse::Header;
use pingora_core::apps::ReusedHttpStream;
use pingora_core::protocols::http::HttpTask;
use pingora_http::ResponseHeader;
use tokio::task::unconstrained;

use super::pipe::SharedPipe;
use crate::driver::backend::{BackendStream, PieceEnd, ResponseHead, Tunnel};
use crate::upstream::STREAM_WINDOW;
use crate::wire::capitalized;

type Run<'a> = BoxFuture<'a, Option<ReusedHttpStream>>;

/// One attempt on Pingora.
pub struct PingoraStream<'a> {
    /// `None` once Pingora has finished.
    run: Option<Run<'a>>,
    pipe: SharedPipe,
    /// The piece of the response that was taken last.
    piece: Bytes,
    /// The response has ended with its head.
    is_empty: bool,
    /// How many bytes of the response have been taken since the last piece of the request was offered.
    read_since_write: usize,
}

impl<'a> PingoraStream<'a> {
    pub fn new(run: Run<'a>, pipe: SharedPipe) -> Self {
        Self { run: Some(run), pipe, piece: Bytes::new(), is_empty: false, read_since_write: 0 }
    }

    /// Is ready once Pingora has a connection, and says whether that was open already.
    pub fn poll_connected(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Failure>> {
        self.advance(cx);
        let is_reused = self.pipe.lock().is_reused;
        is_reused
            .map_or_else(|| self.poll_failure().map(Err), |is_reused| Poll::Ready(Ok(is_reused)))
    }

    /// Lets Pingora work, unless a part of the response is waiting to be taken. So Pingora reads no faster than
    /// the client does.
    fn advance(&mut self, cx: &mut Context<'_>) {
        if !self.pipe.lock().response.is_empty() || self.read_before_writing(cx) {
            return;
        }
        self.run.take_if(|run| run.as_mut().poll(cx).is_ready());
        let pipe = &mut *self.pipe.lock();
        // A finished run has let go of its socket.
        pipe.refused_upload.take_if(|watch| self.run.is_none() || watch.poll(cx).is_ready());
        pipe.blocked_upload.take_if(|_| self.run.is_none());
        if let Some(watch) = &mut pipe.blocked_upload {
            watch.poll(cx);
        }
    }

    /// Has Pingora read what an HTTP/2 backend has sent, before it writes the next piece of the request.
    /// Returns whether there was anything.
    ///
    /// Pingora reads nothing while a write is blocked. If it left a stream's window full, a backend that answers
    /// as it reads would stop reading, and both would wait for ever.
    fn read_before_writing(&mut self, cx: &mut Context<'_>) -> bool {
        let mut pipe = self.pipe.lock();
        // The limit keeps an endless response from starving the request.
        if !pipe.is_backend_http2
            || pipe.request_piece.is_none()
            || self.read_since_write >= STREAM_WINDOW as usize
        {
            return false;
        }
        pipe.holds_request_back = true;
        drop(pipe);
        // A piece takes up to two polls to cross the channel between Pingora's halves.
        for _ in 0..2 {
            if self.pipe.lock().response.is_empty() {
                self.run.take_if(|run| pin!(unconstrained(run)).poll(cx).is_ready());
            }
        }
        let mut pipe = self.pipe.lock();
        pipe.holds_request_back = false;
        !pipe.response.is_empty()
    }

    /// Gives the attempt's failure once Pingora has finished. Call it only when the pipe holds no response.
    fn poll_failure(&mut self) -> Poll<Failure> {
        if self.run.is_some() {
            return Poll::Pending;
        }
        Poll::Ready(self.pipe.lock().failure.take().unwrap_or(Failure::closed(FailureKind::Closed)))
    }
}

impl BackendStream for PingoraStream<'_> {
    const WRITE_GRACE: Duration = Duration::from_millis(250);

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
        is_last: bool,
    ) -> Poll<Option<usize>> {
        let mut pipe = self.pipe.lock();
        if pipe.is_request_taken {
            return Poll::Ready(Some(0));
        }
        if self.run.is_none() {
            return Poll::Ready(None);
        }
        if pipe.request_piece.is_some() {
            return Poll::Pending;
        }
        pipe.request_piece = Some((Bytes::copy_from_slice(bytes), is_last));
        drop(pipe);
        self.read_since_write = 0;
        self.advance(cx);
        Poll::Ready(Some(bytes.len()))
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            // Pingora may mark the response's end more than once.
            self.pipe.lock().response.clear();
            self.advance(cx);
            if self.run.is_none() {
                return Poll::Ready(());
            }
            if self.pipe.lock().response.is_empty() {
                return Poll::Pending;
            }
        }
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>, _: usize) -> Poll<Result<(), Failure>> {
        self.advance(cx);
        if self.pipe.lock().response.is_empty() {
            self.poll_failure().map(Err)
        } else {
            Poll::Ready(Ok(()))
        }
    }

    fn take_head(
        &mut self,
        take: impl FnOnce(&ResponseHead<'_>) -> Result<Framing, Failure>,
    ) -> Result<Option<StatusCode>, Failure> {
        let mut pipe = self.pipe.lock();
        let (header, is_last) = match pipe.response.pop_front() {
            Some(HttpTask::Header(header, is_last)) => (header, is_last),
            Some(_) => return Err(Failure::INVALID_HEAD),
            None => return Ok(None),
        };
        let status = header.status;
        if stops_upload(status.as_u16()) && !pipe.is_request_taken {
            pipe.refused_upload.iter_mut().for_each(|watch| watch.is_refused = true);
        } else if !status.is_informational() {
            pipe.refused_upload = None;
        }
        // Pingora tunnels only after a 101 of HTTP/1.1.
        let may_switch = pipe.tunnel.is_some() && header.version == Version::HTTP_11;
        drop(pipe);
        let reason = header.get_reason_phrase().unwrap_or_default();
        take(&ResponseHead {
            status,
            reason,
            fields: &fields_of(&header),
            may_switch,
            is_last: Some(is_last),
        })?;
        self.is_empty = is_last;
        Ok(Some(status))
    }

    fn take_piece(&mut self) -> (&[u8], PieceEnd) {
        if self.is_empty {
            return (&[], PieceEnd::Last);
        }
        let end = match self.pipe.lock().response.pop_front() {
            Some(HttpTask::Body(piece, is_last)) => {
                self.piece = piece.unwrap_or_default();
                self.read_since_write += self.piece.len();
                if is_last { PieceEnd::Last } else { PieceEnd::More }
            }
            Some(HttpTask::Trailer(Some(trailers))) => PieceEnd::Trailers(trailers),
            Some(HttpTask::Trailer(None) | HttpTask::Done) => PieceEnd::Last,
            Some(_) => PieceEnd::Invalid("a head within a body"),
            None => PieceEnd::More,
        };
        (&self.piece, end)
    }

    fn free_piece(&mut self) {
        self.piece = Bytes::new();
    }

    /// Pingora has kept the connection itself by the time that it finishes.
    fn release(self, _: &Attempts) {}

    fn into_tunnel(mut self) -> Option<Tunnel> {
        self.run = None;
        self.pipe.lock().tunnel.take()?.take()
    }
}

impl Drop for PingoraStream<'_> {
    /// Pingora keeps an HTTP/2 connection only if it ends the attempt itself. So its session is made to fail,
    /// and it is polled once more.
    fn drop(&mut self) {
        let mut pipe = self.pipe.lock();
        pipe.is_cancelled = true;
        let is_connected =
            pipe.is_reused.is_some() && tokio::runtime::Handle::try_current().is_ok();
        drop(pipe);
        if let Some(run) = self.run.take().filter(|_| is_connected) {
            let _ = pin!(unconstrained(run)).poll(&mut Context::from_waker(Waker::noop()));
        }
    }
}

/// The fields of a response, with their names in the letter case that an HTTP/1 backend gave them.
fn fields_of(header: &ResponseHeader) -> Vec<Header<'_>> {
    if !header.has_case() {
        return header
            .headers
            .iter()
            .map(|(name, value)| Header {
                name: capitalized(name.as_str()),
                value: value.as_bytes(),
            })
            .collect();
    }
    let fields = header.case_header_iter().filter_map(|(name, value)| {
        Some(Header { name: str::from_utf8(name.as_slice()).ok()?, value: value.as_bytes() })
    });
    fields.collect()
}
