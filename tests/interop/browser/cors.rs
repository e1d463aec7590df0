//! What Chromium lets a page do with a route that has `cors`.

use super::chromium::Chromium;
use crate::harness::*;

/// What a page learns from `fetch`: the status, the body and two headers, or else `blocked`.
async fn fetch(page: &Chromium, url: &str, options: &str) -> String {
    let script = format!(
        "fetch('{url}', {options}).then(async answer => [answer.status, (await answer.text()).trim(),
            answer.headers.has('retry-after'), answer.headers.has('x-hidden')].join(' '), () => 'blocked')"
    );
    page.evaluate(&script).await.as_str().unwrap().to_owned()
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn chromium_lets_only_a_listed_origin_call_an_api() {
    let [a] = backends().await;
    a.behave(|request| {
        (Reply::ok().body(request.header("cookie").unwrap_or("anonymous")))
            .header("Access-Control-Allow-Origin", "*")
            .header("Set-Cookie", "id=1")
            .header("X-Hidden", "1")
    });
    let pages = "routes: [{respond: {body: page, content_type: text/html}}]";
    let (app, stranger) = (Gateway::start(pages).await, Gateway::start(pages).await);
    let api = Gateway::start(&format!(
        "routes:
  - methods: [GET, PUT]
    headers: {{X-Key: {{present: true}}}}
    cors: {{origins: ['http://{}'], headers: [X-Key], expose: [Retry-After], credentials: true}}
    rate_limit: {{per_second: 0.001, burst: 2}}
    pool: app
  - {{path: /public, cors: {{origins: '*', headers: '*'}}, pool: app}}
pools: {{app: {{backends: [{a}]}}}}",
        app.address
    ))
    .await;
    let (url, public) =
        (format!("http://{}/a", api.address), format!("http://{}/public", api.address));
    let put = "{method: 'PUT', headers: {'X-Key': '1'}, credentials: 'include'}";

    let page = Chromium::open(&format!("http://{}/", stranger.address)).await;
    assert_eq!(fetch(&page, &url, put).await, "blocked");
    assert_eq!(
        fetch(&page, &public, "{headers: {Authorization: 'x'}}").await,
        "200 anonymous false false"
    );

    page.visit(&format!("http://{}/", app.address)).await;
    assert_eq!(fetch(&page, &url, &put.replace("PUT", "DELETE")).await, "blocked");
    assert_eq!(fetch(&page, &url, "{headers: {'X-Key': '1', 'X-Other': '1'}}").await, "blocked");
    assert!(a.got("/a").is_empty());
    assert_eq!(fetch(&page, &url, put).await, "200 anonymous false false");
    assert_eq!(fetch(&page, &url, put).await, "200 id=1 false false");
    assert_eq!(fetch(&page, &url, put).await, "429 429 Too Many Requests true false");
}
