//! A route's `files`.

use std::fs;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, symlink};
use std::time::{Duration, UNIX_EPOCH};

use super::compression::{coding_and_text, records};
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
async fn follow_links_lets_a_link_lead_out_of_the_root_and_nothing_else() {
    let routes = "routes: [{files: {root: current, follow_links: true}}, {host: strict, files: {root: current}}, \
        {path: /by, files: {root: www, follow_links: true, paths: '/{query:name}'}}]";
    let site = site();
    symlink(site.path("secret"), site.path("www/absolute")).unwrap();
    let gateway = site.start(routes).await;
    // The second round can find the files in memory.
    for _ in 0..2 {
        gateway
            .assert_answers(&[
                ("GET /outside/secret", "200 secret"),
                ("GET /absolute", "200 secret"),
                ("GET /outside/secret|Host: strict", "404 404 Not Found"),
                ("GET /absolute|Host: strict", "404 404 Not Found"),
            ])
            .await;
    }
    let absolute = format!("/by?name=/{}", gateway.site.path("secret").display());
    for path in
        "/../secret /outside/../secret /outside/..%2Fsecret /by?name=outside/../secret /loop"
            .split(' ')
            .chain([&*absolute])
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

/// Waits until all that has been written to the site is old enough for the gateway to keep it in memory.
async fn until_settled(site: &Site) {
    let written = site.write("clock", "").path("clock").metadata().unwrap().ctime() as u64;
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();
    eventually("the files are three seconds old", async || now() > written + 2).await;
}

#[tokio::test]
async fn a_file_in_memory_is_never_served_once_the_disk_has_changed() {
    let site = site();
    for name in ["written", "replaced", "removed", "moved"] {
        site.write(&format!("www/{name}"), "old");
    }
    site.write("www2/index.html", "next release");
    symlink(site.path("www/index.html"), site.path("www/absolute")).unwrap();
    let routes = "routes: [{files: {root: current}}, {host: real, files: {root: www}}, \
        {host: next, files: {root: www2}}]";
    let gateway = site.start(routes).await;
    let site = &gateway.site;
    until_settled(site).await;
    let assert_twice = async |cases: &[(&str, &str)]| {
        for host in ["linked", "real", "linked", "real"] {
            for (path, expected) in cases {
                gateway.assert_answers(&[(&format!("GET {path}|Host: {host}"), expected)]).await;
            }
        }
    };
    let missing = "404 404 Not Found";
    // The other route brings the file outside the root into memory.
    gateway.assert_answers(&[("GET /secret|Host: next", "200 secret")]).await;
    assert_twice(&[
        ("/written", "200 old"),
        ("/replaced", "200 old"),
        ("/removed", "200 old"),
        ("/moved", "200 old"),
        ("/added", missing),
        ("/absolute", "200 home"),
        ("/inside.txt", "200 docs"),
        ("/docs", "301 /docs/"),
        ("/empty/", "403 403 Forbidden"),
        ("/outside/secret", missing),
        ("/a%20b.css|Range: bytes=2-4", "206 234"),
    ])
    .await;

    fs::write(site.path("www/written"), "new").unwrap();
    site.write("www/replaced", "new").write("www/added", "new");
    fs::remove_file(site.path("www/removed")).unwrap();
    fs::remove_file(site.path("www/moved")).unwrap();
    symlink("../www2/secret", site.path("www/moved")).unwrap();
    assert_twice(&[
        ("/written", "200 new"),
        ("/replaced", "200 new"),
        ("/added", "200 new"),
        ("/removed", missing),
        ("/moved", missing),
    ])
    .await;

    symlink("www2", site.path("next")).unwrap();
    fs::rename(site.path("next"), site.path("current")).unwrap();
    gateway.assert_answers(&[("GET /", "200 next release")]).await;
}

#[tokio::test]
async fn a_small_file_is_compressed_once_and_has_a_length() {
    let (site, text) = (site(), records(8_000));
    site.write("www/a.json", &text);
    let gateway = site.start("routes: [{files: {root: www}, compression: true}]").await;
    // The file is too new to be kept yet, and must have the same tag once it is.
    let weak_tag = format!("W/{}", gateway.ask("HEAD /a.json").await.header("etag"));
    until_settled(&gateway.site).await;
    for coding in ["zstd", "br", "gzip", "zstd"] {
        let get =
            || gateway.request(reqwest::Method::GET, "/a.json").header("accept-encoding", coding);
        let response = get().send().await.unwrap();
        assert!(response.content_length().unwrap() < text.len() as u64 / 2);
        assert_eq!(response.headers()["etag"], weak_tag);
        assert!(coding_and_text(response).await == (coding.into(), text.clone()));
        assert_eq!(get().header("if-none-match", &weak_tag).send().await.unwrap().status(), 304);
    }
}

/// tmpfs may refuse to read without waiting.
#[tokio::test]
async fn a_range_of_a_large_file_is_read_from_any_file_system() {
    let (site, text) = (site(), records(30_000));
    let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
    for root in [site.path("www"), in_memory.path().into()] {
        fs::write(root.join("large"), &text).unwrap();
        let gateway = Gateway::start(&format!("routes: [{{files: {{root: {root:?}}}}}]")).await;
        let answer = gateway.ask("GET /large|Range: bytes=70001-400000").await;
        assert_eq!(answer.header("content-range"), format!("bytes 70001-400000/{}", text.len()));
        assert!(answer.body == text[70_001..=400_000]);
    }
}

#[tokio::test]
async fn a_precompressed_file_stands_in_for_its_original() {
    let site = site();
    for name in "a.css a.css.zst a.css.br a.css.gz b.css b.css.gz c.css alone.css.gz index.html.br"
        .split(' ')
    {
        site.write(&format!("www/{name}"), name);
    }
    symlink("../secret", site.path("www/c.css.gz")).unwrap();
    let routes = "routes: [{files: {root: www, precompressed: true}, compression: true}, \
        {host: off, files: {root: www}}]";
    let gateway = site.start(routes).await;
    for _ in ["from the disk", "from memory"] {
        for (request, expected) in [
            ("/a.css|Accept-Encoding: gzip, br, zstd", "200 a.css.zst|zstd|text/css"),
            ("/a.css|Accept-Encoding: gzip, br;q=0.9", "200 a.css.gz|gzip|text/css"),
            ("/b.css|Accept-Encoding: gzip;q=0.1, br", "200 b.css.gz|gzip|text/css"),
            ("/|Accept-Encoding: *", "200 index.html.br|br|text/html"),
            ("/a.css|Accept-Encoding: br|Range: bytes=5-", "206 .br|br|text/css"),
            ("/a.css", "200 a.css||text/css"),
            ("/b.css|Accept-Encoding: br", "200 b.css||text/css"),
            ("/c.css|Accept-Encoding: gzip", "200 c.css||text/css"),
        ] {
            let answer = gateway.ask(&format!("GET {request}")).await;
            let [coding, kind] = ["content-encoding", "content-type"].map(|n| answer.header(n));
            assert_eq!([answer.summary(), coding, kind].join("|"), expected, "{request}");
            assert_eq!(answer.header("vary"), "Accept-Encoding");
        }
        until_settled(&gateway.site).await;
    }
    let ask =
        async |fields: &str| gateway.ask(&format!("GET /a.css|Accept-Encoding: br{fields}")).await;
    let (plain, form) = (gateway.ask("GET /a.css").await, ask("").await);
    let (tag, date) = (form.header("etag"), form.header("last-modified"));
    for (fields, status) in [
        (format!("|If-None-Match: {tag}"), 304),
        (format!("|If-Modified-Since: {date}"), 304),
        (format!("|If-None-Match: {}", plain.header("etag")), 200),
        (format!("|Range: bytes=1-|If-Range: {tag}"), 206),
        (format!("|Range: bytes=1-|If-Range: {date}"), 200),
        (format!("|Range: bytes=1-|If-Range: {}", plain.header("etag")), 200),
    ] {
        let answer = ask(&fields).await;
        assert_eq!((answer.status, &answer.header("etag")), (status, &tag), "{fields}");
        assert_eq!(answer.header("vary"), "Accept-Encoding");
    }
    gateway
        .assert_answers(&[
            ("GET /alone.css|Accept-Encoding: gzip", "404 404 Not Found"),
            ("GET /a.css|Accept-Encoding: gzip|Host: off", "200 a.css"),
        ])
        .await;
}

#[tokio::test]
async fn a_guard_on_one_form_of_a_file_covers_the_others() {
    let site = site();
    for name in ["a.txt", "a.txt.gz", "b.txt", "b.txt.br", "c.txt", "c.txt.gz"] {
        site.write(&format!("www/{name}"), name);
    }
    let routes = "routes:
  - {files: {root: www, precompressed: true}}
  - {exact: /a.txt, allow: [10.0.0.0/8], files: {root: www}}
  - {exact: /b.txt.br, allow: [10.0.0.0/8], files: {root: www}}";
    let gateway = site.start(routes).await;
    for (path, status) in
        [("/a.txt", 403), ("/a.txt.gz", 403), ("/b.txt", 403), ("/c.txt", 200), ("/c.txt.gz", 200)]
    {
        let answer = gateway.ask(&format!("GET {path}|Accept-Encoding: *")).await;
        assert_eq!(answer.status, status, "{path}");
    }
}

#[tokio::test]
async fn a_guard_on_a_file_covers_its_compressed_forms_on_a_route_without_precompressed() {
    let site = site();
    site.write("www/a.js", "a").write("www/a.js.gz", "a").write("www/b.js.gz", "b");
    let routes = "routes: [{exact: /a.js, allow: [], files: {root: www, precompressed: true}}, \
        {files: {root: www, index: []}}]";
    let gateway = site.start(routes).await;
    assert_eq!(gateway.get("/a.js.gz").await.0, 403);
    assert_eq!(gateway.get("/b.js.gz").await.0, 200);
}

#[tokio::test]
async fn a_precompressed_file_varies_by_coding_even_if_its_route_sets_vary() {
    let site = site();
    site.write("www/a.js", "a").write("www/a.js.gz", "a");
    let route = "files: {root: www, precompressed: true}, response_headers: {set: {Vary: Origin}}";
    let gateway = site.start(&format!("routes: [{{{route}}}]")).await;
    let answer = gateway.ask("GET /a.js|Accept-Encoding: gzip").await;
    assert_eq!(answer.header("vary"), "Origin | Accept-Encoding");
}
