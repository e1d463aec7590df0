//! Whether the store is usable, and what the log, the metrics and the status page say of it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

const MAX_CAUSE_CHARS: usize = 200;
/// How long the status page tells of an overload, or of late answers.
const SHOWN_FOR: Duration = Duration::from_secs(10);
/// Fewer late answers than this, each within [`SHOWN_FOR`] of the last, are a busy moment and no fault.
const MANY_LATE: u64 = 20;

/// Why a request was limited by this gateway alone.
#[derive(Clone, Copy, PartialEq)]
pub enum Fallback {
    /// The store was known to be down or slow.
    Failing,
    /// The answer did not come in time.
    Timeout,
    /// The gateway had asked as much as it may.
    Overload,
}

impl Fallback {
    pub const ALL: [(Self, &str); 3] =
        [(Self::Failing, "failing"), (Self::Timeout, "timeout"), (Self::Overload, "overload")];
}

#[derive(Default)]
pub struct StoreStatus {
    /// The store's host and port.
    address: String,
    is_usable: AtomicBool,
    /// Why the store is not usable. It is also `None` until the first connection has been tried.
    failure: Mutex<Option<String>>,
    reported: Notify,
    commands: AtomicU64,
    fallbacks: [AtomicU64; Fallback::ALL.len()],
    last_overload: Mutex<Option<Instant>>,
    /// When an answer was last late, and how many have been since the last quiet spell.
    late: Mutex<Option<(Instant, u64)>>,
}

impl StoreStatus {
    pub(super) fn new(address: String) -> Self {
        Self { address, ..Self::default() }
    }

    pub fn is_usable(&self) -> bool {
        self.is_usable.load(Relaxed)
    }

    pub fn commands(&self) -> u64 {
        self.commands.load(Relaxed)
    }

    pub fn fallbacks(&self, cause: Fallback) -> u64 {
        self.fallbacks[cause as usize].load(Relaxed)
    }

    /// A sentence for the status page, while limits are not fully shared.
    pub fn warning(&self) -> Option<String> {
        let address = &self.address;
        if !self.is_usable() {
            let failure = self.failure.lock();
            let cause = failure.as_deref().unwrap_or("it has not answered yet");
            return Some(format!(
                "The store at {address} is failing, so this gateway counts shared limits alone: {cause}"
            ));
        }
        if self
            .late
            .lock()
            .is_some_and(|(at, count)| at.elapsed() < SHOWN_FOR && count >= MANY_LATE)
        {
            return Some(format!(
                "Answers from the store at {address} take longer than `server.store.timeout`, so this gateway counts some requests alone."
            ));
        }
        let last_overload = (*self.last_overload.lock())?;
        (last_overload.elapsed() < SHOWN_FOR).then(|| {
            format!(
                "More keys are coming than this gateway may send to the store at {address}, so it counts some alone."
            )
        })
    }

    /// Ends once the first connection has worked or failed.
    pub(super) async fn first_report(&self) {
        self.reported.notified().await;
    }

    pub(super) fn report_usable(&self) {
        self.is_usable.store(true, Relaxed);
        *self.failure.lock() = None;
        tracing::info!(store = self.address, "the store answers, so limits are shared");
        self.reported.notify_one();
    }

    /// Logs the failure, unless its cause is that of the last.
    pub(super) fn report_failure(&self, cause: &str) {
        let cause = format!("{:.MAX_CAUSE_CHARS$}", cause.replace(char::is_control, " "));
        let previous = self.failure.lock().replace(cause.clone());
        self.is_usable.store(false, Relaxed);
        if previous.as_ref() != Some(&cause) {
            let store = &self.address;
            tracing::warn!(store, "the store is failing, so this gateway limits alone: {cause}");
        }
        self.reported.notify_one();
    }

    pub(super) fn count_command(&self) {
        self.commands.fetch_add(1, Relaxed);
    }

    pub(super) fn count_fallback(&self, cause: Fallback) {
        self.fallbacks[cause as usize].fetch_add(1, Relaxed);
        match cause {
            Fallback::Overload => *self.last_overload.lock() = Some(Instant::now()),
            Fallback::Timeout => {
                let mut late = self.late.lock();
                let recent = late.filter(|(at, _)| at.elapsed() < SHOWN_FOR);
                *late = Some((Instant::now(), recent.map_or(0, |(_, count)| count) + 1));
            }
            Fallback::Failing => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn many_late_answers_are_reported_until_they_stop() {
        let status = StoreStatus::new("store:6379".into());
        status.report_usable();
        for _ in 0..MANY_LATE {
            assert_eq!(status.warning(), None);
            status.count_fallback(Fallback::Timeout);
        }
        assert!(status.warning().unwrap().contains("server.store.timeout"));
        tokio::time::advance(SHOWN_FOR).await;
        assert_eq!(status.warning(), None);
    }
}
