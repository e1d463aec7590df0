//! The order in which one route gives its requests to the pools of its split.

use std::sync::Arc;

use arc_swap::ArcSwap;
use lb_algos::{Admission, Pick, Selector, Swrr};

use crate::split::shares::{Shares, Split};

/// One route's place in the cycle of its split. Routes that share a split each have their own, so that the
/// shares are exact for each of them.
pub struct Turns {
    pub split: Arc<Split>,
    cycle: ArcSwap<Cycle>,
}

struct Cycle {
    shares: Arc<Shares>,
    order: Swrr,
}

impl Cycle {
    fn of(shares: &Arc<Shares>) -> Self {
        Self { shares: shares.clone(), order: Swrr::new(&shares.weights) }
    }
}

impl Turns {
    pub fn new(split: Arc<Split>) -> Self {
        let cycle = ArcSwap::from_pointee(Cycle::of(&split.shares()));
        Self { split, cycle }
    }

    /// The index of the next pool that has a share and may serve. The first call after a change of the
    /// shares begins a new cycle.
    pub fn next(&self, may_serve: impl Fn(usize) -> bool) -> Option<usize> {
        let admission = |index| if may_serve(index) { Admission::Full } else { Admission::Refused };
        let pick = |cycle: &Cycle| cycle.order.pick(Pick::first(&admission, &mut rand::rng()));
        let (shares, cycle) = (self.split.shares(), self.cycle.load());
        if Arc::ptr_eq(&shares, &cycle.shares) {
            return pick(&cycle);
        }
        let cycle = Arc::new(Cycle::of(&shares));
        self.cycle.store(cycle.clone());
        pick(&cycle)
    }
}
