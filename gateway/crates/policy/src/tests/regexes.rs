//! The filter in front of regex routes changes no decision.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::sample::select;

use super::{peer, policy_of};
use crate::protocol::message::testing::with_request;
use crate::{Policy, Router};

const REGEX_PARTS: &[&str] = &[
    "/",
    "/",
    "/a",
    "/ab",
    "/B",
    "/k",
    "/(?u:k)",
    "/(?u:é)",
    "a",
    "b",
    "/a/",
    r"\.",
    ";",
    "[ab]",
    "[^a]",
    "[^/]+",
    ".*",
    "(a|/b)",
    "(/a|)",
    "(/ab)+",
    "(/b)*",
    "/?",
    "(/a.+|/k)",
    r"\b",
    "%",
    "[a-k]{2}",
    "|/b",
    "(?i:/A)",
];
const PATH_PARTS: &[&str] = &[
    "/",
    "/a",
    "/a",
    "/A",
    "/ab",
    "/b",
    "/B",
    "/k",
    "/%E2%84%AA",
    "/%C3%A9",
    "/%C3%89",
    "a",
    "b",
    ".",
    ";",
    ";x",
    "/%61",
    "/%2561",
    "%2F",
    "%3F",
    "%25",
    "/..",
    "/%252e%252e",
    "\\",
];
const PREFIXES: &[&str] = &["/a", "/a/", "/B/", "/k/", "/%C3%89/", "/%2561/", "/a;x/"];

/// A route's keys, other than its name.
fn route() -> impl Strategy<Value = String> {
    let regex = (
        select(&["", "^", "(?i)", "(?i)^"][..]),
        prop::collection::vec(select(REGEX_PARTS), 1..4),
        select(&["", "$"][..]),
    );
    let prefix = prop::option::weighted(0.25, select(PREFIXES));
    let rest = select(
        &[
            "pool: p",
            "pool: p",
            "pool: q",
            "pool: p, priority: 1",
            "pool: p, methods: [PUT]",
            "pool: p, host: a",
            "pool: p, allow: [10.0.0.0/8]",
            "pool: p, deny: [10.1.0.0/16]",
            "redirect: https, methods: [PUT]",
        ][..],
    );
    (regex, prefix, rest).prop_map(|((start, parts, end), prefix, rest)| {
        let prefix = prefix.map(|prefix| format!("starts_with: '{prefix}', ")).unwrap_or_default();
        format!("regex: '{start}{}{end}', {prefix}{rest}", parts.concat())
    })
}

fn request() -> impl Strategy<Value = String> {
    let parts = prop::collection::vec(select(PATH_PARTS), 0..4);
    (select(&["GET", "GET", "PUT"][..]), parts).prop_map(|(method, parts)| {
        let path = parts.concat();
        format!("{method} /{} 1.1|Host: a", path.strip_prefix('/').unwrap_or(&path))
    })
}

/// The refusal, the route, the other guards and the target.
fn decision(policy: &Policy, request: &str) -> String {
    let routing = with_request(request, |head| policy.route(head, &peer()));
    let routes: Vec<_> = routing.routed.guards().map(|route| route.config.name.clone()).collect();
    format!("{:?} {routes:?} {:?}", routing.refusal, routing.routed.target)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(200))]

    #[test]
    fn requests_are_routed_and_guarded_as_if_every_regex_were_tried(
        routes in prop::collection::vec(route(), 8..16),
        requests in prop::collection::vec(request(), 200),
    ) {
        let named = routes.iter().enumerate().map(|(n, keys)| format!("{{name: r{n}, {keys}}}, "));
        let filtered = policy_of(&(named.collect::<String>() + "{name: rest, pool: p}"));
        let router = Router::unfiltered(filtered.router.config.clone(), &HashMap::new(), None);
        let plain = Policy { router, ..policy_of("{pool: p}") };
        for request in &requests {
            prop_assert_eq!(decision(&filtered, request), decision(&plain, request), "{}", request);
        }
    }
}
