//! A backend on the terms of one snapshot, and the one rule for whether it may serve.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::backend::{Backend, Conditions, DRAINED, EJECTED, UNHEALTHY, UNPROBED};
use super::overrides::Override;
use crate::config::{Address, Algorithm, PoolConfig, Terms};

#[derive(Clone)]
pub struct Member {
    pub backend: Arc<Backend>,
    pub terms: Terms,
    pub overridden: Override,
}

/// What keeps a member out of rotation, in order of precedence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Obstacle {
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
        self.overridden.weight.unwrap_or(self.terms.weight)
    }

    /// The weight that RALB gives it, or in shadow mode would. The operator's is left alone.
    pub fn ralb_weight(&self) -> f64 {
        self.overridden
            .weight
            .map_or_else(|| f64::from(self.terms.weight) * self.backend.signals.factor(), f64::from)
    }

    /// The weight that the selector goes by.
    pub(super) fn dealt_weight(&self, config: &PoolConfig) -> f64 {
        match config.algorithm {
            Algorithm::RoundRobin => self.weight().min(1).into(),
            _ if config.is_steered() => self.ralb_weight(),
            _ => self.weight().into(),
        }
    }

    pub fn is_ejected(&self) -> bool {
        self.obstacle(0) == Some(Obstacle::Ejected)
    }

    /// Whether it is in rotation with nothing held against it.
    pub fn is_up(&self) -> bool {
        self.obstacle(0).is_none()
    }

    pub(super) fn obstacle(&self, tolerated: Conditions) -> Option<Obstacle> {
        let conditions = self.backend.conditions() & !tolerated;
        Some(if conditions & DRAINED != 0 {
            Obstacle::Drained
        } else if self.terms.down {
            Obstacle::Down
        } else if self.weight() == 0 {
            Obstacle::Weightless
        } else if conditions & UNPROBED != 0 {
            Obstacle::Unprobed
        } else if conditions & UNHEALTHY != 0 {
            Obstacle::Unhealthy
        } else if conditions & EJECTED != 0 {
            Obstacle::Ejected
        } else {
            return None;
        })
    }

    pub(super) fn capacity(&self) -> u32 {
        if self.terms.max_conns == 0 { u32::MAX } else { self.terms.max_conns }
    }

    pub(super) fn is_full(&self) -> bool {
        self.terms.max_conns != 0
            && self.backend.counters.in_flight.load(Relaxed) >= self.terms.max_conns
    }

    /// Whether it may take an attempt of a request that has already been to `tried`.
    pub(super) fn may_serve(&self, tolerated: Conditions, tried: &[Address]) -> bool {
        self.obstacle(tolerated).is_none()
            && !self.is_full()
            && !tried.contains(&self.backend.address)
    }
}
