//! Which routes' guards a request is held to.

use proptest::prelude::*;

use super::backends::{backends, read, spellings};
use super::*;

/// A guard that keeps the tests' client out.
const GUARD: &str = "allow: [192.0.2.0/24]";

/// The status of the gateway's own answer, or 200 for a request that goes on to a pool or to files.
fn status(policy: &Policy, request: &str) -> u16 {
    with_request(request, |head| {
        let (routing, now) = (policy.route(head, &peer()), Instant::now());
        let (mut state, _) = policy.begin_request(head, &peer(), routing, now);
        let charged = state.charge_limits_before_guards(now);
        let checked = charged.and_then(|()| state.check_client(head).map(drop));
        checked.map_or_else(|reply| reply.status.as_u16(), |()| 200)
    })
}

/// Each case is a method and a target on `shop.test`. `GUARD` in the routes stands for [`GUARD`].
#[track_caller]
fn assert_statuses(routes: &str, cases: &[(&str, u16)]) {
    let policy = policy_of(&routes.replace("GUARD", GUARD));
    for &(request, expected) in cases {
        let found = status(&policy, &format!("{request} 1.1|Host: shop.test"));
        assert_eq!(found, expected, "{request} with {routes}");
    }
}

#[test]
fn a_near_spelling_is_held_to_the_guard() {
    let guarded = [
        "/Admin",
        "/ADMIN/a",
        "/admin;x",
        "/admin;x/a",
        "/%2561dmin",
        "/admin%252Fa",
        "/admin#a",
        "/admin%3Fa",
    ];
    for target in guarded {
        assert_statuses(
            "{path: /admin, GUARD, pool: p}, {pool: p}",
            &[(&format!("GET {target}"), 403)],
        );
    }
    assert_statuses(
        "{path: /admin, GUARD, pool: p}, {pool: p}",
        &[
            ("GET /administer", 200),
            ("GET /x/admin", 200),
            ("GET /admin%2Fa", 400),
            ("GET //Admin", 403),
        ],
    );
    assert_statuses(
        "{exact: /secret, GUARD, pool: p}, {starts_with: /%C3%A9/, GUARD, pool: p}, {pool: p}",
        &[
            ("GET /secret/", 403),
            ("GET /secret;a/b", 403),
            ("GET /secret/a", 200),
            ("GET /%C3%89", 403),
        ],
    );
    assert_statuses(
        r"{regex: '^/Users/\d+$', GUARD, pool: p}, {when: {'{path}': /a}, GUARD, pool: p}, {pool: p}",
        &[("GET /users/1/", 403), ("GET /Users;x/1", 403), ("GET /users/x", 200), ("GET /A/", 403)],
    );
    assert_statuses(
        r"{regex: '\.css$', pool: p}, {GUARD, pool: p}",
        &[
            ("GET /a.css", 200),
            ("GET /a;.css", 403),
            ("GET /a;/b.css", 403),
            ("GET /a%3F.css", 403),
        ],
    );
    assert_statuses(
        "{path: /a, methods: [GET], GUARD, pool: p}, {pool: p}",
        &[("HEAD /a", 403), ("HEAD /A", 403), ("POST /a", 200)],
    );
}

#[test]
fn a_guard_protects_only_its_own_pool_or_root() {
    for (guarded, other, expected) in [
        ("pool: p", "pool: q", 200),
        ("split: {p: 1, q: 1}", "pool: q", 403),
        ("files: {root: a}", "files: {root: a/}", 403),
        ("files: {root: a}", "files: {root: ./a}", 403),
        ("files: {root: src}", "files: {root: src/tests/..}", 403),
        ("files: {root: a}", concat!("files: {root: '", env!("CARGO_MANIFEST_DIR"), "/a'}"), 403),
        ("strip_prefix: true, files: {root: www/a}", "files: {root: www}", 403),
        ("rewrite: /a/, files: {root: www}", "files: {root: www}", 403),
        ("strip_prefix: true, files: {root: www/b}", "files: {root: www}", 200),
        ("files: {root: a}", "files: {root: b}", 200),
        ("respond: {}", "pool: p", 200),
    ] {
        assert_statuses(
            &format!("{{path: /a, GUARD, {guarded}}}, {{{other}}}"),
            &[("GET /A", expected)],
        );
    }
    let closed = "{path: /a, allow: [], respond: {}}, {pool: p}";
    assert_statuses(closed, &[("GET /A", 403)]);
}

