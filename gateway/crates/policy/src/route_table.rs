//! From a request's host and path to a pool, at a cost that does not grow with the routes.

use evenkeel_config::HostPattern;
use foldhash::HashMap;

pub struct RouteTable<T> {
    exact: HashMap<String, Paths<T>>,
    under: HashMap<String, Paths<T>>,
    any: Paths<T>,
}

struct Paths<T> {
    by_prefix: HashMap<String, T>,
    /// Bounds the work that a path of many segments can cause.
    longest: usize,
}

/// No DNS name is longer; the bound keeps a host of many labels cheap.
const MAX_HOST: usize = 253;

impl<T> Default for Paths<T> {
    fn default() -> Self {
        Self { by_prefix: HashMap::default(), longest: 0 }
    }
}

impl<T> Default for RouteTable<T> {
    fn default() -> Self {
        Self { exact: HashMap::default(), under: HashMap::default(), any: Paths::default() }
    }
}

impl<T> RouteTable<T> {
    pub fn insert(&mut self, host: &HostPattern, prefix: &str, target: T) {
        let paths = match host {
            HostPattern::Exact(name) => self.exact.entry(name.clone()).or_default(),
            HostPattern::Under(domain) => self.under.entry(domain.clone()).or_default(),
            HostPattern::Any => &mut self.any,
        };
        paths.longest = paths.longest.max(prefix.len());
        paths.by_prefix.insert(prefix.to_owned(), target);
    }

    /// The exact host, then wildcards from the longest, then any host: the first of them that has a
    /// prefix of `path`. `authority` may have a port, a final dot and upper case.
    pub fn find(&self, authority: &str, path: &str) -> Option<&T> {
        self.find_by_host(authority, path).or_else(|| self.any.find(path))
    }

    fn find_by_host(&self, authority: &str, path: &str) -> Option<&T> {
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
        self.exact.get(host).into_iter().chain(wildcards).find_map(|paths| paths.find(path))
    }
}

pub fn without_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => host,
        _ => authority,
    }
}

impl<T> Paths<T> {
    /// The longest prefix that ends where a segment does.
    fn find(&self, path: &str) -> Option<&T> {
        let ends_segment =
            |&end: &usize| end == 0 || path.as_bytes().get(end).is_none_or(|&b| b == b'/');
        let mut ends = (0..=self.longest.min(path.len())).rev().filter(ends_segment);
        ends.find_map(|end| self.by_prefix.get(path.get(..end)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_exact_host_and_then_the_longest_prefix_wins() {
        let mut routes = RouteTable::default();
        for (host, path, name) in [
            (HostPattern::Exact("api.example.com".into()), "/v1", "v1"),
            (HostPattern::Exact("api.example.com".into()), "/v1/admin", "admin"),
            (HostPattern::Exact("[::1]".into()), "", "ipv6"),
            (HostPattern::Under("example.com".into()), "", "wildcard"),
            (HostPattern::Under("eu.example.com".into()), "", "eu"),
            (HostPattern::Any, "/v1/admin/deep", "any"),
        ] {
            routes.insert(&host, path, name);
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
            assert_eq!(routes.find(authority, path).copied(), expected, "{authority}{path}");
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(1_000))]

        #[test]
        fn the_longest_prefix_of_whole_segments_wins(
            prefixes in proptest::collection::vec("(/[ab]{1,2}){0,3}", 0..8),
            path in "(/[ab]{0,2}){1,4}",
        ) {
            let mut routes = RouteTable::default();
            prefixes.iter().for_each(|prefix| routes.insert(&HostPattern::Any, prefix, prefix));
            let matching = prefixes.iter().filter(|prefix| format!("{path}/").starts_with(&format!("{prefix}/")));
            proptest::prop_assert_eq!(routes.find("", &path).copied(), matching.max_by_key(|prefix| prefix.len()));
        }
    }
}
