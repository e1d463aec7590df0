//! A route's `files`.

use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;
use std::time::{Duration, UNIX_EPOCH};

use crate::harness::*;

fn site() -> Site {
    let site = Site::new();
    for directory in ["www/docs", "www/empty", "www2"] {
        fs::create_dir_all(site.path(directory)).unwrap();
    }
    site.write("www/index.html", "home")
        .write("www/docs/index.html", "docs")
        .write("www/a b.css", "0123456789");
    site.write("secret", "secret").write("www2/secret", "secret");
    symlink("www", site.path("current")).unwrap();
    symlink("docs/index.html", site.path("www/inside.txt")).unwrap();
    symlink("../www2", site.path("www/outside")).unwrap();
    symlink("loop", site.path("www/loop")).unwrap();
    site
}

#[tokio::test]
async fn nothing_outside_the_root_is_served() {
    let routes = "routes: [{files: {root: current}}, {starts_with: /s, rewrite: /, files: {root: www}}, \
        {path: /by, files: {root: www, paths: '/{query:name}'}}]";
    let gateway = site().start(routes).await;
    gateway
        .assert_answers(&[
            ("GET /", "200 home"),
            ("GET /docs/", "200 docs"),
            ("GET //docs?a", "301 /docs/?a"),
            ("GET /empty/", "403 403 Forbidden"),
            ("GET /inside.txt", "200 docs"),
            ("GET /s/docs/", "200 docs"),
            ("GET /by?name=index.html", "200 home"),
            ("POST /index.html|Content-Length: 0", "405 405 Method Not Allowed"),
        ])
        .await;
    let long = format!("/{}", "x".repeat(5_000));
    for path in "/../secret /%2e%2e/secret /..%2fsecret /docs/..%2f..%2fsecret /..\\secret /outside/secret /outside/ \
        /loop /index.html/ /index.html%00 /s../secret /s/../secret /by?name=../secret /by?name=..%2Fsecret /%2Fetc/passwd"
        .split(' ')
        .chain([&*long])
    {
        let answer = gateway.ask(&format!("GET {path}")).await;
        assert!(matches!(answer.status, 400 | 404), "{path}: {answer:?}");
    }
}

#[tokio::test]
async fn names_that_start_with_a_dot_are_hidden() {
    let ([a], site) = (backends().await, site());
    for directory in ["www/.git", "www/.well-known", "www/..data"] {
        fs::create_dir(site.path(directory)).unwrap();
    }
    for file in [".env", ".git/config", ".well-known/a.txt", ".well-known/.a", "..data/linked.txt"]
    {
        site.write(&format!("www/{file}"), file);
    }
    symlink("..data/linked.txt", site.path("www/linked.txt")).unwrap();
    let gateway = site
        .start(&format!(
            "routes:
  - {{files: {{root: www}}}}
  - {{host: spa, files: {{root: www, fallback: /index.html}}}}
  - {{host: app, files: {{root: www}}, pool: app}}
  - {{host: query, files: {{root: www, paths: '/{{query:name}}'}}}}
  - {{host: named, files: {{root: www, paths: /.env}}}}
  - {{host: open, files: {{root: www, dotfiles: true}}}}
pools: {{app: {{backends: [{a}]}}}}"
        ))
        .await;
    let hidden = "/.env /%2eenv /.git /.git/ /.git/config /docs/../.env /docs%2F..%2F.env /.well-known/.a \
        /.env|Host:app /?name=.env|Host:query";
    for request in hidden.split(' ') {
        assert_eq!(gateway.ask(&format!("GET {request}")).await.status, 404, "{request}");
    }
    let page = gateway.ask("GET /index.html").await.summary();
    gateway
        .assert_answers(&[
            ("GET /.env|Host: spa", &page),
            ("GET /u/.dotfiles|Host: spa", &page),
            ("GET /.well-known/a.txt", "200 .well-known/a.txt"),
            ("GET /linked.txt", "200 ..data/linked.txt"),
            ("GET /repo/.gitignore|Host: app", "200 A"),
            ("GET /|Host: named", "200 .env"),
            ("GET /.git/config|Host: open", "200 .git/config"),
        ])
        .await;
}

#[tokio::test]
async fn a_guard_covers_its_root_through_a_link() {
    let site = site();
    symlink("www", site.path("live")).unwrap();
    let routes = "routes:
  - {path: /docs, allow: [10.0.0.0/8], files: {root: www}}
  - {host: shop.test, files: {root: live}}";
    assert_eq!(site.start(routes).await.ask("GET /docs/|Host: shop.test").await.status, 403);
}

#[tokio::test]
async fn a_file_has_its_type_ranges_and_validators() {
    let gateway = site().start("routes: [{files: {root: www}}]").await;
    let whole = gateway.ask("GET /a%20b.css").await;
    assert_eq!([whole.header("content-type"), whole.body.clone()], ["text/css", "0123456789"]);
    let (etag, modified) = (whole.header("etag"), whole.header("last-modified"));
    for (fields, expected) in [
        (format!("If-None-Match: {etag}"), "304"),
        (format!("If-Modified-Since: {modified}"), "304"),
        ("If-None-Match: \"other\"".into(), "200 0123456789"),
        ("Range: bytes=2-4".into(), "206 234"),
        (format!("Range: bytes=-2|If-Range: {etag}"), "206 89"),
        ("Range: bytes=-2|If-Range: \"older\"".into(), "200 0123456789"),
        ("Range: bytes=0-1,4-5".into(), "200 0123456789"),
        ("Range: bytes=-999".into(), "200 0123456789"),
        ("Range: lines=1-2".into(), "200 0123456789"),
        ("Range: bytes=10-".into(), "416 416 Range Not Satisfiable"),
    ] {
        gateway.assert_answers(&[(&format!("GET /a%20b.css|{fields}"), expected)]).await;
    }
    let head = gateway.ask("HEAD /a%20b.css").await;
    assert_eq!([head.header("content-length"), head.body], ["10", ""]);
}

