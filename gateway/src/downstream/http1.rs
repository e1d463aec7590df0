//! One request on an HTTP/1 connection, as a [`Client`].

use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use evenkeel_config::ClientTimeouts;
use evenkeel_policy::FailureKind::{ClientInvalid, ClientLeft};
use evenkeel_policy::message::{Edits, Fields, RequestHead, is_among};
use evenkeel_policy::{Failure, Framing, Outcome, Slot};
use http::Version;
use pingora_core::protocols::http::date::get_cached_date;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;
use tokio_util::io::poll_read_buf;

use super::client::{Client, ResponseStart};
use super::tunnel;
use crate::downstream::ClientSocket;
use crate::timer::Timer;
use crate::wire::response::BodyDecoder;
use crate::wire::{put, put_field};

const MAX_BODY_READ: u64 = 64 << 10;
const CHUNKS_READ: usize = 16 << 10;
/// A piece up to this size is copied behind its head: a plain write costs less than a gathering one.
const MAX_COPIED_BYTES: usize = 4 << 10;
/// A stream that is silent after a large piece does not keep that piece's memory.
const MAX_KEPT_OUTPUT_BYTES: usize = 4 * MAX_COPIED_BYTES;
const USUAL_HEAD_BYTES: usize = 512;

/// What a request's head says about the connection that it came on.
#[derive(Clone, Copy)]
pub struct Http1Start {
    /// `None` for a body in chunks.
    pub body_length: Option<u64>,
    keeps_alive: bool,
    is_http10: bool,
    /// The request has `Upgrade`, so what follows it may be another protocol's.
    may_switch: bool,
}

impl Http1Start {
    /// All that follows a malformed head counts as its body, which nobody reads.
    pub const MALFORMED: Self = Self {
        body_length: Some(u64::MAX),
        keeps_alive: false,
        is_http10: false,
        may_switch: false,
    };

    /// Reads a valid head. An ordinary head is known to have neither chunks nor `Upgrade`, which saves two lookups.
    #[inline]
    pub fn of(head: &RequestHead<'_, impl Fields + ?Sized>, is_ordinary: bool) -> Self {
        let has = |name| !is_ordinary && head.fields.value(name).is_some();
        let (is_http10, is_chunked) = (head.version == Version::HTTP_10, has("transfer-encoding"));
        let length = || head.fields.content_length().unwrap_or(0);
        let asks_to_close = head.fields.has_item("connection", "close")
            || (is_http10 && !head.fields.has_item("connection", "keep-alive"));
        // A proxy in front may have framed such a request otherwise (RFC 9112, section 6.1).
        let is_framed_twice = is_chunked && has("content-length");
        Self {
            body_length: (!is_chunked).then(length),
            keeps_alive: !asks_to_close && !is_framed_twice,
            is_http10,
            may_switch: has("upgrade"),
        }
    }
}

/// One request's use of its connection.
pub struct Http1Client<'a> {
    socket: &'a mut ClientSocket,
    /// What has been read beyond the head.
    input: &'a mut BytesMut,
    timeouts: ClientTimeouts,
    /// The bytes of the request's body that have yet to be taken. With `chunks`, it only says whether any have.
    body_left: u64,
    chunks: Option<BodyDecoder>,
    pub keeps_alive: bool,
    is_http10: bool,
    may_switch: bool,
    /// Once the next request has begun to come, no more of it is read.
    has_seen_next_request: bool,
    /// The bytes of the response's body that the client still expects, as far as it can tell.
    response_left: u64,
    /// The bytes that are queued for the client, and how many of them have been written.
    output: Vec<u8>,
    written: usize,
    /// When the present wait for the client to take more times out.
    write_deadline: Option<Instant>,
    is_last_queued: bool,
    queued_body_bytes: usize,
    is_chunked: bool,
    slots: Vec<Slot>,
    outcome: Outcome,
}

impl<'a> Http1Client<'a> {
    pub fn new(
        socket: &'a mut ClientSocket,
        input: &'a mut BytesMut,
        timeouts: ClientTimeouts,
        Http1Start { body_length, keeps_alive, is_http10, may_switch }: Http1Start,
    ) -> Self {
        Self {
            socket,
            input,
            timeouts,
            body_left: body_length.unwrap_or(u64::MAX),
            chunks: body_length.is_none().then(|| BodyDecoder::new(Framing::Chunked)),
            keeps_alive,
            is_http10,
            may_switch,
            has_seen_next_request: false,
            response_left: u64::MAX,
            output: Vec::new(),
            written: 0,
            write_deadline: None,
            is_last_queued: false,
            queued_body_bytes: 0,
            is_chunked: false,
            slots: Vec::new(),
            outcome: Outcome::default(),
        }
    }

