//! What routes can do.

use std::io::{Read, Write};
use std::sync::Arc;

use reqwest::Method;

use crate::harness::*;

async fn routed(routes: &str, a: &Backend, b: &Backend) -> Gateway {
    let pools = format!("pools: {{app: {{backends: [{a}]}}, b: {{backends: [{b}]}}}}");
    Gateway::start(&format!(
        "server: {{trusted_proxies: [127.0.0.1]}}\nroutes: [{routes}]\n{pools}"
    ))
    .await
}

#[tokio::test]
async fn no_spelling_carries_a_request_past_its_route() {
    let [a, b] = backends().await;
    let gateway = routed("{pool: app}, {path: /admin, pool: b}", &a, &b).await;
    for path in [
        "/x/..%2fadmin",
        "/x/..;/admin",
        "/x\\..\\admin",
        "/admin%2Fx",
        "/admin;x/y",
        "/;%2Fx/admin",
        "/;\\x/admin",
        "/\\x/admin",
        "/x/..;/admin/.%3b/../y",
        "/x\\..\\admin/y%5c../../y",
        "/q/x%2Fy/../..%2Fadmin/y",
        "admin",
    ] {
        assert_contains(&gateway.raw(format!("GET {path} HTTP/1.0\r\n\r\n")).await, " 400 ");
    }
    for path in ["/%61dmin/x%2Fy", "/x/../admin", "/x/%2e%2E/admin", "//admin"] {
        assert!(gateway.raw(format!("GET {path} HTTP/1.0\r\n\r\n")).await.ends_with('B'), "{path}");
    }
    assert!(gateway.raw("GET /.well-known/a..b HTTP/1.0\r\n\r\n").await.ends_with('A'));
}

#[tokio::test]
async fn a_rewrite_gives_no_path_that_a_url_parser_would_take_a_host_from() {
    let [a, b] = backends().await;
    let gateway = routed("{path: /old, rewrite: /, pool: app}", &a, &b).await;
    assert!(gateway.raw("GET /old/x\\y HTTP/1.0\r\n\r\n").await.ends_with('A'));
    assert_contains(&gateway.raw("GET /old/\\x/y HTTP/1.0\r\n\r\n").await, " 400 ");
}

#[tokio::test]
async fn redirects_keep_the_path_and_do_not_loop() {
    let [a, b] = backends().await;
    let routes = "{redirect: https}, {pool: app}, {host: both.test, redirect: {to: https, port: 8443, status: 301}, pool: b}, \
                  {host: old.test, redirect: 'https://new.test'}, \
                  {host: strip.test, path: /a, strip_prefix: true, redirect: https, pool: b}, \
                  {host: moved.test, path: /a, strip_prefix: true, redirect: 'https://new.test'}";
    let gateway = routed(routes, &a, &b).await;
    let ask = async |host, proto| {
        gateway
            .raw(format!("GET /a?b HTTP/1.0\r\nHost: {host}\r\nX-Forwarded-Proto: {proto}\r\n\r\n"))
            .await
    };
    for (host, proto, expected) in [
        ("app.test:8080", "http", "Location: https://app.test/a?b\r\n"),
        ("app.test", "http", " 308 "),
        ("app.test", "https", "\r\n\r\nA"),
        ("both.test", "http", "Location: https://both.test:8443/a?b\r\n"),
        ("both.test", "https", "\r\n\r\nB"),
        ("strip.test", "http", "Location: https://strip.test/a?b\r\n"),
        ("moved.test", "http", "Location: https://new.test/?b\r\n"),
        ("old.test", "https", "Location: https://new.test/a?b\r\n"),
    ] {
        assert_contains(&ask(host, proto).await.replace("location", "Location"), expected);
    }
}

#[tokio::test]
async fn prefixes_are_stripped_and_headers_edited() {
    let [a, b] = backends().await;
    a.always(Reply::ok().header("Server", "leaky"));
    let edits = "request_headers: {set: {Host: inner.test, X-Team: 7}, remove: [Cookie]}, \
                 response_headers: {set: {X-Frame-Options: DENY}, remove: [server]}";
    let gateway =
        routed(&format!("{{path: /api/v1, pool: app, strip_prefix: true, {edits}}}"), &a, &b).await;
    let answer = gateway
        .raw("GET /api/v1/a%20b?c HTTP/1.0\r\nHost: outer.test\r\nCookie: a\r\nX-Team: 1\r\n\r\n")
        .await;
    assert!(answer.contains("X-Frame-Options: DENY") && !answer.contains("leaky"), "{answer}");
    let seen = &a.got("/a%20b?c")[0];
    let seen = ["host", "x-forwarded-host", "x-team", "cookie"].map(|name| seen.header(name));
    assert_eq!(seen, [Some("inner.test"), Some("outer.test"), Some("7"), None]);
}

