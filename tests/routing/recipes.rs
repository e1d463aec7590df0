//! Each recipe of the manual, as it stands there.

use crate::cli::commands::repository;
use crate::harness::*;

/// The YAML under `heading`, with A and B for its two backends.
pub fn recipe(heading: &str, [a, b]: &[Backend; 2]) -> String {
    let page = std::fs::read_to_string(repository().join("docs/recipes.md")).unwrap();
    let block = page.split_once(&format!("## {heading}\n")).unwrap().1.split("```").nth(1).unwrap();
    let block = block.strip_prefix("yaml").unwrap();
    block.replace("127.0.0.1:9001", &a.to_string()).replace("127.0.0.1:9002", &b.to_string())
}

#[tokio::test]
async fn canary() {
    let backends = backends().await;
    let file = recipe("Canary", &backends).replace("127.0.0.1:9901", "127.0.0.1:0");
    let gateway = Gateway::start(&file).await;
    gateway.assert_answers(&[("GET /|X-Canary: 1", "200 B")]).await;
    assert_eq!([gateway.shares(20).await, gateway.shares(20).await], ["A19 B1"; 2]);
    for (step, shares) in [
        ("stable=75 canary=25", "A15 B5"),
        ("canary=100", "B20"),
        ("--reset", "A19 B1"),
        ("stable=100", "A20"),
    ] {
        assert_eq!(gateway.cli(&format!("split shop {step}")).await.0, 0);
        assert_eq!(gateway.shares(20).await, shares);
    }
}

#[tokio::test]
async fn blue_and_green() {
    let backends = backends().await;
    let blue = recipe("Blue and green", &backends);
    let gateway = Gateway::start(&blue).await;
    gateway.assert_answers(&[("GET /", "200 A"), ("GET /|Host: green.example.com", "200 B")]).await;
    let load = Load::start(&gateway);
    gateway.reload(&blue.replace("blue: 100, green: 0", "blue: 0, green: 100")).await;
    assert_eq!(gateway.shares(10).await, "B10");
    load.finish().await;
}

#[tokio::test]
async fn single_sign_on() {
    let backends = backends().await;
    backends[1].behave(|request| match (&*request.path, request.header("cookie")) {
        ("/oauth2/auth", Some(user)) => Reply::status(202).header("X-Auth-Request-User", user),
        ("/oauth2/auth", None) => Reply::status(401),
        _ => Reply::ok(),
    });
    let gateway = Gateway::start(&recipe("Single sign-on", &backends)).await;
    gateway
        .assert_answers(&[
            ("GET /a?b", "302 /oauth2/start?rd=%2Fa%3Fb"),
            ("GET /oauth2/start?rd=%2Fa%3Fb", "200 B"),
            ("GET /a|Cookie: ann|X-Auth-Request-Email: forged", "200 A"),
        ])
        .await;
    let told = ["x-auth-request-user", "x-auth-request-email"]
        .map(|name| backends[0].got("/a")[0].header(name).map(str::to_owned));
    assert_eq!(told, [Some("ann".into()), None]);
}

#[tokio::test]
async fn a_single_page_app() {
    let (backends, site) = (backends().await, Site::new());
    std::fs::create_dir_all(site.path("www/assets")).unwrap();
    site.write("www/index.html", "app").write("www/assets/a.js", "script");
    let gateway = site.start(&recipe("A single-page app", &backends)).await;
    for (path, expected, caching) in [
        ("/users/1", "200 app", "no-cache"),
        ("/assets/a.js", "200 script", "max-age=31536000, immutable"),
        ("/assets/old.js", "404 404 Not Found", ""),
        ("/api/users", "200 A", ""),
    ] {
        let answer = gateway.ask(&format!("GET {path}")).await;
        assert_eq!([answer.summary(), answer.header("cache-control")], [expected, caching]);
    }
}

