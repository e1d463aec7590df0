use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use rand::{Rng, RngExt};

use crate::shares::{Shares, cycle_len, total};
use crate::swrr::Tournament;
use crate::{Pick, Selector};

/// The most slots in a ring, which then takes 16 MiB.
const MAX_SLOTS: u64 = 4 << 20;

/// Settings of [`Vnswrr`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VnswrrConfig {
    /// The most slots that one batch fills; 0 counts as 1. Default: 256.
    pub max_init: usize,
}

impl Default for VnswrrConfig {
    fn default() -> Self {
        Self { max_init: 256 }
    }
}

/// Tengine's virtual-node SWRR (`ngx_http_upstream_vnswrr_module`): one cycle of the
/// [`Swrr`](crate::Swrr) order, written into a ring and walked from a random slot.
///
/// A pick is one atomic increment and one load. During the first lap one pick in `max_init` also
/// fills the next batch of slots. Any run of [`ring_len`](Self::ring_len) picks gives exact shares,
/// however many threads make them.
///
/// The ring has (total weight / gcd) slots of 4 bytes, and at most 2^22. Past that the weights are
/// scaled so that each share is right to 1% or one slot.
pub struct Vnswrr {
    ring: Box<[AtomicU32]>,
    /// The slots before this one are written.
    filled: AtomicUsize,
    /// The order from slot `filled` on. Whoever holds the lock is the ring's only writer.
    order: Mutex<Tournament>,
    batch: usize,
    cursor: AtomicU64,
    shares: Shares,
    #[cfg(feature = "pingora")]
    pub(crate) backends: crate::selector::Backends,
}

impl Vnswrr {
    /// Draws the start from the whole cycle and fills the ring up to it, at the cost of one SWRR
    /// pick a slot. For a large fleet, call this off the request path.
    pub fn new(weights: &[u32], config: VnswrrConfig, rng: &mut dyn Rng) -> Self {
        let slots = fit_to_ring(weights, rng);
        let len = cycle_len(&slots);
        let start = rng.random_range(0..len.max(1));
        let selector = Self {
            ring: (0..len).map(|_| AtomicU32::new(0)).collect(),
            filled: AtomicUsize::new(0),
            order: Mutex::new(Tournament::new(&slots)),
            batch: config.max_init.max(1),
            cursor: AtomicU64::new(start),
            shares: Shares::new(weights),
            #[cfg(feature = "pingora")]
            backends: Box::default(),
        };
        selector.fill_to(&mut selector.order.lock(), start as usize + 1);
        selector
    }

    /// The number of slots: the length of a cycle.
    pub fn ring_len(&self) -> usize {
        self.ring.len()
    }

    fn fill_to(&self, order: &mut Tournament, end: usize) {
        let end = end.min(self.ring.len());
        for (slot, index) in self.ring[self.filled.load(Relaxed)..end].iter().zip(order) {
            slot.store(index, Relaxed);
        }
        self.filled.store(end, Release);
    }

    /// Whether a walk at `slot` is within half a batch of the unwritten part.
    fn nears_the_end(&self, slot: usize) -> bool {
        let filled = self.filled.load(Acquire);
        filled < self.ring.len() && slot + self.batch / 2 >= filled
    }

    /// Returns once `slot` is written. A thread whose slot is ready waits for no other.
    #[cold]
    fn fill_ahead_of(&self, slot: usize) {
        let order = if slot < self.filled.load(Acquire) {
            self.order.try_lock()
        } else {
            Some(self.order.lock())
        };
        if let Some(mut order) = order {
            while self.nears_the_end(slot) {
                self.fill_to(&mut order, self.filled.load(Relaxed).saturating_add(self.batch));
            }
        }
    }
}

impl Selector for Vnswrr {
    fn weighted(&self) -> &[u32] {
        self.shares.weighted()
    }

    fn propose(&self, pick: &mut Pick<'_>) -> Option<usize> {
        if pick.is_retry {
            return self.shares.draw(pick.rng);
        }
        let slot = self.cursor.fetch_add(1, Relaxed).checked_rem(self.ring.len() as u64)? as usize;
        if self.nears_the_end(slot) {
            self.fill_ahead_of(slot);
        }
        Some(self.ring[slot].load(Relaxed) as usize)
    }
}

/// Returns `weights`, scaled down if their cycle would not fit the ring.
fn fit_to_ring(weights: &[u32], rng: &mut dyn Rng) -> Vec<u32> {
    if cycle_len(weights) <= MAX_SLOTS {
        return weights.to_vec();
    }
    let whole = u128::from(total(weights));

    // Rounding keeps equal weights equal and leaves everyone a slot. Its error is half a slot plus
    // the drift of the sum, so a drift of up to 0.5% keeps the promise.
    let drift = MAX_SLOTS / 201;
    let target = MAX_SLOTS - drift;
    let rounded: Vec<u32> = weights
        .iter()
        .map(|&weight| {
            let slots = (u128::from(weight) * u128::from(target) + whole / 2) / whole;
            (slots as u32).max(weight.min(1))
        })
        .collect();
    if total(&rounded).abs_diff(target) <= drift {
        return rounded;
    }

    // Tens of thousands of backends are each due a fraction of a slot. Carrying the remainder from
    // one to the next is exact to a slot, and its random start makes it exact on average.
    let mut carried = rng.random_range(0..whole);
    weights
        .iter()
        .map(|&weight| {
            let due = carried + u128::from(weight) * u128::from(MAX_SLOTS);
            carried = due % whole;
            (due / whole) as u32
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::SmallRng;

    use super::*;
    use crate::Admission;

    #[test]
    fn no_pick_fills_more_than_a_batch() {
        let weights: Vec<u32> = (1..=100).collect();
        for max_init in [0, 1, 7, 256] {
            let mut rng = SmallRng::seed_from_u64(1);
            let selector = Vnswrr::new(&weights, VnswrrConfig { max_init }, &mut rng);
            assert!(selector.filled.load(Relaxed) < selector.ring_len());
            for _ in 0..selector.ring_len() {
                let before = selector.filled.load(Relaxed);
                selector.pick(Pick::first(&|_| Admission::Full, &mut rng));
                assert!(selector.filled.load(Relaxed) - before <= max_init.max(1));
            }
            assert_eq!(selector.filled.load(Relaxed), selector.ring_len());
        }
    }

    #[test]
    fn scaled_shares_are_right_to_a_percent_or_a_slot() {
        let mut rng = SmallRng::seed_from_u64(2);
        let spread = (0..20_000).map(|_| rng.random_range(1..=65_535)).collect();
        let dust_and_giants = (0..100_000).map(|i| if i % 100 == 0 { 65_535 } else { 1 }).collect();
        let all_round_down = (0..100_000).map(|i| 1_000 + i % 2).collect();
        for weights in [spread, dust_and_giants, all_round_down, vec![u32::MAX, 0, 1]] {
            let slots = fit_to_ring(&weights, &mut rng);
            assert!(total(&slots) <= MAX_SLOTS);
            let slots_a_unit = total(&slots) as f64 / total(&weights) as f64;
            for (&weight, &got) in weights.iter().zip(&slots) {
                let due = f64::from(weight) * slots_a_unit;
                assert!((f64::from(got) - due).abs() <= (due / 100.0).max(1.0), "{got} for {due}");
                assert!(weight > 0 || got == 0);
            }
        }
    }
}
