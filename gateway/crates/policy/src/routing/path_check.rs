//! Whether a path is safe to send to its route's backend, and which other routes' guards it must pass.
//!
//! The request's own route is known by then. Each other route that the path could be taken for is harmless
//! if a route that comes before it matches every reading. If none does, that route either has another
//! destination, and the path is ambiguous, or it protects the same destination, and its guards apply too.

use evenkeel_config::{Files, Name, PathMatch};
use evenkeel_pool::ShardedArc;
use http::Method;
use percent_encoding::{percent_decode, percent_decode_str};

use crate::protocol::message::{Fields, RequestHead};
use crate::protocol::refusal::Refusal;
use crate::routing::loose_path::LoosePath;
use crate::routing::loose_prefix::folded;
use crate::routing::loose_table::LooseTable;
use crate::routing::matching;
use crate::routing::route::Route;
use crate::routing::route_slots::RouteSlots;
use crate::routing::route_table::{Regexes, RouteTable};
use crate::routing::variables::RequestView;

/// The most routes, besides its own, whose guards one request is held to. Each may cost a subrequest.
const MAX_OTHER_GUARDS: usize = 8;

/// One spelling of a request's path, and the routes that it is checked against.
pub struct PathCheck<'a, 'r, F: ?Sized> {
    pub routes: &'r RouteTable<std::sync::Arc<ShardedArc<Route>>>,
    pub loose_routes: &'r LooseTable,
    pub slots: &'r RouteSlots,
    pub request: &'a RequestView<'a, F>,
    pub listener: Option<&'a Name>,
    /// The path that the backend would be sent, in canonical form.
    pub path: &'a str,
    pub loose: LoosePath,
    /// Backends divide the path into different segments, even without a second decoding.
    pub is_ambiguous: bool,
}

