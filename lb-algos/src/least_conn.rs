use crate::shares::Shares;
use crate::{Pick, Selector};

/// The better of two backends drawn by weight: the one with fewer requests
/// [in flight](crate::Fleet::in_flight) for its weight. A pick is O(1).
///
/// Comparing two, not all, keeps gateways that share nothing from all choosing the same backend. A
/// tie goes to the first drawn, so an idle pool is picked from by weight.
pub struct LeastConn {
    shares: Shares,
    weights: Box<[u32]>,
}

impl LeastConn {
    /// Builds the selector in O(n).
    pub fn new(weights: &[u32]) -> Self {
        Self { shares: Shares::new(weights), weights: weights.into() }
    }
}

impl Selector for LeastConn {
    fn weighted(&self) -> &[u32] {
        self.shares.weighted()
    }

    fn propose(&self, pick: &mut Pick<'_>) -> Option<usize> {
        let (first, second) = self.shares.draw_two(pick.rng)?;
        let load = |own, other: usize| {
            u64::from(pick.fleet.in_flight(own)) * u64::from(self.weights[other])
        };
        Some(if load(second, first) < load(first, second) { second } else { first })
    }
}
