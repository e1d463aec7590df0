//! The wrapper that makes a `BackendSelection` of any selector.

use std::any::type_name;
use std::collections::BTreeSet;
use std::sync::Arc;

use pingora_load_balancing::Backend;
use pingora_load_balancing::selection::BackendSelection;

use super::offers::{AllAdmitted, OfferSource, Offers, Progress};
use crate::selector::hash_key;
use crate::{Fleet, Selector};

/// Any selector as a `BackendSelection`: use it as `LoadBalancer<Selection<S>>`.
///
/// The key given to `select` becomes the [pick's key](crate::Pick::key_hash). An empty key counts
/// as none, so that requests without one do not all land on one backend. Pingora does not say which
/// selects are retries, so every pick is a first attempt.
///
/// ```
/// use lb_algos::pingora::{FromBackends, Selection};
/// use lb_algos::{Pick, Random, Selector};
/// use pingora_load_balancing::{Backend, LoadBalancer};
///
/// /// Shards requests by their key, and spreads the others by weight.
/// struct Shards(Random);
///
/// impl Selector for Shards {
///     fn weighted(&self) -> &[u32] {
///         self.0.weighted()
///     }
///
///     fn propose(&self, pick: &mut Pick<'_>) -> Option<usize> {
///         let Some(hash) = pick.key_hash() else { return self.0.propose(pick) };
///         let shard = (hash as usize).wrapping_add(pick.offered());
///         Some(self.weighted()[shard.checked_rem(self.weighted().len())?] as usize)
///     }
/// }
///
/// impl FromBackends for Shards {
///     type Config = ();
///
///     fn from_backends(_: &[Backend], weights: &[u32], _: &()) -> Self {
///         Self(Random::new(weights))
///     }
/// }
///
/// let addresses = ["127.0.0.1:9001", "127.0.0.1:9002", "127.0.0.1:9003"];
/// let balancer = LoadBalancer::<Selection<Shards>>::try_from_iter(addresses)?;
/// let home = balancer.select(b"alice", 3).unwrap();
/// assert!((0..20).all(|_| balancer.select(b"alice", 3).unwrap() == home));
///
/// balancer.backends().set_enable(&home, false);
/// assert_ne!(balancer.select(b"alice", 3).unwrap(), home);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Selection<S> {
    selector: S,
    backends: Box<[Backend]>,
    fleet: Box<dyn Fleet + Send + Sync>,
}

/// A selector that can be built over Pingora's backends, which is all that [`Selection`] needs.
pub trait FromBackends: Selector + Sized + 'static {
    /// What `LoadBalancer::from_backends_with_config` takes. Use `()` for nothing, and
    /// [`LoadFeedback`](super::LoadFeedback) if the selector reads requests in flight or latencies
    /// from its [`Fleet`].
    type Config: SelectorConfig;

    /// Builds a selector whose indexes point into `backends`. `weights` are theirs, scaled to fit.
    ///
    /// Pingora calls this first with no backends, and again whenever an address or a weight
    /// changes. State that must outlive a change belongs in `config`, behind an `Arc`.
    fn from_backends(backends: &[Backend], weights: &[u32], config: &Self::Config) -> Self;
}

/// The configuration of a selector in a `LoadBalancer`: its settings, or the handle that feeds it.
pub trait SelectorConfig: Send + Sync + Sized {
    /// The configuration of a balancer that was given none. Return `None` if the selector cannot
    /// do its job so: building such a balancer then panics, with a message that names this type.
    fn when_absent() -> Option<Self>;

    /// The live state of `backends`, by index, which a [`Selection`] passes to each pick. By
    /// default no backend has a request in flight or a latency.
    ///
    /// Its [`admission`](Fleet::admission) refuses nothing: Pingora judges each offer itself.
    fn fleet(&self, _backends: &[Backend]) -> Box<dyn Fleet + Send + Sync> {
        Box::new(AllAdmitted)
    }
}

impl SelectorConfig for () {
    fn when_absent() -> Option<Self> {
        Some(())
    }
}

impl<S: FromBackends> BackendSelection for Selection<S> {
    type Iter = Offers;
    type Config = S::Config;

    fn build(backends: &BTreeSet<Backend>) -> Self {
        Self::build_with_config(backends, &config_when_absent::<S>())
    }

    fn build_with_config(backends: &BTreeSet<Backend>, config: &S::Config) -> Self {
        let (selector, backends) = build_selector(backends, config);
        Self { selector, fleet: config.fleet(&backends), backends }
    }

    fn iter(self: &Arc<Self>, key: &[u8]) -> Offers {
        Offers::new(self.clone(), (!key.is_empty()).then(|| hash_key(key)))
    }
}

impl<S: Selector> OfferSource for Selection<S> {
    fn next_offer(&self, progress: &mut Progress) -> Option<&Backend> {
        self.backends.get(progress.next_index(&self.selector, &*self.fleet)?)
    }
}

/// Builds a selector, and returns it with the backends that its indexes stand for.
pub(super) fn build_selector<S: FromBackends>(
    backends: &BTreeSet<Backend>,
    config: &S::Config,
) -> (S, Box<[Backend]>) {
    let backends: Box<[Backend]> = backends.iter().cloned().collect();
    (S::from_backends(&backends, &weights_of(&backends), config), backends)
}

/// The configuration of a balancer that was given none. Panics if the selector needs one.
pub(super) fn config_when_absent<S: FromBackends>() -> S::Config {
    S::Config::when_absent().unwrap_or_else(|| {
        panic!(
            "{} cannot work without its {}: pass one to LoadBalancer::from_backends_with_config",
            type_name::<S>(),
            type_name::<S::Config>(),
        )
    })
}

fn weights_of(backends: &[Backend]) -> Vec<u32> {
    let heaviest = backends.iter().map(|backend| backend.weight).max().unwrap_or(0);
    let divisor = heaviest.div_ceil(u32::MAX as usize).max(1);
    backends.iter().map(|backend| backend.weight.div_ceil(divisor) as u32).collect()
}
