//! The selectors as `BackendSelection`s, for Pingora's stock `LoadBalancer`.
//!
//! ```
//! use std::collections::BTreeSet;
//!
//! use lb_algos::Vnswrr; // or Swrr; Ralb and Adaptive need their feedback
//! use pingora_load_balancing::{Backend, Backends, LoadBalancer, discovery::Static};
//!
//! let heavy = Backend::new_with_weight("127.0.0.1:9001", 3)?;
//! let light = Backend::new_with_weight("127.0.0.1:9002", 1)?;
//! let discovery = Static::new(BTreeSet::from([heavy.clone(), light]));
//! let balancer = LoadBalancer::<Vnswrr>::from_backends(Backends::new(discovery));
//! futures::executor::block_on(balancer.update())?;
//!
//! let picks = (0..400).filter_map(|_| balancer.select(b"", 2));
//! assert_eq!(picks.filter(|backend| *backend == heavy).count(), 300);
//! # Ok::<(), Box<pingora_core::Error>>(())
//! ```
//!
//! Each backend with weight is offered exactly once, so a `max_iterations` equal to the number of
//! backends always finds a healthy one. Weights above `u32::MAX` are scaled down together.

mod adaptive_feedback;
mod ralb_feedback;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use pingora_load_balancing::Backend;
use pingora_load_balancing::selection::{BackendIter, BackendSelection};

use crate::ralb::Dispatch;
use crate::selector::Candidates;
use crate::{Adaptive, Admission, Pick, Ralb, Selector, Swrr, Vnswrr, VnswrrConfig};
pub use adaptive_feedback::AdaptiveFeedback;
pub use ralb_feedback::RalbFeedback;

/// Settings of a `LoadBalancer<Swrr>`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SwrrConfig {
    /// Build with [`Swrr::with_random_start`]. Default: `false`, so that every change returns to
    /// the head of the cycle, as in nginx.
    pub random_start: bool,
}

/// The backends for one `select`: the algorithm's choice, then every other that has weight.
pub struct Offers {
    selector: Arc<dyn HasBackends>,
    candidates: Candidates,
    /// Apart from `others`, so that a select that takes the first offer allocates nothing.
    first: Option<usize>,
    others: HashSet<usize>,
}

impl BackendIter for Offers {
    fn next(&mut self) -> Option<&Backend> {
        let mut rng = rand::rng();
        // Pingora judges the offers itself.
        let mut pick = Pick::first(&|_| Admission::Full, &mut rng);
        loop {
            let index = self.candidates.next(&*self.selector, &mut pick)?;
            let is_new = match self.first {
                None => {
                    self.first = Some(index);
                    true
                }
                Some(first) => index != first && self.others.insert(index),
            };
            if is_new {
                return self.selector.backends().get(index);
            }
        }
    }
}

trait HasBackends: Selector {
    fn backends(&self) -> &[Backend];
}

/// Implements `BackendSelection`, given how to build the selector from `(set, weights, config)`.
macro_rules! backend_selection {
    ($selector:ty, $config:ty, $build:expr) => {
        impl HasBackends for $selector {
            fn backends(&self) -> &[Backend] {
                &self.backends
            }
        }

        impl BackendSelection for $selector {
            type Iter = Offers;
            type Config = $config;

            fn build(backends: &BTreeSet<Backend>) -> Self {
                Self::build_with_config(backends, &Default::default())
            }

            fn build_with_config(backends: &BTreeSet<Backend>, config: &$config) -> Self {
                let build: fn(&BTreeSet<Backend>, &[u32], &$config) -> Self = $build;
                let mut selector = build(backends, &weights_of(backends), config);
                selector.backends = backends.iter().cloned().collect();
                selector
            }

            fn iter(self: &Arc<Self>, _key: &[u8]) -> Offers {
                Offers {
                    selector: self.clone(),
                    candidates: Candidates::default(),
                    first: None,
                    others: HashSet::new(),
                }
            }
        }
    };
}

backend_selection!(Swrr, SwrrConfig, |_, weights, config| {
    if config.random_start {
        Swrr::with_random_start(weights, &mut rand::rng())
    } else {
        Swrr::new(weights)
    }
});

backend_selection!(Vnswrr, VnswrrConfig, |_, weights, config| {
    Vnswrr::new(weights, *config, &mut rand::rng())
});

backend_selection!(Ralb, RalbFeedback, |backends, weights, feedback| {
    let mut selector = Ralb::new(weights, Dispatch::Smooth, &mut rand::rng());
    selector.live_shares = Some(feedback.follow(backends, weights));
    selector
});

backend_selection!(Adaptive, AdaptiveFeedback, |backends, weights, feedback| {
    feedback.follow(backends, weights)
});

fn weights_of(backends: &BTreeSet<Backend>) -> Vec<u32> {
    let heaviest = backends.iter().map(|backend| backend.weight).max().unwrap_or(0);
    let divisor = heaviest.div_ceil(u32::MAX as usize).max(1);
    backends.iter().map(|backend| backend.weight.div_ceil(divisor) as u32).collect()
}
