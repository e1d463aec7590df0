//! What the streams of one HTTP/2 connection add up to. The streams write it, and the connection's task
//! reads it to enforce its limits.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use crate::downstream::Connection;

/// The least that RFC 9113 recommends.
pub const MAX_STREAMS: u32 = 100;

pub struct StreamTotals {
    pub connection: Arc<Connection>,
    /// Streams that the client has reset before their response ended, since the count was last cleared.
    pub cancelled: AtomicUsize,
    /// Streams whose request is still being served. `h2` stops counting one as soon as it is reset.
    serving: AtomicUsize,
    /// Bytes of request bodies that have arrived, and that the pipeline has yet to take.
    unread_bytes: AtomicUsize,
    connection_task: Waker,
}

impl StreamTotals {
    pub fn new(connection: Arc<Connection>, connection_task: Waker) -> Self {
        let (cancelled, serving, unread_bytes) = Default::default();
        Self { connection, cancelled, serving, unread_bytes, connection_task }
    }

    pub fn is_at_stream_limit(&self) -> bool {
        self.serving.load(Relaxed) >= MAX_STREAMS as usize
    }

    pub fn add_stream(&self) {
        self.serving.fetch_add(1, Relaxed);
    }

    pub fn remove_stream(&self) {
        if self.serving.fetch_sub(1, Relaxed) >= MAX_STREAMS as usize {
            self.connection_task.wake_by_ref();
        }
    }

    pub fn unread_bytes(&self) -> usize {
        self.unread_bytes.load(Relaxed)
    }

    pub fn add_unread(&self, bytes: usize) {
        self.unread_bytes.fetch_add(bytes, Relaxed);
        self.connection_task.wake_by_ref();
    }

    pub fn remove_unread(&self, bytes: usize) {
        self.unread_bytes.fetch_sub(bytes, Relaxed);
        self.connection_task.wake_by_ref();
    }
}