#[tokio::test]
async fn a_release_with_the_same_size_and_time_is_not_taken_for_the_last() {
    let gateway = site().start("routes: [{files: {root: www}}]").await;
    let release = async |text: &str, seconds: u64| {
        let file =
            fs::File::open(gateway.site.write("www/index.html", text).path("www/index.html"));
        file.unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
        gateway.ask("GET /").await
    };
    let old = release("old", 1_700_000_000).await;
    let (etag, date) = (old.header("etag"), old.header("last-modified"));
    assert_eq!(date, "Tue, 14 Nov 2023 22:13:20 GMT");
    assert_eq!(release("old", 1_800_000_000).await.header("etag"), etag);
    release("new", 1_700_000_000).await;
    for (fields, expected) in [
        (format!("If-None-Match: {etag}|If-Modified-Since: {date}"), "200 new"),
        (format!("If-Modified-Since: {date}"), "200 new"),
        (format!("Range: bytes=1-|If-Range: {date}"), "200 new"),
        (format!("Range: bytes=1-|If-Unmodified-Since: {date}"), "200 new"),
        (format!("Range: bytes=1-|If-Match: {etag}"), "412 412 Precondition Failed"),
    ] {
        gateway.assert_answers(&[(&format!("GET /|{fields}"), expected)]).await;
    }
    assert_eq!(release("nix", 1).await.header("last-modified"), "");
}

#[tokio::test]
async fn a_missing_file_goes_to_the_fallback_or_the_pool() {
    let [a] = backends().await;
    let gateway = site()
        .start(&format!(
            "routes:
  - {{files: {{root: www, response_headers: {{set: {{X-From: disk}}}}}}, pool: app, response_headers: {{set: {{X-From: pool}}}}}}
  - {{path: /spa, strip_prefix: true, files: {{root: www, fallback: /index.html}}}}
pools: {{app: {{backends: [{a}]}}}}"
        ))
        .await;
    for (request, expected, from) in [
        ("GET /docs/", "200 docs", "disk"),
        ("GET /users/1", "200 A", "pool"),
        ("GET /empty/", "200 A", "pool"),
        ("POST /|Content-Length: 0", "200 A", "pool"),
        ("GET /spa/users/1", "200 home", ""),
        ("GET /spa/docs/", "200 docs", ""),
        ("GET /spa", "301 /spa/", ""),
    ] {
        let answer = gateway.ask(request).await;
        assert_eq!([answer.summary(), answer.header("x-from")], [expected, from], "{request}");
    }
    assert_eq!(gateway.metric(r#"requests_total{pool="app""#).await, Some(3.0));
}

#[tokio::test]
async fn a_download_that_may_be_compressed_is_resumed_only_by_a_strong_tag() {
    let ([a], site) = (backends().await, site());
    site.write("www/a.txt", "text ".repeat(100)).write("www/a.zip", "0123456789");
    let routes = "routes: [{files: {root: www}, pool: app, compression: true}]";
    let gateway = site.start(&format!("{routes}\npools: {{app: {{backends: [{a}]}}}}")).await;
    let resume = async |path: &str, known: &str| {
        let request = gateway.request(reqwest::Method::GET, path).header("accept-encoding", "gzip");
        let response =
            request.header("range", "bytes=5-").header("if-range", known).send().await.unwrap();
        (response.status().as_u16(), response.headers().contains_key("content-encoding"))
    };
    let (text, zip) = (gateway.ask("GET /a.txt").await, gateway.ask("GET /a.zip").await);
    let date = text.header("last-modified");
    assert_eq!(resume("/a.txt", &date).await, (200, true));
    assert_eq!(resume("/a.txt", &text.header("etag")).await, (206, false));
    assert_eq!(resume("/a.zip", &zip.header("last-modified")).await, (206, false));
    for (known, range) in [(&*date, None), ("\"strong\"", Some("bytes=5-"))] {
        resume("/proxied", known).await;
        assert_eq!(a.got("/proxied").pop().unwrap().header("range"), range);
    }
}

#[tokio::test]
async fn a_large_file_arrives_whole_and_compressed_over_either_protocol() {
    let (site, text) = (site(), "a line of text\n".repeat(200_000));
    site.write("www/large.txt", &text);
    let gateway =
        site.start(&format!("{H2C}\nroutes: [{{files: {{root: www}}, compression: true}}]")).await;
    for client in [client().http1_only(), client().http2_prior_knowledge()] {
        let (client, url) =
            (client.build().unwrap(), format!("http://{}/large.txt", gateway.address));
        assert!(client.get(&url).send().await.unwrap().text().await.unwrap() == text);
        let response = client.get(&url).header("accept-encoding", "gzip").send().await.unwrap();
        let (compressed, mut plain) = (response.bytes().await.unwrap(), String::new());
        flate2::read::GzDecoder::new(&*compressed).read_to_string(&mut plain).unwrap();
        assert!(plain == text && compressed.len() < 100_000);
    }
}
