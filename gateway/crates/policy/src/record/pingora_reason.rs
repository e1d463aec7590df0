//! How many requests each driver took, and why the fast path did not take the rest.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_pool::PerThread;

/// Why a request goes to Pingora's driver. That is decided from its head, before any attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PingoraReason {
    Disabled,
    Http10,
    Target,
    Headers,
    Upgrade,
    ConnectionAuth,
}

const REASONS: [(PingoraReason, &str); 6] = [
    (PingoraReason::Disabled, "disabled"),
    (PingoraReason::Http10, "http_1_0"),
    (PingoraReason::Target, "target"),
    (PingoraReason::Headers, "headers"),
    (PingoraReason::Upgrade, "upgrade"),
    (PingoraReason::ConnectionAuth, "connection_auth"),
];

#[derive(Default)]
pub struct DriverRequests(PerThread<Counts>);

#[derive(Default)]
struct Counts {
    fast: AtomicU64,
    by_reason: [AtomicU64; REASONS.len()],
}

impl DriverRequests {
    pub fn count_fast(&self) {
        self.0.local().fast.fetch_add(1, Relaxed);
    }

    pub fn count_pingora(&self, reason: PingoraReason) {
        self.0.local().by_reason[reason as usize].fetch_add(1, Relaxed);
    }

    pub fn fast_total(&self) -> u64 {
        self.0.iter().map(|counts| counts.fast.load(Relaxed)).sum()
    }

    /// Each reason's label and count.
    pub fn pingora_totals(&self) -> impl Iterator<Item = (&'static str, u64)> {
        REASONS.into_iter().map(|(reason, label)| {
            let counts = self.0.iter().map(|all| all.by_reason[reason as usize].load(Relaxed));
            (label, counts.sum())
        })
    }
}
