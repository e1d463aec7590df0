//! An HTTP/1.1 client on the fast path.

use std::future::poll_fn;
use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use evenkeel_config::ClientTimeouts;
use evenkeel_policy::FailureKind::ClientLeft;
use evenkeel_policy::message::{Edits, Fields, is_among};
use evenkeel_policy::{Failure, Framing, Outcome};
use pingora_core::protocols::http::date::get_cached_date;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;
use tokio_util::io::poll_read_buf;

use super::client::{Client, StatusLine};
use crate::batch::after_ready_tasks;
use crate::downstream::ClientSocket;
use crate::timer::Timer;
use crate::wire::{put, put_field};

const MAX_BODY_READ: u64 = 64 << 10;
/// A piece up to this size is copied behind its head: a plain write costs less than a gathering one.
const MAX_COPIED_BYTES: usize = 4 << 10;
const USUAL_HEAD_BYTES: usize = 512;

/// One request's use of the connection.
pub struct Http1Client<'a> {
    socket: &'a mut ClientSocket,
    /// What has been read beyond the head.
    input: &'a mut BytesMut,
    timeouts: ClientTimeouts,
    body_left: u64,
    pub keeps_alive: bool,
    /// Once the next request has begun to come, no more of it is read.
    has_seen_next_request: bool,
    has_response_ended: bool,
    /// What goes out ahead of the next piece.
    output: Vec<u8>,
    queued_body_bytes: usize,
    is_chunked: bool,
    outcome: Outcome,
}

impl<'a> Http1Client<'a> {
    pub fn new(
        socket: &'a mut ClientSocket,
        input: &'a mut BytesMut,
        timeouts: ClientTimeouts,
        body_length: u64,
        keeps_alive: bool,
    ) -> Self {
        Self {
            socket,
            input,
            timeouts,
            body_left: body_length,
            keeps_alive,
            has_seen_next_request: false,
            has_response_ended: false,
            output: Vec::new(),
            queued_body_bytes: 0,
            is_chunked: false,
            outcome: Outcome::default(),
        }
    }

    /// Queues what goes before `piece`, and returns what goes after it.
    fn begin_piece(&mut self, piece: &[u8], is_last: bool) -> &'static [u8] {
        self.queued_body_bytes += piece.len();
        let has_chunk = self.is_chunked && !piece.is_empty();
        if has_chunk {
            // Writing to memory cannot fail.
            let _ = write!(self.output, "{:X}\r\n", piece.len());
        }
        match (has_chunk, self.is_chunked && is_last) {
            (true, true) => b"\r\n0\r\n\r\n",
            (true, false) => b"\r\n",
            (false, true) => b"0\r\n\r\n",
            (false, false) => b"",
        }
    }

    /// Writes and flushes `output`, then `piece`, then `end`.
    async fn write(&mut self, piece: &[u8], end: &[u8], timer: &mut Timer) -> Result<(), Failure> {
        let mut slices = [&self.output[..], piece, end].map(IoSlice::new);
        let is_gathered = !piece.is_empty();
        let mut unwritten = &mut slices[..if is_gathered { 3 } else { 1 }];
        IoSlice::advance_slices(&mut unwritten, 0);
        let mut deadline = None;
        poll_fn(|cx| {
            let mut poll = || {
                while let [first, ..] = &unwritten[..] {
                    let socket = Pin::new(&mut *self.socket);
                    let written = if is_gathered {
                        ready!(socket.poll_write_vectored(cx, unwritten))?
                    } else {
                        ready!(socket.poll_write(cx, first))?
                    };
                    if written == 0 {
                        return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
                    }
                    IoSlice::advance_slices(&mut unwritten, written);
                    deadline = None;
                }
                Pin::new(&mut *self.socket).poll_flush(cx)
            };
            if let Poll::Ready(result) = poll() {
                return Poll::Ready(result.map_err(|error| Failure::io(ClientLeft, &error)));
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + self.timeouts.write);
            timer.poll_until(cx, deadline).map(|()| Err(Failure::new(ClientLeft, "write timeout")))
        })
        .await
    }
}

