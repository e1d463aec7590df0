//! Purges, reloads and the cache's size.

use reqwest::Method;

use super::*;

#[tokio::test]
async fn a_purge_removes_what_starts_with_its_url_at_each_gateway() {
    let [a] = backends().await;
    let route = "path: /shop, strip_prefix: true, cache: {ttl: 1m}";
    let (gateway, other) = tokio::join!(start(route, &a), start(route, &a));
    let requests = [
        "GET /shop/a?x",
        "GET /shop/%61/b|Host: A.test:80",
        "GET /shop/b",
        "GET /shop/a|Host: b.test",
    ];
    let are_hits = async || {
        let mut hits = Vec::new();
        for request in requests {
            hits.push(cache_status(&gateway.ask(request).await) == HIT);
        }
        hits
    };
    assert_eq!([are_hits().await, are_hits().await], [[false; 4], [true; 4]]);
    other.ask(requests[0]).await;

    let (code, output) =
        gateway.cli(&format!("cache purge --admin {} https://a.test/shop/a", other.admin)).await;
    assert_eq!(code, 0, "{output}");
    assert_contains(&output, &format!("{}: purged 2 responses\n", gateway.admin));
    assert_contains(&output, &format!("{}: purged 1 response\n", other.admin));
    assert_eq!(are_hits().await, [false, false, true, true]);

    for (body, status, hits) in [
        (r#"{"prefix": "/shop/a"}"#, 200, [false, false, true, false]),
        (r#"{"host": "b.test"}"#, 200, [true, true, true, false]),
        (r#"{"prefix": "shop"}"#, 400, [true; 4]),
        (r#"{"host": "*.test"}"#, 400, [true; 4]),
        (r#"{"path": "/"}"#, 400, [true; 4]),
    ] {
        let purge = gateway.admin_request(Method::POST, "/api/v1/cache/purge").body(body);
        assert_eq!(purge.send().await.unwrap().status(), status, "{body}");
        assert_eq!(are_hits().await, hits, "{body}");
    }
}

#[tokio::test]
async fn a_purge_reaches_more_responses_than_one_batch() {
    let [a] = backends().await;
    let gateway = start("cache: {ttl: 1m}", &a).await;
    let requests = (0..300).map(|number| format!("GET /{number} HTTP/1.1\r\nHost: a.test\r\n\r\n"));
    gateway.raw(requests.collect::<String>() + "GET / HTTP/1.0\r\n\r\n").await;
    assert_contains(&gateway.cli("cache purge /").await.1, "purged 301 responses");
    assert_eq!(gateway.metric("cache_bytes").await, Some(0.0));
}

#[tokio::test]
async fn the_least_recently_used_make_room_and_the_rest_survive_a_reload() {
    let ([a], pace) = (backends().await, std::sync::Arc::new(tokio::sync::Notify::new()));
    let chunk: &str = numbered_text(12_000).leak();
    let chunked = Reply::ok().chunks(&[chunk, chunk], &pace);
    a.behave(move |request| match &*request.path {
        "/large" => Reply::ok().body(numbered_text(24_000)),
        "/chunks" => chunked.clone(),
        _ => Reply::ok().body(numbered_text(10_000)),
    });
    let with_size = |size| {
        format!(
            "server: {{cache: {{size: {size}, max_object: 20KiB}}}}\n{}",
            config("cache: {ttl: 1m}", &a)
        )
    };
    let gateway = Gateway::start(&with_size("35KiB")).await;
    let hits = async |paths: &str| {
        let mut hits = String::new();
        for path in paths.split(' ') {
            pace.notify_one();
            let answer = gateway.ask(&format!("GET /{path}")).await;
            assert_eq!(answer.body.len(), if path.len() > 1 { 24_000 } else { 10_000 });
            hits.push(if cache_status(&answer) == HIT { 'H' } else { '-' });
        }
        hits
    };
    assert_eq!(hits("a b c a d a c b").await, "---H-HH-");
    assert_eq!(hits("large large chunks chunks a").await, "----H");
    assert!(gateway.metric("cache_bytes").await.unwrap() <= 35.0 * 1024.0);

    gateway.reload(&with_size("24KiB")).await;
    assert_eq!(hits("a b c").await, "HH-");
    gateway.reload(&config("name: plain", &a)).await;
    assert_eq!(gateway.ask("GET /a").await.header("cache-status"), "");
    gateway.reload(&with_size("24KiB")).await;
    assert_eq!(gateway.metric("cache_bytes").await, Some(0.0));
}

#[tokio::test]
async fn a_route_without_a_pool_cannot_have_a_cache() {
    let [a] = backends().await;
    let gateway = start("cache: {}", &a).await;
    let (status, error) = gateway.try_reload("routes: [{respond: {status: 200}, cache: {}}]").await;
    assert_eq!(status, 400);
    assert_contains(&error, "needs `pool` or `split`");
}
