use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_load_balancing::Backend;

use super::selection::SelectorConfig;
use crate::ralb::Outcome;
use crate::{Admission, Fleet, PeakEwma};

/// A handle that tells a selector each backend's requests in flight and latency, for which Pingora
/// has no hook. [`LeastConn`](crate::LeastConn) and [`Latency`](crate::Latency) need one. Give a
/// clone to exactly one balancer as its configuration, and keep another to report through.
///
/// What is known of an address survives changes of the set and of its weight.
///
/// ```
/// use std::collections::BTreeSet;
///
/// use lb_algos::LeastConn;
/// use lb_algos::pingora::{LoadFeedback, Selection};
/// use pingora_load_balancing::{Backend, Backends, LoadBalancer, discovery::Static};
///
/// let (busy, idle) = (Backend::new("127.0.0.1:9001")?, Backend::new("127.0.0.1:9002")?);
/// let backends = Backends::new(Static::new(BTreeSet::from([busy.clone(), idle])));
/// let feedback = LoadFeedback::default();
/// let balancer =
///     LoadBalancer::<Selection<LeastConn>>::from_backends_with_config(backends, Some(feedback.clone()));
/// futures::executor::block_on(balancer.update())?;
///
/// // Keep this in the request's context. It counts until it is dropped.
/// let request = feedback.begin(&busy);
/// let picks = (0..100).filter_map(|_| balancer.select(b"", 2));
/// assert!(picks.filter(|backend| *backend == busy).count() < 10);
/// # Ok::<(), Box<pingora_core::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct LoadFeedback(Arc<ArcSwap<HashMap<SocketAddr, Arc<Load>>>>);

/// A request under way. It counts as in flight until dropped, so a cancelled request leaks nothing.
#[must_use]
pub struct InFlight(Arc<Load>);

/// The measurements of one address.
#[derive(Default)]
struct Load {
    in_flight: AtomicU32,
    latency: PeakEwma,
}

/// The measurements of one selector's backends, by index.
struct Loads(Box<[Arc<Load>]>);

impl LoadFeedback {
    /// Notes a request sent to `backend`. `None` if the backend has left the set.
    pub fn begin(&self, backend: &Backend) -> Option<InFlight> {
        let load = self.0.load().get(&backend.addr)?.clone();
        load.in_flight.fetch_add(1, Relaxed);
        Some(InFlight(load))
    }
}

impl SelectorConfig for LoadFeedback {
    fn when_absent() -> Option<Self> {
        None
    }

    fn fleet(&self, backends: &[Backend]) -> Box<dyn Fleet + Send + Sync> {
        let known = self.0.load_full();
        let loads: HashMap<_, _> = backends
            .iter()
            .map(|Backend { addr, .. }| {
                (addr.clone(), known.get(addr).cloned().unwrap_or_default())
            })
            .collect();
        let fleet = Loads(backends.iter().map(|backend| loads[&backend.addr].clone()).collect());
        self.0.store(Arc::new(loads));
        Box::new(fleet)
    }
}

impl InFlight {
    /// Ends the request and records its `latency`, which [`Latency`](crate::Latency) needs. `now`
    /// is the time since any fixed moment. An abandoned request records nothing.
    pub fn end(self, outcome: Outcome, latency: Duration, now: Duration) {
        if outcome != Outcome::Abandoned {
            self.0.latency.observe(now, latency, outcome == Outcome::Served);
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

impl Fleet for Loads {
    fn admission(&self, _: usize) -> Admission {
        Admission::Full
    }

    fn in_flight(&self, index: usize) -> u32 {
        self.0.get(index).map_or(0, |load| load.in_flight.load(Relaxed))
    }

    fn latency(&self, index: usize) -> Option<Duration> {
        self.0.get(index)?.latency.estimate()
    }
}
