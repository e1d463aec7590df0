use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_load_balancing::Backend;

use super::selection::SelectorConfig;
use crate::ralb::{Controller, Member, Signals, Standing, scaled_weights};
use crate::shares::Shares;

/// A handle that brings CPU reports to a `LoadBalancer<Ralb>`, for which Pingora has no hook. Give
/// a clone to exactly one balancer as its configuration, and keep another to report through.
/// Weights move only when you call [`update`](Self::update).
///
/// What has been learned about an address survives changes of the set and of its weight.
///
/// ```
/// use std::collections::BTreeSet;
///
/// use lb_algos::{Ralb, pingora::RalbFeedback};
/// use pingora_load_balancing::{Backend, Backends, LoadBalancer, discovery::Static};
///
/// let (hot, cool) = (Backend::new("127.0.0.1:9001")?, Backend::new("127.0.0.1:9002")?);
/// let backends = Backends::new(Static::new(BTreeSet::from([hot.clone(), cool.clone()])));
/// let feedback = RalbFeedback::default();
/// let balancer = LoadBalancer::<Ralb>::from_backends_with_config(backends, Some(feedback.clone()));
/// futures::executor::block_on(balancer.update())?;
///
/// // With each response:
/// feedback.report_cpu(&hot, 0.8);
/// feedback.report_cpu(&cool, 0.2);
/// // From a timer, every 3 s:
/// feedback.update(|backend| balancer.backends().ready(backend));
///
/// let picks = (0..1000).filter_map(|_| balancer.select(b"", 2));
/// assert!(picks.filter(|backend| *backend == hot).count() < 400);
/// # Ok::<(), Box<pingora_core::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct RalbFeedback(Arc<Shared>);

#[derive(Default)]
struct Shared {
    signals: ArcSwap<HashMap<SocketAddr, Arc<Signals>>>,
    steering: Mutex<Steering>,
}

#[derive(Default)]
struct Steering {
    controller: Controller,
    members: Vec<(Backend, u32, Arc<Signals>)>,
    /// The shares that the latest selector draws from.
    shares: Option<Arc<ArcSwap<Shares>>>,
}

impl SelectorConfig for RalbFeedback {
    fn when_absent() -> Option<Self> {
        None
    }
}

impl RalbFeedback {
    /// Steers with `controller` rather than the default one.
    pub fn new(controller: Controller) -> Self {
        let feedback = Self::default();
        feedback.0.steering.lock().controller = controller;
        feedback
    }

    /// Takes a CPU report, as [`Signals::report_cpu`] does. A report from a backend that has left
    /// the set is dropped.
    pub fn report_cpu(&self, backend: &Backend, utilization: f64) {
        if let Some(signals) = self.0.signals.load().get(&backend.addr) {
            signals.report_cpu(utilization);
        }
    }

    /// The backend's signals, to tell them how its requests [`begin`](Signals::begin) and end.
    pub fn signals(&self, backend: &Backend) -> Option<Arc<Signals>> {
        self.0.signals.load().get(&backend.addr).cloned()
    }

    /// Runs [`Controller::update`] and puts the new weights in force.
    pub fn update(&self, is_available: impl Fn(&Backend) -> bool) {
        let steering = self.0.steering.lock();
        let members: Vec<Member<'_>> = steering
            .members
            .iter()
            .map(|(backend, weight, signals)| {
                let standing =
                    if is_available(backend) { Standing::Steered } else { Standing::Unavailable };
                Member::new(signals, *weight, standing)
            })
            .collect();
        steering.controller.update(&members);
        if let Some(shares) = &steering.shares {
            shares.store(Arc::new(steering.current_shares()));
        }
    }

    /// Returns the shares for a new selector, which updates will keep current.
    pub(super) fn follow(&self, backends: &[Backend], weights: &[u32]) -> Arc<ArcSwap<Shares>> {
        let mut steering = self.0.steering.lock();
        let known = self.0.signals.load_full();
        let signals: HashMap<_, _> = backends
            .iter()
            .map(|Backend { addr, .. }| {
                (addr.clone(), known.get(addr).cloned().unwrap_or_default())
            })
            .collect();
        steering.members = backends
            .iter()
            .zip(weights)
            .map(|(backend, &weight)| (backend.clone(), weight, signals[&backend.addr].clone()))
            .collect();
        self.0.signals.store(Arc::new(signals));
        let shares = Arc::new(ArcSwap::from_pointee(steering.current_shares()));
        steering.shares.insert(shares).clone()
    }
}

impl Steering {
    fn current_shares(&self) -> Shares {
        let effective: Vec<f64> = self
            .members
            .iter()
            .map(|(_, weight, signals)| f64::from(*weight) * signals.factor())
            .collect();
        Shares::new(&scaled_weights(&effective))
    }
}
