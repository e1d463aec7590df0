//! From a request's host and path to a route, at a cost that does not grow with the exact paths and
//! prefixes. A filter picks the regexes that are worth trying. Routes that share a path are tried one by one.

use std::borrow::Cow;
use std::sync::Arc;

use evenkeel_config::{HostPattern, PathMatch};
use foldhash::{HashMap, HashMapExt};
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use crate::routing::regex_filter::{RegexFilter, Requirement};

pub struct RouteTable<T> {
    before_all: Option<Paths<T>>,
    exact: HashMap<String, Paths<T>>,
    under: HashMap<String, Paths<T>>,
    any: Paths<T>,
    count: usize,
}

/// Which regex routes a lookup considers.
#[derive(Clone, Copy)]
pub enum Regexes<'a> {
    All,
    /// At least those that could match the path that is looked up.
    ForPath,
    /// At least those that could match some part of this decoded text.
    ForText(&'a [u8]),
}

/// Each with its place in the order of trial, and in that order.
type Routes<T> = SmallVec<[(usize, T); 1]>;

struct Paths<T> {
    exact: HashMap<String, Routes<T>>,
    by_segments: HashMap<String, Routes<T>>,
    /// Bounds the work that a path of many segments can cause.
    longest: usize,
    by_start: HashMap<String, Routes<T>>,
    /// The lengths of the keys of `by_start`, ascending.
    start_lengths: Vec<usize>,
    regexes: Routes<T>,
    /// Without a filter, every regex is tried.
    filter: Option<Arc<RegexFilter>>,
    /// A shorter prefix may then come before a longer one.
    has_priorities: bool,
}

/// No DNS name is longer; the bound keeps a host of many labels cheap.
const MAX_HOST: usize = 253;
/// Trying this many regexes costs about as much as a filter's pass over the path.
const MAX_UNFILTERED_REGEXES: usize = 4;

impl<T> Default for Paths<T> {
    fn default() -> Self {
        let (exact, by_segments, by_start, start_lengths, regexes) = Default::default();
        Self {
            exact,
            by_segments,
            longest: 0,
            by_start,
            start_lengths,
            regexes,
            filter: None,
            has_priorities: false,
        }
    }
}

impl<T> Default for RouteTable<T> {
    fn default() -> Self {
        Self {
            before_all: None,
            exact: HashMap::default(),
            under: HashMap::default(),
            any: Paths::default(),
            count: 0,
        }
    }
}

impl<T> RouteTable<T> {
    /// An empty table with room for the hosts of this one, since growing would move each of them several times.
    pub fn emptied(&self) -> Self {
        let [exact, under] =
            [&self.exact, &self.under].map(|own| HashMap::with_capacity(own.len()));
        Self { exact, under, ..Self::default() }
    }

    /// Routes must come in the order in which they are to be tried.
    pub fn push(&mut self, host: &HostPattern, path: PathMatch<'_>, priority: i32, route: T) {
        let paths = match host {
            HostPattern::BeforeAll => self.before_all.get_or_insert_default(),
            HostPattern::Exact(name) => self.exact.entry(name.clone()).or_default(),
            HostPattern::Under(domain) => self.under.entry(domain.clone()).or_default(),
            HostPattern::Any => &mut self.any,
        };
        paths.has_priorities |= priority != 0;
        paths.routes_of(path).push((self.count, route));
        self.count += 1;
    }

