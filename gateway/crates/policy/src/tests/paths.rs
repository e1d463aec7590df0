//! Which route a path takes, and in what form it is sent.

use proptest::prelude::*;

use super::backends::{backends, read, spellings};
use super::{peer, policy_of};
use crate::Policy;
use crate::Refusal::{self, AmbiguousPath, NoRoute, Target};
use crate::protocol::message::testing::with_request;

const PREFIXES: [&str; 4] = ["", "/a", "/a/b", "/s"];

/// Each route has a pool of its own, and `/s` strips its prefix.
fn router(prefixes: &[&str]) -> Policy {
    let routes = prefixes.iter().zip(["p", "q", "r", "s"]).map(|(path, pool)| {
        format!("{{path: {path}/, pool: {pool}, strip_prefix: {}}}", *path == "/s")
    });
    policy_of(&routes.collect::<Vec<_>>().join(", "))
}

/// The route's prefix, and what its backend is sent.
fn route(policy: &Policy, target: &str) -> Result<(String, String), Refusal> {
    let routing =
        with_request(&format!("GET {target} 1.1|Host: a"), |head| policy.route(head, &peer()));
    routing.refusal.map_or(Ok(()), Err)?;
    let (route, target) =
        (routing.routed.route.unwrap(), routing.routed.target.unwrap_or(target.into()));
    let sent = route.stripped(&target).unwrap_or(target);
    Ok((route.config.path.clone(), String::from_utf8(sent).unwrap()))
}

fn assert_routed(policy: &Policy, target: &str, expected: Result<(&str, &str), Refusal>) {
    let expected = expected.map(|(prefix, sent)| (prefix.into(), sent.into()));
    assert_eq!(route(policy, target), expected, "{target}");
}

#[test]
fn a_path_goes_unchanged_or_resolved_or_not_at_all() {
    let (all, only_a) = (router(&PREFIXES), router(&["/a", "/c%2Fd"]));
    for (router, target, expected) in [
        (&all, "/a/./Packages?//..", Ok(("/a", "/a/./Packages?//.."))),
        (&all, "/a//x/../y%2Fz;v", Ok(("/a", "/a//x/../y%2Fz;v"))),
        (&all, "//a/users", Ok(("/a", "/a/users"))),
        (&all, "/x/../a/users?q", Ok(("/a", "/a/users?q"))),
        (&all, "/a/%2e%2e/x", Ok(("", "/x"))),
        (&all, "/s/./x", Ok(("/s", "/./x"))),
        (&all, "/s/../s/x", Ok(("/s", "/x"))),
        (&all, "/s/..%2Fs/x", Err(AmbiguousPath)),
        (&all, "/a%2Fb", Err(AmbiguousPath)),
        (&all, "/x/..;/a", Err(AmbiguousPath)),
        (&all, "/x\\..\\a", Err(AmbiguousPath)),
        (&all, "/../x", Err(AmbiguousPath)),
        (&all, "/x%00", Err(Target)),
        (&only_a, "//a", Ok(("/a", "/a"))),
        (&only_a, "/c%2fd/e", Ok(("/c%2Fd", "/c%2fd/e"))),
        (&only_a, "/a/../x", Err(NoRoute)),
        (&only_a, "/a/..%2Fx", Err(AmbiguousPath)),
    ] {
        assert_routed(router, target, expected);
    }
}

#[test]
fn a_name_that_starts_with_a_dot_is_no_dot_segment() {
    let policy = policy_of("{exact: /.a, pool: q}, {path: /.a, pool: p}, {pool: q}");
    assert_routed(&policy, "/.a/", Ok(("/.a", "/.a/")));
    assert_routed(&policy, "/x/..;/.a/b", Err(AmbiguousPath));
}

