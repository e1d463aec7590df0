//! Finds routes and puts the worst first, in the same way for the status page and `evenkeel status`.

use std::cmp::Reverse;

use evenkeel_pool::{DEGRADED_SHARE, FAILING_SHARE};

use super::route_views::RouteView;

/// Words that must all occur in a route's name, what it matches, or where it leads. `override` also
/// finds the routes whose split has one, and `rollback` those with a pool that is rolled back.
pub struct RouteSearch(Vec<String>);

impl RouteSearch {
    pub fn new(text: &str) -> Self {
        Self(text.split_whitespace().map(str::to_lowercase).collect())
    }

    pub fn finds(&self, route: &RouteView) -> bool {
        if self.0.is_empty() {
            return true;
        }
        let mut parts: Vec<&str> = vec![&route.action];
        parts.extend(route.name.as_deref());
        parts.extend(route.matches.iter().map(String::as_str));
        parts.extend(route.split.iter().flat_map(|split| &split.pools).map(|pool| &*pool.name));
        parts.extend(is_overridden(route).then_some("override"));
        parts.extend(has_rollback(route).then_some("rollback rolled back"));
        let text = parts.join(" ").to_lowercase();
        self.0.iter().all(|word| text.contains(word))
    }
}

/// A key that sorts the worst routes first: those with a rollback, then those that fail the most
/// requests, then splits, and then the busiest. Its steps are coarse, so that noise does not shuffle
/// the routes under the reader's eyes.
pub fn worst_first(route: &RouteView) -> impl Ord + use<> {
    let (qps, bad_share) = (route.traffic.qps, route.traffic.bad_share());
    let magnitude = |rate: f64| (1.0 + 10.0 * rate).log(4.0).ceil() as u8;
    let failing_rate = (bad_share >= DEGRADED_SHARE).then(|| magnitude(qps * bad_share));
    Reverse((
        has_rollback(route),
        bad_share >= FAILING_SHARE,
        failing_rate,
        is_overridden(route),
        route.split.is_some(),
        magnitude(qps),
    ))
}

pub fn has_rollback(route: &RouteView) -> bool {
    route.split.iter().flat_map(|split| &split.pools).any(|pool| pool.rolled_back.is_some())
}

fn is_overridden(route: &RouteView) -> bool {
    route.split.as_ref().is_some_and(|split| split.is_overridden)
}