#[tokio::test]
async fn a_body_past_the_limit_is_413_declared_or_not() {
    let [a, b] = backends().await;
    let gateway = routed("{pool: app, max_body_size: 1KiB}", &a, &b).await;
    for (bytes, status) in [(1_024, 200), (1_025, 413), (3_000_000, 413)] {
        assert_eq!(
            gateway.request(Method::POST, "/").body(vec![0; bytes]).send().await.unwrap().status(),
            status
        );
    }
    let chunks = format!("300\r\n{}\r\n", "x".repeat(0x300)).repeat(2);
    let chunked = format!(
        "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n"
    );
    assert_contains(&gateway.raw(chunked).await, " 413 ");
    assert_eq!((a.got("/").len(), &gateway.backend(&a).await["failures"]), (1, &0.into()));
}

#[tokio::test]
async fn the_rate_limit_is_per_client_and_survives_a_reload() {
    let [a, b] = backends().await;
    let gateway = routed("{pool: app, rate_limit: {per_second: 0.001, burst: 2}}", &a, &b).await;
    let ask = async |chain| {
        gateway.request(Method::GET, "/").header("x-forwarded-for", chain).send().await.unwrap()
    };
    assert_eq!([ask("192.0.2.1").await.status(), ask("192.0.2.1").await.status()], [200, 200]);
    gateway
        .admin_request(Method::POST, "/api/v1/reload")
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
    let refused = ask("192.0.2.9, 192.0.2.1, 127.0.0.1").await;
    assert!(refused.status() == 429 && refused.headers().contains_key("retry-after"));
    assert_eq!(ask("192.0.2.2").await.status(), 200);
}

#[tokio::test]
async fn text_is_compressed_for_clients_that_ask() {
    let ([a, b], text) = (backends().await, "hello ".repeat(50_000));
    a.always(
        Reply::ok().header("Content-Type", "application/json").header("ETag", "\"1\"").body(&text),
    );
    let gateway = routed("{pool: app, compression: true}", &a, &b).await;
    let ask = async |accepted| {
        gateway.request(Method::GET, "/").header("accept-encoding", accepted).send().await.unwrap()
    };
    let response = ask("deflate, GZIP;q=0.5").await;
    assert_eq!(
        ["etag", "vary"].map(|name| &response.headers()[name]),
        ["W/\"1\"", "Accept-Encoding"]
    );
    let (compressed, mut plain) = (response.bytes().await.unwrap(), String::new());
    flate2::read::GzDecoder::new(&*compressed).read_to_string(&mut plain).unwrap();
    assert!(plain == text && compressed.len() < 5_000);
    assert!(ask("gzip;q=0").await.text().await.unwrap() == text);
}

#[tokio::test]
async fn compression_holds_back_no_part_of_a_stream() {
    let [a, b] = backends().await;
    let gateway = routed("{pool: app, compression: true}", &a, &b).await;
    let events = ["data: 1\n\n", "data: 2\n\n", "data: 3\n\n"];
    for (kind, is_compressed) in [("text/event-stream", false), ("application/x-ndjson", true)] {
        let pace = Arc::default();
        a.always(Reply::ok().header("Content-Type", kind).chunks(&events, &pace));
        let mut response = gateway
            .request(Method::GET, "/")
            .header("accept-encoding", "gzip")
            .send()
            .await
            .unwrap();
        assert_eq!(response.headers().contains_key("content-encoding"), is_compressed);
        let mut decoder = flate2::write::GzDecoder::new(Vec::new());
        for event in events {
            while !decoder.get_ref().ends_with(event.as_bytes()) {
                let piece = response.chunk().await.unwrap().unwrap();
                let sink: &mut dyn Write =
                    if is_compressed { &mut decoder } else { decoder.get_mut() };
                sink.write_all(&piece).and_then(|()| sink.flush()).unwrap();
            }
            pace.notify_one();
        }
    }
}

#[tokio::test]
async fn among_many_regexes_a_path_that_comes_again_takes_the_route_of_each_request() {
    let config = |version: &str| {
        let numbered =
            |n| format!("  - {{regex: '^/item{n}/\\d+$', respond: {{body: {version}{n}}}}}\n");
        format!(
            "server: {{threads: 1}}
routes:
  - {{regex: '^/item1/', headers: {{X-Canary: '1'}}, respond: {{body: canary}}}}
  - {{regex: '^/item2/', methods: [PUT], respond: {{body: put}}}}
  - {{regex: '^/item3/', host: b.test, respond: {{body: host}}}}
{}",
            (0..200).map(numbered).collect::<String>()
        )
    };
    let gateway = Gateway::start(&config("old")).await;
    for _ in 0..2 {
        gateway
            .assert_answers(&[
                ("GET /item1/7", "200 old1"),
                ("GET /item1/7|X-Canary: 1", "200 canary"),
                ("GET /item2/7", "200 old2"),
                ("PUT /item2/7", "200 put"),
                ("GET /item3/7", "200 old3"),
                ("GET /item3/7|Host: b.test", "200 host"),
                ("GET /item150/7", "200 old150"),
                ("GET /item150/x", "404 404 Not Found"),
            ])
            .await;
    }
    gateway.reload(&config("new")).await;
    gateway.assert_answers(&[("GET /item150/7", "200 new150")]).await;
}