    /// Appends more of a body of known length, and returns how much. That is 0 if the client has closed.
    fn poll_bytes(&mut self, cx: &mut Context<'_>, into: &mut Vec<u8>) -> Poll<io::Result<usize>> {
        let wanted = self.body_left.min(MAX_BODY_READ) as usize;
        if self.input.is_empty() {
            into.reserve(wanted);
            return poll_read_buf(Pin::new(&mut *self.socket), cx, &mut into.limit(wanted));
        }
        let count = wanted.min(self.input.len());
        into.extend_from_slice(&self.input[..count]);
        self.input.advance(count);
        Poll::Ready(Ok(count))
    }

    /// Appends the data of more chunks, and returns how much. That is 0 only at the body's end.
    fn poll_chunks(
        &mut self,
        cx: &mut Context<'_>,
        into: &mut Vec<u8>,
    ) -> Poll<Result<usize, Failure>> {
        while let Some(chunks) = &mut self.chunks {
            let decoded = chunks.decode(self.input);
            if decoded.fault.is_some() || !chunks.is_exact() {
                return Poll::Ready(Err(Failure::new(ClientInvalid, "invalid chunk")));
            }
            into.extend_from_slice(&self.input[..decoded.data]);
            self.input.advance(decoded.consumed);
            if chunks.is_done() {
                self.body_left = 0;
            }
            if chunks.is_done() || decoded.data > 0 {
                return Poll::Ready(Ok(decoded.data));
            }
            self.input.reserve(CHUNKS_READ);
            let read = ready!(poll_read_buf(Pin::new(&mut *self.socket), cx, self.input));
            some_bytes(read)?;
        }
        Poll::Ready(Ok(0))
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

    /// Writes `output`, then `piece`, then `end`, as far as the socket takes them at once. The rest becomes `output`.
    fn write_gathered(&mut self, piece: &[u8], end: &[u8]) -> io::Result<()> {
        let mut slices = [&self.output[self.written..], piece, end].map(IoSlice::new);
        let mut unwritten = &mut slices[..];
        // The flush that follows registers the task's own waker.
        let cx = &mut Context::from_waker(Waker::noop());
        IoSlice::advance_slices(&mut unwritten, 0);
        while !unwritten.is_empty() {
            match Pin::new(&mut *self.socket).poll_write_vectored(cx, unwritten)? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(written) => IoSlice::advance_slices(&mut unwritten, written),
                Poll::Pending => break,
            }
        }
        let mut rest = Vec::with_capacity(unwritten.iter().map(|slice| slice.len()).sum());
        unwritten.iter().for_each(|slice| rest.extend_from_slice(slice));
        self.output = rest;
        self.written = 0;
        Ok(())
    }

    fn poll_write_output(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.output.len() {
            let rest = &self.output[self.written..];
            match ready!(Pin::new(&mut *self.socket).poll_write(cx, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
            self.write_deadline = None;
        }
        Pin::new(&mut *self.socket).poll_flush(cx)
    }
}

impl Client for Http1Client<'_> {
    const MAX_PIECE_BYTES: usize = usize::MAX;

    fn is_body_done(&self) -> bool {
        self.body_left == 0
    }

    fn poll_body(&mut self, cx: &mut Context<'_>, into: &mut Vec<u8>) -> Poll<Result<(), Failure>> {
        let count = if self.chunks.is_some() {
            ready!(self.poll_chunks(cx, into))?
        } else {
            let count = some_bytes(ready!(self.poll_bytes(cx, into)))?;
            self.body_left -= count as u64;
            count
        };
        self.outcome.body_bytes_received += count;
        self.socket.connection().is_uploading.store(self.body_left > 0, Relaxed);
        Poll::Ready(Ok(()))
    }

    fn poll_disconnect(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        if self.response_left == 0 {
            // The client may close behind the rest of its upload, which the backend still wants.
            return Poll::Pending;
        }
        self.has_seen_next_request |=
            self.may_switch && self.body_left == 0 && !self.input.is_empty();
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
            if self.may_switch
                || !self.input.is_empty()
                || buffer.filled().iter().any(|b| !b"\r\n".contains(b))
            {
                self.input.extend_from_slice(buffer.filled());
                self.has_seen_next_request = true;
            }
        }
        if self.may_switch && self.has_seen_next_request {
            // The client may have said all that it has to say in the new protocol, and only wait for the answer.
            return Poll::Pending;
        }
        self.socket.poll_closed(cx).map(|()| Failure::closed(ClientLeft))
    }

    fn read_timeout(&self) -> Option<Duration> {
        Some(self.timeouts.read)
    }

