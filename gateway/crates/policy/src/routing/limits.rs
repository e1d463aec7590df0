//! The limits of routes, and the counts that they share with other routes and keep across reloads.
//!
//! `admission::limits` charges requests to them.

pub mod concurrency;
pub mod key;
pub mod rate;
pub mod shared;

use std::collections::HashMap;
use std::sync::Arc;

use evenkeel_config::{LimitKey, Name, RouteConfig, RouteKey};

use self::concurrency::ConcurrencyCounts;
use self::rate::RateCounts;
use self::shared::SharedCounts;

/// The keys of a limit are spread over this many locks, so that threads seldom want the same.
const SHARDS: usize = 16;

/// One item of a route's `rate_limit` or `concurrency_limit`, ready to serve.
pub struct Limit {
    pub key: LimitKey,
    /// The key uses what a guard learns.
    pub is_after_guards: bool,
    /// The route's own `burst` or `max`. Routes that share counts may differ in this.
    pub allowance: u32,
    pub counts: Counts,
}

#[derive(Clone)]
pub enum Counts {
    Rate(Arc<RateCounts>),
    SharedRate(Arc<SharedCounts>),
    Concurrency(Arc<ConcurrencyCounts>),
}

/// The counts of all the limits of one router.
#[derive(Default)]
pub struct LimitCounts(HashMap<CountsId, Counts>);

/// What two limits must have in common to share counts, within a configuration or across a reload.
#[derive(PartialEq, Eq, Hash)]
struct CountsId {
    owner: Owner,
    /// The bits of `per_second`, or `None` for a concurrency limit.
    rate: Option<u64>,
    is_shared: bool,
}

#[derive(PartialEq, Eq, Hash)]
enum Owner {
    Group(Name),
    Route { route: RouteKey, key: String },
}

impl Owner {
    /// What the counts of this owner at this rate are called in the store, on every gateway.
    fn name_in_store(&self, per_second: f64) -> String {
        match self {
            Self::Group(name) => format!("{per_second} group {}", name.0),
            Self::Route { route, key } => format!("{per_second} route {key:?} {route}"),
        }
    }
}

impl Counts {
    pub fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Rate(own), Self::Rate(other)) => Arc::ptr_eq(own, other),
            (Self::SharedRate(own), Self::SharedRate(other)) => Arc::ptr_eq(own, other),
            (Self::Concurrency(own), Self::Concurrency(other)) => Arc::ptr_eq(own, other),
            _ => false,
        }
    }
}

impl LimitCounts {
    /// The limits of `route`. Their counts are those of their groups, and carry on from `previous`.
    pub fn limits_of(&mut self, route: &RouteConfig, previous: Option<&Self>) -> Vec<Limit> {
        let mut limit =
            |key: &LimitKey, group: &Option<Name>, rate: Option<f64>, is_shared, allowance| {
                let own = || Owner::Route { route: route.key_for_limits(), key: key.0.to_string() };
                let owner = group.clone().map_or_else(own, Owner::Group);
                let id = CountsId { owner, rate: rate.map(f64::to_bits), is_shared };
                let counts = self.0.entry(id).or_insert_with_key(|id| {
                    let kept = previous.and_then(|previous| previous.0.get(id));
                    kept.cloned().unwrap_or_else(|| match rate {
                        Some(per_second) if is_shared => {
                            let name = id.owner.name_in_store(per_second);
                            Counts::SharedRate(Arc::new(SharedCounts::new(per_second, name)))
                        }
                        Some(per_second) => Counts::Rate(Arc::new(RateCounts::new(per_second))),
                        None => Counts::Concurrency(Arc::default()),
                    })
                });
                let is_after_guards = key.needs_guards();
                Limit { key: key.clone(), is_after_guards, allowance, counts: counts.clone() }
            };
        let mut limits = Vec::new();
        for own in route.rate_limits() {
            limits.push(limit(&own.key, &own.group, Some(own.per_second), own.shared, own.burst()));
        }
        for own in route.concurrency_limits() {
            limits.push(limit(&own.key, &own.group, None, false, own.max));
        }
        limits
    }
}
