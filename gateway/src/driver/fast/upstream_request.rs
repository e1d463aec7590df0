//! A request on its way to a backend.

use std::num::NonZeroU32;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};

use evenkeel_config::Address;
use evenkeel_policy::message::{Edits, Fields, RequestHead};
use evenkeel_policy::{Failure, RequestEdits, TRACEPARENT, renumber_traceparent};
use http::Version;
use tokio::io::AsyncWrite;

use crate::downstream::Client;
use crate::upstream::Socket;
use crate::wire::{put, put_field};

/// How much of a body is kept for a retry, as in Pingora.
const MAX_RETRY_BYTES: usize = 64 << 10;
/// With this much waiting for the backend, the client is not read.
const MAX_UNSENT_BYTES: usize = 32 << 10;
/// About what the request line and the added fields take.
const ADDED_BYTES: usize = 256;

/// The edited head, then as much of the body as has come.
pub struct UpstreamRequest {
    bytes: Vec<u8>,
    written: usize,
    body_bytes: usize,
    /// Where the `Host` line stands, if it is the backend's address.
    backend_host: Option<Range<usize>>,
    /// Where the value of `traceparent` starts, if each attempt has its own.
    traceparent: Option<NonZeroU32>,
    /// The backend takes no more. It may still have answered, so that is no failure yet.
    has_write_failed: bool,
}

impl UpstreamRequest {
    pub fn new<F: Fields + ?Sized>(head: &RequestHead<'_, F>, edits: &RequestEdits<'_, F>) -> Self {
        let mut bytes = Vec::with_capacity(head.size() + ADDED_BYTES);
        let (method, target) =
            (head.method.as_str(), edits.target.as_deref().unwrap_or(head.target));
        put(&mut bytes, [method.as_bytes(), b" ", target, b" HTTP/1.1\r\n"]);
        let backend_host = edits.lacks_host().then_some(bytes.len()..bytes.len());
        for (name, value) in head.fields.lines().filter(|(name, _)| !edits.drops(name)) {
            let name = if head.version == Version::HTTP_2 { capitalized(name) } else { name };
            put_field(&mut bytes, name, value);
        }
        let (is_traced, mut traceparent) = (edits.is_traced(), None);
        edits.additions(|name, value| {
            put_field(&mut bytes, name, value);
            if is_traced && name == TRACEPARENT {
                traceparent = NonZeroU32::new((bytes.len() - value.len() - b"\r\n".len()) as u32);
            }
        });
        bytes.extend_from_slice(b"\r\n");
        Self {
            bytes,
            written: 0,
            body_bytes: 0,
            backend_host,
            traceparent,
            has_write_failed: false,
        }
    }

    /// Whether all that the client has sent is still at hand.
    pub fn is_replayable(&self) -> bool {
        self.body_bytes <= MAX_RETRY_BYTES
    }

    /// Starts over for the attempt of that `number`, on `backend`. It must be replayable.
    pub fn rewind(&mut self, backend: Address, number: u32) {
        (self.written, self.has_write_failed) = (0, false);
        if let Some(place) = &mut self.backend_host {
            let line = format!("Host: {}\r\n", backend.authority());
            self.bytes.splice(place.clone(), line.bytes());
            let moved =
                |at: NonZeroU32| NonZeroU32::new(at.get() + line.len() as u32 - place.len() as u32);
            self.traceparent = self.traceparent.and_then(moved);
            place.end = place.start + line.len();
        }
        if let Some(at) = self.traceparent {
            renumber_traceparent(&mut self.bytes[at.get() as usize..], number);
        }
    }

    pub fn waits_on_backend(&self) -> bool {
        !self.has_write_failed && self.written < self.bytes.len()
    }

    pub fn has_write_failed(&self) -> bool {
        self.has_write_failed
    }

    /// Moves all that it can from the client to the backend, and tells `received` the size of the body
    /// whenever that grows. Returns whether anything moved.
    pub fn advance(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut impl Client,
        backend: &mut Socket,
        mut received: impl FnMut(usize) -> Result<(), Failure>,
    ) -> Result<bool, Failure> {
        let mut has_moved = false;
        while !self.has_write_failed {
            // Reading comes first, so that a head and a small body leave in one packet.
            let has_read = self.read(cx, client)?;
            if has_read {
                received(self.body_bytes)?;
            }
            if !(self.write(cx, backend) || has_read) {
                break;
            }
            has_moved = true;
        }
        Ok(has_moved)
    }

    fn read(&mut self, cx: &mut Context<'_>, client: &mut impl Client) -> Result<bool, Failure> {
        if client.is_body_done() || self.bytes.len() - self.written >= MAX_UNSENT_BYTES {
            return Ok(false);
        }
        if !self.is_replayable() {
            self.bytes.drain(..std::mem::take(&mut self.written));
        }
        let before = self.bytes.len();
        let has_read = client.poll_body(cx, &mut self.bytes)?.is_ready();
        self.body_bytes += self.bytes.len() - before;
        Ok(has_read)
    }

    fn write(&mut self, cx: &mut Context<'_>, backend: &mut Socket) -> bool {
        if !self.waits_on_backend() {
            return false;
        }
        match Pin::new(backend).poll_write(cx, &self.bytes[self.written..]) {
            Poll::Ready(Ok(written @ 1..)) => self.written += written,
            Poll::Ready(_) => self.has_write_failed = true,
            Poll::Pending => return false,
        }
        true
    }
}

/// HTTP/2 has only lower case. Pingora restores these, which simple backends look for as written.
fn capitalized(name: &str) -> &str {
    match name {
        "cache-control" => "Cache-Control",
        "content-encoding" => "Content-Encoding",
        "content-length" => "Content-Length",
        "content-type" => "Content-Type",
        "date" => "Date",
        other => other,
    }
}