    fn queue_head(
        &mut self,
        ResponseStart { status, reason, mut framing, is_last, date }: ResponseStart<'_>,
        fields: &(impl Fields + ?Sized),
        edits: &impl Edits,
    ) -> Result<(), Failure> {
        let (head, is_final) = (&mut self.output, !status.is_informational());
        if self.is_http10 && !is_final {
            return Ok(());
        }
        if head.capacity() == 0 {
            *head = Vec::with_capacity(USUAL_HEAD_BYTES);
        }
        put(head, [b"HTTP/1.1 ", status.as_str().as_bytes(), b" ", reason.as_bytes(), b"\r\n"]);
        edits.apply(fields, |name, value| {
            if !is_final || !is_among(name, &["connection", "date"]) {
                put_field(head, name, value);
            }
        });
        if is_final {
            let connection = self.socket.connection();
            if is_last && framing.lacks_length() {
                framing = Framing::Length(0);
                put_field(head, "Content-Length", b"0");
            }
            let lacks_length = framing.lacks_length();
            // HTTP/1.0 has no chunks, so only a close can end such a body.
            self.is_chunked = lacks_length && !self.is_http10;
            self.keeps_alive &=
                self.body_left == 0 && !connection.is_draining() && lacks_length == self.is_chunked;
            if self.is_chunked {
                put_field(head, "Transfer-Encoding", b"chunked");
            }
            if let Framing::Length(length) = framing {
                self.response_left = length;
            }
            match date {
                Some(date) => put_field(head, "Date", date),
                None => put_field(head, "Date", get_cached_date().as_bytes()),
            }
            put_field(head, "Connection", if self.keeps_alive { b"keep-alive" } else { b"close" });
            connection.must_linger.store(self.body_left > 0, Relaxed);
            self.outcome.status = Some(status.as_u16());
        } else if status == 101 {
            self.keeps_alive = false;
            self.outcome.status = Some(101);
        }
        head.extend_from_slice(b"\r\n");
        Ok(())
    }

    #[inline]
    fn queue_piece(&mut self, piece: &[u8], is_last: bool) -> Result<(), Failure> {
        let end = self.begin_piece(piece, is_last);
        self.is_last_queued = is_last;
        if !self.slots.is_empty()
            && self.is_body_done()
            && (is_last || self.queued_body_bytes as u64 >= self.response_left)
        {
            self.slots.clear();
        }
        if piece.len() > MAX_COPIED_BYTES {
            return self
                .write_gathered(piece, end)
                .map_err(|error| Failure::io(ClientLeft, &error));
        }
        put(&mut self.output, [piece, end]);
        Ok(())
    }

    fn flushes_to_socket(&self) -> bool {
        !self.output.is_empty()
    }

    #[inline]
    fn poll_flush(&mut self, cx: &mut Context<'_>, timer: &mut Timer) -> Poll<Result<(), Failure>> {
        let Poll::Ready(written) = self.poll_write_output(cx) else {
            let deadline =
                *self.write_deadline.get_or_insert_with(|| Instant::now() + self.timeouts.write);
            let timed_out = timer.poll_until(cx, deadline);
            return timed_out.map(|()| Err(Failure::new(ClientLeft, "write timeout")));
        };
        written.map_err(|error| Failure::io(ClientLeft, &error))?;
        self.output.clear();
        self.output.shrink_to(MAX_KEPT_OUTPUT_BYTES);
        self.written = 0;
        self.write_deadline = None;
        let sent = std::mem::take(&mut self.queued_body_bytes);
        self.response_left =
            if self.is_last_queued { 0 } else { self.response_left.saturating_sub(sent as u64) };
        self.outcome.body_bytes_sent += sent;
        Poll::Ready(Ok(()))
    }

    async fn relay_tunnel(
        &mut self,
        backend: &mut impl tunnel::TunnelEnd,
        early: &[u8],
        limit: Duration,
    ) -> Result<(), Failure> {
        // A tunnel may last for days, and has no more use for the buffers of the two heads.
        self.socket.unread(std::mem::take(self.input));
        self.output = Vec::new();
        let count = |received, sent| {
            self.outcome.body_bytes_received += received;
            self.outcome.body_bytes_sent += sent;
        };
        tunnel::relay(&mut *self.socket, backend, early, limit, &mut Timer::default(), count).await
    }

    fn hold_slots(&mut self, slots: Vec<Slot>) {
        self.slots.extend(slots);
    }

    fn close_after_response(&mut self) {
        self.keeps_alive = false;
    }

    fn outcome(&self) -> Outcome {
        self.outcome
    }
}

/// The number of bytes that a read of the client gave, or how the client has left.
fn some_bytes(read: io::Result<usize>) -> Result<usize, Failure> {
    match read {
        Ok(0) => Err(Failure::closed(ClientLeft)),
        read => read.map_err(|error| Failure::io(ClientLeft, &error)),
    }
}
