//! Where requests wait while all backends are at `max_conns`.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_config::QueueConfig;
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, timeout};

use crate::stats::histogram::{Durations, Histogram};

/// A pool's queue of requests that wait for a backend. A waiting request is a future, and dropping
/// that future, as when the client leaves, gives up its place.
#[derive(Default)]
pub struct Queue {
    /// The lock that the request at the front holds. Tokio grants the lock in the order of asking.
    front: Mutex<()>,
    room: Notify,
    length: AtomicU32,
    waits: Histogram,
}

/// The reason why a request got no backend from the queue.
#[derive(Debug, PartialEq)]
pub enum QueueError {
    Full,
    TimedOut,
}

impl Queue {
    /// Waits for the front of the queue, and then calls `attempt` each time that a backend may have
    /// room, until `attempt` returns a value. A retry has waited its turn already, so it tries
    /// beside the request at the front.
    pub async fn wait<T>(
        &self,
        config: QueueConfig,
        is_retry: bool,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Result<T, QueueError> {
        let one_more = |length: u32| (is_retry || length < config.max).then_some(length + 1);
        self.length.fetch_update(Relaxed, Relaxed, one_more).map_err(|_| QueueError::Full)?;
        let _leave = scopeguard::guard(Instant::now(), |since| {
            self.length.fetch_sub(1, Relaxed);
            self.waits.record(since.elapsed());
        });
        let wait = async {
            let _front = if is_retry { None } else { Some(self.front.lock().await) };
            loop {
                // Made first, so that room which comes during the attempt is not missed.
                let room = self.room.notified();
                match attempt() {
                    Some(result) => return result,
                    None => room.await,
                }
            }
        };
        timeout(config.timeout, wait).await.map_err(|_| QueueError::TimedOut)
    }

    /// Wakes the requests that are trying for a backend, because an attempt has ended or the
    /// backends have changed.
    pub(crate) fn notify_of_room(&self) {
        self.room.notify_waiters();
    }

    pub fn length(&self) -> u32 {
        self.length.load(Relaxed)
    }

    pub fn waits(&self) -> Durations {
        Durations::of([&self.waits])
    }
}
