//! What every algorithm provides, and the one way in which all algorithms skip backends.

use std::time::Duration;

use rand::{Rng, RngExt};
use xxhash_rust::xxh3::xxh3_64;

/// How many of the algorithm's proposals a pick tries before it sweeps the backends one by one.
/// With half of all weight unusable, 1 pick in 2^64 gets as far as the sweep.
const MAX_PROPOSALS: usize = 64;

/// The backends that a selector's indexes stand for. Empty unless Pingora built the selector.
#[cfg(feature = "pingora")]
pub(crate) type Backends = Box<[pingora_load_balancing::Backend]>;

/// Whether a backend may take the request at hand.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Admission {
    /// The backend may not take the request.
    Refused,
    /// The backend takes this share of its turns, from 0 to 1, and any turn that no other backend
    /// takes.
    Share(f64),
    /// The backend may take the request.
    Full,
}

/// The live state of the backends that a selector was built over.
///
/// A closure from an index to an [`Admission`] is a fleet that reports no load. Over such a fleet,
/// [`LeastConn`](crate::LeastConn) and [`Latency`](crate::Latency) can only draw by weight.
pub trait Fleet {
    /// Whether the backend at `index` may take the request at hand.
    fn admission(&self, index: usize) -> Admission;

    /// The number of requests under way at the backend, for [`LeastConn`](crate::LeastConn) and
    /// [`Latency`](crate::Latency).
    fn in_flight(&self, _index: usize) -> u32 {
        0
    }

    /// The backend's [`PeakEwma::estimate`](crate::PeakEwma::estimate), for
    /// [`Latency`](crate::Latency).
    fn latency(&self, _index: usize) -> Option<Duration> {
        None
    }
}

impl<F: Fn(usize) -> Admission> Fleet for F {
    fn admission(&self, index: usize) -> Admission {
        self(index)
    }
}

/// What a selector is given to choose a backend for one attempt at a request.
pub struct Pick<'a> {
    pub(crate) fleet: &'a dyn Fleet,
    pub(crate) rng: &'a mut dyn Rng,
    pub(crate) is_retry: bool,
    pub(crate) key: Option<u64>,
    /// How many backends this pick has been offered, the present one included.
    pub(crate) offered: usize,
}

impl<'a> Pick<'a> {
    /// A request's first attempt. Every backend that it skips uses up a turn; otherwise a dead
    /// backend's share would land on its neighbour.
    pub fn first(fleet: &'a dyn Fleet, rng: &'a mut dyn Rng) -> Self {
        Self { fleet, rng, is_retry: false, key: None, offered: 0 }
    }

    /// A later attempt. It draws by weight and uses up no turn; otherwise a failing backend in a
    /// pool of two would get every first attempt. `fleet` should refuse the backends already tried.
    pub fn retry(fleet: &'a dyn Fleet, rng: &'a mut dyn Rng) -> Self {
        Self { is_retry: true, ..Self::first(fleet, rng) }
    }

    /// Adds the request's key. Of this crate's selectors, only
    /// [`ConsistentHash`](crate::ConsistentHash) reads it.
    pub fn with_key(self, key: &[u8]) -> Self {
        Self { key: Some(hash_key(key)), ..self }
    }

    /// The live state of the backends.
    #[inline]
    pub fn fleet(&self) -> &'a dyn Fleet {
        self.fleet
    }

    /// The caller's random generator. A selector that draws only from it can be replayed from a seed.
    #[inline]
    pub fn rng(&mut self) -> &mut dyn Rng {
        self.rng
    }

    /// Whether the pick is for a [later attempt](Self::retry), which should use up no turn.
    #[inline]
    pub fn is_retry(&self) -> bool {
        self.is_retry
    }

    /// The 64-bit XXH3 hash of the [request's key](Self::with_key), the same in every process.
    #[inline]
    pub fn key_hash(&self) -> Option<u64> {
        self.key
    }

    /// How many proposals this pick has asked for, the present one included. Above 1, the earlier
    /// ones were turned down, so a selector that would repeat itself should move on.
    #[inline]
    pub fn offered(&self) -> usize {
        self.offered
    }
}

