//! One backend's record of failed requests and of ejections.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// What is held against a backend.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Fault {
    Unreachable,
    ConnectTimeout,
    Timeout,
    Broken,
    Status(u16),
    /// Findings about many attempts, against the rest of the pool.
    Unanswered,
    ErrorRate,
}

impl Fault {
    /// Whether it happened before the request was sent, and so cannot be the request's doing.
    pub(crate) fn is_conclusive(self) -> bool {
        matches!(self, Self::Unreachable | Self::ConnectTimeout)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable => f.write_str("could not connect"),
            Self::ConnectTimeout => f.write_str("timed out connecting"),
            Self::Timeout => f.write_str("timed out"),
            Self::Broken => f.write_str("closed the connection or sent an invalid response"),
            Self::Unanswered => {
                f.write_str("leaves requests unanswered while its peers answer theirs")
            }
            Self::ErrorRate => f.write_str("has far more errors than its peers"),
            Self::Status(status) => write!(f, "answered {status}"),
        }
    }
}

#[derive(Default)]
pub(crate) struct PassiveHealth {
    failed_in_a_row: AtomicU32,
    /// When the latest attempt that succeeded began, on the backend's own clock.
    latest_success: AtomicU64,
    history: Mutex<History>,
    /// Only the reconciler uses it.
    pub evidence: Mutex<Evidence>,
}

/// What `outliers` remembers of a backend from second to second.
#[derive(Default)]
pub(crate) struct Evidence {
    pub unanswered_in_a_row: f64,
    pub silent_seconds: f64,
    /// Decaying counts of the attempts that it ended, and of the errors among them.
    pub ended: f64,
    pub errors: f64,
    pub confirmation: Option<Confirmation>,
    pub suspicion: Option<Fault>,
}

/// A finding that must be made once more, on new attempts.
#[derive(Clone, Copy)]
pub(crate) struct Confirmation {
    pub fault: Fault,
    /// The share of bad attempts that the backend will get if the requests are to blame.
    pub expected_share: f64,
    pub seconds: u8,
}

#[derive(Default)]
struct History {
    last_fault: Option<Fault>,
    last_ejection: Option<Ejection>,
}

#[derive(Clone, Copy)]
pub(crate) struct Ejection {
    pub until: Instant,
    pub cause: Fault,
    pub length: Duration,
    doublings: u32,
    /// A passed health check has ended it early.
    pub is_lifted: bool,
}

impl PassiveHealth {
    pub fn succeed(&self, began: u64) {
        self.latest_success.fetch_max(began, Relaxed);
        self.reset_failures();
    }

    pub fn reset_failures(&self) {
        if self.failed_in_a_row.load(Relaxed) != 0 {
            self.failed_in_a_row.store(0, Relaxed);
        }
    }

    /// Returns the number of failures in a row; `None` if a later attempt has already succeeded,
    /// as when requests from before a recovery time out after it.
    pub fn fail(&self, fault: Fault, began: u64) -> Option<u32> {
        if began < self.latest_success.load(Relaxed) {
            return None;
        }
        self.set_last_fault(fault);
        Some(self.failed_in_a_row.fetch_add(1, Relaxed).saturating_add(1))
    }

    pub fn has_succeeded_since(&self, micros: u64) -> bool {
        self.latest_success.load(Relaxed) >= micros
    }

    pub fn failed_in_a_row(&self) -> u32 {
        self.failed_in_a_row.load(Relaxed)
    }

    pub fn last_fault(&self) -> Option<Fault> {
        self.history.lock().last_fault
    }

    pub fn set_last_fault(&self, fault: Fault) {
        self.history.lock().last_fault = Some(fault);
    }

    pub fn last_ejection(&self) -> Option<Ejection> {
        self.history.lock().last_ejection
    }

    pub fn end_ejection_if(&self, ends: impl Fn(Fault) -> bool, now: Instant) -> bool {
        let mut history = self.history.lock();
        let ejection = history.last_ejection.as_mut().filter(|ejection| ends(ejection.cause));
        ejection
            .map(|ejection| *ejection = Ejection { until: now, is_lifted: true, ..*ejection })
            .is_some()
    }

    pub fn eject(&self, fail_timeout: Duration, max_doublings: u32, now: Instant) -> Ejection {
        let mut history = self.history.lock();
        // It is a relapse unless the backend then held up for as long as it had been out.
        let relapse = history.last_ejection.filter(|last| now < last.until + last.length);
        let doublings = relapse.map_or(0, |last| (last.doublings + 1).min(max_doublings));
        let length = fail_timeout * (1 << doublings);
        let cause = history.last_fault.unwrap_or(Fault::Broken);
        *history.last_ejection.insert(Ejection {
            until: now + length,
            cause,
            length,
            doublings,
            is_lifted: false,
        })
    }
}
