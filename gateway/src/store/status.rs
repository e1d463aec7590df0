//! Whether the store is usable, and what the log, the metrics and the status page say of it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

const MAX_CAUSE_CHARS: usize = 200;
/// How long the status page tells of an overload.
const OVERLOAD_SHOWN_FOR: Duration = Duration::from_secs(10);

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
        let last_overload = (*self.last_overload.lock())?;
        (last_overload.elapsed() < OVERLOAD_SHOWN_FOR).then(|| {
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
        if cause == Fallback::Overload {
            *self.last_overload.lock() = Some(Instant::now());
        }
    }
}
