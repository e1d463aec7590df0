//! JD's remote-aware load balancing: weights that steer unequal machines to equal CPU.
//!
//! It has three parts, which share nothing but each backend's [`Signals`]:
//!
//! 1. Responses feed CPU reports and outcomes into [`Signals`].
//! 2. A timer calls [`Controller::update`], which turns them into a factor for each backend.
//! 3. [`Ralb`] shares requests by [`scaled_weights`]: each weight times its factor.

mod controller;
mod penalty;
mod signals;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rand::Rng;

use crate::shares::Shares;
use crate::{Pick, Selector};
pub use controller::{Basis, Controller, Member, Standing};
pub use signals::{Outcome, Pending, Signals};

/// 2^64 over the golden ratio: the stride that spreads points most evenly over a circle.
pub(crate) const GOLDEN_STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;
const INVERSE_STRIDE: u64 = 0xf1de_83e1_9937_733d;
const _: () = assert!(GOLDEN_STRIDE.wrapping_mul(INVERSE_STRIDE) == 1);

/// How [`Ralb`] dispatches requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dispatch {
    /// By a low-discrepancy sequence: a backend's count stays within a few requests of its share.
    #[default]
    Smooth,
    /// By independent draws, as JD published it.
    Random,
}

/// Weighted choice for weights that change every few seconds: the selecting half of RALB.
///
/// A pick is O(1), takes no lock and allocates nothing. A build is O(n), whatever the weights.
pub struct Ralb {
    shares: Shares,
    /// Takes the place of `shares`, so that a timer can re-weight a selector that Pingora owns.
    #[cfg(feature = "pingora")]
    pub(crate) live_shares: Option<std::sync::Arc<arc_swap::ArcSwap<Shares>>>,
    dispatch: Dispatch,
    start: u64,
    point: AtomicU64,
    #[cfg(feature = "pingora")]
    pub(crate) backends: crate::selector::Backends,
}

impl Ralb {
    /// Starts at a random point, so that even a single pick is fair on average.
    pub fn new(weights: &[u32], dispatch: Dispatch, rng: &mut dyn Rng) -> Self {
        Self::starting_at(rng.next_u64(), weights, dispatch)
    }

    fn starting_at(point: u64, weights: &[u32], dispatch: Dispatch) -> Self {
        Self {
            shares: Shares::new(weights),
            #[cfg(feature = "pingora")]
            live_shares: None,
            dispatch,
            start: point,
            point: AtomicU64::new(point),
            #[cfg(feature = "pingora")]
            backends: Box::default(),
        }
    }

    /// Builds a selector over the same backends with new weights.
    ///
    /// If this selector has been round them twice, the new one carries on from where it is: a new
    /// start at each update would add noise.
    ///
    /// Otherwise the new selector starts at a random point. Within a round, which backend is next
    /// depends on which has just reported, and so on which weight has just moved; carrying on would
    /// then skew the shares.
    pub fn reweighted(&self, weights: &[u32], rng: &mut dyn Rng) -> Self {
        let point = self.point.load(Relaxed);
        let picks = point.wrapping_sub(self.start).wrapping_mul(INVERSE_STRIDE);
        let is_busy = picks >= 2 * weights.len() as u64;
        Self::starting_at(if is_busy { point } else { rng.next_u64() }, weights, self.dispatch)
    }

    fn choose(&self, shares: &Shares, pick: &mut Pick<'_>) -> Option<usize> {
        if pick.is_retry || self.dispatch == Dispatch::Random {
            shares.draw(pick.rng)
        } else {
            shares.at(self.point.fetch_add(GOLDEN_STRIDE, Relaxed))
        }
    }
}

impl Selector for Ralb {
    fn weighted(&self) -> &[u32] {
        self.shares.weighted()
    }

    fn propose(&self, pick: &mut Pick<'_>) -> Option<usize> {
        #[cfg(feature = "pingora")]
        if let Some(live) = &self.live_shares {
            return self.choose(&live.load(), pick);
        }
        self.choose(&self.shares, pick)
    }
}

/// Whole weights for [`Ralb::new`], in the proportions of `effective`. A weight above 0 stays above
/// 0.
pub fn scaled_weights(effective: &[f64]) -> Vec<u32> {
    let unit = f64::from(u32::MAX) / effective.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    effective.iter().map(|weight| (weight * unit).ceil() as u32).collect()
}
