use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_load_balancing::Backend;

use super::selection::SelectorConfig;
use crate::Adaptive;
use crate::adaptive::{Baseline, History, Request};

/// A handle that tells a `LoadBalancer<Adaptive>` how its requests went, for which Pingora has no
/// hook. Give a clone to exactly one balancer as its configuration, and keep another to report
/// through.
///
/// What has been learned about an address survives changes of the set and of its weight.
///
/// ```
/// use std::collections::BTreeSet;
/// use std::time::Duration;
///
/// use lb_algos::{Adaptive, pingora::AdaptiveFeedback, ralb::Outcome};
/// use pingora_load_balancing::{Backend, Backends, LoadBalancer, discovery::Static};
///
/// let (slow, quick) = (Backend::new("127.0.0.1:9001")?, Backend::new("127.0.0.1:9002")?);
/// let backends = Backends::new(Static::new(BTreeSet::from([slow.clone(), quick])));
/// let feedback = AdaptiveFeedback::default();
/// let balancer = LoadBalancer::<Adaptive>::from_backends_with_config(backends, Some(feedback.clone()));
/// futures::executor::block_on(balancer.update())?;
///
/// let mut sent_to_slow = 0;
/// for _ in 0..300 {
///     // With each request:
///     let backend = balancer.select(b"", 2).unwrap();
///     let request = feedback.begin(&backend).unwrap();
///     request.end(Outcome::Served, Duration::from_millis(if backend == slow { 200 } else { 10 }), 0);
///     sent_to_slow += usize::from(backend == slow);
/// }
/// // From a timer, every second:
/// feedback.update(Duration::from_secs(1));
/// assert!(sent_to_slow < 10);
/// # Ok::<(), Box<pingora_core::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct AdaptiveFeedback {
    baseline: Arc<Baseline>,
    latest: Arc<ArcSwapOption<Latest>>,
}

struct Latest {
    selector: Adaptive,
    indexes: HashMap<SocketAddr, usize>,
}

impl SelectorConfig for AdaptiveFeedback {
    fn when_absent() -> Option<Self> {
        None
    }
}

impl AdaptiveFeedback {
    /// Notes a request sent to `backend`, as [`Adaptive::begin`] does. `None` if the backend has
    /// left the set.
    pub fn begin(&self, backend: &Backend) -> Option<Request> {
        let latest = self.latest.load();
        let Latest { selector, indexes } = latest.as_deref()?;
        selector.begin(*indexes.get(&backend.addr)?)
    }

    /// The backend's history, to give it [CPU reports](History::report_cpu).
    pub fn history(&self, backend: &Backend) -> Option<Arc<History>> {
        let latest = self.latest.load();
        let Latest { selector, indexes } = latest.as_deref()?;
        selector.history(*indexes.get(&backend.addr)?).cloned()
    }

    /// Runs [`Adaptive::update`] on the balancer's selector. Call it about once a second.
    pub fn update(&self, elapsed: Duration) {
        if let Some(latest) = &*self.latest.load() {
            latest.selector.update(elapsed, &mut rand::rng());
        }
    }

    pub(super) fn follow(&self, backends: &[Backend], weights: &[u32]) -> Adaptive {
        let histories = backends.iter().map(|backend| self.history(backend).unwrap_or_default());
        let members = weights.iter().copied().zip(histories);
        let selector = Adaptive::resumed(members, self.baseline.clone(), &mut rand::rng());
        let indexes = backends.iter().map(|backend| backend.addr.clone()).zip(0..).collect();
        self.latest.store(Some(Arc::new(Latest { selector: selector.clone(), indexes })));
        selector
    }
}