#[test]
fn a_closed_path_is_closed_on_every_host_that_its_route_covers() {
    for (closed, expected) in [
        ("path: /a, respond: {status: 403}", 403),
        ("host: '*.test', path: /a, respond: {status: 403}", 403),
        ("host: '*.test', respond: {status: 403}", 200),
        ("path: /a, pool: q", 200),
        ("path: /a, files: {root: a}", 200),
    ] {
        assert_statuses(
            &format!("{{{closed}, allow: []}}, {{host: shop.test, pool: p}}, {{pool: p}}"),
            &[("GET /a", expected), ("GET /b", 200)],
        );
    }
}

#[test]
fn a_route_for_a_host_removes_no_guard_from_a_longer_path() {
    let guard = "{path: /admin, GUARD, pool: p}, {host: shop.test, pool: p}";
    for (more, request, expected) in [
        ("", "GET /admin", 403),
        ("", "GET /Admin/https://a", 403),
        ("", "GET /a", 200),
        ("{path: /admin/public, pool: p}", "GET /admin/public", 200),
        ("{path: /admin/public, pool: q}", "GET /admin/public", 403),
        ("{path: /admin, listeners: [own], pool: p}", "GET /admin", 403),
        (r"{regex: '\.env$', GUARD, pool: p}", "GET /.env", 403),
        ("{GUARD, pool: p}", "GET /a", 200),
    ] {
        assert_statuses(&format!("{guard}, {more}"), &[(request, expected)]);
    }
}

#[test]
fn a_path_with_a_route_of_its_own_is_held_to_no_other() {
    for (routes, request) in [
        ("{path: /a, GUARD, pool: p}, {path: /A, pool: p}", "GET /A/b"),
        ("{path: /a, GUARD, pool: p}, {path: /a/b, pool: p}", "GET /a/b/c;d/e%2Ff"),
        ("{exact: /a, GUARD, pool: p}, {exact: /a/, pool: p}", "GET /a/"),
        ("{methods: [GET], GUARD, pool: p}, {methods: [HEAD], pool: p}", "HEAD /"),
        (
            "{path: /a, GUARD, pool: p}, {host: '*.test', path: /a, pool: p}, {host: shop.test, pool: p}",
            "GET /a",
        ),
        ("{listeners: [own], pool: p}, {GUARD, pool: p}", "GET /"),
    ] {
        assert_statuses(routes, &[(request, 200)]);
    }
}

#[test]
fn a_near_spelling_spends_the_same_rate_limit() {
    assert_statuses(
        "{path: /login, rate_limit: {per_second: 0.001}, pool: p}, {pool: p}",
        &[("GET /LOGIN", 200), ("GET /login", 429), ("GET /Login/", 429), ("GET /", 200)],
    );
}

#[test]
fn a_body_limit_holds_on_its_own_route_only() {
    assert_statuses(
        r"{regex: '\.json$', max_body_size: 5, pool: p}, {max_body_size: 9, pool: p}",
        &[("GET /dav/a%5Cb.JSON", 200)],
    );
    let policy = policy_of(
        "{path: /a, max_body_size: 5, pool: p}, {max_body_size: 9, pool: p}, \
         {host: open, pool: p}, {host: own, max_body_size: 9, pool: p}",
    );
    for (host, target, is_too_large) in
        [("a", "/a", true), ("a", "/A", false), ("open", "/a", false), ("own", "/a", false)]
    {
        let routing = with_request(&format!("PUT {target} 1.1|Host: {host}"), |head| {
            policy.route(head, &peer())
        });
        assert_eq!(routing.routed.is_too_large(6), is_too_large, "{host}{target}");
    }
}

#[test]
fn an_anchored_regex_has_no_say_over_paths_that_cannot_match_it() {
    assert_statuses(
        "{regex: '^/ws$', pool: q}, {pool: p}",
        &[
            ("GET /a;next=%2Fhome", 200),
            ("GET /go/https://a.test/x;y=%2Fz", 200),
            ("GET /files/..%5Cb.txt", 200),
            ("GET /files/..%5Cws", 400),
        ],
    );
    assert_statuses(
        "{regex: '^/admin', GUARD, pool: p}, {pool: p}",
        &[
            ("GET /r/http%253A%252F%252Fa.test%252Fx%253Bv%252Fy", 200),
            ("GET /r/%252e%252e/Administer", 403),
        ],
    );
}

