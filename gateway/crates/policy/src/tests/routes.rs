//! Which route a request takes, and what the route makes of it.

use proptest::prelude::*;

use super::*;

/// The index of the route in the file.
fn taken(policy: &Policy, request: &str) -> Option<usize> {
    let route = with_request(request, |head| policy.route(head, &peer())).routed.route?;
    Some(route.config.position().trim_matches(|c: char| !c.is_numeric()).parse().unwrap())
}

fn policy_with(matchers: &[impl AsRef<str>]) -> Policy {
    let routes = matchers.iter().map(|matcher| format!("{{pool: p, {}}}", matcher.as_ref()));
    policy_of(&routes.collect::<Vec<_>>().join(", "))
}

#[test]
fn each_condition_holds_or_fails() {
    for (matcher, matching, failing) in [
        ("exact: /a%20b", "GET /%61%20b?c 1.0", "GET /a%20b/ 1.0"),
        ("starts_with: /a", "GET /ab 1.0", "GET /b/a 1.0"),
        ("regex: '^/é [0-9]+$'", "GET /%C3%A9%2012?x 1.0", "GET /%C3%A9%20 1.0"),
        ("regex: x$, starts_with: /a/", "GET /a/x 1.0", "GET /b/x 1.0"),
        ("methods: [get, PURGE]", "PURGE / 1.0", "HEAD / 1.0"),
        ("headers: {X-A: 1}", "GET / 1.0|x-a: 1", "GET / 1.0|X-A: 1|X-A: 2"),
        ("headers: {Host: 'a:1'}", "GET / 2 a:1", "GET / 2 a"),
        ("headers: {X-A: {regex: son}}", "GET / 1.0|X-A: json", "GET / 1.0"),
        ("headers: {X-A: {present: true}}", "GET / 1.0|X-A: ", "GET / 1.0"),
        ("headers: {X-A: {present: false}}", "GET / 1.0", "GET / 1.0|X-A: "),
        (
            "headers: {X-A: {equals: b, not: true, ignore_case: true}}",
            "GET / 1.0",
            "GET / 1.0|X-A: B",
        ),
        ("query: {a b: 'c d&'}", "GET /?x&a+%62=c+d%26 1.0", "GET /?a+b=e&a+b=c+d%26 1.0"),
        ("query: {a: {present: true}}", "GET /?a 1.0", "GET /?ab 1.0"),
        (
            "cookies: {a: b=c}",
            "GET / 1.0|Cookie: x=y|Cookie: z=1; a=b=c",
            "GET / 1.0|Cookie: A=b=c",
        ),
        ("when: {'{method}:{port}': 'PUT:8080'}", "PUT / 1.0", "GET / 1.0"),
        (
            "when: [{'{path}': {regex: '^/(?<x>. )'}}, {'{x}': 'a '}]",
            "GET /a%20 1.0",
            "GET /b%20 1.0",
        ),
    ] {
        let policy = policy_with(&[matcher]);
        assert_eq!(
            [matching, failing].map(|request| taken(&policy, request)),
            [Some(0), None],
            "{matcher}"
        );
    }
    assert_eq!(
        taken(&policy_with(&["listeners: [other]", "listeners: [own]"]), "GET / 1.0"),
        Some(1)
    );
}

