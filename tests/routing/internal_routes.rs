//! `X-Accel-Redirect` to `internal` routes.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

const ROUTES: &str = "
  - {pool: app, name: app, rewrite_cookies: {flags: [{secure: true}]}, response_headers: {set: {X-First: 1}}}
  - {path: /untrusted, pool: app, accel_redirect: false}
  - {path: /cached, pool: app, cache: {ttl: 1h}}
  - {path: /guarded, pool: store, auth: {pool: app, path: /check}, mirror: {pool: app}}
  - {path: /private, internal: true, pool: app}
  - {path: /store, internal: true, pool: store, strip_prefix: true}
  - {path: /text, internal: true, respond: {body: {template: '{method} {path} {query} {uri} {response:x-to}'}}}
  - {path: /away, internal: true, redirect: {location: 'https://b.test/', status: 302}}
  - {path: /closed, internal: true, allow: [], respond: {body: open}}
  - path: /vault
    internal: true
    strip_prefix: true
    files: {root: vault}
    response_headers: {set: {X-Policy: {template: '{response:x-policy}'}}}";

/// A gateway whose `app` redirects to what the request's `X-To` says, and its backends `app` and `store`.
async fn start() -> (Gateway, [Backend; 2]) {
    let ([app, store], site) = (backends().await, Site::new());
    app.behave(|request| {
        let Some(target) = request.header("x-to").or(request.header("x-accel-redirect")) else {
            return Reply::ok().body("app");
        };
        Reply::ok()
            .header("X-Accel-Redirect", target)
            .header("Content-Type", "application/x-report")
            .header("Content-Disposition", "attachment")
            .header("Set-Cookie", "a=1")
            .header("X-Policy", "sandbox")
            .header("X-To", "seen")
            .header("ETag", "\"app\"")
    });
    std::fs::create_dir(site.path("vault")).unwrap();
    site.write("vault/a b.txt", "0123456789").write("secret", "secret");
    let pools = format!("pools: {{app: {{backends: [{app}]}}, store: {{backends: [{store}]}}}}");
    let config = format!("{H2C}access_log: {{path: access.log}}\nroutes:{ROUTES}\n{pools}");
    (site.start(&config).await, [app, store])
}

#[tokio::test]
async fn a_backend_has_the_gateway_send_a_file() {
    let (gateway, [app, _]) = start().await;
    let answer = gateway.ask("POST /report?id=1|X-To: /vault/a%20b.txt|Content-Length: 0").await;
    assert_eq!(answer.summary(), "200 0123456789");
    for (name, value) in [
        ("content-type", "application/x-report"),
        ("content-disposition", "attachment"),
        ("set-cookie", "a=1; Secure"),
        ("x-policy", "sandbox"),
        ("x-accel-redirect", ""),
        ("x-to", ""),
        ("x-first", ""),
    ] {
        assert_eq!(answer.header(name), value, "{name}");
    }
    let line = gateway.log_line(1).await;
    assert_eq!(
        (&line["route"], &line["pool"], &line["status"]),
        (&"app".into(), &"app".into(), &200.into())
    );

    let file = "/|X-To: /vault/a b.txt";
    gateway
        .assert_answers(&[
            (&format!("GET {file}|Range: bytes=2-4"), "206 234"),
            (&format!("GET {file}|If-None-Match: {}", answer.header("etag")), "304"),
            (&format!("HEAD {file}"), "200"),
            ("GET /|X-To: /vault/missing", "404 404 Not Found"),
            ("PUT /a?b|X-To: /text/c?d|Content-Length: 0", "200 GET /text/c d /a?b seen"),
            ("GET /|X-To: /away", "302 https://b.test/"),
            ("GET /|X-To: /closed", "403 403 Forbidden"),
        ])
        .await;
    assert_eq!(gateway.log_line(8).await["status"], 403);
    assert!(app.got("/").iter().any(|request| request.earlier_on_connection > 0));

    let http2 = client().http2_prior_knowledge().build().unwrap();
    let request = http2.post(format!("http://{}/", gateway.address)).body("upload");
    let response = request.header("x-to", "/vault/a b.txt").send().await.unwrap();
    assert_eq!(response.headers()["content-disposition"], "attachment");
    assert_eq!(response.text().await.unwrap(), "0123456789");
}

