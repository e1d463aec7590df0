//! How many requests each driver took, and why the fast path did not take the rest.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_pool::PerThread;

/// Why a request is left to Pingora.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fallback {
    Disabled,
    Http10,
    Target,
    Headers,
    Upgrade,
    Expect,
    UnknownLength,
    ConnectionAuth,
    BackendTls,
    BackendHttp2,
    Compression,
}

const REASONS: [(Fallback, &str); 11] = [
    (Fallback::Disabled, "disabled"),
    (Fallback::Http10, "http_1_0"),
    (Fallback::Target, "target"),
    (Fallback::Headers, "headers"),
    (Fallback::Upgrade, "upgrade"),
    (Fallback::Expect, "expect"),
    (Fallback::UnknownLength, "unknown_length"),
    (Fallback::ConnectionAuth, "connection_auth"),
    (Fallback::BackendTls, "backend_tls"),
    (Fallback::BackendHttp2, "backend_http2"),
    (Fallback::Compression, "compression"),
];

#[derive(Default)]
pub struct DriverRequests(PerThread<Counts>);

#[derive(Default)]
struct Counts {
    fast: AtomicU64,
    by_fallback: [AtomicU64; REASONS.len()],
}

impl DriverRequests {
    pub fn count_fast(&self) {
        self.0.local().fast.fetch_add(1, Relaxed);
    }

    pub fn count_fallback(&self, reason: Fallback) {
        self.0.local().by_fallback[reason as usize].fetch_add(1, Relaxed);
    }

    pub fn fast_total(&self) -> u64 {
        self.0.iter().map(|counts| counts.fast.load(Relaxed)).sum()
    }

    /// Each reason's label and count.
    pub fn fallback_totals(&self) -> impl Iterator<Item = (&'static str, u64)> {
        REASONS.into_iter().map(|(reason, label)| {
            let counts = self.0.iter().map(|all| all.by_fallback[reason as usize].load(Relaxed));
            (label, counts.sum())
        })
    }
}