#[test]
fn no_spelling_passes_a_regex_or_an_exact_path_by() {
    let policy = policy_of(
        r"{pool: p}, {regex: '^/admin/.*$', pool: q}, {exact: /secret, pool: q}, {regex: '\.env$', pool: q}",
    );
    for (target, route) in [
        ("//admin/x", Some(1)),
        ("/%61dmin/%ff", Some(1)),
        ("/admin%2Fx", Some(1)),
        ("/admin/a%0Ab", None),
        ("/x/../secret", Some(2)),
        ("/secret;a", None),
        ("/a/%2eenv", Some(3)),
        ("/a/.env;x", None),
    ] {
        assert_eq!(taken(&policy, &format!("GET {target} 1.0")), route, "{target}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(300))]

    /// The reference scans every route and sorts those that match.
    #[test]
    fn routes_are_tried_in_the_documented_order(
        routes in prop::collection::vec((0..4, "(/[ab]{1,2}){1,2}", -1..2, any::<[bool; 3]>()), 1..10),
        paths in prop::collection::vec("(/[ab]{1,2}){1,3}", 8),
    ) {
        let matchers: Vec<_> = routes.iter().map(|(kind, path, priority, [by_method, by_header, by_query])| {
            let key = ["exact", "regex", "path", "starts_with"][*kind as usize];
            let methods = if *by_method { "methods: [GET], " } else { "" };
            let headers = if *by_header { "headers: {A: b}, " } else { "" };
            let query = if *by_query { "query: {c: {present: false}}, " } else { "" };
            format!("{key}: {path}, {methods}{headers}{query}priority: {priority}, listeners: [own]")
        }).collect();
        let policy = policy_with(&matchers);
        let hidden = policy.router.config.warnings();
        for path in paths {
            let matching = routes.iter().enumerate().filter(|(_, (kind, own, ..))| match kind {
                0 => path == *own,
                1 => path.contains(own),
                2 => format!("{path}/").starts_with(&format!("{own}/")),
                _ => path.starts_with(own),
            });
            let first = matching.min_by_key(|&(index, (kind, own, priority, [by_method, by_header, by_query]))| {
                let rest = (usize::MAX - own.len(), !by_method, 2 - u8::from(*by_header) - u8::from(*by_query));
                (-priority, *kind.min(&2), (*kind != 1).then_some(rest), index)
            });
            let expected = first.map(|(index, _)| index);
            prop_assert_eq!(taken(&policy, &format!("GET {path} 1.0|A: b")), expected, "{} in {:#?}", path, matchers);
            let warning = format!("routes[{}]: can never match", expected.unwrap_or(99));
            prop_assert!(hidden.iter().all(|line| !line.starts_with(&warning)), "{:?} of {:#?}", hidden, matchers);
        }
    }
}

#[tokio::test]
async fn a_rewrite_keeps_the_spelling_and_never_climbs() {
    for (route, target, expected) in [
        ("path: /v1, rewrite: /v2", "/v%31/a%2Fb?c", "/v2/a%2Fb?c"),
        ("path: /v1, rewrite: /v2", "/v1", "/v2"),
        ("path: /v1, rewrite: /v2/", "/v1/a", "/v2/a"),
        ("path: /v1, rewrite: /", "/v1?a", "/?a"),
        ("rewrite: /app", "/", "/app/"),
        ("path: /v1, rewrite: /v2", "/v1/../v1//a", "/v2/a"),
        ("path: /v1, rewrite: /v2", "/v1/..%2Fv1/a", "400"),
        ("path: /v1, rewrite: '/v2?k=1&{query}'", "/v1/a?b", "/v2/a?k=1&b"),
        ("path: /v1, rewrite: '/v2{path}'", "/v1/a?b", "/v2/v1/a?b"),
        ("exact: /a, rewrite: '/b?'", "/a?c", "/b"),
        ("starts_with: /a, rewrite: /b/", "/ac", "/b/c"),
        ("starts_with: /a, rewrite: /b/", "/a../c", "400"),
        ("starts_with: /a/, strip_prefix: true", "/a/c?d", "/c?d"),
        (
            "regex: '^/u/([^/]+)/(.*)', rewrite: '/{2}/{1}'",
            "/u/a%20b/c%2Fd%3F?e",
            "/c%2Fd%3F/a%20b?e",
        ),
        ("regex: '^/u/(?<id>.*)', rewrite: '/u?id={id}'", "/u/a&b=c?d", "/u?id=a%26b%3Dc"),
        ("regex: '^/i(.*)', rewrite: '/static/{1}'", "/i%2e%2e/secret", "400"),
        ("regex: '^/i/(.*)', rewrite: '{1}'", "/i/a", "/a"),
    ] {
        let request = format!("GET {target} 1.1|Host: a");
        let found = match Rig::new("", route, "").await.admit(&request) {
            (state, Ok(attempts)) => with_request(&request, |head| {
                String::from_utf8(state.request_edits(head, &peer(), &attempts).target.unwrap())
                    .unwrap()
            }),
            (_, Err(reply)) => reply.status.as_str().into(),
        };
        assert_eq!(found, expected, "{route}; {target}");
    }
}

#[tokio::test]
async fn a_response_is_edited_by_status_and_mapped_back() {
    let inverse =
        "path: /a, rewrite: /b, rewrite_redirects: true, request_headers: {set: {Host: in}}";
    let listed = "rewrite_redirects: [{from: 'http://in/', to: {template: '{scheme}://{host}/'}}, \
        {regex: '^/x/(.*)', to: {template: '/y?z={1}'}}]";
    let cookies =
        "rewrite_cookies: {path: [{from: /b/, to: /a/}], domain: [{from: in, to: out.test}]}";
    let blocks = "response_headers: [{add: {X-A: [1, 2], X-B: {template: '{header:none}'}}}, \
        {set: {X-A: {template: '{method}'}}, statuses: [5xx]}]";
    for (route, status, response, expected) in [
        (inverse, 302, "Location: http://IN:80/b/c?d", "Location: http://Out:81/a/c?d"),
        (inverse, 302, "Location: https://out:81/b", "Location: https://Out:81/a"),
        (inverse, 302, "Location: /b?c", "Location: /a?c"),
        (inverse, 302, "Location: /bc", "Location: /bc"),
        (inverse, 302, "Location: b/c", "Location: b/c"),
        (inverse, 302, "Location: //other/b", "Location: //other/b"),
        (inverse, 302, "Location: http://in.other/b", "Location: http://in.other/b"),
        (inverse, 200, "Refresh: 3; URL=/b/c", "Refresh: 3; URL=/a/c"),
        (
            "path: /a, strip_prefix: true, rewrite_redirects: true",
            302,
            "Location: /",
            "Location: /a/",
        ),
        (listed, 302, "Location: http://in/c", "Location: http://out/c"),
        (listed, 302, "Location: /x/c&d", "Location: /y?z=c%26d"),
        (
            cookies,
            200,
            "Set-Cookie: path=/b/; path=/b/c; Domain=.IN|Set-Cookie: k=v",
            "Set-Cookie: path=/b/; path=/a/c; Domain=out.test|Set-Cookie: k=v",
        ),
        (blocks, 200, "X-A: 0", "X-A: 0|X-A: 1|X-A: 2"),
        (blocks, 500, "X-A: 0", "X-A: GET"),
    ] {
        let rig = Rig::new("", route, "").await;
        let ((state, mut attempts), response) =
            (rig.forward("GET /a 1.1|Host: Out:81"), fields(response));
        attempts.next_backend(Instant::now()).unwrap();
        let received = attempts.receive(status, &response[..], Progress::default(), Instant::now());
        let edits =
            received.map(|head| state.response_edits(status, &response[..], head, &attempts));
        assert_eq!(edited(&response[..], &edits.ok().unwrap()), expected, "{route}");
    }
}
