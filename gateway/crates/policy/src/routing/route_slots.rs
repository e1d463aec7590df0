//! The routes of one router by their indexes, with the order in which they are tried.
//!
//! A route keeps its index for as long as configurations share it. Its order depends on the other routes, so that
//! is kept here, and one [`Route`] can serve several routers.

use std::sync::Arc;

use evenkeel_config::RouteConfig;
use evenkeel_pool::ShardedArc;
use foldhash::HashMap;

use crate::routing::route::Route;

pub type SharedRoute = Arc<ShardedArc<Route>>;

/// The lower is tried first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Order {
    pub host: usize,
    /// Equal for routes that only the order of the file tells apart.
    pub within_host: usize,
    pub among_equals: usize,
}

pub struct RouteSlots {
    /// By index. The slot of a removed route stays empty until a new route takes it.
    slots: Vec<Option<(SharedRoute, Order)>>,
    /// The index of each route, in the order of the configuration.
    indexes: Vec<usize>,
}

impl RouteSlots {
    /// Gives an empty slot to each of `routes`. Also returns, for each of them, the route that was built from the
    /// very same settings for `previous`, which holds that configuration's routes and their slots.
    pub fn new<'a>(
        routes: &[Arc<RouteConfig>],
        previous: Option<(&[Arc<RouteConfig>], &'a Self)>,
    ) -> (Self, Vec<Option<&'a SharedRoute>>) {
        let mut known: HashMap<_, _> = previous.map_or_else(HashMap::default, |(routes, slots)| {
            routes.iter().map(Arc::as_ptr).zip(slots.indexes.iter().copied()).collect()
        });
        let kept: Vec<_> = routes.iter().map(|route| known.remove(&Arc::as_ptr(route))).collect();
        let length = kept.iter().flatten().map(|index| index + 1).fold(routes.len(), usize::max);
        let mut is_taken = vec![false; length];
        for &index in kept.iter().flatten() {
            is_taken[index] = true;
        }
        let mut free = (0..length).filter(|&index| !is_taken[index]);
        let indexes = kept.iter().filter_map(|kept| kept.or_else(|| free.next())).collect();
        let built = kept.iter().map(|&index| previous?.1.get(index?)).collect();
        (Self { slots: vec![None; length], indexes }, built)
    }

    /// The index of the route that has this place in the configuration.
    pub fn index_of(&self, place: usize) -> usize {
        self.indexes[place]
    }

    pub fn fill(&mut self, route: SharedRoute, order: Order) {
        let index = route.index;
        self.slots[index] = Some((route, order));
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&SharedRoute> {
        self.slots.get(index)?.as_ref().map(|(route, _)| route)
    }

    /// The place of one of this router's routes among those that one request could take.
    pub fn order_of(&self, route: &Route) -> Order {
        let slot = self.slots.get(route.index).and_then(Option::as_ref);
        slot.map(|(_, order)| *order).unwrap_or_default()
    }
}
