mod tournament;

use parking_lot::Mutex;
use rand::{Rng, RngExt};

use crate::shares::{Shares, cycle_len};
use crate::{Pick, Selector};
pub(crate) use tournament::Tournament;

/// The furthest step of a cycle at which a random start may lie. Reaching a step costs one pick for
/// each step before it.
const MAX_START: u64 = 1 << 20;

/// nginx's smooth weighted round robin: the same order, without its scan over all backends.
///
/// In nginx (`ngx_http_upstream_get_peer`) every pick adds each backend's weight to its credit,
/// chooses the highest credit, the earliest on a tie, and takes the total weight off the winner.
/// Weights 5, 1, 1 give A A B A C A A.
///
/// With k distinct weights a pick here costs O(log k) amortised, whatever the number of backends,
/// and holds a lock for that long. Memory is O(n).
pub struct Swrr {
    order: Mutex<Tournament>,
    shares: Shares,
    #[cfg(feature = "pingora")]
    pub(crate) backends: crate::selector::Backends,
}

impl Swrr {
    /// Starts at the head of the cycle, as nginx does: with the heaviest backend.
    pub fn new(weights: &[u32]) -> Self {
        Self {
            order: Mutex::new(Tournament::new(weights)),
            shares: Shares::new(weights),
            #[cfg(feature = "pingora")]
            backends: Box::default(),
        }
    }

    /// Starts at a random step among the cycle's first 2^20, so that processes that learn of a
    /// change together do not all turn to the same backend. Costs one pick for each step skipped.
    pub fn with_random_start(weights: &[u32], rng: &mut dyn Rng) -> Self {
        let mut selector = Self::new(weights);
        let order = selector.order.get_mut();
        for _ in 0..rng.random_range(0..cycle_len(weights).clamp(1, MAX_START)) {
            order.next();
        }
        selector
    }
}

impl Selector for Swrr {
    fn weighted(&self) -> &[u32] {
        self.shares.weighted()
    }

    fn propose(&self, pick: &mut Pick<'_>) -> Option<usize> {
        if pick.is_retry {
            return self.shares.draw(pick.rng);
        }
        self.order.lock().next().map(|index| index as usize)
    }
}
