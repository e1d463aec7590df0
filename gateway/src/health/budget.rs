//! The limits that all of the process's probes share, however many pools it has.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::descriptors;

/// Routine checks a second, unless a pool's `max_per_second` is higher.
const RATE: u32 = 2_000;

/// The probes' share of the descriptors, so that they cannot starve requests or each other.
static IN_FLIGHT: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(descriptors::for_probes()));

static DEMAND: Mutex<Total> = Mutex::new(Total { per_second: 0.0, limits: BTreeMap::new() });

struct Total {
    per_second: f64,
    /// How many pools have each `max_per_second`.
    limits: BTreeMap<u32, usize>,
}

/// Hold it for the length of a check or a poll, and start its timeout after this returns.
pub async fn probe_permit() -> Option<SemaphorePermit<'static>> {
    IN_FLIGHT.acquire().await.ok()
}

/// One pool's part of the routine checks, until dropped.
pub(super) struct Demand {
    per_second: f64,
    max_per_second: u32,
}

impl Demand {
    pub fn new(max_per_second: u32) -> Self {
        *DEMAND.lock().limits.entry(max_per_second).or_default() += 1;
        Self { per_second: 0.0, max_per_second }
    }

    /// Takes the rate that the pool would like, and returns the factor by which every pool's interval must
    /// be stretched.
    pub fn stretch(&mut self, per_second: f64) -> f64 {
        let mut total = DEMAND.lock();
        total.per_second += per_second - std::mem::replace(&mut self.per_second, per_second);
        let allowed = total.limits.last_key_value().map_or(RATE, |(&limit, _)| limit.max(RATE));
        // Rounded, so that the sum's rounding errors stretch nothing.
        (total.per_second.round() / f64::from(allowed)).max(1.0)
    }
}

impl Drop for Demand {
    fn drop(&mut self) {
        let mut total = DEMAND.lock();
        total.per_second -= self.per_second;
        total.limits.entry(self.max_per_second).and_modify(|pools| *pools -= 1);
        total.limits.retain(|_, pools| *pools > 0);
    }
}
