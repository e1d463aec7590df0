//! Which route a path takes, and in what form it is sent.

use percent_encoding::percent_decode;
use proptest::prelude::*;

use super::{peer, policy_of};
use crate::Policy;
use crate::Refusal::{self, AmbiguousPath, NoRoute, Target};
use crate::message::testing::with_request;

const PREFIXES: [&str; 4] = ["", "/a", "/a/b", "/s"];

/// The route `/s` strips its prefix.
fn router(prefixes: &[&str]) -> Policy {
    let route = |path| format!("{{path: {path}/, pool: p, strip_prefix: {}}}", path == "/s");
    policy_of(&prefixes.iter().copied().map(route).collect::<Vec<_>>().join(", "))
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
fn a_path_with_too_many_readings_is_refused() {
    let router = router(&PREFIXES);
    let long = "x".repeat(64_000);
    for (target, is_served) in [
        ("/a/https://b.test/x/https%3A%2F%2Fc%2Etest%2Fd%5Ce%3Bf;v=1".to_owned(), true),
        ("/a/C%3A%5CUsers%5Cb%2F..%2Fc%2Etxt%3B1;jsessionid=1".to_owned(), true),
        ("/a/b/c;d/%2F/%5C//%2E%3Bf\\g".to_owned(), false),
        (format!("/a/{long}/c%2Fd;e"), true),
        (format!("/a/{long}/c%2Fd%5Ce%2E;f"), false),
    ] {
        let is_unchanged = route(&router, &target).map(|(_, sent)| sent == target);
        assert_eq!(is_unchanged, is_served.then_some(true).ok_or(AmbiguousPath), "{target:.50}");
    }
}

/// The segments that a backend with these habits sees; `None` if they climb above its root.
fn as_a_backend_reads(path: &str, habits: [bool; 8]) -> Option<Vec<Vec<u8>>> {
    let [splits_early, resolves_early, habits @ ..] = habits;
    let [decodes_first, takes_backslash, drops_early, drops_late, merges, resolves] = habits;
    let without_parameters = |segment: &[u8], drops: bool| {
        segment.iter().copied().take_while(|&byte| !drops || byte != b';').collect::<Vec<_>>()
    };
    let mut raw_segments = Vec::new();
    for raw in path.split(|c| c == '/' || (splits_early && c == '\\')).skip(1) {
        match raw {
            "." if resolves_early => {}
            ".." if resolves_early => drop(raw_segments.pop()?),
            _ => raw_segments.push(raw.as_bytes()),
        }
    }
    let mut segments = Vec::new();
    for raw in raw_segments {
        let decoded: Vec<u8> = percent_decode(&without_parameters(raw, drops_early)).collect();
        let separates =
            |&byte: &u8| (decodes_first && byte == b'/') || (takes_backslash && byte == b'\\');
        for part in decoded.split(separates) {
            match &without_parameters(part, drops_late)[..] {
                b"" if merges => {}
                b"." if resolves => {}
                b".." if resolves => drop(segments.pop()?),
                name => segments.push(name.to_vec()),
            }
        }
    }
    Some(segments)
}

fn prefix_of(segments: &[Vec<u8>]) -> &'static str {
    let matches = |prefix: &&str| {
        let names: Vec<Vec<u8>> = prefix.split('/').skip(1).map(Vec::from).collect();
        segments.starts_with(&names)
    };
    PREFIXES.into_iter().rfind(matches).unwrap()
}

#[test]
fn no_spelling_reaches_a_route_that_its_plain_form_would_not() {
    let router = router(&PREFIXES);
    let spelling = r"(/|/|/|//|\\|%2[fF]|%5c|;|%3b|;x)(a|b|s|x|%61|\.|\.\.|%2e%2E|%|)";
    proptest!(proptest::test_runner::Config::with_cases(3_000), |(parts in prop::collection::vec(spelling, 1..6))| {
        let target = format!("/{}", parts.concat().strip_prefix('/').unwrap_or("x"));
        let Ok((prefix, sent)) = route(&router, &target) else { return Ok(()) };
        for bits in 0..256 {
            let habits = std::array::from_fn(|bit| bits >> bit & 1 == 1);
            let read = as_a_backend_reads(&sent, habits);
            prop_assert!(read.is_some(), "{target} is sent as {sent}, and climbs out with {habits:?}");
            if prefix != "/s" {
                prop_assert_eq!(prefix_of(&read.unwrap()), &prefix, "{} with {:?}", sent, habits);
            }
        }
        let merges_and_resolves = [false, false, false, false, false, false, true, true];
        let plain = as_a_backend_reads(&target, merges_and_resolves).unwrap();
        prop_assert_eq!(prefix_of(&plain), prefix, "{}", target);
    });
}