/// The hash by which selectors know a request's key. Changing it would move every key.
pub(crate) fn hash_key(key: &[u8]) -> u64 {
    xxh3_64(key)
}

/// An algorithm over a fixed list of weights.
///
/// An implementation supplies [`weighted`](Self::weighted) and [`propose`](Self::propose).
/// [`pick`](Self::pick) then skips the backends that may not serve, and applies slow starts.
///
/// ```
/// use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
///
/// use lb_algos::{Admission, Pick, Selector};
/// use rand::RngExt;
///
/// /// Sends ten requests in a row to each backend, and a retry to any.
/// struct Batches {
///     weighted: Vec<u32>,
///     requests: AtomicUsize,
/// }
///
/// impl Selector for Batches {
///     fn weighted(&self) -> &[u32] {
///         &self.weighted
///     }
///
///     fn propose(&self, pick: &mut Pick<'_>) -> Option<usize> {
///         let turn = if pick.is_retry() {
///             pick.rng().random::<u32>() as usize
///         } else {
///             self.requests.fetch_add(1, Relaxed) / 10
///         };
///         Some(self.weighted[turn.checked_rem(self.weighted.len())?] as usize)
///     }
/// }
///
/// let selector = Batches { weighted: vec![0, 1], requests: AtomicUsize::new(9) };
/// let (fleet, mut rng) = (|_| Admission::Full, rand::rng());
/// assert!(selector.pick(Pick::retry(&fleet, &mut rng)).is_some());
/// assert_eq!(selector.pick(Pick::first(&fleet, &mut rng)), Some(0));
/// assert_eq!(selector.pick(Pick::first(&fleet, &mut rng)), Some(1));
/// ```
pub trait Selector: Send + Sync {
    /// The indexes whose weight is above 0, ascending.
    fn weighted(&self) -> &[u32];

    /// The algorithm's next choice, usable or not. `None` if no backend has weight.
    fn propose(&self, pick: &mut Pick<'_>) -> Option<usize>;

    /// Draws a number in `0.0..1.0`. A backend whose [`Admission::Share`] is above that number
    /// takes the turn.
    fn roll(&self, pick: &mut Pick<'_>, _index: usize) -> f64 {
        pick.rng.random()
    }

    /// Chooses a backend that the fleet admits. `None` means that the fleet refused every backend
    /// with weight.
    ///
    /// Tries at most 64 proposals, then each backend once from a random offset. Skipping is meant
    /// to bridge a gap: when many backends stay unusable, build a selector without them.
    fn pick(&self, mut pick: Pick<'_>) -> Option<usize> {
        let mut candidates = Candidates::default();
        let mut passed_over: Option<(usize, f64)> = None;
        while let Some(index) = candidates.next(self, &mut pick) {
            match pick.fleet.admission(index) {
                Admission::Full => return Some(index),
                Admission::Refused => {}
                Admission::Share(share) if self.roll(&mut pick, index) < share => {
                    return Some(index);
                }
                Admission::Share(share) => {
                    if passed_over.is_none_or(|(_, largest)| share > largest) {
                        passed_over = Some((index, share));
                    }
                }
            }
            if passed_over.is_some() && candidates.proposals_are_spent() {
                break;
            }
        }
        passed_over.map(|(index, _)| index)
    }
}

/// The backends that one pick is offered: the algorithm's proposals, then all that have weight.
#[derive(Default)]
pub(crate) struct Candidates {
    offered: usize,
    sweep_offset: usize,
}

impl Candidates {
    pub(crate) fn next<S: Selector + ?Sized>(
        &mut self,
        selector: &S,
        pick: &mut Pick<'_>,
    ) -> Option<usize> {
        let swept = self.offered.checked_sub(MAX_PROPOSALS);
        self.offered += 1;
        pick.offered = self.offered;
        let Some(swept) = swept else {
            return selector.propose(pick);
        };
        let weighted = selector.weighted();
        if swept >= weighted.len() {
            return None;
        }
        if swept == 0 {
            self.sweep_offset = pick.rng.random_range(0..weighted.len());
        }
        Some(weighted[(self.sweep_offset + swept) % weighted.len()] as usize)
    }

    fn proposals_are_spent(&self) -> bool {
        self.offered >= MAX_PROPOSALS
    }
}
