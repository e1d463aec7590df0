//! `cors`. `interop/browser/cors.rs` asks a browser.

use crate::harness::*;

const APP: &str = "Origin: https://app.shop.test";
const SHOP: &str = "origins: ['https://*.shop.test']";
const ALLOWED: &str = "allow-origin: https://app.shop.test";

/// `SHOP` in the routes stands for that constant.
async fn start(site: Site, routes: &str, backend: &Backend) -> Gateway {
    let (routes, dead) = (routes.replace("SHOP", SHOP), unused_address());
    site.start(&format!(
        "access_log: {{path: access.log}}\nroutes: [{routes}]
pools: {{app: {{backends: [{backend}]}}, dead: {{backends: [{dead}]}}}}"
    ))
    .await
}

/// The status, and each CORS header without its `Access-Control-`.
fn cors_of(answer: &Answer) -> String {
    let lines = answer.head.lines().filter_map(|line| line.split_once(": "));
    let fields = lines.filter_map(|(name, value)| {
        Some(format!("{}: {value}", name.to_lowercase().strip_prefix("access-control-")?))
    });
    [answer.status.to_string()].into_iter().chain(fields).collect::<Vec<_>>().join("; ")
}

fn preflight(method: &str, path: &str, headers: &str) -> String {
    format!(
        "OPTIONS {path}|{APP}|Access-Control-Request-Method: {method}|Access-Control-Request-Headers: {headers}"
    )
}

#[tokio::test]
async fn a_preflight_is_answered_before_the_guards_and_spends_no_limit() {
    let [a] = backends().await;
    let route = "{pool: app, auth: {pool: app, path: /check}, rate_limit: {per_second: 0.001},
        cors: {SHOP, methods: [put, DELETE], headers: [Authorization, X-A], credentials: true, max_age: 1h}}";
    let gateway = start(Site::new(), route, &a).await;
    let allowed = gateway.ask(&preflight("PUT", "/", "authorization,x-a")).await;
    assert_eq!(
        cors_of(&allowed),
        format!(
            "204; {ALLOWED}; allow-credentials: true; allow-methods: PUT, DELETE; \
             allow-headers: Authorization, X-A; max-age: 3600"
        )
    );
    let vary = "Origin, Access-Control-Request-Method, Access-Control-Request-Headers";
    assert_eq!(allowed.header("vary"), vary);
    let refused = [
        (preflight("PUT", "/", "").replace("app.shop", "appshop"), "cors.origins"),
        (preflight("PATCH", "/", ""), "cors.methods"),
        (preflight("GET", "/", "x-a, x-b"), "cors.headers"),
    ];
    for (index, (request, cause)) in refused.iter().enumerate() {
        let answer = gateway.ask(request).await;
        assert_eq!([cors_of(&answer), answer.header("vary")], ["403", vary]);
        assert_contains(&gateway.log_line(index + 2).await.to_string(), cause);
    }
    gateway.until_metric(r#"refusals_total{cause="cors"}"#, 3.0).await;
    assert!(a.got("/check").is_empty());

    // An OPTIONS that announces nothing is an ordinary request.
    for status in [200, 429] {
        let answer = gateway.ask(&format!("OPTIONS /|{APP}")).await;
        assert_eq!(cors_of(&answer), format!("{status}; {ALLOWED}; allow-credentials: true"));
    }
}

#[tokio::test]
async fn a_preflight_takes_the_route_of_the_request_that_it_announces() {
    let [a] = backends().await;
    let routes = "{path: /put, methods: [PUT], pool: app, cors: {SHOP, max_age: 1s}},
        {path: /v, headers: {X-Version: 2}, pool: app, cors: {SHOP, headers: [X-Version], max_age: 2s}},
        {path: /v, pool: app, cors: {SHOP, headers: '*', methods: '*', max_age: 3s}},
        {path: /v, methods: [DELETE], pool: app},
        {path: /member, cookies: {id: {present: true}}, pool: app, cors: {SHOP, max_age: 4s}},
        {path: /own, pool: app}";
    let gateway = start(Site::new(), routes, &a).await;
    for (method, path, headers, expected) in [
        ("PUT", "/put", "", "allow-methods: PUT; max-age: 1"),
        ("PUT", "/x/../put", "", "allow-methods: PUT; max-age: 1"),
        ("GET", "/v", "x-version", "allow-methods: GET; allow-headers: X-Version; max-age: 2"),
        ("PATCH", "/v", "x-version", "allow-methods: PATCH; allow-headers: x-version; max-age: 3"),
        (
            "GET",
            "/v",
            "authorization",
            "allow-methods: GET; allow-headers: authorization; max-age: 3",
        ),
        ("POST", "/member", "", "allow-methods: POST; max-age: 4"),
    ] {
        let answer = gateway.ask(&preflight(method, path, headers)).await;
        assert_eq!(cors_of(&answer), format!("204; {ALLOWED}; {expected}"), "{method} {path}");
    }
    for (path, expected) in [("/put", "404"), ("/v", "403"), ("/own", "200")] {
        assert_eq!(cors_of(&gateway.ask(&preflight("DELETE", path, "")).await), expected, "{path}");
    }
    assert_eq!(a.got("/own")[0].method, "OPTIONS");
}

