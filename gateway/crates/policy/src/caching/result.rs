//! What the cache did for each request, for the log and the metrics.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_pool::PerThread;

/// What the cache did for a request on a route with `cache`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheResult {
    /// A fresh response answered it, and no backend was asked.
    Hit,
    /// A backend answered it, or confirmed a stored response.
    Miss,
    /// An expired response answered it.
    Stale,
    /// It was not of a kind that the cache answers.
    Bypass,
}

impl CacheResult {
    pub const ALL: [Self; 4] = [Self::Hit, Self::Miss, Self::Stale, Self::Bypass];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Miss => "miss",
            Self::Stale => "stale",
            Self::Bypass => "bypass",
        }
    }
}

/// The number of requests with each [`CacheResult`].
#[derive(Default)]
pub struct CacheResults(PerThread<[AtomicU64; CacheResult::ALL.len()]>);

impl CacheResults {
    pub(crate) fn count(&self, result: CacheResult) {
        self.0.local()[result as usize].fetch_add(1, Relaxed);
    }

    pub fn total(&self, result: CacheResult) -> u64 {
        self.0.iter().map(|counts| counts[result as usize].load(Relaxed)).sum()
    }
}