    /// The routes with `before_hosts`, the exact host, then wildcards from the longest, then any host: the first of them that has a
    /// route for `path` that `accepts`. `authority` may have a port, a final dot and upper case.
    #[inline]
    pub fn find<'a>(
        &'a self,
        authority: &str,
        path: &str,
        regexes: Regexes<'_>,
        mut accepts: impl FnMut(&'a T) -> bool,
    ) -> Option<&'a T> {
        (self.before_all.as_ref().and_then(|paths| paths.find(path, regexes, &mut accepts)))
            .or_else(|| self.find_by_host(authority, path, regexes, &mut accepts))
            .or_else(|| self.any.find(path, regexes, &mut accepts))
    }

    /// Visits every route that [`Self::find`] could choose from, in no fixed order.
    pub fn for_each<'a>(
        &'a self,
        authority: &str,
        path: &str,
        regexes: Regexes<'_>,
        mut visit: impl FnMut(&'a T),
    ) {
        self.find(authority, path, regexes, |route| {
            visit(route);
            false
        });
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn find_by_host<'a>(
        &'a self,
        authority: &str,
        path: &str,
        regexes: Regexes<'_>,
        accepts: &mut impl FnMut(&'a T) -> bool,
    ) -> Option<&'a T> {
        if self.exact.is_empty() && self.under.is_empty() {
            return None;
        }
        let host = without_port(authority);
        let host = host.strip_suffix('.').unwrap_or(host);
        let mut buffer = [0; MAX_HOST];
        let lower = buffer.get_mut(..host.len())?;
        lower.copy_from_slice(host.as_bytes());
        lower.make_ascii_lowercase();
        let host = std::str::from_utf8(lower).ok()?;

        let domains = host.match_indices('.').map(|(dot, _)| &host[dot + 1..]);
        let wildcards = domains.filter_map(|domain| self.under.get(domain));
        self.exact
            .get(host)
            .into_iter()
            .chain(wildcards)
            .find_map(|paths| paths.find(path, regexes, accepts))
    }
}

impl<R> RouteTable<Arc<R>> {
    /// Builds the filters of the regex routes, once all routes have been pushed. `requirements` gives all the
    /// ways in which a route can match. A host keeps its filter from `previous` if it has the very same regex routes.
    pub fn filter_regexes(
        &mut self,
        previous: Option<&Self>,
        requirements: impl Fn(&R) -> Vec<Requirement>,
    ) {
        let filter = |paths: &mut Paths<Arc<R>>,
                      of_host: &dyn Fn(&Self) -> Option<&Paths<Arc<R>>>| {
            if paths.regexes.len() <= MAX_UNFILTERED_REGEXES {
                return;
            }
            let address = |(_, route): &(usize, Arc<R>)| Arc::as_ptr(route);
            let same = previous.and_then(of_host).filter(|before| {
                before.regexes.iter().map(address).eq(paths.regexes.iter().map(address))
            });
            paths.filter = match same {
                Some(before) => before.filter.clone(),
                None => {
                    let routes = paths.regexes.iter().map(|(_, route)| requirements(route));
                    RegexFilter::new(&routes.collect::<Vec<_>>()).map(Arc::new)
                }
            };
        };
        for (name, paths) in &mut self.exact {
            filter(paths, &|table| table.exact.get(name));
        }
        for (domain, paths) in &mut self.under {
            filter(paths, &|table| table.under.get(domain));
        }
        if let Some(paths) = &mut self.before_all {
            filter(paths, &|table| table.before_all.as_ref());
        }
        filter(&mut self.any, &|table| Some(&table.any));
    }
}

pub fn without_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => host,
        _ => authority,
    }
}

impl<T> Paths<T> {
    fn routes_of(&mut self, path: PathMatch<'_>) -> &mut Routes<T> {
        match path {
            PathMatch::Exact(path) => self.exact.entry(path.into()).or_default(),
            PathMatch::Regex => &mut self.regexes,
            PathMatch::Segments(prefix) => {
                self.longest = self.longest.max(prefix.len());
                self.by_segments.entry(prefix.into()).or_default()
            }
            PathMatch::StartsWith(start) => {
                if let Err(at) = self.start_lengths.binary_search(&start.len()) {
                    self.start_lengths.insert(at, start.len());
                }
                self.by_start.entry(start.into()).or_default()
            }
        }
    }

