//! The routing tables of the cases. Every route leads to the same pool.

const ROUTES: usize = 1_000;
/// A step through the routes that visits each once, and mixes early, middle and late ones.
const STRIDE: usize = 377;

const AREAS: &str = "shop blog help billing account partner admin events jobs press \
    travel music video books games garden sports health kids auto pets food photo news labs";
const THINGS: &str = "orders items carts reviews offers invoices refunds tickets articles authors \
    tags topics guides plans teams members roles tokens reports exports imports alerts devices \
    stores brands lists gifts coupons returns labels quotes leads notes files forms polls maps \
    venues tracks albums";

/// Kinds of expression that real configurations have, each with a path that it matches. A route's
/// name takes the place of `NAME`. PCRE and Rust's `regex` read them alike.
const SHAPES: [(&str, &str); 8] = [
    (r"^/api/v[12]/NAME/[0-9]+$", "/api/v2/NAME/481516"),
    (r"^/NAME/[0-9]{4}/[0-9]{2}/[a-z0-9-]+/?$", "/NAME/2026/03/ten-ways-to-fold-a-map"),
    (r"^/(?:en|de|fr)/NAME/[^/]+$", "/de/NAME/walnut-shelf"),
    (
        r"^/NAME/[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$",
        "/NAME/3f2b8c1e-9d4a-4e7b-a6c5-0b1d2e3f4a5b",
    ),
    (r"^/media/NAME/.+\.(?:jpe?g|png|webp)$", "/media/NAME/2026/cover_large.webp"),
    (r"/NAME/(?:feed|rss)\.xml$", "/archive/NAME/feed.xml"),
    (r"(?i)^/NAME\.(?:php|aspx?)$", "/NAME.ASPX"),
    (r"^/users/[\w.-]+/NAME(?:/.*)?$", "/users/hana.sato/NAME/settings"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Routes {
    /// One route for every path.
    One,
    /// That route and 999 prefixes.
    Prefixes,
    /// 1,000 expressions and no other route, so that only a match can get a 200.
    Regexes,
}

impl Routes {
    /// The prefixes besides the one for every path.
    pub fn prefixes(self) -> impl Iterator<Item = String> {
        let count = if self == Self::Prefixes { ROUTES } else { 1 };
        (1..count).map(|number| format!("/service{number}"))
    }

    pub fn regexes(self) -> impl Iterator<Item = String> {
        let count = if self == Self::Regexes { ROUTES } else { 0 };
        regex_routes().into_iter().take(count).map(|(regex, _)| regex)
    }

    /// Whether a route takes the paths that no other does.
    pub fn has_default(self) -> bool {
        self != Self::Regexes
    }

    /// One path for each route, where the routes decide what the load asks for.
    pub fn paths(self) -> Option<Vec<String>> {
        let routes = (self == Self::Regexes).then(regex_routes)?;
        Some((0..ROUTES).map(|turn| routes[turn * STRIDE % ROUTES].1.clone()).collect())
    }
}

/// Each expression, with a path that only it matches.
fn regex_routes() -> Vec<(String, String)> {
    let in_area = |area| THINGS.split_whitespace().map(move |thing| format!("{area}-{thing}"));
    let names = AREAS.split_whitespace().flat_map(in_area);
    let route = |(name, (regex, path)): (String, &(&str, &str))| {
        (regex.replace("NAME", &name), path.replace("NAME", &name))
    };
    names.zip(SHAPES.iter().cycle()).map(route).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_load_takes_every_regex_route_once() {
        let build = |regex: String| regex::bytes::RegexBuilder::new(&regex).unicode(false).build();
        let regexes: Vec<_> = Routes::Regexes.regexes().map(|text| build(text).unwrap()).collect();
        let route = |path: String| regexes.iter().position(|one| one.is_match(path.as_bytes()));
        let taken: BTreeSet<_> = Routes::Regexes.paths().unwrap().into_iter().map(route).collect();
        assert_eq!(taken, (0..ROUTES).map(Some).collect());
    }
}