impl<'r, F: Fields + ?Sized> PathCheck<'_, 'r, F> {
    /// The other routes whose guards a request for `own` must pass, or an error if the path may not be
    /// sent in this spelling.
    pub fn other_guards(&self, own: &Route) -> Result<Vec<&'r ShardedArc<Route>>, Refusal> {
        let leads_elsewhere = |other: &Route| self.is_ambiguous && !other.has_destination_of(own);
        let is_wanted = |other: &Route| {
            !std::ptr::eq(other, own) && (leads_elsewhere(other) || other.adds_guards_to(own))
        };
        let others = self.loose_routes.find(
            self.request.authority,
            self.path,
            &self.loose,
            self.slots,
            is_wanted,
        );
        let mut others = others.ok_or(Refusal::AmbiguousPath)?;
        self.add_guards_of_files(own, &mut others);
        let mut guarding = Vec::new();
        for other in others {
            let is_earlier = |route: &Route| self.comes_before(route, other);
            if leads_elsewhere(other) && self.could_reach(other) && !self.is_settled_by(is_earlier)
            {
                return Err(Refusal::AmbiguousPath);
            }
            if other.adds_guards_to(own)
                && self.nearly_matches(other)
                && !self.is_exempt(other, own)
            {
                if !self.is_plainly_under(other, own)
                    || self.lacks_groups(other)
                    || guarding.len() == MAX_OTHER_GUARDS
                {
                    return Err(Refusal::AmbiguousPath);
                }
                guarding.push(other);
            }
        }
        // Where no route matches every reading, one reading names a path that the file does not publish.
        let may_leave = |route: &Route| own.config.strip_prefix && !std::ptr::eq(route, own);
        if self.is_ambiguous && !self.is_settled_by(|route| !may_leave(route)) {
            return Err(Refusal::AmbiguousPath);
        }
        // An auth service has rules about paths that the gateway does not know.
        let has_auth =
            own.config.auth.is_some() || guarding.iter().any(|route| route.config.auth.is_some());
        if has_auth && self.is_ambiguous && (self.loose.climbs || self.loose.names_host) {
            return Err(Refusal::AmbiguousPath);
        }
        Ok(guarding)
    }

    /// Adds the routes that guard by name a file that `own` could serve for this path, such as its index.
    fn add_guards_of_files(&self, own: &Route, others: &mut Vec<&'r ShardedArc<Route>>) {
        if own.config.files.is_none() {
            return;
        }
        let Some(resolved) = crate::protocol::path::resolved(self.path.as_bytes()) else { return };
        let path = folded(&LoosePath::of(&resolved).text);
        let longer = own.loose.file_endings.iter().map(|end| format!("{path}{}", folded(end)));
        // A precompressed file tells all that its original does, whichever route serves it.
        for file in longer.chain(Files::original_of(&path).map(str::to_owned)) {
            self.loose_routes.for_each_at(self.request.authority, &file, |route| {
                if !route.reads_whole_path
                    && (route.loose.start.len() > path.len() || route.loose.start == file)
                    && route.adds_guards_to(own)
                    && !others.iter().any(|known| std::ptr::eq(*known, route))
                {
                    others.push(route);
                }
            });
        }
    }

    /// The first route with `redirect: https` that covers the request, however exact its own route is.
    pub fn https_redirect(&self) -> Option<&'r ShardedArc<Route>> {
        let redirects = |route: &Route| route.config.https_redirect.is_some();
        let found = self.loose_routes.find(
            self.request.authority,
            self.path,
            &self.loose,
            self.slots,
            redirects,
        )?;
        found.into_iter().find(|route| self.nearly_matches(route))
    }

    /// Whether one of the `eligible` routes matches the path however a backend reads it.
    fn is_settled_by(&self, eligible: impl Fn(&Route) -> bool) -> bool {
        let matches_all = |route: &Route| match (self.loose.fixed_depth, route.reads_whole_path) {
            (Some(depth), reads_whole_path) => !reads_whole_path && route.loose.depth <= depth,
            (None, true) => self.matches(route, &self.loose.text),
            (None, false) => true,
        };
        let settles =
            |route: &Route| eligible(route) && self.matches(route, self.path) && matches_all(route);
        self.routes
            .find(self.request.authority, self.path, Regexes::ForPath, |route| settles(route))
            .is_some()
    }

    /// Of two equal routes, such as `/admin` and `/Admin`, the one that the path is spelled for comes first.
    fn comes_before(&self, route: &Route, other: &Route) -> bool {
        let [own, others] = [route, other].map(|route| self.slots.order_of(route));
        own < others
            || ((own.host, own.within_host) == (others.host, others.within_host)
                && !self.is_settled_by(|route| std::ptr::eq(route, other)))
    }

    /// Whether a route's `auth` may need the groups of a regex that this spelling does not match.
    fn lacks_groups(&self, route: &Route) -> bool {
        route.config.auth.is_some() && route.reads_groups() && !self.matches(route, self.path)
    }

    fn matches(&self, route: &Route, path: &str) -> bool {
        matching::check(route, self.request, self.listener, path).is_ok()
    }

    /// Whether some reading of the path, in its own letter case, matches a route from the loose table.
    fn could_reach(&self, route: &Route) -> bool {
        if self.loose.fixed_depth.is_some() && route.reads_whole_path {
            return matching::check_request(route, self.request, self.listener).is_ok();
        }
        let has_prefix =
            self.loose.fixed_depth.is_some() || self.loose.text.starts_with(&route.loose.text);
        has_prefix && [self.path, &self.loose.text].iter().any(|path| self.matches(route, path))
    }

    /// Whether the request matches a route from the loose table, if letter case, a final slash and the
    /// difference between HEAD and GET are left aside.
    fn nearly_matches(&self, route: &Route) -> bool {
        let as_get = RequestHead { method: &Method::GET, ..*self.request.head };
        let as_get = RequestView { head: &as_get, ..*self.request };
        let as_get = (self.request.head.method == Method::HEAD).then_some(&as_get);
        [Some(self.request), as_get].into_iter().flatten().any(|request| {
            let holds =
                |path: &str| matching::groups(&route.config, request, path.as_bytes()).is_ok();
            matching::check_request(route, request, self.listener).is_ok()
                && match (route.reads_whole_path, self.loose.fixed_depth) {
                    (true, Some(_)) => true,
                    (true, None) => self.spellings().any(|path| {
                        matches_regex_in_any_case(route, &path)
                            && (route.config.conditions.is_empty()
                                || holds(&path)
                                || holds(&path.to_ascii_lowercase()))
                    }),
                    (false, _) => holds(self.path),
                }
        })
    }

    /// The readings that a regex is tried on, each with and without a final slash. The loose table must
    /// search the same readings for the regexes' literals.
    fn spellings(&self) -> impl Iterator<Item = String> {
        let loose = Some(&*self.loose.text).filter(|text| *text != self.path);
        let readings =
            [self.path].into_iter().chain(loose).chain(self.loose.cuts.iter().map(String::as_str));
        readings.flat_map(|path| {
            let other = path.strip_suffix('/').map_or_else(|| format!("{path}/"), str::to_owned);
            [path.to_owned(), other]
        })
    }

    /// Whether the path has a route of its own that comes before `guarded`, however it is read. A route
    /// with a shorter path is not the path's own, whether it comes first by host, priority or regex.
    fn is_exempt(&self, guarded: &Route, own: &Route) -> bool {
        self.is_settled_by(|route| {
            self.comes_before(route, guarded)
                && route.shares_destination_with(own)
                && !has_shorter_path(route, guarded)
                && !(route.loose.start.len() > guarded.loose.start.len()
                    && self.escapes_a_letter_of(route))
                && (!route.reads_whole_path
                    || self.loose.cuts.iter().all(|cut| self.matches(route, cut)))
        })
    }

    /// Whether the client wrote a letter or digit of the route's path as an escape. A backend that matches
    /// paths before it decodes them, as Express does, then takes the request for a shorter path's.
    fn escapes_a_letter_of(&self, route: &Route) -> bool {
        let sent = crate::protocol::path::without_query(self.request.target);
        if !sent.contains(&b'%') {
            return false;
        }
        let resolved = crate::protocol::path::resolved(sent);
        let segments = resolved.as_deref().unwrap_or(sent).split(|&byte| byte == b'/');
        let mut escapes =
            segments.take(1 + route.loose.depth).flat_map(|segment| segment.windows(3));
        escapes.any(|text| {
            text[0] == b'%'
                && percent_decode(text).next().is_some_and(|byte| byte.is_ascii_alphanumeric())
        })
    }

    /// Whether the path is under that of `guarded` before backends begin to differ over its slashes and
    /// dots. If it is not, the guard is not applied, but the path resolved or refused.
    fn is_plainly_under(&self, guarded: &Route, own: &Route) -> bool {
        self.loose.plain_depth.filter(|_| self.is_ambiguous).is_none_or(|depth| {
            !guarded.reads_whole_path && (own.loose.depth..=depth).contains(&guarded.loose.depth)
        })
    }
}

fn matches_regex_in_any_case(route: &Route, path: &str) -> bool {
    let Some(regex) = &route.config.regex else { return true };
    let decoded = std::borrow::Cow::from(percent_decode_str(path));
    (route.loose.depth == 0 || folded(path).starts_with(&route.loose.folded))
        && [Some(regex), route.loose.regex.as_ref()]
            .into_iter()
            .flatten()
            .any(|regex| regex.0.is_match(&decoded))
}

/// A regex is as long as the text that it is anchored on. One that guards is also longer than a route
/// for every path, and than any other path on a more exact host.
fn has_shorter_path(route: &Route, guarded: &Route) -> bool {
    let is_shorter = route.loose.start.len() < guarded.loose.start.len();
    match (route.config.path_match(), guarded.config.path_match()) {
        (PathMatch::Exact(_), _) => false,
        (_, PathMatch::Regex) if route.config.host != guarded.config.host => {
            route.config.regex != guarded.config.regex
        }
        (_, PathMatch::Regex) => {
            is_shorter || (route.loose.start.is_empty() && !route.reads_whole_path)
        }
        _ => is_shorter,
    }
}
