//! The path that `strip_prefix`, `rewrite` and `replace_path` give a request.

use crate::harness::*;

/// A route's keys, a request's target, and its new target. The first eleven rows are the table that the Gateway
/// API gives for `ReplacePrefixMatch`.
const CASES: [(&str, &str, &str); 26] = [
    ("path: /foo, rewrite: /xyz", "/foo/bar", "/xyz/bar"),
    ("path: /foo, rewrite: /xyz/", "/foo/bar", "/xyz/bar"),
    ("path: /foo/, rewrite: /xyz", "/foo/bar", "/xyz/bar"),
    ("path: /foo/, rewrite: /xyz/", "/foo/bar", "/xyz/bar"),
    ("path: /foo, rewrite: /xyz", "/foo", "/xyz"),
    ("path: /foo, rewrite: /xyz", "/foo/", "/xyz/"),
    ("path: /foo, strip_prefix: true", "/foo/bar", "/bar"),
    ("path: /foo, strip_prefix: true", "/foo/", "/"),
    ("path: /foo, strip_prefix: true", "/foo", "/"),
    ("path: /foo, rewrite: /", "/foo/", "/"),
    ("path: /foo, rewrite: /", "/foo", "/"),
    ("path: /foo, strip_prefix: true", "/foo?a=/b", "/?a=/b"),
    ("path: /, strip_prefix: true", "/", "/"),
    ("path: /, strip_prefix: true", "/a/b?c", "/a/b?c"),
    ("path: /, rewrite: /xyz", "/", "/xyz/"),
    ("path: /, rewrite: /xyz", "/a%20b?c", "/xyz/a%20b?c"),
    ("path: /a%2Ab, rewrite: /xyz", "/a*b/c", "/xyz/c"),
    ("path: /foo, replace_path: /x", "/foo/bar?a=b", "/x?a=b"),
    ("path: /foo, replace_path: /x/", "/foo/bar", "/x/"),
    ("path: /, replace_path: /", "/foo/bar", "/"),
    ("exact: /foo, replace_path: /x", "/foo?a", "/x?a"),
    ("starts_with: /f, replace_path: /x", "/foo", "/x"),
    ("regex: '^/u/([0-9]+)', replace_path: '/users/{1}'", "/u/7/more?a", "/users/7?a"),
    ("path: /foo, replace_path: '/{method}?from=gateway'", "/foo/bar?a", "/GET?from=gateway"),
    ("path: /foo", "/foo/%62ar//x?a=%2F", "/foo/%62ar//x?a=%2F"),
    ("path: /", "/", "/"),
];

/// A route with `action` for each of the cases, on the host `caseN.test`.
fn routes(action: &str) -> String {
    let route = |(index, (keys, ..)): (usize, (&str, &str, &str))| {
        format!("  - {{host: case{index}.test, {keys}, {action}}}\n")
    };
    format!("routes:\n{}", CASES.into_iter().enumerate().map(route).collect::<String>())
}

#[tokio::test]
async fn the_backend_gets_the_new_path() {
    let [a] = backends().await;
    a.behave(|request| Reply::ok().body(request.head.split(' ').nth(1).unwrap()));
    let gateway =
        Gateway::start(&format!("{}pools: {{app: {{backends: [{a}]}}}}", routes("pool: app")))
            .await;
    for (index, (keys, target, expected)) in CASES.into_iter().enumerate() {
        let answer = gateway.ask(&format!("GET {target}|Host: case{index}.test")).await;
        assert_eq!(answer.body, expected, "{target} with {keys}");
    }
    let explained = gateway.site.output(&["explain", "http://case17.test/foo/bar?a=b"]).await;
    assert_contains(&explained, "GET /x?a=b\n");
    for (keys, why) in [
        ("replace_path: /x, rewrite: /y", "replace_path: replaces the whole path"),
        ("replace_path: /x, strip_prefix: true", "replace_path: replaces the whole path"),
        ("replace_path: x", "replace_path: must start with /"),
        ("replace_path: '/{1}'", "replace_path: unknown variable `1`"),
    ] {
        let config = format!("routes: [{{respond: {{}}, {keys}}}]");
        assert_contains(&gateway.try_reload(&config).await.1, why);
    }
}

#[tokio::test]
async fn a_redirect_gets_the_new_path_as_target() {
    let redirect = "redirect: {location: {template: 'https://{host}:8443{target}'}, status: 302}";
    let gateway = Gateway::start(&format!(
        "{}  - {{{redirect}}}
  - {{host: relative.test, redirect: {{location: {{template: '{{target}}'}}}}}}
  - {{path: /in, strip_prefix: true, redirect: {{location: {{template: '/login?next={{target}}'}}}}}}
  - {{regex: '^/go/(?<target>.+)', redirect: {{location: {{template: '/{{target}}'}}}}}}",
        routes(redirect)
    ))
    .await;
    for (index, (keys, target, expected)) in CASES.into_iter().enumerate() {
        let answer = gateway.ask(&format!("GET {target}|Host: case{index}.test:80")).await;
        let expected = format!("302 https://case{index}.test:8443{expected}");
        assert_eq!(answer.summary(), expected, "{target} with {keys}");
    }
    gateway
        .assert_answers(&[
            ("GET /a?b|Host: [::1]:8080", "302 https://[::1]:8443/a?b"),
            ("GET /a|Host: [2001:DB8::1]", "302 https://[2001:db8::1]:8443/a"),
            ("GET //other.test/a|Host: relative.test", "308 /other.test/a"),
            ("GET /in/a?b=c", "308 /login?next=%2Fa%3Fb%3Dc"),
            ("GET /go/there", "308 /there"),
        ])
        .await;
    assert_contains(
        &gateway.site.output(&["check"]).await,
        "redirect to https://{host}:8443{target}",
    );
    let misplaced = "routes: [{respond: {body: {template: '{target}'}}}]";
    assert_contains(&gateway.try_reload(misplaced).await.1, "only in `redirect.location`");
}
