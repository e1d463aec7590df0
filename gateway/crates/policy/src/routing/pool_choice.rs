//! Which pool of its split a route gives a request to.

use std::net::IpAddr;

use evenkeel_pool::Snapshot;

use crate::routing::route::Route;
use crate::split::rollback::watch::Observation;

impl Route {
    /// Returns the index of the request's pool and, if the route has `rollback`, the request's observation.
    ///
    /// A client that `is_bound_to` a pool stays in it, unless the pool's share is 0 or it has no usable
    /// backend. Such a client uses up no turn, so the shares are exact among the others.
    pub(crate) fn choose_pool(
        &self,
        client: IpAddr,
        is_bound_to: impl Fn(usize) -> bool,
    ) -> (usize, Option<Box<Observation>>) {
        let Some(turns) = &self.state.turns else { return (0, None) };
        let shares = turns.split.shares();
        let can_serve = |pool| !self.fails_over() || self.is_usable(pool);
        let bound = (0..self.pools.len())
            .find(|&pool| shares.weights[pool] > 0 && is_bound_to(pool) && can_serve(pool));
        let next_turn = || turns.next(can_serve).or_else(|| turns.next(|_| true)).unwrap_or(0);
        match &self.rollback {
            Some(watch) => {
                let observation =
                    watch.assign(bound.map(|pool| (pool, client)), can_serve, next_turn);
                (observation.pool, Some(observation))
            }
            None => (bound.unwrap_or_else(next_turn), None),
        }
    }

    pub(crate) fn fails_over(&self) -> bool {
        self.state.turns.is_some() && self.config.split_failover != Some(false)
    }

    /// The index of the next pool that has a share and a usable backend, of those that are eligible.
    pub(crate) fn next_usable_pool(&self, is_eligible: impl Fn(usize) -> bool) -> Option<usize> {
        self.state.turns.as_ref()?.next(|pool| is_eligible(pool) && self.is_usable(pool))
    }

    fn is_usable(&self, pool: usize) -> bool {
        self.pools.get(pool).is_some_and(|pool| pool.with_snapshot(Snapshot::has_usable_backend))
    }
}
