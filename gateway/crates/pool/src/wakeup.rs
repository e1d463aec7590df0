//! How a pool's inputs, and the first request after a quiet time, reach its reconciler.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Notify;

/// The signal that one reconciler waits for.
#[derive(Default)]
pub(crate) struct Wakeup {
    pub signal: Notify,
    awaits_request: AtomicBool,
}

impl Wakeup {
    /// Makes the next request give the signal. A request that is being counted at this very moment may miss
    /// that, so the caller must read the counters once more, later.
    pub fn await_request(&self) {
        self.awaits_request.store(true, Relaxed);
    }

    /// In a busy pool this only reads a flag that no thread writes.
    #[inline]
    pub fn note_request(&self) {
        if self.awaits_request.load(Relaxed) {
            self.awaits_request.store(false, Relaxed);
            self.signal.notify_one();
        }
    }
}
