//! What has been read from a backend.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::BufMut;
use tokio::io::AsyncRead;
use tokio_util::io::poll_read_buf;

/// Large reads make few system calls for a large body.
const CAPACITY: usize = 128 << 10;
const MIN_READ: usize = 4 << 10;
const MAX_SPARES: usize = 16;

thread_local! {
    static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// The unread bytes of a backend's response.
///
/// The buffer borrows memory from its thread, and only while it holds bytes. So a request that waits
/// for its backend has none, and the few buffers in use stay in the cache.
#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    consumed: usize,
}

impl Buffer {
    pub fn unread(&mut self) -> &mut [u8] {
        &mut self.bytes[self.consumed..]
    }

    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
        if self.consumed == self.bytes.len() {
            *self = Self::default();
        }
    }

    /// Reads up to `max_bytes`. Returns how many bytes came; 0 at the end of the stream.
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut (impl AsyncRead + Unpin),
        max_bytes: usize,
    ) -> Poll<io::Result<usize>> {
        if self.bytes.capacity() == 0 {
            let spare = SPARES.with_borrow_mut(Vec::pop);
            self.bytes = spare.unwrap_or_else(|| Vec::with_capacity(CAPACITY));
        }
        self.bytes.drain(..std::mem::take(&mut self.consumed));
        self.bytes.reserve(MIN_READ);
        let read = poll_read_buf(Pin::new(source), cx, &mut (&mut self.bytes).limit(max_bytes));
        if self.bytes.is_empty() {
            *self = Self::default();
        }
        read
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.bytes.capacity() == CAPACITY {
            self.bytes.clear();
            // A thread that is ending has no spares.
            let _ = SPARES.try_with(|spares| {
                let mut spares = spares.borrow_mut();
                if spares.len() < MAX_SPARES {
                    spares.push(std::mem::take(&mut self.bytes));
                }
            });
        }
    }
}
