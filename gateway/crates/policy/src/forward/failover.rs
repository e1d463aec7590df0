//! The other pools of a `split`, for a request whose own pool turns out to have no backend for it.

use evenkeel_config::Protocol;
use evenkeel_pool::LocalRef;
use smallvec::SmallVec;

use crate::forward::kept_head::KeptHead;
use crate::routing::pool_ref::PoolRef;
use crate::routing::route::Route;

pub(crate) struct Failover {
    pub route: LocalRef<Route>,
    /// The indexes of the pools that the request has been given to.
    pub tried: SmallVec<[usize; 2]>,
    /// Set if a share of the split edits requests.
    pub head: Option<Box<KeptHead>>,
}

impl Failover {
    /// The next pool with a share and a usable backend that the request has not been given to.
    /// The request's head has been edited for one `protocol`, so the pool must speak that.
    pub fn next_pool(&mut self, protocol: Protocol) -> Option<LocalRef<PoolRef>> {
        let pools = &self.route.pools;
        let is_left =
            |index| !self.tried.contains(&index) && pools[index].settings().protocol == protocol;
        let index = self.route.next_usable_pool(is_left)?;
        self.tried.push(index);
        Some(pools.get(index)?.local_ref())
    }
}
