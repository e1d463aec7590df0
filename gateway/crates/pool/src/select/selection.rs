//! Builds a balancer from a pool's settings and a set of members.

use std::any::Any;
use std::sync::Arc;

use evenkeel_algorithms::{Algorithm, Balancer, Input, Learned, Settings, Weights};
use evenkeel_config::{Address, PoolConfig};
use lb_algos::ralb::{Dispatch, scaled_weights};
use lb_algos::{Adaptive, Ralb};
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::members::member::Member;

/// Everything that a balancer is built from. While the spec stays equal, the pool keeps the
/// balancer, and so its place in its cycle.
#[derive(Clone, PartialEq)]
pub(crate) struct BalancerSpec {
    algorithm: Algorithm,
    settings: Settings,
    addresses: Vec<Address>,
    weights: Vec<u32>,
}

/// A balancer, and the spec that it was built from.
pub(crate) struct Selection {
    pub spec: BalancerSpec,
    pub balancer: Box<dyn Balancer>,
    /// Whether the balancer is a stand-in that only shares requests by weight, while the
    /// algorithm's own balancer is being built.
    pub is_interim: bool,
}

impl Selection {
    pub fn adaptive(&self) -> Option<&Adaptive> {
        (&*self.balancer as &dyn Any).downcast_ref()
    }
}

impl BalancerSpec {
    pub fn new(config: &PoolConfig, members: &[&Member]) -> Self {
        let exact = members.iter().map(|member| member.selection_weight(config));
        let weights = match config.algorithm.definition().weights {
            Weights::Steered => scaled_weights(&exact.collect::<Vec<_>>()),
            Weights::Configured | Weights::Equal => {
                exact.map(|weight| weight.round() as u32).collect()
            }
        };
        let addresses = members.iter().map(|member| member.backend.address).collect();
        Self {
            algorithm: config.algorithm,
            settings: config.algorithm_settings(),
            addresses,
            weights,
        }
    }

    /// Returns a selection for this spec, which is one of `known` if one fits. If the algorithm is
    /// slow to build, the result may be an interim selection, so that no change waits for the
    /// build.
    pub fn select(
        self,
        known: &[&Arc<Selection>],
        learned: Learned<'_>,
        is_before_traffic: bool,
    ) -> Arc<Selection> {
        if let Some(&same) = known.iter().find(|known| known.spec == self) {
            return same.clone();
        }
        let previous = known.iter().find(|known| known.spec.differs_only_in_weights(&self));
        let address = |index: usize| self.addresses[index].to_string();
        let previous = previous.map(|previous| &*previous.balancer);
        let input =
            Input { is_before_traffic, previous, learned: Some(learned), ..self.input(&address) };
        let definition = self.algorithm.definition();
        let is_slow = (definition.is_slow_to_build)(&input);
        let is_interim = is_slow && !definition.needs_key;
        let balancer = if is_interim {
            Box::new(Ralb::new(&self.weights, Dispatch::Smooth, &mut rand::rng()))
        } else if is_slow && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread {
            // Only this pool's reconciler waits: the runtime's other tasks move to another thread.
            tokio::task::block_in_place(|| (definition.build)(&input))
        } else {
            (definition.build)(&input)
        };
        Arc::new(Selection { spec: self, balancer, is_interim })
    }

    /// Builds the algorithm's own balancer. This may block for a good part of a second.
    pub fn build(self) -> Selection {
        let address = |index: usize| self.addresses[index].to_string();
        let balancer = (self.algorithm.definition().build)(&self.input(&address));
        Selection { spec: self, balancer, is_interim: false }
    }

    fn input<'a>(&'a self, address: &'a dyn Fn(usize) -> String) -> Input<'a> {
        let (weights, settings) = (&self.weights, self.settings);
        Input {
            weights,
            address,
            settings,
            is_before_traffic: false,
            previous: None,
            learned: None,
        }
    }

    fn differs_only_in_weights(&self, other: &Self) -> bool {
        (self.algorithm, self.settings, &self.addresses)
            == (other.algorithm, other.settings, &other.addresses)
    }
}
