//! A backend with the weight and options that one snapshot gives it, and the one rule for whether it may serve.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_algorithms::Weights;
use evenkeel_config::{Address, BackendParams, PoolConfig};

use crate::members::backend::{Backend, Conditions, DRAINED, EJECTED, UNHEALTHY, UNPROBED};
use crate::members::overrides::Override;

#[derive(Clone)]
pub struct Member {
    pub backend: Arc<Backend>,
    pub params: BackendParams,
    pub overridden: Override,
    /// Set if it is no longer listed, but serves through a handover: a factor on its weight.
    pub handover: Option<f64>,
}

/// What keeps a member out of rotation, in order of precedence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum UnavailableReason {
    Drained,
    Down,
    Weightless,
    Unprobed,
    Unhealthy,
    Ejected,
}

impl Member {
    /// The operator's weight, else the listed one.
    pub fn weight(&self) -> u16 {
        self.overridden.weight.unwrap_or(self.params.weight)
    }

    /// The weight that RALB gives it, or in shadow mode would. The operator's is left alone.
    pub fn ralb_weight(&self) -> f64 {
        self.overridden.weight.map_or_else(
            || f64::from(self.params.weight) * self.backend.signals.factor(),
            f64::from,
        )
    }

    /// The weight that the balancer goes by.
    pub(crate) fn selection_weight(&self, config: &PoolConfig) -> f64 {
        let weight = match config.algorithm.definition().weights {
            Weights::Equal => self.weight().min(1).into(),
            _ if config.is_steered() => self.ralb_weight(),
            _ => self.weight().into(),
        };
        weight * self.handover.unwrap_or(1.0)
    }

    pub fn is_ejected(&self) -> bool {
        self.unavailable_reason(0) == Some(UnavailableReason::Ejected)
    }

    /// Whether it is in rotation with nothing held against it.
    pub fn is_up(&self) -> bool {
        self.unavailable_reason(0).is_none()
    }

    pub(crate) fn unavailable_reason(&self, tolerated: Conditions) -> Option<UnavailableReason> {
        let conditions = self.backend.conditions() & !tolerated;
        Some(if conditions & DRAINED != 0 {
            UnavailableReason::Drained
        } else if self.params.down {
            UnavailableReason::Down
        } else if self.weight() == 0 {
            UnavailableReason::Weightless
        } else if conditions & UNPROBED != 0 {
            UnavailableReason::Unprobed
        } else if conditions & UNHEALTHY != 0 {
            UnavailableReason::Unhealthy
        } else if conditions & EJECTED != 0 {
            UnavailableReason::Ejected
        } else {
            return None;
        })
    }

    pub(crate) fn capacity(&self) -> u32 {
        if self.params.max_conns == 0 { u32::MAX } else { self.params.max_conns }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.params.max_conns != 0
            && self.backend.counters.in_flight.load(Relaxed) >= self.params.max_conns
    }

    /// Whether it may take an attempt of a request that has already been to `tried`.
    pub(crate) fn may_serve(&self, tolerated: Conditions, tried: &[Address]) -> bool {
        self.unavailable_reason(tolerated).is_none()
            && !self.is_full()
            && !tried.contains(&self.backend.address)
    }
}
