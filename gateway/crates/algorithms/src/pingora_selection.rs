//! Runs any of Pingora's `BackendSelection`s as a pool's algorithm.
//!
//! The selection only proposes backends. Whether one may serve is decided as for every other algorithm,
//! so health, drains, `max_conns`, slow start and retries all hold.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use lb_algos::{Fleet, Pick, Random, Selector};
use parking_lot::Mutex;
use pingora_load_balancing::Backend;
use pingora_load_balancing::selection::{BackendIter, BackendSelection};
use rand::{Rng, RngExt};

use crate::balancer::{Attempt, Balancer};
use crate::definition::Input;

pub(crate) struct PingoraSelection<S> {
    selection: Arc<S>,
    /// Takes over when the selection has nothing more to propose.
    pub by_weight: Random,
    is_keyed: bool,
}

/// A backend's index in the pool's list, kept in its `ext`.
#[derive(Clone)]
struct Index(usize);

impl<S: BackendSelection> PingoraSelection<S> {
    /// `S` is built over the backends that have an IP address and a weight in `input`. Pingora's
    /// `Backend::new` takes no Unix socket, and its ring panics on a weight of 0.
    pub fn new(input: &Input<'_>) -> Self {
        let backend = |(index, &weight): (usize, &u32)| {
            let mut backend =
                Backend::new_with_weight(&(input.address)(index), weight as usize).ok()?;
            backend.ext.insert(Index(index));
            Some(backend)
        };
        let weighted = input.weights.iter().enumerate().filter(|&(_, &weight)| weight > 0);
        let backends: BTreeSet<_> = weighted.filter_map(backend).collect();
        Self {
            selection: Arc::new(S::build(&backends)),
            by_weight: Random::new(input.weights),
            is_keyed: false,
        }
    }

    /// For a selection that goes by the key. Requests without one go by weight, since it would send them
    /// all to one backend.
    pub fn keyed(input: &Input<'_>) -> Self {
        Self { is_keyed: true, ..Self::new(input) }
    }
}

impl<S> Balancer for PingoraSelection<S>
where
    S: BackendSelection<Iter: BackendIter + Send> + Send + Sync + 'static,
{
    fn choose(&self, fleet: &dyn Fleet, attempt: Attempt<'_>, rng: &mut dyn Rng) -> Option<usize> {
        if self.is_keyed && attempt.key.is_none() {
            return self.by_weight.choose(fleet, attempt, rng);
        }
        let proposals = Proposals {
            iter: Mutex::new(self.selection.iter(attempt.key.unwrap_or_default())),
            by_weight: &self.by_weight,
            key: attempt.key,
        };
        proposals.pick(Pick::first(fleet, rng))
    }
}

/// One attempt's iterator as a selector.
struct Proposals<'a, I> {
    /// Never contended: a selector must be `Sync`, and this one is used by one thread.
    iter: Mutex<I>,
    by_weight: &'a Random,
    key: Option<&'a [u8]>,
}

impl<I: BackendIter + Send> Selector for Proposals<'_, I> {
    fn weighted(&self) -> &[u32] {
        self.by_weight.weighted()
    }

    fn propose(&self, pick: &mut Pick<'_>) -> Option<usize> {
        let index = self.iter.lock().next().and_then(|backend| Some(backend.ext.get::<Index>()?.0));
        index.or_else(|| self.by_weight.propose(pick))
    }

    /// By the key, so that during a slow start each key moves once, not back and forth.
    fn roll(&self, _: &mut Pick<'_>, _: usize) -> f64 {
        match self.key {
            Some(key) => {
                let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
                f64::from(hash as u32) / 2f64.powi(32)
            }
            None => rand::rng().random(),
        }
    }
}

#[cfg(test)]
mod tests {
    use lb_algos::Admission;
    use pingora_load_balancing::selection::RoundRobin;

    use super::*;
    use crate::definition::Settings;

    #[test]
    fn a_stock_selection_keeps_its_order_and_skips_what_may_not_serve() {
        let addresses = ["127.0.0.1:1", "127.0.0.1:2", "unix:/run/a.sock"];
        let balancer = PingoraSelection::<RoundRobin>::new(&Input {
            weights: &[2, 1, 1],
            address: &|index| addresses[index].into(),
            settings: Settings::None,
            is_before_traffic: true,
            previous: None,
            learned: None,
        });
        let choose = |usable: &[usize]| {
            let fleet = |i| if usable.contains(&i) { Admission::Full } else { Admission::Refused };
            balancer.choose(&fleet, Attempt { is_retry: false, key: None }, &mut rand::rng())
        };
        assert_eq!([(); 6].map(|()| choose(&[0, 1, 2]).unwrap()), [0, 0, 1, 0, 0, 1]);
        assert_eq!([choose(&[1, 2]), choose(&[2]), choose(&[])], [Some(1), Some(2), None]);
    }
}
