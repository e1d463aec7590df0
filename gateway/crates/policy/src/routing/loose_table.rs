//! Which routes a path could be taken for, by some backend's reading of it or in another letter case.

use std::sync::Arc;

use evenkeel_config::PathMatch;
use evenkeel_pool::ShardedArc;
use percent_encoding::percent_decode_str;

use crate::routing::loose_path::LoosePath;
use crate::routing::loose_prefix::folded;
use crate::routing::matching;
use crate::routing::regex_filter::Requirement;
use crate::routing::route::Route;
use crate::routing::route_slots::RouteSlots;
use crate::routing::route_table::{Regexes, RouteTable};

/// The most segments that are looked up for a path in which a backend could drop any of them.
const MAX_DROPPABLE_SEGMENTS: usize = 64;

/// The routes by their folded paths.
#[derive(Default)]
pub struct LooseTable {
    by_path: RouteTable<Arc<ShardedArc<Route>>>,
    /// By the last segment of their paths alone, and without regexes.
    by_last_segment: RouteTable<Arc<ShardedArc<Route>>>,
    has_regexes: bool,
}

impl LooseTable {
    /// An empty table with room for the hosts of this one.
    pub fn emptied(&self) -> Self {
        Self {
            by_path: self.by_path.emptied(),
            by_last_segment: self.by_last_segment.emptied(),
            has_regexes: false,
        }
    }

    pub fn push(&mut self, route: &Arc<ShardedArc<Route>>) {
        let (host, key) = (&route.config.host, &route.loose.folded);
        self.has_regexes |= route.config.regex.is_some();
        let is_open_ended = route.config.starts_with.is_some() && !route.loose.text.ends_with('/');
        let prefix = if is_open_ended { PathMatch::StartsWith } else { PathMatch::Segments };
        let path = match route.config.path_match() {
            PathMatch::Regex => return self.by_path.push(host, PathMatch::Regex, 0, route.clone()),
            PathMatch::Exact(_) => PathMatch::Exact(key),
            PathMatch::Segments(_) | PathMatch::StartsWith(_) => prefix(key),
        };
        self.by_path.push(host, path, 0, route.clone());
        if let Some(last) = key.rfind('/') {
            self.by_last_segment.push(host, prefix(&key[last..]), 0, route.clone());
        }
    }

    /// Builds the filters of the regex routes, once all routes have been pushed.
    pub fn filter_regexes(&mut self, previous: Option<&Self>) {
        self.by_path.filter_regexes(previous.map(|previous| &previous.by_path), |route| {
            requirements(route)
        });
    }

    /// Visits the routes for a path that is already [`folded`]. Regex routes may be left out.
    pub fn for_each_at<'a>(
        &'a self,
        authority: &str,
        path: &str,
        mut visit: impl FnMut(&'a ShardedArc<Route>),
    ) {
        self.by_path.for_each(authority, path, Regexes::ForText(&[]), |route| visit(route));
    }

    /// The `wanted` routes of all host patterns that cover `authority`, whose paths some reading of `path`
    /// could match. `sent` is that path in canonical form. The routes' regexes and conditions are yet to be
    /// tried. `None` if the path has too many segments to tell.
    ///
    /// Where a backend could drop segments, that is every route whose last segment is among those. For
    /// a regex, it is the last segment of the text that the regex is anchored on.
    pub fn find(
        &self,
        authority: &str,
        sent: &str,
        path: &LoosePath,
        slots: &RouteSlots,
        wanted: impl Fn(&Route) -> bool,
    ) -> Option<Vec<&ShardedArc<Route>>> {
        let (mut found, fixed) = (Vec::new(), path.fixed_part());
        // Where a backend could drop segments, a regex could match text that the path does not contain.
        let text =
            (self.has_regexes && path.fixed_depth.is_none()).then(|| all_readings(sent, path));
        let regexes = text.as_deref().map_or(Regexes::All, Regexes::ForText);
        for reading in path.cuts.iter().map(String::as_str).chain([fixed]) {
            self.by_path.for_each(authority, &folded(reading), regexes, |route| {
                found.extend(wanted(route).then_some(&**route));
            });
        }
        if path.fixed_depth.is_some() && !(self.by_last_segment.is_empty() && found.is_empty()) {
            let (start, rest) = (folded(fixed), folded(&path.text[fixed.len()..]));
            found.retain(|route| {
                route.config.regex.is_none() || route.loose.could_start(&start, &rest)
            });
            let mut segments: Vec<_> =
                rest.split('/').skip(1).take(MAX_DROPPABLE_SEGMENTS + 1).collect();
            if segments.len() > MAX_DROPPABLE_SEGMENTS && !self.by_last_segment.is_empty() {
                return None;
            }
            segments.extend(
                segments.clone().iter().filter_map(|segment| segment.split(['?', '#']).next()),
            );
            segments.sort_unstable();
            segments.dedup();
            for segment in segments {
                self.by_last_segment.for_each(
                    authority,
                    &format!("/{segment}"),
                    regexes,
                    |route| {
                        let is_below = || route.loose.folded.starts_with(&start);
                        found.extend((wanted(route) && is_below()).then_some(&**route));
                    },
                );
            }
        }
        found.sort_by_key(|route| (slots.order_of(route), Arc::as_ptr(route)));
        found.dedup_by_key(|route| Arc::as_ptr(route));
        Some(found)
    }
}

/// The ways in which a regex route can match a reading: as it is written, and in any letter case.
fn requirements(route: &Route) -> Vec<Requirement> {
    let folded_prefix = Some(&route.loose.folded).filter(|prefix| !prefix.is_empty());
    let in_any_case = route.config.regex.iter().chain(&route.loose.regex).map(|regex| {
        let mut sets = regex.required_literals();
        sets.extend(folded_prefix.map(|prefix| vec![prefix.clone().into_bytes()]));
        sets
    });
    in_any_case.chain([matching::requirement(route)]).collect()
}

/// A text that contains each reading that a regex is tried on: decoded, with a final slash, and [`folded`].
fn all_readings(sent: &str, path: &LoosePath) -> Vec<u8> {
    let loose = Some(&*path.text).filter(|text| *text != sent);
    let mut text = Vec::with_capacity(sent.len() + 1);
    for reading in [sent].into_iter().chain(loose).chain(path.cuts.iter().map(String::as_str)) {
        let start = text.len();
        text.extend(percent_decode_str(reading));
        text.push(b'/');
        // The filter itself ignores the case of ASCII letters.
        if !text[start..].is_ascii() {
            text.extend(folded(reading).bytes());
        }
    }
    text
}
