//! A request's bytes on their way to a backend, kept for a retry while they are few.

use std::task::{Context, Poll};

use evenkeel_policy::{Attempts, Failure};
use tokio::time::Instant;

use super::exchange::Exchange;
use crate::downstream::Client;
use crate::driver::BackendStream;

/// How much of a body is kept for a retry.
const MAX_RETRY_BYTES: usize = 64 << 10;
/// The client is not read while this many bytes wait for the backend.
const MAX_UNSENT_BYTES: usize = 32 << 10;

/// The head, if the driver has written it here, and then as much of the body as has come.
pub struct Upload {
    pub bytes: Vec<u8>,
    /// How many of `bytes` the present attempt has written.
    written: usize,
    body_bytes: usize,
    /// The client has sent all of the body.
    is_all_read: bool,
    /// The present attempt has written all of the request, and its end.
    is_all_written: bool,
    /// The backend takes no more. It may still have answered, so that is no failure yet.
    has_write_failed: bool,
}

impl Upload {
    pub fn new(head: Vec<u8>) -> Self {
        Self {
            bytes: head,
            written: 0,
            body_bytes: 0,
            is_all_read: false,
            is_all_written: false,
            has_write_failed: false,
        }
    }

    /// Whether all that the client has sent is still at hand.
    pub fn is_replayable(&self) -> bool {
        self.body_bytes <= MAX_RETRY_BYTES
    }

    /// Starts over for a new attempt. The upload must be replayable.
    pub fn rewind(&mut self, client: &impl Client) {
        self.written = 0;
        self.is_all_read = client.is_body_done();
        self.is_all_written = false;
        self.has_write_failed = false;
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

    fn read(
        &mut self,
        cx: &mut Context<'_>,
        exchange: &mut Exchange<'_, impl Client>,
    ) -> Result<bool, Failure> {
        if self.is_all_read || self.bytes.len() - self.written >= MAX_UNSENT_BYTES {
            return Ok(false);
        }
        if !self.is_replayable() {
            self.bytes.drain(..std::mem::take(&mut self.written));
        }
        let before = self.bytes.len();
        let has_read = exchange.poll_body(cx, &mut self.bytes)?.is_ready();
        self.body_bytes += self.bytes.len() - before;
        self.is_all_read = exchange.client.is_body_done();
        Ok(has_read)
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