#[tokio::test]
async fn a_second_backend_gets_a_get_without_the_body() {
    let (gateway, [_app, store]) = start().await;
    let stored = Reply::ok().header("Content-Type", "image/png").header("Set-Cookie", "b=2");
    store.always(stored.header("Content-Disposition", "inline").body("stored"));
    for client in [client(), client().http2_prior_knowledge()] {
        let request = client.build().unwrap().post(format!("http://{}/a?b", gateway.address));
        let response = request.header("x-to", "/store/c d?e").body("upload").send().await.unwrap();
        let values = |name| response.headers().get_all(name).iter().collect::<Vec<_>>();
        assert_eq!(values("content-type"), ["image/png"]);
        assert_eq!(values("content-disposition"), ["attachment"]);
        assert_eq!(values("set-cookie"), ["a=1; Secure", "b=2"]);
        assert_eq!(response.text().await.unwrap(), "stored");
    }
    let requests = store.got("/c%20d?e");
    assert_eq!(requests.len(), 2);
    assert!(requests.iter().all(|request| request.method == "GET" && request.body.is_empty()));
    assert_eq!(gateway.log_line(2).await["attempts"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn an_early_redirect_leaves_neither_body_to_be_misread() {
    // This backend answers at once, and declares a body that it never sends.
    let early = serve_raw(|mut stream| async move {
        read_until(&mut stream, "\r\n\r\n").await;
        let head = "HTTP/1.1 200 OK\r\nX-Accel-Redirect: /store\r\nContent-Length: 9\r\n\r\n";
        stream.write_all(head.as_bytes()).await.unwrap();
        let _ = stream.read_to_end(&mut Vec::new()).await;
    })
    .await;
    let [store] = backends().await;
    let gateway = Gateway::start(&format!(
        "routes: [{{pool: app, buffer: {{request: never}}}}, {{path: /store, internal: true, pool: store}}]
pools: {{app: {{backends: [{early}]}}, store: {{backends: [{store}]}}}}"
    ))
    .await;
    let body = "GET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n";
    let mut stream = TcpStream::connect(gateway.address).await.unwrap();
    let head = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\nx", body.len() + 1);
    stream.write_all(head.as_bytes()).await.unwrap();
    let has_answered = async || {
        gateway.backends().await.iter().any(|own| own["requests"] == 1 && own["in_flight"] == 0)
    };
    eventually("the first backend is done", has_answered).await;
    stream.write_all(body.as_bytes()).await.unwrap();
    assert_contains(&read_until(&mut stream, "\r\n\r\n").await, "HTTP/1.1 200");
    assert!(store.got("/store")[0].body.is_empty() && store.got("/smuggled").is_empty());
}

#[tokio::test]
async fn no_client_reaches_or_triggers_an_internal_route() {
    let (gateway, [app, store]) = start().await;
    for path in "/vault/a%20b.txt //vault/a%20b.txt /x/../vault/a%20b.txt /%76ault/a%20b.txt /vault%2Fa%20b.txt \
        /text /private /private/ /Private/a /private;a/b /%70rivate http://a.test/private"
        .split(' ')
    {
        assert_eq!(gateway.ask(&format!("GET {path}")).await.status, 404, "{path}");
    }
    assert!(app.got("/private").is_empty());
    store.always(Reply::ok().body("store"));
    gateway
        .assert_answers(&[
            ("GET /|X-Accel-Redirect: /text", "200 app"),
            ("GET /guarded|X-To: /text", "200 store"),
        ])
        .await;
    let untrusted = gateway.ask("GET /untrusted|X-To: /text").await;
    assert!(!untrusted.body.contains("/text") && untrusted.header("x-accel-redirect") == "/text");
}

#[tokio::test]
async fn the_cache_asks_the_backend_each_time() {
    let (gateway, [app, _]) = start().await;
    app.always(
        Reply::ok()
            .header("X-Accel-Redirect", "/vault/a b.txt")
            .header("Cache-Control", "max-age=60"),
    );
    let answer = gateway.ask("GET /cached").await;
    assert_eq!(
        (answer.summary(), answer.header("cache-control")),
        ("200 0123456789".into(), "max-age=60".into())
    );
    app.always(Reply::status(403).body("no"));
    gateway.assert_answers(&[("GET /cached", "403 no")]).await;
}

#[tokio::test]
async fn a_redirect_that_cannot_be_followed_is_an_error_with_its_cause() {
    let (gateway, [app, _]) = start().await;
    let cases = [
        ("/cached", 502, "names no internal route"),
        ("@named", 502, "names no internal route"),
        ("/vault/../secret", 404, "has an unsafe path"),
        ("/vault/%2e%2e%2Fsecret", 404, "has an unsafe path"),
        ("/store/..;/secret", 404, "has an unsafe path"),
        ("/private", 500, "too many times"),
    ];
    for (count, (target, status, cause)) in (1..).zip(cases) {
        let answer = gateway.ask(&format!("GET /|X-To: {target}")).await;
        assert_eq!(
            (answer.status, answer.header("x-accel-redirect")),
            (status, String::new()),
            "{target}"
        );
        assert_contains(&gateway.log_line(count).await.to_string(), cause);
        gateway.until_logged(cause).await;
    }
    assert_eq!(app.got("/private").len(), 10);
}