impl Client for Http1Client<'_> {
    const MAX_PIECE_BYTES: usize = usize::MAX;

    fn is_body_done(&self) -> bool {
        self.body_left == 0
    }

    fn poll_body(&mut self, cx: &mut Context<'_>, into: &mut Vec<u8>) -> Poll<Result<(), Failure>> {
        let wanted = self.body_left.min(MAX_BODY_READ) as usize;
        let count = if self.input.is_empty() {
            into.reserve(wanted);
            let read = poll_read_buf(Pin::new(&mut *self.socket), cx, &mut into.limit(wanted));
            ready!(read).map_err(|error| Failure::io(ClientLeft, &error))?
        } else {
            let count = wanted.min(self.input.len());
            into.extend_from_slice(&self.input[..count]);
            self.input.advance(count);
            count
        };
        self.body_left -= count as u64;
        self.outcome.body_bytes_received += count;
        self.socket.connection().is_uploading.store(self.body_left > 0, Relaxed);
        Poll::Ready(if count == 0 { Err(Failure::closed(ClientLeft)) } else { Ok(()) })
    }

    fn poll_disconnect(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        if self.has_response_ended {
            // The client may close behind the rest of its upload, which the backend still wants.
            return Poll::Pending;
        }
        while self.body_left == 0 && !self.has_seen_next_request {
            let mut space = [0; 64];
            let mut buffer = ReadBuf::new(&mut space);
            if let Err(error) = ready!(Pin::new(&mut *self.socket).poll_read(cx, &mut buffer)) {
                return Poll::Ready(Failure::io(ClientLeft, &error));
            }
            if buffer.filled().is_empty() {
                return Poll::Ready(Failure::closed(ClientLeft));
            }
            // Some clients end a body with a line break. Within a request, though, it counts.
            if !self.input.is_empty() || buffer.filled().iter().any(|b| !b"\r\n".contains(b)) {
                self.input.extend_from_slice(buffer.filled());
                self.has_seen_next_request = true;
            }
        }
        self.socket.poll_closed(cx).map(|()| Failure::closed(ClientLeft))
    }

    fn read_timeout(&self) -> Option<Duration> {
        Some(self.timeouts.read)
    }

    fn queue_head(
        &mut self,
        StatusLine { status, reason }: StatusLine<'_>,
        fields: &[httparse::Header<'_>],
        edits: &impl Edits,
        framing: Framing,
    ) -> Result<(), Failure> {
        let (head, is_final) = (&mut self.output, !status.is_informational());
        head.reserve(USUAL_HEAD_BYTES);
        put(head, [b"HTTP/1.1 ", status.as_str().as_bytes(), b" ", reason.as_bytes(), b"\r\n"]);
        let mut add = |name: &str, value: &[u8]| {
            if !is_final || !is_among(name, &["connection", "date"]) {
                put_field(head, name, value);
            }
        };
        fields.lines().filter(|(name, _)| !edits.drops(name)).for_each(|(n, value)| add(n, value));
        edits.additions(add);
        let connection = self.socket.connection();
        self.keeps_alive &= self.body_left == 0 && !connection.is_draining();
        if is_final {
            self.outcome.status = Some(status.as_u16());
            self.is_chunked = matches!(framing, Framing::Chunked | Framing::UntilClose);
            if self.is_chunked {
                put_field(head, "Transfer-Encoding", b"chunked");
            }
            put_field(head, "Date", get_cached_date().as_bytes());
            put_field(head, "Connection", if self.keeps_alive { b"keep-alive" } else { b"close" });
            connection.must_linger.store(self.body_left > 0, Relaxed);
        }
        head.extend_from_slice(b"\r\n");
        Ok(())
    }

    fn queue_piece(&mut self, piece: &[u8]) -> bool {
        if piece.len() <= MAX_COPIED_BYTES {
            let end = self.begin_piece(piece, false);
            put(&mut self.output, [piece, end]);
        }
        piece.len() <= MAX_COPIED_BYTES
    }

    async fn send(
        &mut self,
        piece: &[u8],
        is_last: bool,
        timer: &mut Timer,
    ) -> Result<(), Failure> {
        let end = self.begin_piece(piece, is_last);
        if piece.is_empty() {
            self.output.extend_from_slice(end);
            after_ready_tasks().await;
        }
        self.write(piece, end, timer).await?;
        self.output.clear();
        self.has_response_ended = is_last;
        self.outcome.body_bytes_sent += std::mem::take(&mut self.queued_body_bytes);
        Ok(())
    }

    fn close_after_response(&mut self) {
        self.keeps_alive = false;
    }

    fn outcome(&self) -> Outcome {
        self.outcome
    }
}