    fn find<'a>(
        &'a self,
        path: &str,
        regexes: Regexes<'_>,
        accepts: &mut impl FnMut(&'a T) -> bool,
    ) -> Option<&'a T> {
        let (mut best, mut bound) = (None, usize::MAX);
        // Returns whether shorter prefixes need no look.
        let mut consider = |routes: Option<&'a Routes<T>>| {
            let mut earlier = routes.into_iter().flatten().take_while(|(place, _)| *place < bound);
            let Some((place, route)) = earlier.find(|(_, route)| accepts(route)) else {
                return false;
            };
            (best, bound) = (Some(route), *place);
            !self.has_priorities
        };
        if !self.exact.is_empty() {
            consider(self.exact.get(path));
        }
        let ends_segment =
            |&end: &usize| end == 0 || path.as_bytes().get(end).is_none_or(|&b| b == b'/');
        let mut ends = (0..=self.longest.min(path.len())).rev().filter(ends_segment);
        ends.any(|end| consider(path.get(..end).and_then(|prefix| self.by_segments.get(prefix))));
        let mut starts = self.start_lengths.iter().rev().filter_map(|&length| path.get(..length));
        starts.any(|start| consider(self.by_start.get(start)));
        if self.regexes.first().is_some_and(|(place, _)| *place < bound) {
            return self.find_regex(path, regexes, bound, accepts).or(best);
        }
        best
    }

    /// The first regex route that `accepts`, of those whose places are below `bound`.
    #[inline(never)]
    fn find_regex<'a>(
        &'a self,
        path: &str,
        regexes: Regexes<'_>,
        bound: usize,
        accepts: &mut impl FnMut(&'a T) -> bool,
    ) -> Option<&'a T> {
        let candidates = self.filter.as_ref().and_then(|filter| match regexes {
            Regexes::All => None,
            Regexes::ForPath => Some(filter.candidates(&Cow::from(percent_decode_str(path)))),
            Regexes::ForText(text) => Some(filter.candidates(text)),
        });
        let is_taken = |(place, route): &&'a (usize, T)| *place < bound && accepts(route);
        let found = match candidates {
            Some(indexes) => indexes.iter().map(|&index| &self.regexes[index]).find(is_taken),
            None => self.regexes.iter().find(is_taken),
        };
        found.map(|(_, route)| route)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_exact_host_and_then_the_longest_prefix_wins() {
        let mut routes = RouteTable::default();
        for (host, path, name) in [
            (HostPattern::Exact("api.example.com".into()), "/v1/admin", "admin"),
            (HostPattern::Exact("api.example.com".into()), "/v1", "v1"),
            (HostPattern::Exact("[::1]".into()), "", "ipv6"),
            (HostPattern::Under("example.com".into()), "", "wildcard"),
            (HostPattern::Under("eu.example.com".into()), "", "eu"),
            (HostPattern::Any, "/v1/admin/deep", "any"),
        ] {
            routes.push(&host, PathMatch::Segments(path), 0, name);
        }
        for (authority, path, expected) in [
            ("API.example.com.:8443", "/v1", Some("v1")),
            ("api.example.com", "/v1/", Some("v1")),
            ("api.example.com", "/v1/administer", Some("v1")),
            ("api.example.com", "/v1/admin/deep", Some("admin")),
            ("api.example.com", "/v10", Some("wildcard")),
            ("a.b.eu.example.com", "/", Some("eu")),
            ("[::1]:80", "*", Some("ipv6")),
            ("[::1]", "/é", Some("ipv6")),
            ("example.com", "/", None),
            ("notexample.com", "/", None),
            ("", "/v1/admin/deep/er", Some("any")),
            (&"a.".repeat(5_000), "/v1/admin/deep", Some("any")),
        ] {
            assert_eq!(
                routes.find(authority, path, Regexes::All, |_| true).copied(),
                expected,
                "{authority}{path}"
            );
        }
    }
}
