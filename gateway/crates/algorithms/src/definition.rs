use std::sync::Arc;

use lb_algos::adaptive::{Baseline, History};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::balancer::Balancer;

/// A cycle up to this long is walked to a random start in about a millisecond.
const QUICK_CYCLE: u64 = 16_384;

/// All that the rest of the gateway knows of an algorithm.
pub struct Definition {
    /// Called whenever the usable backends, their weights or the settings change. It runs on the pool's
    /// reconciler, never on a request thread.
    pub build: fn(&Input<'_>) -> Box<dyn Balancer>,
    /// If so, `build` runs in the background, and until it ends requests are shared by weight. That
    /// would scatter keys, so with `needs_key` the old backends serve on instead.
    pub is_slow_to_build: fn(&Input<'_>) -> bool,
    pub weights: Weights,
    /// Whether each request's `hash.key` is extracted for it.
    pub needs_key: bool,
    /// Whether response times are kept, for `Fleet::latency`.
    pub needs_latency: bool,
    /// Whether it is told of each attempt, with the request's class, and keeps what it learns.
    pub learns: bool,
}

impl Definition {
    /// An algorithm that is quick to build, and needs nothing but the configured weights.
    pub(crate) const fn new(build: fn(&Input<'_>) -> Box<dyn Balancer>) -> Self {
        Self {
            build,
            is_slow_to_build: |_| false,
            weights: Weights::Configured,
            needs_key: false,
            needs_latency: false,
            learns: false,
        }
    }
}

/// Which weights an algorithm is built with.
#[derive(Clone, Copy, PartialEq)]
pub enum Weights {
    /// The operator's, else the listed ones.
    Configured,
    /// 1 for each backend.
    Equal,
    /// The configured ones, times the factors that RALB's controller updates on a timer.
    Steered,
}

/// What a balancer is built from.
pub struct Input<'a> {
    /// One for each backend, and none is 0. The balancer answers with indexes into this.
    pub weights: &'a [u32],
    /// The address of the backend at an index, as `IP:PORT` or `unix:PATH`.
    pub address: &'a dyn Fn(usize) -> String,
    pub settings: Settings,
    /// The pool has yet to serve a request, so a fixed start cannot draw a herd.
    pub is_before_traffic: bool,
    /// The balancer that this one replaces, if only the weights have changed.
    pub previous: Option<&'a dyn Balancer>,
    pub learned: Option<Learned<'a>>,
}

/// What outlasts a balancer: the history of the backend at an index, and the pool's baseline.
pub type Learned<'a> = (&'a dyn Fn(usize) -> Arc<History>, &'a Arc<Baseline>);

impl Input<'_> {
    /// Whether it takes long to walk the weighted cycle to a random start.
    pub(crate) fn has_long_cycle(&self) -> bool {
        self.total_weight() > QUICK_CYCLE
    }

    pub(crate) fn total_weight(&self) -> u64 {
        self.weights.iter().copied().map(u64::from).sum()
    }
}

/// What the algorithm's own block in a pool's configuration says about building it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Settings {
    None,
    Vnswrr { max_init: usize },
    Ralb(Dispatch),
    Hash(Ring),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Dispatch {
    /// By a low-discrepancy sequence.
    Smooth,
    /// At random, as RALB was published.
    Random,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ring {
    /// Rendezvous hashing: even shares, and little memory.
    #[default]
    Rendezvous,
    /// Puts each key where nginx's `hash ... consistent` does.
    Ketama,
}
