//! From a pool's settings and a set of members to a selector.

use std::net::SocketAddr;

use lb_algos::ralb::{self, scaled_weights};
use lb_algos::{Ralb, Selector, Swrr, Vnswrr, VnswrrConfig};

use super::member::Member;
use crate::config::{Algorithm, Dispatch, PoolConfig};

/// A cycle up to this long is walked to a random start in about a millisecond.
const QUICK_CYCLE: u64 = 16_384;

/// Everything that a selector depends on. While it stays equal, the selector and its cursor stay.
#[derive(Clone, PartialEq)]
pub(super) struct Lineup {
    method: Method,
    addresses: Vec<SocketAddr>,
    weights: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Swrr,
    Vnswrr(VnswrrConfig),
    Ralb(ralb::Dispatch),
}

pub(super) struct Selection {
    pub lineup: Lineup,
    pub selector: Box<dyn Selector>,
    /// The selector deals the right shares, but not yet in the algorithm's own order.
    pub is_stand_in: bool,
}

impl Lineup {
    pub fn new(config: &PoolConfig, members: &[&Member]) -> Self {
        let method = match config.algorithm {
            Algorithm::Swrr => Method::Swrr,
            Algorithm::Vnswrr => {
                let mut settings = VnswrrConfig::default();
                settings.max_init = config.vnswrr.max_init as usize;
                Method::Vnswrr(settings)
            }
            Algorithm::Ralb => Method::Ralb(match config.ralb.dispatch {
                Dispatch::Smooth => ralb::Dispatch::Smooth,
                Dispatch::Random => ralb::Dispatch::Random,
            }),
        };
        let weights = if let Method::Ralb(_) = method {
            let steered = |m: &&Member| f64::from(m.weight()) * m.factor(config);
            scaled_weights(&members.iter().map(steered).collect::<Vec<_>>())
        } else {
            members.iter().map(|member| member.weight().into()).collect()
        };
        let addresses = members.iter().map(|member| member.backend.address).collect();
        Self { method, addresses, weights }
    }

    /// A selection in O(n log n), so that no change waits for a long walk to a random start. Where
    /// the algorithm needs such a walk, smooth weighted dealing stands in for it.
    pub fn build_quickly(self, swrr_from_head: bool) -> Selection {
        let is_long = || self.weights.iter().copied().map(u64::from).sum::<u64>() > QUICK_CYCLE;
        match self.method {
            Method::Swrr if swrr_from_head => {
                let selector = Box::new(Swrr::new(&self.weights));
                Selection { lineup: self, selector, is_stand_in: false }
            }
            Method::Swrr | Method::Vnswrr(_) if is_long() => {
                let selector = Ralb::new(&self.weights, ralb::Dispatch::Smooth, &mut rand::rng());
                Selection { lineup: self, selector: Box::new(selector), is_stand_in: true }
            }
            _ => self.build(),
        }
    }

    /// May block for a good part of a second.
    pub fn build(self) -> Selection {
        let (weights, rng) = (&self.weights, &mut rand::rng());
        let selector: Box<dyn Selector> = match self.method {
            Method::Swrr => Box::new(Swrr::with_random_start(weights, rng)),
            Method::Vnswrr(settings) => Box::new(Vnswrr::new(weights, settings, rng)),
            Method::Ralb(dispatch) => Box::new(Ralb::new(weights, dispatch, rng)),
        };
        Selection { lineup: self, selector, is_stand_in: false }
    }
}
