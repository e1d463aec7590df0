//! What a client's connection is doing, shared between its socket, its requests and its timeouts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

pub struct Connection {
    /// Set while a request's body is unfinished, and while the client takes no more of a response.
    pub is_uploading: AtomicBool,
    pub is_backed_up: AtomicBool,
    /// Response bytes not yet written. Over HTTP/2 a client that takes no more shows only here.
    pub unsent_bytes: AtomicUsize,
    /// The client may still be sending, and a plain close would reset the response away.
    pub must_linger: AtomicBool,
    /// Asks the connection to make room for another.
    pub eviction: Notify,
    /// Each connection is told of a drain, so that a request need not look at what other threads do.
    is_draining: AtomicBool,
    drain: Notify,
    has_timed_out: AtomicBool,
    /// With the time from which its deadline runs.
    phase: Mutex<(Phase, Instant)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// It has yet to begin its first request.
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
            unsent_bytes: AtomicUsize::new(0),
            must_linger: AtomicBool::new(false),
            eviction: Notify::new(),
            is_draining: AtomicBool::new(false),
            drain: Notify::new(),
            has_timed_out: AtomicBool::new(false),
            phase: Mutex::new((Phase::New, Instant::now())),
        }
    }

    /// A timeout is about to close it.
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

    /// For one caller only.
    pub async fn until_draining(&self) {
        self.drain.notified().await;
    }

    /// With the time from which its deadline runs.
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

    pub fn waits_on_client(&self) -> bool {
        self.is_uploading.load(Relaxed)
            || self.is_backed_up.load(Relaxed)
            || self.unsent_bytes.load(Relaxed) > 0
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
        match &mut *self.0.phase.lock() {
            (Phase::Serving(count @ 2..), _) => *count -= 1,
            phase => {
                *phase = (Phase::Idle, Instant::now());
                self.0.unsent_bytes.store(0, Relaxed);
            }
        }
    }
}