#[test]
fn a_priority_or_a_regex_removes_no_guard_from_a_longer_path() {
    for guarded in ["path: /admin", "regex: '^/admin'"] {
        for (open, request, expected) in [
            ("priority: 1, query: {canary: '1'}, split: {p: 1, q: 0}", "GET /admin?canary=1", 403),
            ("priority: 1, methods: [POST], pool: p", "POST /admin/x", 403),
            ("priority: 1, methods: [POST], pool: p", "POST /x", 200),
            ("regex: '[.]js$', pool: p", "GET /admin/users/1.js", 403),
            ("regex: '[.]js$', pool: p", "GET /1.js", 200),
            ("regex: '^/admin/.*[.]js$', pool: p", "GET /admin/1.js", 200),
            ("starts_with: /admin/, regex: '[.]js$', pool: p", "GET /admin/1.js", 200),
            ("priority: 1, path: /admin, methods: [POST], pool: p", "POST /admin/x", 200),
        ] {
            assert_statuses(
                &format!("{{{open}}}, {{{guarded}, GUARD, pool: p}}, {{pool: p}}"),
                &[(request, expected)],
            );
        }
    }
    assert_statuses(
        "{regex: '/[.]', GUARD, pool: p}, {priority: 1, path: /.well-known, pool: p}, \
         {priority: 1, methods: [POST], pool: p}",
        &[("GET /.well-known/a", 200), ("POST /.env", 403)],
    );
}

#[test]
fn pools_with_the_same_backends_are_one_destination() {
    let dns =
        |port, more| format!("discovery: [{{type: dns, name: a.test, port: {port}, {more}}}]");
    let routes = format!(
        "{{path: /a, {GUARD}, pool: p, request_headers: {{set: {{X-User: {{template: '{{client_subject}}'}}}}}}}}, {{pool: q}}"
    );
    for (p, q, is_one) in [
        (
            "backends: ['a:1', 'b:1']",
            "backends: ['b:1', {address: 'a:1', weight: 2}], keepalive: false",
            true,
        ),
        ("backends: ['a:1']", "backends: ['a:2']", false),
        (&dns(1, ""), &dns(1, "optional: true"), true),
        (&dns(1, ""), &dns(2, ""), false),
    ] {
        let policy = policy_with(&routes, &format!("p: {{{p}}}, q: {{{q}}}"));
        assert_eq!(status(&policy, "GET /A 1.1|Host: a") == 403, is_one, "{q}");
        let open = with_request("GET / 1.1|Host: a", |head| policy.route(head, &peer())).routed;
        assert_eq!(open.route.unwrap().has_identity_header("x-user"), is_one, "{q}");
    }
}

#[test]
fn a_guard_on_a_file_covers_the_paths_that_it_is_served_for() {
    assert_statuses(
        "{exact: /private/index.html, GUARD, files: {root: a}}, {exact: /report.html, GUARD, files: {root: a}}, \
         {regex: '[.]html$', GUARD, files: {root: a}}, {files: {root: a, paths: ['{path}', '{path}.html']}}",
        &[
            ("GET /private/", 403),
            ("GET /x/../private/", 403),
            ("GET /private/index", 403),
            ("GET /report", 403),
            ("GET /%72eport", 403),
            ("GET /private/a.css", 200),
            ("GET /", 200),
        ],
    );
    assert_statuses("{exact: /, files: {root: a}}, {GUARD, files: {root: a}}", &[("GET /", 200)]);
}

#[test]
fn an_open_path_under_a_guard_is_open_only_with_its_letters_unescaped() {
    assert_statuses(
        "{path: /a, GUARD, pool: p}, {path: /a/b, pool: p}",
        &[("GET /a/%62", 403), ("GET /a/b/%62", 200)],
    );
}

