//! Searches and sorts the routes, so that the page need fetch only those that it shows.

use evenkeel_pool::Pools;
use serde::{Deserialize, Serialize};

use super::paging::Page;
use crate::admin::route_search::{RouteSearch, has_rollback, worst_first};
use crate::admin::route_views::RouteView;

const PAGE_SIZE: usize = 10;
/// Any number of routes may share a name, and so a row.
const MAX_MATCHES: usize = 3;
const MAX_ROLLBACKS: usize = 3;

/// Figures go from high to low, and names from A to Z. Ties keep the order of `/api/v1/routes`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RouteOrder {
    #[default]
    Worst,
    Name,
    Qps,
    Errors,
    P99,
}

pub(super) struct RouteTable<'a> {
    pub routes: &'a [RouteView],
    pub pools: &'a Pools,
}

#[derive(Serialize)]
pub(super) struct RouteRow {
    #[serde(flatten)]
    route: RouteView,
    /// The route's position among all routes, which tells unnamed ones apart.
    place: usize,
    /// How many of the route's `matches` are left out.
    more_matches: usize,
    /// The pool that the route leads to, if there is just one.
    pool: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Rollbacks {
    /// How many routes have a pool that is rolled back.
    total: usize,
    /// The first few of those routes.
    routes: Vec<RouteRow>,
}

impl RouteTable<'_> {
    pub fn page(
        &self,
        search: &RouteSearch,
        order: RouteOrder,
        is_reversed: bool,
        page: usize,
    ) -> Page<RouteRow> {
        let mut places = self.places(|route| search.finds(route));
        self.sort(&mut places, order, is_reversed);
        Page::new(places.len(), page, PAGE_SIZE, |range| self.rows(&places[range]))
    }

    pub fn rollbacks(&self) -> Rollbacks {
        let places = self.places(has_rollback);
        let shown = &places[..places.len().min(MAX_ROLLBACKS)];
        Rollbacks { total: places.len(), routes: self.rows(shown) }
    }

    fn places(&self, is_wanted: impl Fn(&RouteView) -> bool) -> Vec<usize> {
        (0..self.routes.len()).filter(|&place| is_wanted(&self.routes[place])).collect()
    }

    fn sort(&self, places: &mut [usize], order: RouteOrder, is_reversed: bool) {
        let mut by_figure = |figure: fn(&RouteView) -> Option<f64>| {
            let sign = if is_reversed { 1.0 } else { -1.0 };
            // Unknown figures come last either way.
            let key =
                |place: usize| figure(&self.routes[place]).map_or(f64::INFINITY, |f| sign * f);
            places.sort_by(|&a, &b| key(a).total_cmp(&key(b)));
        };
        match order {
            RouteOrder::Qps => return by_figure(|route| Some(route.traffic.qps)),
            RouteOrder::Errors => return by_figure(|route| route.traffic.error_share),
            RouteOrder::P99 => return by_figure(|route| route.traffic.p99_seconds),
            RouteOrder::Worst => places.sort_by_cached_key(|&at| worst_first(&self.routes[at])),
            RouteOrder::Name => places.sort_by_key(|&at| {
                self.routes[at].name.as_ref().or(self.routes[at].matches.first())
            }),
        }
        if is_reversed {
            places.reverse();
        }
    }

    fn rows(&self, places: &[usize]) -> Vec<RouteRow> {
        let row = |&place: &usize| {
            let mut route = self.routes[place].clone();
            let more_matches = route.matches.len().saturating_sub(MAX_MATCHES);
            route.matches.truncate(MAX_MATCHES);
            let pool = self.pools.contains_key(&route.action).then(|| route.action.clone());
            RouteRow { route, place, more_matches, pool }
        };
        places.iter().map(row).collect()
    }
}
