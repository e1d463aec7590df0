//! Routes that can never match, because an earlier one takes all their requests.

use std::collections::HashMap;
use std::sync::Arc;

use crate::route::{PathMatch, RouteConfig};
use crate::values::host_pattern::HostPattern;

/// How many earlier routes for one path a route is held against, so that the cost stays linear.
const MAX_COMPARED: usize = 100;

/// Each such route, with the one that hides it. It misses those hidden only by several together, or by a
/// regex that differs from their own.
pub(crate) fn hidden(routes: &[Arc<RouteConfig>]) -> Vec<(&RouteConfig, &RouteConfig)> {
    let mut ordered: Vec<_> = routes.iter().map(Arc::as_ref).collect();
    ordered.sort_by_cached_key(|route| route.rank());
    let mut earlier = HashMap::<(&HostPattern, PathMatch<'_>), Vec<&RouteConfig>>::new();
    let mut found = Vec::new();
    for route in ordered {
        let own = known_start(route);
        let starts = (0..=own.len()).map(|end| &own[..end]);
        let places =
            starts.flat_map(|start| [PathMatch::Segments(start), PathMatch::StartsWith(start)]);
        let places = places.chain([PathMatch::Exact(own), PathMatch::Regex]);
        let mut rivals = places.filter_map(|place| earlier.get(&(&route.host, place))).flatten();
        found.extend(rivals.find(|rival| covers(rival, route)).map(|&rival| (route, rival)));
        let same_place = earlier.entry((&route.host, route.path_match())).or_default();
        same_place.extend((same_place.len() < MAX_COMPARED).then_some(route));
    }
    found
}

/// What every path of the route starts with.
fn known_start(route: &RouteConfig) -> &str {
    let start = route.prefix();
    if start.is_empty() { "/" } else { start }
}

fn covers(wide: &RouteConfig, narrow: &RouteConfig) -> bool {
    fn includes<T: PartialEq>(wide: &Option<Vec<T>>, narrow: &Option<Vec<T>>) -> bool {
        wide.as_ref().is_none_or(|wide| {
            narrow.as_ref().is_some_and(|all| all.iter().all(|one| wide.contains(one)))
        })
    }
    covers_path(wide, narrow)
        // A backend's redirect passes over the routes that are not internal.
        && (wide.internal || !narrow.internal)
        && includes(&wide.listeners, &narrow.listeners)
        && includes(&wide.methods, &narrow.methods)
        && wide.conditions.iter().all(|condition| narrow.conditions.contains(condition))
        && (!wide.action.is_only_for_plain() || narrow.action.is_only_for_plain())
}

fn covers_path(wide: &RouteConfig, narrow: &RouteConfig) -> bool {
    let start = known_start(narrow);
    let ends_segment = matches!(narrow.path_match(), PathMatch::Exact(_) | PathMatch::Segments(_));
    let covers_by_regex = wide.regex.as_ref().is_none_or(|regex| {
        let text = regex.0.as_str();
        let bare = text.trim_end_matches(".*$").trim_end_matches("(.*)$").trim_end_matches(".*");
        // What such a regex finds in the start of a path, it finds in the whole.
        let is_open_ended = !bare.contains(['$', '\\']);
        let is_decided = narrow.exact.is_some() || is_open_ended;
        narrow.regex == wide.regex
            || is_decided && !start.contains('%') && regex.0.is_match(start.as_bytes())
    });
    covers_by_regex
        && match (&wide.exact, &wide.starts_with) {
            (Some(_), _) => narrow.exact == wide.exact,
            (_, Some(prefix)) => start.starts_with(prefix),
            _ => start
                .strip_prefix(&wide.path)
                .is_some_and(|rest| rest.starts_with('/') || rest.is_empty() && ends_segment),
        }
}