#[test]
fn a_redirect_to_https_covers_every_route_under_its_host_and_path() {
    for (redirect, route, expected) in [
        ("", "host: shop.test, path: /v1, pool: p", 308),
        ("pool: q,", "exact: /v1/x, files: {root: a}", 308),
        ("host: '*.test', path: /V1,", "host: shop.test, pool: p", 308),
        ("", "path: /v1, auth: {pool: p, path: /}, respond: {}", 308),
        ("", "path: /v1, pool: p, allow_http: true", 200),
        ("", "path: /v1, respond: {}", 200),
        ("", "path: /v1, redirect: 'http://b.test'", 200),
        ("host: other.test,", "path: /v1, pool: p", 200),
        ("path: /v1/y,", "path: /v1, pool: p", 200),
        ("listeners: [other],", "path: /v1, pool: p", 200),
        ("auth: {pool: p, path: /},", "path: /v2, pool: p", 308),
    ] {
        assert_statuses(
            &format!("{{{redirect} redirect: https}}, {{{route}}}"),
            &[("GET /v1/x", expected)],
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn no_client_supplies_an_identity_header(
        routes in prop::collection::vec(samples(), 1..5),
        source in prop::sample::select(vec![
            "auth: {pool: app, path: /, copy_headers: [X-User]}",
            "request_headers: {set: {x-user: {template: '{client_subject}'}}}",
            "when: {'{client_subject}': {regex: 'CN=(?<cn>[^,]+)'}}, request_headers: {set: {X-User: {template: '{cn}'}}}",
            "request_headers: {add: {X-USER: {template: 'u={user}'}}}",
        ]),
        target in spellings("a|b|A"),
        name in "[xX][-_.][uU]ser",
    ) {
        let open = routes.iter().map(|route| Sample { is_guarded: false, ..route.clone() }.to_yaml());
        let routes = open.collect::<Vec<_>>().join(", ").replace("pool: p", "pool: app");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let rig = runtime.block_on(Rig::new("", &format!("}}, {routes}, {{host: b, pool: app, {source}"), ""));
        let request = format!("GET {target} 1.1|Host: shop.test|{name}: root|X-Other: kept");
        if let (state, Ok(attempts)) = rig.admit(&request) {
            let sent = with_request(&request, |head| edited(head.fields, &state.request_edits(head, &peer(), &attempts)));
            prop_assert!(sent.contains("kept") && !sent.contains("root"), "{sent}");
        }
    }
}

/// A route of the property test. All lead to one pool.
#[derive(Clone, Debug)]
struct Sample {
    /// 0 for `shop.test`, 1 for `*.test` and 2 for any host.
    host: usize,
    key: &'static str,
    path: String,
    is_for_get: bool,
    is_guarded: bool,
}

impl Sample {
    fn to_yaml(&self) -> String {
        let host = ["shop.test", "*.test", "*"][self.host];
        let path =
            if self.key == "regex" { format!("^{}(/|$)", self.path) } else { self.path.clone() };
        let methods = if self.is_for_get { "methods: [GET], " } else { "" };
        let guard = if self.is_guarded { GUARD } else { "" };
        format!(
            "{{host: '{host}', {}: '{path}', listeners: [own], pool: p, {methods}{guard}}}",
            self.key
        )
    }

    /// As a backend that ignores letter case and a final slash matches its handlers. An open regex route
    /// takes whatever the gateway matches it with, which is the decoded path.
    fn covers(&self, path: &str) -> bool {
        let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        let path = if self.key == "regex" && !self.is_guarded { &decoded } else { path };
        let path = path.to_lowercase() + "/";
        match self.key {
            "exact" => {
                [1, 2].iter().any(|&slashes| path == self.path.clone() + &"/".repeat(slashes))
            }
            "starts_with" => path.starts_with(&self.path),
            _ => path.starts_with(&format!("{}/", self.path)),
        }
    }
}

fn samples() -> impl Strategy<Value = Sample> {
    let key = prop::sample::select(vec!["path", "path", "exact", "starts_with", "regex"]);
    (0..3_usize, key, "(/[ab]){1,2}", any::<[bool; 2]>()).prop_map(
        |(host, key, path, [is_for_get, is_guarded])| Sample {
            host,
            key,
            path,
            is_for_get,
            is_guarded,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(400))]

    /// A path counts as guarded if a guarded route covers it and no open route but the catch-all does.
    #[test]
    fn no_spelling_of_a_guarded_path_reaches_its_pool_unguarded(
        routes in prop::collection::vec(samples(), 1..5),
        catch_all in prop::sample::select(vec!["shop.test", "*.test", "*"]),
        requests in prop::collection::vec(("GET|HEAD", spellings("a|b|A|%61|%2542")), 40),
        backends in prop::collection::vec(backends(2), 24),
    ) {
        let all: Vec<_> = routes.iter().map(Sample::to_yaml).collect();
        let policy = policy_of(&format!("{}, {{host: '{catch_all}', pool: p}}", all.join(", ")));
        for (method, target) in requests {
            let request = format!("{method} {target} 1.1|Host: shop.test");
            if status(&policy, &request) != 200 {
                continue;
            }
            let routed = with_request(&request, |head| policy.route(head, &peer())).routed;
            let sent = routed.target.map_or(target, |resolved| String::from_utf8(resolved).unwrap());
            for backend in &backends {
                let (path, _) = read(&sent, backend);
                let covering: Vec<_> = routes.iter().filter(|route| route.covers(&path)).collect();
                let is_guarded = !covering.is_empty() && covering.iter().all(|route| route.is_guarded);
                prop_assert!(!is_guarded, "{request} is sent as {sent}, which {backend:?} reads as {path}; {all:?}");
            }
        }
    }
}
