//! Passive health: backends that fail real requests sit out for a while.
//!
//! Requests only count failures. The reconciler ejects and readmits, so the cap holds exactly, also when
//! the pool shrinks or other backends fail their active checks.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::backend::{Backend, EJECTED, UNPROBED};
use super::member::Member;
use crate::config::PoolConfig;

/// Each relapse doubles the time out, up to 16 times `fail_timeout`.
const MAX_DOUBLINGS: u32 = 4;

/// A failed attempt that was the backend's doing.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Fault {
    Unreachable,
    ConnectTimeout,
    Timeout,
    Broken,
    Status(u16),
}

impl Fault {
    /// Whether it happened before the request was sent, and so cannot be the request's doing.
    fn is_conclusive(self) -> bool {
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
            Self::Status(status) => write!(f, "answered {status}"),
        }
    }
}

#[derive(Default)]
pub(super) struct Passive {
    failed_in_a_row: AtomicU32,
    /// When the latest attempt that succeeded began, on the backend's own clock.
    latest_success: AtomicU64,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    last_fault: Option<Fault>,
    last_ejection: Option<Ejection>,
}

#[derive(Clone, Copy)]
pub(super) struct Ejection {
    pub until: Instant,
    pub cause: Fault,
    length: Duration,
    doublings: u32,
}

impl Passive {
    pub fn succeed(&self, began: u64) {
        self.latest_success.fetch_max(began, Relaxed);
        self.reset_failures();
    }

    fn reset_failures(&self) {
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
        self.history.lock().last_fault = Some(fault);
        Some(self.failed_in_a_row.fetch_add(1, Relaxed).saturating_add(1))
    }

    pub fn failed_in_a_row(&self) -> u32 {
        self.failed_in_a_row.load(Relaxed)
    }

    pub fn last_ejection(&self) -> Option<Ejection> {
        self.history.lock().last_ejection
    }

    fn eject(&self, fail_timeout: Duration, max_doublings: u32, now: Instant) -> Ejection {
        let mut history = self.history.lock();
        // It is a relapse unless the backend then held up for as long as it had been out.
        let relapse = history.last_ejection.filter(|last| now < last.until + last.length);
        let doublings = relapse.map_or(0, |last| (last.doublings + 1).min(max_doublings));
        let length = fail_timeout * (1 << doublings);
        let cause = history.last_fault.unwrap_or(Fault::Broken);
        *history.last_ejection.insert(Ejection { until: now + length, cause, length, doublings })
    }
}

/// Carries on an ejection that another process began.
pub(super) fn resume(backend: &Backend, cause: Fault, length: Duration) {
    backend.passive.history.lock().last_fault = Some(cause);
    backend.passive.eject(length, 0, Instant::now());
    backend.set_condition(EJECTED, true);
}

/// When a backend that is ejected now is due back.
pub(super) fn due_back(backend: &Backend) -> Option<Instant> {
    let is_ejected = backend.conditions() & EJECTED != 0;
    is_ejected.then(|| backend.passive.last_ejection()).flatten().map(|ejection| ejection.until)
}

/// Readmits and ejects. Returns when the next ejection ends.
pub(super) fn review(
    pool: &str,
    members: &[Member],
    settings: &PoolConfig,
    now: Instant,
) -> Option<Instant> {
    let config = &settings.passive_health;
    // RALB backs off in its own way: it lets a backend return with 1% of its traffic.
    let max_doublings = if settings.is_steered() { 0 } else { MAX_DOUBLINGS };
    let readmit = |backend: &Backend, why: &str| {
        backend.passive.reset_failures();
        backend.set_condition(EJECTED, false);
        tracing::info!(pool, backend = %backend.address, "readmitted: {why}");
    };
    let (mut eligible, mut claims) = (0, Vec::new());
    for member in members {
        let backend = &*member.backend;
        let mut until = due_back(backend);
        if until.take_if(|until| *until <= now || config.max_fails == 0).is_some() {
            readmit(backend, "its time out is over");
        }
        if member.unavailable_reason(UNPROBED | EJECTED).is_some() {
            // What it did before it left rotation says nothing about it when it returns.
            backend.passive.reset_failures();
            continue;
        }
        eligible += 1;
        let failed = backend.passive.failed_in_a_row();
        if until.is_some() || (1..=failed).contains(&config.max_fails) {
            claims.push((backend, until));
        }
    }

    // Places go first to backends that cannot even be reached: any other failure may be the doing
    // of a request that would break them all. Then to those already out, for the longest.
    claims.sort_by_cached_key(|&(backend, until)| {
        let is_conclusive =
            backend.passive.history.lock().last_fault.is_some_and(Fault::is_conclusive);
        std::cmp::Reverse((is_conclusive, until))
    });
    let cap = eligible * config.max_ejected_percent as usize / 100;
    for (backend, _) in claims.drain(cap.min(claims.len())..).filter(|(_, until)| until.is_some()) {
        readmit(backend, "max_ejected_percent leaves it no place");
    }
    let eject = |backend: &Backend| {
        let Ejection { until, cause, length, .. } =
            backend.passive.eject(config.fail_timeout, max_doublings, now);
        backend.set_condition(EJECTED, true);
        tracing::warn!(pool, backend = %backend.address, "ejected for {length:?}: {cause}");
        until
    };
    claims.into_iter().map(|(backend, until)| until.unwrap_or_else(|| eject(backend))).min()
}