#[tokio::test]
async fn a_single_page_app_on_another_origin() {
    let (backends, site) = (backends().await, Site::new());
    std::fs::create_dir(site.path("www")).unwrap();
    site.write("www/index.html", "app");
    let gateway = site.start(&recipe("A single-page app on another origin", &backends)).await;
    gateway.assert_answers(&[("GET /users/1|Host: app.example.com", "200 app")]).await;
    let asks = "Access-Control-Request-Method: PUT|Access-Control-Request-Headers: content-type";
    let (app, other) = ("https://app.example.com", "https://other.example.com");
    for (method, origin, status, allowed) in
        [("OPTIONS", app, 204, app), ("PUT", app, 200, app), ("OPTIONS", other, 403, "")]
    {
        let request = format!("{method} /users/1|Host: api.example.com|Origin: {origin}|{asks}");
        let answer = gateway.ask(&request).await;
        assert_eq!(
            (answer.status, &*answer.header("access-control-allow-origin")),
            (status, allowed)
        );
    }
    assert_eq!(backends[0].got("/users/1").len(), 1);
}

#[tokio::test]
async fn an_api_with_keys_and_quotas() {
    let backends = backends().await;
    backends[0].on("/v1/slow", Reply::never());
    backends[1].behave(|request| {
        match request.header("x-api-key").and_then(|key| key.split_once('-')) {
            Some((account, _)) => Reply::ok().header("X-Account", account),
            None => Reply::status(401),
        }
    });
    let gateway = Gateway::start(&recipe("An API with keys and quotas", &backends)).await;
    let (served, refused) = ("200 A", "429 429 Too Many Requests");
    gateway.assert_answers(&[("GET /v1/reports|X-Api-Key: ann-1", served); 5]).await;
    gateway
        .assert_answers(&[
            ("GET /v1/reports|X-Api-Key: ann-2", refused),
            ("GET /v1/users|X-Api-Key: ann-2", served),
            ("GET /v1/reports|X-Api-Key: bob-1", served),
        ])
        .await;
    assert_eq!(gateway.ask("GET /v1/users|X-Api-Key: guess").await.status, 401);

    let slow = || gateway.request(reqwest::Method::GET, "/v1/slow").header("x-api-key", "bob-1");
    let _streams = [(); 4].map(|()| tokio::spawn(slow().send()));
    eventually("all four are under way", async || backends[0].got("/v1/slow").len() == 4).await;
    let cases =
        [("GET /v1/reports|X-Api-Key: bob-2", refused), ("GET /v1/a|X-Api-Key: ann-1", served)];
    gateway.assert_answers(&cases).await;
}

#[tokio::test]
async fn maintenance() {
    let (mut backends, site) = (backends().await, Site::new());
    site.write("down.html", "back soon");
    let gateway = site.start(&recipe("Maintenance", &backends)).await;
    let staff = "GET /|Cookie: maintenance=off";
    gateway.assert_answers(&[("GET /a", "503 back soon"), (staff, "200 A")]).await;
    gateway.assert_answers(&[("GET /cart|Host: shop.example.com", "503 back soon")]).await;
    assert_eq!(gateway.ask("GET /").await.header("retry-after"), "600");
    backends[0].stop().await;
    gateway.assert_answers(&[(staff, "502 back soon")]).await;
}

#[tokio::test]
async fn riding_out_a_backend_outage() {
    let mut backends = backends().await;
    for backend in &backends {
        backend.always(Reply::ok().body("news"));
    }
    let gateway = Gateway::start(&recipe("Riding out a backend outage", &backends)).await;
    let private = "GET /account|Cookie: user=ann";
    gateway.assert_answers(&[("GET /", "200 news"), (private, "200 news")]).await;
    for backend in &mut backends {
        backend.stop().await;
    }
    eventually("the page has expired", async || {
        let answer = gateway.ask("GET /").await;
        assert_eq!(answer.summary(), "200 news");
        answer.header("cache-status").contains("stale-if-error")
    })
    .await;
    assert!(gateway.ask(private).await.status >= 502);

    backends[0].always(Reply::ok().body("back"));
    backends[0].restart().await;
    eventually("the page is renewed", async || gateway.ask("GET /").await.body == "back").await;
}
