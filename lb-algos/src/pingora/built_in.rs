//! How each of this crate's selectors is built over Pingora's backends.

use std::collections::BTreeSet;
use std::sync::Arc;

use pingora_load_balancing::Backend;
use pingora_load_balancing::selection::BackendSelection;

use super::adaptive_feedback::AdaptiveFeedback;
use super::load_feedback::LoadFeedback;
use super::offers::{AllAdmitted, OfferSource, Offers, Progress};
use super::ralb_feedback::RalbFeedback;
use super::selection::{FromBackends, SelectorConfig, build_selector, config_when_absent};
use crate::ralb::Dispatch;
use crate::{
    Adaptive, ConsistentHash, Latency, LeastConn, Ralb, Random, RoundRobin, Swrr, Vnswrr,
    VnswrrConfig,
};

/// Settings of a `LoadBalancer<Swrr>`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SwrrConfig {
    /// Build with [`Swrr::with_random_start`]. Default: `false`, so that every change returns to
    /// the head of the cycle, as in nginx.
    pub random_start: bool,
}

impl SelectorConfig for SwrrConfig {
    fn when_absent() -> Option<Self> {
        Some(Self::default())
    }
}

impl SelectorConfig for VnswrrConfig {
    fn when_absent() -> Option<Self> {
        Some(Self::default())
    }
}

impl FromBackends for Swrr {
    type Config = SwrrConfig;

    fn from_backends(_: &[Backend], weights: &[u32], config: &SwrrConfig) -> Self {
        if config.random_start {
            Self::with_random_start(weights, &mut rand::rng())
        } else {
            Self::new(weights)
        }
    }
}

impl FromBackends for Vnswrr {
    type Config = VnswrrConfig;

    fn from_backends(_: &[Backend], weights: &[u32], config: &VnswrrConfig) -> Self {
        Self::new(weights, *config, &mut rand::rng())
    }
}

impl FromBackends for Ralb {
    type Config = RalbFeedback;

    fn from_backends(backends: &[Backend], weights: &[u32], feedback: &RalbFeedback) -> Self {
        let mut selector = Self::new(weights, Dispatch::Smooth, &mut rand::rng());
        selector.live_shares = Some(feedback.follow(backends, weights));
        selector
    }
}

impl FromBackends for Adaptive {
    type Config = AdaptiveFeedback;

    fn from_backends(backends: &[Backend], weights: &[u32], feedback: &AdaptiveFeedback) -> Self {
        feedback.follow(backends, weights)
    }
}

impl FromBackends for LeastConn {
    type Config = LoadFeedback;

    fn from_backends(_: &[Backend], weights: &[u32], _: &LoadFeedback) -> Self {
        Self::new(weights)
    }
}

impl FromBackends for Latency {
    type Config = LoadFeedback;

    fn from_backends(_: &[Backend], weights: &[u32], _: &LoadFeedback) -> Self {
        Self::new(weights)
    }
}

impl FromBackends for RoundRobin {
    type Config = ();

    fn from_backends(_: &[Backend], weights: &[u32], _: &()) -> Self {
        Self::new(weights, &mut rand::rng())
    }
}

impl FromBackends for Random {
    type Config = ();

    fn from_backends(_: &[Backend], weights: &[u32], _: &()) -> Self {
        Self::new(weights)
    }
}

/// A backend's address is its name.
impl FromBackends for ConsistentHash {
    type Config = ();

    fn from_backends(backends: &[Backend], weights: &[u32], _: &()) -> Self {
        let names = backends.iter().map(|backend| backend.addr.to_string());
        Self::new(names.zip(weights.iter().copied()))
    }
}

/// Makes selectors `BackendSelection`s under their own names. They behave as in a `Selection`, but
/// keep the backends in a field of their own, and read neither a key nor a fleet's load.
macro_rules! backend_selections {
    ($($selector:ty),+) => {$(
        impl BackendSelection for $selector {
            type Iter = Offers;
            type Config = <Self as FromBackends>::Config;

            fn build(backends: &BTreeSet<Backend>) -> Self {
                Self::build_with_config(backends, &config_when_absent::<Self>())
            }

            fn build_with_config(backends: &BTreeSet<Backend>, config: &Self::Config) -> Self {
                let (mut selector, backends) = build_selector::<Self>(backends, config);
                selector.backends = backends;
                selector
            }

            fn iter(self: &Arc<Self>, _key: &[u8]) -> Offers {
                Offers::new(self.clone(), None)
            }
        }

        impl OfferSource for $selector {
            fn next_offer(&self, progress: &mut Progress) -> Option<&Backend> {
                self.backends.get(progress.next_index(self, &AllAdmitted)?)
            }
        }
    )+};
}

backend_selections!(Swrr, Vnswrr, Ralb, Adaptive);
