use std::sync::Arc;

use evenkeel_pool::{PerThread, Traffic};

use crate::caching::result::CacheResults;
use crate::protocol::refusal::Refusals;
use crate::record::pingora_reason::DriverRequests;

/// What is counted of requests, besides the traffic of each pool. It outlives reloads.
#[derive(Default)]
pub struct RequestCounters {
    /// Requests whose route has no pool, or that have no route.
    pub unrouted: Traffic,
    pub drivers: DriverRequests,
    pub refusals: Refusals,
    pub cache: CacheResults,
    /// A request holds a reference to its thread's `Arc`, so the references are the count.
    in_flight: PerThread<Arc<()>>,
}

/// Counts as one request in flight until dropped.
pub(crate) struct InFlight {
    _counted: Arc<()>,
}

impl RequestCounters {
    pub(crate) fn count_in_flight(&self) -> InFlight {
        InFlight { _counted: self.in_flight.local().clone() }
    }

    pub fn in_flight(&self) -> u64 {
        self.in_flight.iter().map(|own| Arc::strong_count(own) as u64 - 1).sum()
    }
}
