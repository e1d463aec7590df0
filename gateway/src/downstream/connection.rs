//! What a client's connection is doing, shared between its socket, its requests and its timeouts.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::waits::{ClientWaits, Waiter};
use crate::buffers::ByteCount;

pub struct Connection {
    /// Set while the body of an HTTP/1 request is unfinished, so that a wait to read is the client's doing.
    pub is_uploading: AtomicBool,
    /// Set while the socket takes no more bytes.
    pub is_backed_up: AtomicBool,
    pub waits: ClientWaits,
    /// What the bodies of the connection's requests hold in buffers, once any has been buffered.
    pub buffered: OnceLock<ByteCount>,
    /// The client may still be sending, and a plain close would reset the response away.
    pub must_linger: AtomicBool,
    /// Closes the connection at once, to make room for another or because its client has been revoked.
    pub eviction: Notify,
    /// Each connection is told of a drain, so that a request need not look at what other threads do.
    is_draining: AtomicBool,
    drain: Notify,
    has_timed_out: AtomicBool,
    /// The connection's phase, and the time from which that phase's deadline runs.
    phase: Mutex<(Phase, Instant)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// The connection has yet to begin its first request.
    New,
    Idle,
    /// A part of a request's head, or of a handshake, has come.
    Head,
    /// This many requests are being served.
    Serving(u32),
}

/// One request being served, until dropped.
pub struct Serving(pub Arc<Connection>);

impl Connection {
    pub(super) fn new() -> Self {
        Self {
            is_uploading: AtomicBool::new(false),
            is_backed_up: AtomicBool::new(false),
            waits: ClientWaits::default(),
            buffered: OnceLock::new(),
            must_linger: AtomicBool::new(false),
            eviction: Notify::new(),
            is_draining: AtomicBool::new(false),
            drain: Notify::new(),
            has_timed_out: AtomicBool::new(false),
            phase: Mutex::new((Phase::New, Instant::now())),
        }
    }

    /// Notes that a timeout is about to close the connection.
    pub fn time_out(&self) {
        self.has_timed_out.store(true, Relaxed);
    }

    pub fn has_timed_out(&self) -> bool {
        self.has_timed_out.load(Relaxed)
    }

    pub fn begin_drain(&self) {
        self.is_draining.store(true, Relaxed);
        self.drain.notify_one();
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    /// Waits until the connection is told to drain. Only one task may wait.
    pub async fn until_draining(&self) {
        self.drain.notified().await;
    }

    /// The connection's phase, and the time from which that phase's deadline runs.
    pub fn phase(&self) -> (Phase, Instant) {
        *self.phase.lock()
    }

    /// A head's deadline runs from its first byte, and the first head's from the start.
    pub fn head_has_begun(&self) {
        let mut phase = self.phase.lock();
        match *phase {
            (Phase::New, since) => *phase = (Phase::Head, since),
            (Phase::Idle, _) => *phase = (Phase::Head, Instant::now()),
            (Phase::Head | Phase::Serving(_), _) => {}
        }
    }

    /// The handshakes are over, and the time for the first head begins.
    pub fn established(&self) {
        *self.phase.lock() = (Phase::New, Instant::now());
    }

    pub fn serve(self: &Arc<Self>, now: Instant) -> Serving {
        match &mut *self.phase.lock() {
            (Phase::Serving(count), _) => *count += 1,
            phase => *phase = (Phase::Serving(1), now),
        }
        Serving(self.clone())
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.is_uploading.store(false, Relaxed);
        self.0.waits.end(Waiter::Socket);
        match &mut *self.0.phase.lock() {
            (Phase::Serving(count @ 2..), _) => *count -= 1,
            phase => *phase = (Phase::Idle, Instant::now()),
        }
    }
}