#[test]
fn a_backend_that_takes_its_steps_in_another_order_stays_in_the_route() {
    let router = router(&PREFIXES);
    for (target, expected) in [
        // Drops the parameters after `;`, but not after `%3B`.
        ("/x/..;/a/.%3b/../secret", Err(AmbiguousPath)),
        ("/.%3ba%5ca;a\\..", Err(AmbiguousPath)),
        // Splits at `\`, but not at `%5C`, as the WHATWG's URL parser does.
        ("/x\\..\\a/y%5c../../secret", Err(AmbiguousPath)),
        // Resolves `..`, but not `%2e`.
        ("/x/../a/%2e/../secret", Ok(("", "/secret"))),
        // Resolves, decodes, and resolves again.
        ("/q/x%2Fy/../..%2Fa/secret", Err(AmbiguousPath)),
        // Takes the first segment after two slashes for a host.
        ("///x/a/secret", Ok(("", "/x/a/secret"))),
        ("/\\x/a/secret", Err(AmbiguousPath)),
        ("/s//x/secret", Ok(("/s", "/x/secret"))),
        ("/s/\\x/secret", Err(AmbiguousPath)),
        ("//x/y", Ok(("", "//x/y"))),
        ("/a/cars;name=b%3Bc/d%2Ee%2Ff%5Cg", Ok(("/a", "/a/cars;name=b%3Bc/d%2Ee%2Ff%5Cg"))),
    ] {
        assert_routed(&router, target, expected);
    }
}

#[test]
fn a_path_goes_unchanged_where_every_reading_has_the_same_destination() {
    let catch_all = policy_of("{pool: p}");
    let one_pool = policy_of("{pool: p}, {path: /a, pool: p}, {path: /admin, allow: [], pool: p}");
    let files = policy_of("{files: {root: www}}, {path: /a, files: {root: www}}");
    let guarded = policy_of("{pool: p, auth: {pool: q, path: /}}");
    let long = r"/a//x/./y;p/%2F/%2E/%3Bq/%5Cz\w".repeat(2_000);
    for (policy, target, expected) in [
        (&catch_all, "/files/..%5C..%5Cb.txt", None),
        (&catch_all, "//a/../b;c", None),
        (&catch_all, &format!("{long}/../b"), None),
        (&one_pool, "/files/..%5C..%5Cb.txt", None),
        (&one_pool, "/a%2Fb", None),
        (&one_pool, &long, None),
        (&one_pool, "//x/admin", Some(Ok("/x/admin"))),
        (&one_pool, "/x/..%5Cadmin", Some(Err(AmbiguousPath))),
        (&one_pool, &format!("/x/..%5C{long}"), Some(Err(AmbiguousPath))),
        (&files, "/a;tab=2", None),
        (&guarded, "/thumb/https://pics.test/a.png", None),
        (&guarded, "/admin/../public", Some(Ok("/public"))),
        (&guarded, "//public/admin", Some(Ok("/public/admin"))),
        (&guarded, "/public/..;/admin", Some(Err(AmbiguousPath))),
    ] {
        let sent = route(policy, target).map(|(_, sent)| sent);
        assert!(
            sent == expected.unwrap_or(Ok(target)).map(str::to_owned),
            "{target:.50}: {sent:.50?}"
        );
    }
}

#[test]
fn no_spelling_leaves_a_stripped_prefix() {
    let policy = policy_of("{pool: p}, {starts_with: /s, strip_prefix: true, pool: p}");
    for target in ["/s../x", "/s/%252e%252e/x", "/s/x/..%5C..%5Cy", "/s/%5Chost/x"] {
        assert_eq!(route(&policy, target), Err(AmbiguousPath), "{target}");
    }
    assert_routed(&policy, "//s/x", Ok(("", "/x")));
}

#[test]
fn no_spelling_reaches_a_pool_that_a_backends_reading_of_it_would_not() {
    let router = router(&PREFIXES);
    let prefix_of = |path: &str| {
        PREFIXES.into_iter().rfind(|prefix| format!("{path}/").starts_with(&format!("{prefix}/")))
    };
    let backends = prop::collection::vec(backends(1), 32);
    proptest!(ProptestConfig::with_cases(2_000), |(target in spellings("a|b|s|%61"), backends in backends)| {
        // A path that is only cut at an encoded `?` is held to guards, but keeps its route.
        let target = target.replace("%3F", "/");
        let Ok((prefix, sent)) = route(&router, &target) else { return Ok(()) };
        for backend in backends {
            let (path, has_left_root) = read(&sent, &backend);
            if prefix == "/s" {
                prop_assert!(!has_left_root, "{target} is sent as {sent}, and {backend:?} climbs out");
            } else if !path.contains('%') {
                prop_assert_eq!(prefix_of(&path).unwrap(), &prefix, "{} read by {:?}", sent, backend);
            }
        }
    });
}
