//! A request's bytes on their way to a backend. They are kept for a retry if they are buffered, or few.

use std::task::{Context, Poll, ready};

use evenkeel_policy::{Attempts, Failure};
use tokio::time::Instant;

use super::exchange::Exchange;
use crate::buffers::Spool;
use crate::downstream::Client;
use crate::driver::BackendStream;

/// How much of a streamed body is kept for a retry.
const MAX_RETRY_BYTES: usize = 64 << 10;
/// No more of the body is read while this many bytes wait for the backend.
const MAX_UNSENT_BYTES: usize = 32 << 10;

/// What one request sends to its backends. The body comes from the spool, if there is one, and then from the client.
#[derive(Default)]
pub struct Upload {
    /// The head, if the driver has written it here, and then the part of the body that is at hand.
    pub bytes: Vec<u8>,
    /// How many of `bytes` follow the head.
    after_head: usize,
    /// How many of the head's bytes have been added to frame the body.
    framing_bytes: usize,
    /// How many of `bytes` the present attempt has written.
    written: usize,
    /// How much of the body has gone into `bytes`.
    body_bytes: usize,
    /// All that has come of a buffered body, unless that was little.
    spool: Option<Box<Spool>>,
    must_rewind_spool: bool,
    /// The body goes into `bytes` in HTTP/1's chunks.
    is_chunked: bool,
    /// All of the body has gone into `bytes`.
    is_all_read: bool,
    /// The present attempt has written all of the request, and its end.
    is_all_written: bool,
    /// The backend takes no more. It may still have answered, so that is no failure yet.
    has_write_failed: bool,
}

impl Upload {
    pub fn new(head: Vec<u8>) -> Self {
        Self { bytes: head, ..Self::default() }
    }

    /// Adds a line that frames the body to the HTTP/1 head at the start of `bytes`.
    pub fn add_field(&mut self, line: &[u8]) {
        let end = self.head_length() - b"\r\n".len();
        self.bytes.splice(end..end, line.iter().copied());
        self.framing_bytes += line.len();
    }

    /// Puts another HTTP/1 head at the start of `bytes`, with the lines that have been added to the old one.
    pub fn replace_head(&mut self, mut head: Vec<u8>) {
        head.truncate(head.len() - b"\r\n".len());
        let end = self.head_length() - b"\r\n".len() - self.framing_bytes;
        self.bytes.splice(..end, head);
    }

    /// Puts the body into chunks, with what is at hand as the first. The client must have more to send.
    pub fn use_chunks(&mut self) {
        let start = self.head_length();
        self.is_chunked = true;
        self.after_head = 0;
        self.body_bytes = 0;
        self.add_body_from(start);
    }

    /// Moves the part of the body that is at hand into `spool`.
    pub fn move_body_to(&mut self, spool: &mut Spool) {
        spool.end().extend_from_slice(&self.bytes[self.head_length()..]);
        self.keep_only_head();
        self.bytes.shrink_to_fit();
    }

    /// Takes a buffered body back. A small one joins the head, so that both leave in one write.
    pub fn take_body_from(&mut self, spool: Box<Spool>) {
        let Some(body) = spool.as_slice().filter(|body| body.len() <= MAX_RETRY_BYTES) else {
            self.spool = Some(spool);
            return;
        };
        let start = self.bytes.len();
        self.bytes.extend_from_slice(body);
        self.add_body_from(start);
    }

    /// Gives back the room of a buffered body that no attempt will read again.
    pub fn drop_spool(&mut self) {
        self.spool = None;
    }

    /// Whether all that the client has sent is still at hand.
    pub fn is_replayable(&self) -> bool {
        self.spool.is_some() || self.body_bytes <= MAX_RETRY_BYTES
    }

    /// Starts over for a new attempt. The upload must be replayable.
    #[inline]
    pub fn rewind(&mut self, client: &impl Client) {
        if self.spool.is_some() {
            self.keep_only_head();
            self.must_rewind_spool = true;
        }
        self.written = 0;
        self.is_all_read = self.spool.is_none() && client.is_body_done();
        self.is_all_written = false;
        self.has_write_failed = false;
    }

    fn head_length(&self) -> usize {
        self.bytes.len() - self.after_head
    }

