//! What a route can do besides pass a request to one pool.

use reqwest::Method;

use crate::harness::*;

fn config(routes: &str, a: &Backend, b: &Backend) -> String {
    format!("routes: [{routes}]\npools: {{app: {{backends: [{a}]}}, b: {{backends: [{b}]}}}}\n")
}

#[tokio::test]
async fn a_split_is_exact_and_smooth_whatever_the_pools_sizes_and_outlasts_reloads() {
    let [a, b, c, d] = backends().await;
    let config = |shares: &str| {
        format!(
            "routes: [{{split: {{{shares}}}}}]\npools: {{one: {{backends: [{a}]}}, three: {{algorithm: swrr, backends: [{b}, {c}, {d}]}}}}"
        )
    };
    let gateway = Gateway::start(&config("one: 75, three: 25")).await;
    let mut order = String::new();
    for _ in 0..12 {
        order += &gateway.order(1).await;
        gateway.reload(&config("one: 75, three: 25")).await;
    }
    assert_eq!(order, "AABAAACAAADA");
    gateway.reload(&config("one: 0, three: 1")).await;
    assert_eq!(gateway.shares(6).await, "B2 C2 D2");
    assert_eq!(gateway.metric(r#"requests_total{pool="one""#).await, Some(9.0));
}

#[tokio::test]
async fn the_gateway_answers_by_itself_with_no_pool_in_the_file() {
    let site = Site::new();
    site.write("robots.html", "<p>{uri}");
    let gateway = site
        .start(
            r#"
access_log: {path: access.log}
routes:
  - {exact: /ok, respond: {body: "fine\n"}}
  - {exact: /none, respond: {status: 204}}
  - {exact: /file, respond: {status: 410, file: robots.html}}
  - {exact: /drop, respond: {status: 444}}
  - {exact: /json, respond: {content_type: application/json, body: {template: '{"a": "{header:a}"}'}}}
  - exact: /html
    respond: {body: {template: "{header:a}"}}
    response_headers: {set: {Content-Type: text/html}}
  - {regex: "^/old/(.*)", redirect: {location: {template: "https://{host}/new/{1}?{query}"}, status: 301}}
  - redirect: {location: {template: "/login?next={uri}"}, status: 302}
"#,
        )
        .await;
    assert_eq!(gateway.ask("GET /drop").await.status, 0);
    assert_eq!(gateway.log_line(1).await["status"], 444);
    gateway
        .assert_answers(&[
            ("GET /none", "204"),
            ("HEAD /ok", "200"),
            ("GET /file", "410 <p>{uri}"),
            ("GET /json|A: \"", r#"200 {"a": "\""}"#),
            ("GET /html|A: <b>", "200 &#60;b&#62;"),
            ("GET /old/a%20b?c=d|Host: B.test:81", "301 https://b.test/new/a%20b?c=d"),
            ("GET /old/", "301 https://a.test/new/"),
            ("GET /a?b=c&d", "302 /login?next=%2Fa%3Fb%3Dc%26d"),
        ])
        .await;
    assert_eq!(gateway.ask("GET /ok").await.body, "fine\n");
    assert_eq!(gateway.ask("GET /none").await.header("content-length"), "");
    assert_eq!(gateway.ask("GET /file").await.header("content-type"), "text/html");
}

#[tokio::test]
async fn the_gateways_own_errors_have_their_pages_and_the_request_id() {
    let ([a], dead, site) = (backends().await, unused_address(), Site::new());
    a.always(Reply::status(502).body("the backend's own"));
    site.write("down.html", "<h1>Down</h1>");
    let gateway = site
        .start(&format!(
            "access_log: {{path: access.log}}
error_pages: {{502: {{file: down.html}}, 404: {{body: {{template: 'lost {{request_id}}'}}}}}}
routes:
  - {{path: /a, pool: app}}
  - {{path: /dead, pool: dead}}
  - {{path: /own, pool: dead, error_pages: {{502: {{body: back soon, status: 503}}}}}}
pools: {{app: {{backends: [{a}]}}, dead: {{backends: [{dead}], passive_health: {{max_fails: 0}}}}}}"
        ))
        .await;
    let lost = gateway.ask("GET /lost").await;
    let id = gateway.log_line(1).await["request_id"].as_str().unwrap().to_owned();
    assert_eq!((lost.header("x-request-id"), lost.body), (id.clone(), format!("lost {id}")));
    let cases = [
        ("GET /a", "502 the backend's own"),
        ("GET /dead", "502 <h1>Down</h1>"),
        ("GET /own", "503 back soon"),
    ];
    gateway.assert_answers(&cases).await;
    for request in ["GET /dead", "GET /|Host: a b"] {
        assert_eq!(gateway.ask(request).await.header("x-request-id").len(), 32);
    }
}

#[tokio::test]
async fn matching_splits_edits_lists_and_cookies_stay_on_the_fast_path() {
    let [a, b] = backends().await;
    let route = "{regex: '^/(a)', methods: [GET], headers: {X-A: {present: true}}, split: {app: 1, b: 0}, \
        allow: [127.0.0.0/8], rewrite: '/{1}{1}', name: fast, \
        request_headers: {set: {X-Real-IP: {template: '{client_ip}'}, X-B: {template: '{cookie:b}'}}, add: {X-A: two}}, \
        response_headers: {add: {X-Asked: {template: '{method} {uri}'}}}}";
    let config = config(route, &a, &b).replace("app: {b", "app: {sticky: {}, b");
    let gateway = Gateway::start(&format!("access_log: {{path: access.log}}\n{config}")).await;
    let answer = gateway.ask("GET /a?q|X-A: one|X-Real-IP: 1.1.1.1|X-B: forged").await;
    assert_eq!(answer.header("x-asked"), "GET /a?q");
    let seen = &a.got("/aa?q")[0];
    assert_eq!(["x-real-ip", "x-b"].map(|name| seen.header(name)), [Some("127.0.0.1"), None]);
    assert!(seen.head.contains("one\r\n") && seen.head.contains("two\r\n"), "{}", seen.head);
    let fast = gateway.metric(r#"driver_requests_total{driver="fast""#).await;
    assert_eq!(fast, Some(has_fast_path().into()));

    assert_eq!(gateway.log_line(1).await["route"], "fast");
    gateway.reload(&config).await;
    assert_eq!(gateway.metric(r#"route_requests_total{route="fast",code="200"}"#).await, Some(1.0));
    assert_eq!(
        gateway.metric(r#"route_request_duration_seconds_count{route="fast"}"#).await,
        Some(1.0)
    );
}

#[tokio::test]
async fn a_mirror_gets_its_share_of_whole_requests() {
    let [a, b] = backends().await;
    let routes = "{pool: app, mirror: {pool: b}, rewrite: /new}, {path: /some, pool: app, mirror: {pool: b, percent: 25}}";
    let gateway = Gateway::start(&config(routes, &a, &b)).await;
    let body = "x".repeat(300_000);
    gateway.request(Method::POST, "/up").body(body.clone()).send().await.unwrap();
    let chunked =
        "PUT /up HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n";
    gateway.raw(format!("{chunked}1\r\na\r\n2\r\nbc\r\n0\r\n\r\n")).await;
    gateway.request(Method::POST, "/large").body("x".repeat(2 << 20)).send().await.unwrap();
    for _ in 0..8 {
        assert_eq!(gateway.get("/some").await, (200, "A".into()));
    }
    let copies = async || gateway.metric(r#"requests_total{pool="b",code="200"}"#).await;
    eventually("the copies have come", async || copies().await == Some(4.0)).await;
    let mut bodies: Vec<_> = b.got("/new/up").into_iter().map(|request| request.body).collect();
    bodies.sort();
    assert!(bodies == [b"abc".to_vec(), body.into_bytes()]);
    let ids = |backend: &Backend| -> Vec<_> {
        backend
            .got("/some")
            .iter()
            .map(|request| request.header("x-request-id").unwrap().to_owned())
            .collect()
    };
    assert_eq!(ids(&b).iter().filter(|id| ids(&a).contains(id)).count(), 2);
    assert_eq!(
        (a.got("/new/large").len(), gateway.metric("mirror_dropped_total").await),
        (1, Some(1.0))
    );
}

#[tokio::test]
async fn a_hung_mirror_holds_no_request_up_and_is_bounded() {
    let [a, b] = backends().await;
    b.always(Reply::never());
    let config = config("{pool: app, mirror: {pool: b}}", &a, &b)
        .replace("b: {", "b: {timeouts: {read: 1h}, ");
    let gateway = Gateway::start(&config).await;
    assert_eq!(gateway.shares(260).await, "A260");
    assert_eq!(gateway.metric("mirror_dropped_total").await, Some(4.0));
}