#[tokio::test]
async fn the_gateways_own_answers_carry_the_headers() {
    let ([a], site) = (backends().await, Site::new());
    std::fs::create_dir(site.path("www")).unwrap();
    site.write("www/a.txt", "file");
    let routes = "{files: {root: www}, cors: &cors {SHOP, expose: [ETag, Content-Length]}},
        {path: /dead, pool: dead, cors: *cors},
        {path: /closed, pool: app, allow: [], cors: *cors},
        {path: /old, redirect: {location: /new}, cors: *cors},
        {path: /tls, redirect: https},
        {path: /tls/api, pool: app, cors: *cors}";
    let gateway = start(site, routes, &a).await;
    let paths = [
        ("/a.txt", 200),
        ("/b.txt", 404),
        ("/dead", 502),
        ("/closed", 403),
        ("/old", 308),
        ("/tls/api", 308),
    ];
    for (path, status) in paths {
        let allowed = format!("{status}; {ALLOWED}; expose-headers: ETag, Content-Length");
        for (origin, expected) in
            [(APP, allowed), ("Origin: null", status.to_string()), ("X: y", status.to_string())]
        {
            let answer = gateway.ask(&format!("GET {path}|{origin}")).await;
            assert_eq!([cors_of(&answer), answer.header("vary")], [&*expected, "Origin"], "{path}");
        }
    }
}

#[tokio::test]
async fn a_backends_headers_are_replaced_and_its_vary_is_kept() {
    let [a] = backends().await;
    a.behave(|request| {
        (Reply::ok().header("Vary", request.header("x-vary").unwrap_or("Cookie")))
            .header("access-control-allow-origin", "https://other.test")
            .header("Access-Control-Allow-Credentials", "true")
            .header("Content-Type", "text/plain")
            .body("x".repeat(300))
    });
    let routes = "{pool: app, cors: {SHOP}},
        {path: /small, pool: app, compression: true, cors: {SHOP}},
        {path: /set, pool: app, cors: {SHOP}, response_headers: {set: {Vary: X-A, Access-Control-Allow-Origin: '*'}}},
        {path: /any, pool: app, cors: {origins: '*'}}";
    let gateway = start(Site::new(), routes, &a).await;
    let allowed = &*format!("200; {ALLOWED}");
    for (request, expected, vary) in [
        (format!("GET /|{APP}"), allowed, "Cookie | Origin"),
        (format!("GET /|{APP}|X-Vary: Accept, origin"), allowed, "Accept, origin"),
        (format!("GET /|{APP}|{APP}"), "200", "Cookie | Origin"),
        ("GET /|Origin: https://other.test".into(), "200", "Cookie | Origin"),
        (format!("GET /small|{APP}"), allowed, "Cookie | Origin | Accept-Encoding"),
        (format!("GET /set|{APP}|X-Vary: Origin"), allowed, "X-A | Origin"),
        (format!("GET /any|{APP}"), "200; allow-origin: *", "Cookie"),
        ("GET /any".into(), "200; allow-origin: *", "Cookie"),
    ] {
        let answer = gateway.ask(&request).await;
        assert_eq!([cors_of(&answer), answer.header("vary")], [expected, vary], "{request}");
    }
}

#[tokio::test]
async fn a_cached_answer_gets_the_headers_of_each_requests_own_origin() {
    let [a] = backends().await;
    a.always(Reply::ok().header("Cache-Control", "max-age=60"));
    let gateway = start(Site::new(), "{pool: app, cache: {}, cors: {SHOP}}", &a).await;
    for (origin, expected) in [
        (APP, &*format!("200; {ALLOWED}")),
        ("Origin: https://b.shop.test", "200; allow-origin: https://b.shop.test"),
        ("Origin: https://other.test", "200"),
    ] {
        let answer = gateway.ask(&format!("GET /|{origin}")).await;
        assert_eq!([cors_of(&answer), answer.header("vary")], [expected, "Origin"]);
    }
    assert_eq!(a.got("/").len(), 1);
}

#[tokio::test]
async fn any_origin_with_credentials_must_be_asked_for_and_is_then_echoed() {
    let [a] = backends().await;
    let any = "origins: '*', methods: '*', headers: '*', expose: [X-B], credentials: true";
    let routes = format!(
        "{{pool: app, cors: {{{any}, insecure_any_origin: true}}}},
        {{path: /tls, pool: app, cors: {{origins: 'https://*'}}}},
        {{path: /closed, pool: app, cors: {{origins: []}}}}"
    );
    let gateway = start(Site::new(), &routes, &a).await;
    a.always(Reply::ok().header("Access-Control-Allow-Origin", "*"));
    let allowed = format!("{ALLOWED}; allow-credentials: true");
    for (request, expected) in [
        (
            preflight("PUT", "/", "x-a"),
            format!("204; {allowed}; allow-methods: PUT; allow-headers: x-a; expose-headers: X-B"),
        ),
        (format!("GET /|{APP}"), format!("200; {allowed}; expose-headers: X-B")),
        ("GET /".into(), "200".into()),
        (format!("GET /tls|{APP}"), format!("200; {ALLOWED}")),
        (format!("GET /tls|{APP}:8443"), "200".into()),
        ("GET /tls|Origin: http://app.shop.test".into(), "200".into()),
        (format!("GET /closed|{APP}"), "200".into()),
        (preflight("GET", "/closed", ""), "403".into()),
    ] {
        let answer = gateway.ask(&request).await;
        assert_eq!(cors_of(&answer), expected, "{request}");
        assert_contains(&answer.header("vary"), "Origin");
    }
    assert_contains(&gateway.site.output(&["check"]).await, "cors.origins: is empty");
    let unasked = format!("routes: [{{respond: {{}}, cors: {{{any}}}}}]");
    assert_contains(&gateway.try_reload(&unasked).await.1, "let any site act as your users");
}
