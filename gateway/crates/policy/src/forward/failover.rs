//! The other pools of a `split`, for a request whose own pool turns out to have no backend for it.

use evenkeel_config::PoolConfig;
use evenkeel_pool::LocalRef;
use smallvec::SmallVec;

use crate::routing::pool_ref::PoolRef;
use crate::routing::route::Route;

pub(crate) struct Failover {
    pub route: LocalRef<Route>,
    /// The settings of the route's pools when the request came.
    pub configs: SmallVec<[LocalRef<PoolConfig>; 1]>,
    /// The indexes of the pools that the request has been given to.
    pub tried: SmallVec<[usize; 2]>,
}

impl Failover {
    /// The next pool with a share and a usable backend that the request has not been given to.
    pub fn next_pool(&mut self) -> Option<(LocalRef<PoolRef>, LocalRef<PoolConfig>)> {
        // The request's head has been edited for one protocol.
        let protocol = self.configs.get(*self.tried.first()?)?.protocol;
        let is_left =
            |index| !self.tried.contains(&index) && self.configs[index].protocol == protocol;
        let index = self.route.next_usable_pool(is_left)?;
        self.tried.push(index);
        Some((self.route.pools.get(index)?.local_ref(), self.configs.get(index)?.clone()))
    }
}