    fn keep_only_head(&mut self) {
        self.bytes.truncate(self.head_length());
        self.after_head = 0;
        self.body_bytes = 0;
    }

    pub fn is_all_read(&self) -> bool {
        self.is_all_read
    }

    pub fn has_body(&self) -> bool {
        !self.is_all_read || self.body_bytes > 0
    }

    pub fn is_all_written(&self) -> bool {
        self.is_all_written
    }

    pub fn has_write_failed(&self) -> bool {
        self.has_write_failed
    }

    /// Whether there is something to write that the backend has yet to take.
    pub fn waits_on_backend(&self) -> bool {
        !self.has_write_failed
            && (self.written < self.bytes.len() || self.is_all_read != self.is_all_written)
    }

    /// Moves all that it can from the client to the backend. Returns whether anything moved.
    #[inline]
    pub fn advance(
        &mut self,
        cx: &mut Context<'_>,
        exchange: &mut Exchange<'_, impl Client>,
        backend: &mut impl BackendStream,
        attempts: &mut Attempts,
    ) -> Result<bool, Failure> {
        let mut has_moved = false;
        while !self.has_write_failed && !self.is_all_written {
            // Reading comes first, so that a head and a small body leave in one packet.
            let has_read = self.read(cx, exchange)?;
            if has_read {
                attempts.uploaded(Instant::now());
            }
            if !(self.write(cx, backend) || has_read) {
                break;
            }
            has_moved = true;
        }
        Ok(has_moved)
    }

    /// Reads one more piece of the body, if that has come and the backend is not behind. Returns whether it did.
    pub fn read(
        &mut self,
        cx: &mut Context<'_>,
        exchange: &mut Exchange<'_, impl Client>,
    ) -> Result<bool, Failure> {
        let head = self.head_length();
        if self.is_all_read || self.bytes.len() - self.written.max(head) >= MAX_UNSENT_BYTES {
            return Ok(false);
        }
        if self.body_bytes > MAX_RETRY_BYTES && self.written > head {
            self.bytes.drain(head..self.written);
            self.after_head = self.bytes.len() - head;
            self.written = head;
        }
        let start = self.bytes.len();
        if self.poll_piece(cx, exchange)?.is_pending() {
            return Ok(false);
        }
        self.is_all_read = exchange.client.is_body_done()
            && !self.spool.as_ref().is_some_and(|spool| spool.has_unread());
        self.add_body_from(start);
        Ok(true)
    }

    fn poll_piece(
        &mut self,
        cx: &mut Context<'_>,
        exchange: &mut Exchange<'_, impl Client>,
    ) -> Poll<Result<(), Failure>> {
        if let Some(spool) = &mut self.spool {
            if self.must_rewind_spool {
                ready!(spool.poll_rewind(cx))?;
                self.must_rewind_spool = false;
            }
            if spool.has_unread() {
                self.bytes.extend_from_slice(&ready!(spool.poll_read(cx))?);
                return Poll::Ready(Ok(()));
            }
        }
        ready!(exchange.poll_body(cx, &mut self.bytes))?;
        // The spool no longer has all that the client has sent.
        self.spool = None;
        Poll::Ready(Ok(()))
    }

    /// Counts and frames the piece of the body that `bytes` has from `start` on.
    fn add_body_from(&mut self, start: usize) {
        let count = self.bytes.len() - start;
        if self.is_chunked && count > 0 {
            self.bytes.splice(start..start, format!("{count:X}\r\n").into_bytes());
            self.bytes.extend_from_slice(b"\r\n");
        }
        if self.is_chunked && self.is_all_read {
            self.bytes.extend_from_slice(b"0\r\n\r\n");
        }
        self.body_bytes += count;
        self.after_head += self.bytes.len() - start;
    }

    fn write(&mut self, cx: &mut Context<'_>, backend: &mut impl BackendStream) -> bool {
        if !self.waits_on_backend() {
            return false;
        }
        match backend.poll_write(cx, &self.bytes[self.written..], self.is_all_read) {
            Poll::Ready(Some(count)) => {
                self.written += count;
                self.is_all_written = self.is_all_read && self.written == self.bytes.len();
            }
            Poll::Ready(None) => self.has_write_failed = true,
            Poll::Pending => return false,
        }
        true
    }
}
