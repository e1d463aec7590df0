//! Which responses are stored, and what each client gets of one.

use std::sync::Arc;

use tokio::sync::Notify;

use super::*;

#[tokio::test]
async fn a_hit_needs_no_backend_and_is_logged_and_counted() {
    let [a] = backends().await;
    let date = httpdate::fmt_http_date(std::time::SystemTime::now() - DEADLINE);
    a.always(with_control("max-age=600").header("Age", "100").header("Date", &date).cpu(0.5));
    let log = "access_log: {path: access.log}\n";
    let gateway = Gateway::start(&(config("cache: {}", &a) + log)).await;
    assert_cached(&gateway, &[("GET /", "200 A", STORED)]).await;
    assert_eq!(gateway.log_line(1).await["cache"], "miss");
    gateway.patch(&a, r#"{"drain": true}"#).await;

    let hit = gateway.ask("GET /").await;
    let age: u64 = hit.header("age").parse().unwrap();
    assert!((100..130).contains(&age), "{age}");
    assert_eq!(hit.header("cache-status"), format!("evenkeel; hit; ttl={}", 600 - age));
    assert_eq!([hit.summary(), hit.header("date")], ["200 A".into(), date]);
    assert_eq!(hit.header("endpoint-load-metrics"), "");
    let line = gateway.log_line(2).await;
    assert_eq!((&line["cache"], &line["attempts"]), (&"hit".into(), &serde_json::json!([])));

    let head = gateway.ask("HEAD /").await;
    assert_eq!([cache_status(&head), head.header("content-length"), head.body], [HIT, "1", ""]);
    assert_eq!(
        [gateway.ask("GET /?other").await.status, gateway.ask("POST /").await.status],
        [503; 2]
    );
    for (result, count) in [("hit", 2.0), ("miss", 2.0), ("stale", 0.0), ("bypass", 1.0)] {
        gateway.until_metric(&format!("cache_requests_total{{result=\"{result}\"}}"), count).await;
    }
    assert_eq!(gateway.metric("cache_responses").await, Some(1.0));
    let whole = gateway.admin_get("/api/v1/gateway").await.1;
    assert_contains(&whole, r#""cache":{"hit_share":0.5,"responses":1,"#);
}

#[tokio::test]
async fn only_what_may_be_shared_and_is_fresh_is_reused() {
    let [a] = backends().await;
    let gateway = start("cache: {ttl: 1m}", &a).await;
    let fresh = || with_control("max-age=60");
    let cases = [
        (Reply::ok(), "", true),
        (Reply::status(404), "", true),
        (Reply::status(302), "", false),
        (Reply::status(500), "", false),
        (Reply::status(302).header("Cache-Control", "max-age=60"), "", true),
        (Reply::status(429).header("Cache-Control", "max-age=60"), "", false),
        (with_control("max-age=0"), "", false),
        (with_control("no-cache"), "", false),
        (with_control("max-age=60, No-Store"), "", false),
        (with_control("max-age=60, private=\"x\""), "", false),
        (Reply::ok().header("Expires", "0"), "", false),
        (fresh().header("Age", "60"), "", false),
        (fresh().header("Set-Cookie", "a=b"), "", false),
        (fresh().header("Vary", "*"), "", false),
        (fresh().header("CDN-Cache-Control", "private"), "", false),
        (fresh().header("X-Accel-Expires", "0"), "", false),
        (fresh().header("Content-Type", "text/event-stream"), "", false),
        (fresh(), "|Authorization: Bearer a", false),
        (with_control("public, max-age=60"), "|Authorization: Bearer a", true),
        (Reply::ok(), "|Cookie: a=b", false),
        (fresh(), "|Cookie: a=b", true),
        (fresh(), "|Cache-Control: no-store", false),
        (fresh(), "|Cache-Control: no-cache", false),
        (fresh(), "|If-Match: \"a\"", false),
    ];
    for (number, (reply, fields, is_reused)) in cases.into_iter().enumerate() {
        a.always(reply);
        let request = format!("GET /{number}{fields}");
        gateway.ask(&request).await;
        let status = cache_status(&gateway.ask(&request).await);
        let asked = a.got(&format!("/{number}")).len();
        assert_eq!((status == HIT, asked == 1), (is_reused, is_reused), "case {number}: {status}");
    }
    gateway.reload(&config("cache: {}", &a)).await;
    a.always(Reply::ok());
    assert_cached(&gateway, &[("GET /none", "200 A", NOT_STORED); 2]).await;
}

#[tokio::test]
async fn a_body_in_chunks_is_stored_and_one_that_is_cut_short_is_not() {
    let ([a], pace) = (backends().await, Arc::new(Notify::new()));
    let gateway = start("cache: {ttl: 1m}", &a).await;
    a.always(Reply::ok().body("half").cut_short());
    gateway.raw("GET / HTTP/1.1\r\nHost: a.test\r\n\r\n").await;
    a.always(Reply::ok().chunks(&["one ", "two"], &pace));
    pace.notify_one();
    assert_cached(&gateway, &[("GET /", "200 one two", STORED), ("GET /", "200 one two", HIT)])
        .await;
}

#[tokio::test]
async fn each_variant_is_kept_by_what_the_backend_saw() {
    let [a] = backends().await;
    a.behave(|request| {
        let language = request.header("accept-language").unwrap_or("none");
        with_control("max-age=60").header("Vary", "Accept-Language").body(language)
    });
    let gateway = start("cache: {}", &a).await;
    let cases = [
        ("GET /|Accept-Language: de|Connection: Accept-Language", "200 none", STORED),
        ("GET /|Accept-Language: de", "200 de", STORED),
        ("GET /|Accept-Language: fr", "200 fr", STORED),
        ("GET /|Accept_Language: fr", "200 none", STORED),
        ("GET /|accept-language: de", "200 de", HIT),
        ("GET /", "200 none", HIT),
    ];
    assert_cached(&gateway, &cases).await;
}

#[tokio::test]
async fn conditions_and_ranges_are_answered_from_the_store() {
    let [a] = backends().await;
    let modified = "Mon, 01 Jan 2024 00:00:00 GMT";
    let reply =
        with_control("max-age=60").header("ETag", "\"v1\"").header("Last-Modified", modified);
    a.always(reply.body("0123456789"));
    let gateway = start("cache: {}", &a).await;
    let whole = "200 0123456789";
    let cases = [
        ("GET /", whole, STORED),
        ("GET /|If-None-Match: \"v0\", W/\"v1\"", "304", HIT),
        (&format!("GET /|If-Modified-Since: {modified}"), "304", HIT),
        (&format!("GET /|If-None-Match: \"v0\"|If-Modified-Since: {modified}"), whole, HIT),
        ("GET /|Range: bytes=2-4", "206 234", HIT),
        ("GET /|Range: bytes=-2|If-Range: \"v1\"", "206 89", HIT),
        ("GET /|Range: bytes=-2|If-Range: \"v0\"", whole, HIT),
        ("GET /|Range: bytes=10-", "416", HIT),
    ];
    assert_cached(&gateway, &cases).await;
    assert_eq!(gateway.ask("GET /|Range: bytes=2-4").await.header("content-range"), "bytes 2-4/10");
    assert_eq!(a.got("/").len(), 1);
}

#[tokio::test]
async fn a_range_that_misses_is_passed_on_and_the_whole_is_fetched_behind_it() {
    let [a] = backends().await;
    a.behave(|request| match request.header("range") {
        Some(_) => {
            let size = if request.path == "/huge" { 1 << 30 } else { 10 };
            Reply::status(206).header("Content-Range", &format!("bytes 0-1/{size}")).body("01")
        }
        None => Reply::ok().body("0123456789"),
    });
    let gateway = start("cache: {ttl: 1m}", &a).await;
    assert_cached(&gateway, &[("GET /huge|Range: bytes=0-1", "206 01", NOT_STORED)]).await;
    assert_cached(&gateway, &[("GET /|Range: bytes=0-1", "206 01", NOT_STORED)]).await;
    gateway.until_metric("cache_responses", 1.0).await;
    assert_cached(&gateway, &[("GET /|Range: bytes=8-", "206 89", HIT)]).await;
    assert_eq!([a.got("/").len(), a.got("/huge").len()], [2, 1]);
}

#[tokio::test]
async fn each_hit_gets_the_edits_and_the_coding_of_its_own_request() {
    let ([a], text) = (backends().await, numbered_text(200_000));
    let location = format!("http://{a}/next");
    a.always(
        Reply::ok().header("Content-Type", "text/plain").header("Location", &location).body(&text),
    );
    let edits = "response_headers: {add: {X-Asked-By: {template: '{header:x-name}'}}}";
    let route = format!("cache: {{ttl: 1m}}, compression: true, rewrite_redirects: true, {edits}");
    let gateway = Gateway::start(&format!("{H2C}{}", config(&route, &a))).await;
    let http2 = client().http2_prior_knowledge().build().unwrap();
    for (name, client, coding, status) in [
        ("ann", &*CLIENT, "gzip", STORED),
        ("bob", &*CLIENT, "identity", HIT),
        ("eve", &http2, "gzip", HIT),
    ] {
        let request = client.get(format!("http://{}/", gateway.address));
        let answer =
            request.header("x-name", name).header("accept-encoding", coding).send().await.unwrap();
        let values = |name| answer.headers().get_all(name).iter().cloned().collect::<Vec<_>>();
        assert_eq!(values("x-asked-by"), [name]);
        assert_eq!(values("location"), [format!("http://{}/next", gateway.address)]);
        assert_contains(values("cache-status")[0].to_str().unwrap(), status);
        let body = answer.bytes().await.unwrap();
        let plain = match coding {
            "gzip" => std::io::read_to_string(flate2::read::GzDecoder::new(&body[..])),
            _ => std::io::read_to_string(&body[..]),
        };
        assert!(plain.unwrap() == text, "{name}");
    }
}

#[tokio::test]
async fn a_change_invalidates_its_url_by_whichever_route_it_comes() {
    let [a] = backends().await;
    a.behave(|request| match &*request.method {
        "GET" => with_control("max-age=60"),
        "PUT" => Reply::status(403),
        _ => Reply::status(201).header("Content-Location", "/made"),
    });
    let routes = "routes: [{methods: [GET, PUT], pool: app, cache: {}}, {pool: app}]";
    let gateway = Gateway::start(&format!("{routes}\npools: {{app: {{backends: [{a}]}}}}")).await;
    let cases = [
        ("GET /list", "200 A", STORED),
        ("GET /list/more", "200 A", STORED),
        ("GET /made", "200 A", STORED),
        ("PUT /list", "403 A", "fwd=method"),
        ("GET /list", "200 A", HIT),
        ("POST /list", "201 A", ""),
        ("GET /list", "200 A", STORED),
        ("GET /made", "200 A", STORED),
        ("GET /list/more", "200 A", HIT),
    ];
    assert_cached(&gateway, &cases).await;
}

#[tokio::test]
async fn a_session_behind_the_sticky_cookie_is_still_a_cookie() {
    let [a] = backends().await;
    let file = config("cache: {ttl: 1m}", &a)
        .replace("app: {backends", "app: {sticky: {cookie: route}, backends");
    let cases = [
        ("GET /|Cookie: route=0a, sid=ann", "200 A", NOT_STORED),
        ("GET /|Cookie: route=0a sid=ann", "200 A", NOT_STORED),
        ("GET /|Cookie: route=0a; ann", "200 A", NOT_STORED),
        ("GET /|Cookie: route=0a", "200 A", STORED),
    ];
    assert_cached(&Gateway::start(&file).await, &cases).await;
}

#[tokio::test]
async fn responses_over_http2_are_stored_unless_they_have_trailers() {
    let backend = serve_http2(async |request, mut respond| {
        let (path, head) = (request.uri().path(), http::Response::new(()));
        let mut body = respond.send_response(head, path == "/empty").unwrap();
        if path != "/empty" {
            body.send_data("text".into(), path == "/").unwrap();
        }
        if path == "/trailers" {
            body.send_trailers([(http::header::ETAG, 1.into())].into_iter().collect()).unwrap();
        }
    })
    .await;
    let config = config("cache: {ttl: 1m}", backend).replace("]}", "], protocol: http2}");
    let gateway = Gateway::start(&config).await;
    for (path, summary, again) in
        [("/", "200 text", HIT), ("/empty", "200", HIT), ("/trailers", "200 text", STORED)]
    {
        let request = format!("GET {path}");
        assert_cached(&gateway, &[(&request, summary, STORED), (&request, summary, again)]).await;
    }
}
