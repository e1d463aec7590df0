//! From a pool's settings and a set of members to a selector.

use std::sync::Arc;

use evenkeel_config::{Address, Algorithm, Dispatch, PoolConfig};
use lb_algos::ralb::{self, scaled_weights};
use lb_algos::{
    ConsistentHash, Latency, LeastConn, Ralb, Random, RoundRobin, Selector, Swrr, Vnswrr,
    VnswrrConfig,
};

use crate::member::Member;

/// A cycle up to this long is walked to a random start in about a millisecond.
const QUICK_CYCLE: u64 = 16_384;

/// Everything that a selector depends on. While it stays equal, the selector and its cursor stay.
#[derive(Clone, PartialEq)]
pub(crate) struct SelectorSpec {
    method: Method,
    addresses: Vec<Address>,
    weights: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Swrr,
    Vnswrr(VnswrrConfig),
    Ralb(ralb::Dispatch),
    RoundRobin,
    Random,
    LeastConn,
    Latency,
    Hash,
}

pub(crate) struct Selection {
    pub spec: SelectorSpec,
    pub selector: Arc<dyn Selector>,
    /// The selector deals the right shares, but not yet in the algorithm's own order.
    pub is_interim: bool,
    /// The same selector under RALB, whose successors carry on from it.
    ralb: Option<Arc<Ralb>>,
}

impl SelectorSpec {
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
            Algorithm::RoundRobin => Method::RoundRobin,
            Algorithm::Random => Method::Random,
            Algorithm::LeastConn => Method::LeastConn,
            Algorithm::Latency => Method::Latency,
            Algorithm::Hash => Method::Hash,
        };
        let dealt = members.iter().map(|member| member.selection_weight(config));
        let weights = match method {
            Method::Ralb(_) => scaled_weights(&dealt.collect::<Vec<_>>()),
            _ => dealt.map(|weight| weight as u32).collect(),
        };
        let addresses = members.iter().map(|member| member.backend.address).collect();
        Self { method, addresses, weights }
    }

    /// A selection in O(n log n), so that no change waits for a long walk to a random start. Where
    /// the algorithm needs such a walk, smooth weighted dealing stands in for it.
    pub fn select(self, known: &[&Arc<Selection>], swrr_from_head: bool) -> Arc<Selection> {
        let is_same_set = |known: &&&Arc<Selection>| {
            known.spec.method == self.method && known.spec.addresses == self.addresses
        };
        if let Some(&same) = known.iter().find(|known| known.spec == self) {
            return same.clone();
        }
        let is_long = || self.weights.iter().copied().map(u64::from).sum::<u64>() > QUICK_CYCLE;
        let earlier_ralb = known.iter().find(is_same_set).and_then(|known| known.ralb.as_ref());
        Arc::new(match (self.method, earlier_ralb) {
            (_, Some(earlier)) => {
                Selection::of_ralb(earlier.reweighted(&self.weights, &mut rand::rng()), self)
            }
            (Method::Swrr, _) if swrr_from_head => Selection::of(Swrr::new(&self.weights), self),
            (Method::Swrr | Method::Vnswrr(_), _) if is_long() => {
                let selector = Ralb::new(&self.weights, ralb::Dispatch::Smooth, &mut rand::rng());
                Selection { is_interim: true, ..Selection::of(selector, self) }
            }
            _ => self.build(),
        })
    }

    /// May block for a good part of a second.
    pub fn build(self) -> Selection {
        let (weights, rng) = (&self.weights, &mut rand::rng());
        match self.method {
            Method::Swrr => Selection::of(Swrr::with_random_start(weights, rng), self),
            Method::Vnswrr(settings) => Selection::of(Vnswrr::new(weights, settings, rng), self),
            Method::Ralb(dispatch) => Selection::of_ralb(Ralb::new(weights, dispatch, rng), self),
            Method::RoundRobin => Selection::of(RoundRobin::new(weights, rng), self),
            Method::Random => Selection::of(Random::new(weights), self),
            Method::LeastConn => Selection::of(LeastConn::new(weights), self),
            Method::Latency => Selection::of(Latency::new(weights), self),
            Method::Hash => {
                let names = self.addresses.iter().map(Address::to_string);
                Selection::of(ConsistentHash::new(names.zip(weights.iter().copied())), self)
            }
        }
    }
}

impl Selection {
    fn of(selector: impl Selector + 'static, spec: SelectorSpec) -> Self {
        Self { spec, selector: Arc::new(selector), is_interim: false, ralb: None }
    }

    fn of_ralb(selector: Ralb, spec: SelectorSpec) -> Self {
        let selector = Arc::new(selector);
        Self { spec, selector: selector.clone(), is_interim: false, ralb: Some(selector) }
    }
}
