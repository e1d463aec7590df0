//! The status page's files and data. `interop/browser.rs` tries the page itself.

use std::fmt::Display;

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

pub async fn data(gateway: &Gateway, query: &str) -> Value {
    let (status, body) = gateway.admin_get(&format!("/page/data?{query}")).await;
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

pub fn column(rows: &Value, field: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

async fn listed(gateway: &Gateway, query: &str) -> Vec<Value> {
    let pool = if query.contains("pool=") { "" } else { "pool=app&" };
    column(&data(gateway, &format!("{pool}{query}")).await["pool"]["rows"], "address")
}

fn addresses(backends: &[&dyn Display]) -> Vec<Value> {
    backends.iter().map(|backend| backend.to_string().into()).collect()
}

/// The first example of the newest line of that kind.
async fn until_change(gateway: &Gateway, kind: &str) -> Value {
    let mut example = Value::Null;
    eventually(&format!("{kind} is among the changes"), async || {
        let data = data(gateway, "").await;
        let line = data["changes"].as_array().unwrap().iter().find(|line| line["change"] == kind);
        example = line.map(|line| line["examples"][0].clone()).unwrap_or_default();
        line.is_some()
    })
    .await;
    example
}

#[tokio::test]
async fn every_file_that_the_page_names_is_in_the_binary() {
    let gateway = Gateway::with_pool("backends: [127.0.0.1:1]").await;
    let (mut paths, mut fetched) = (vec!["/".to_owned()], 0);
    while let Some(path) = paths.get(fetched).cloned() {
        fetched += 1;
        let response = gateway.admin_request(Method::GET, &path).send().await.unwrap();
        assert_eq!(response.status(), 200, "{path}");
        let policy = response.headers()["content-security-policy"].to_str().unwrap();
        assert_contains(policy, "default-src 'none'");
        let text = response.text().await.unwrap();
        let code = text.lines().filter(|line| !line.contains("@import"));
        for quoted in code.flat_map(|line| line.split('"')) {
            let name = quoted.strip_prefix("./").or(quoted.strip_prefix("page/"));
            let file = name.filter(|name| name.contains('.')).map(|name| format!("/page/{name}"));
            paths.extend(file.filter(|file| !paths.contains(file)));
        }
    }
    assert!(paths.contains(&"/page/token.js".to_owned()), "{paths:?}");
}

#[tokio::test]
async fn the_worst_pool_and_the_worst_backends_come_first() {
    let [fine, drained, hot, sick] = backends().await;
    hot.always(Reply::ok().cpu(0.95));
    sick.on("/healthz", Reply::status(500));
    let gateway = Gateway::start(&format!(
        "routes: [{{pool: app}}]
pools:
  a-calm-one: {{backends: [{fine}]}}
  app:
    algorithm: ralb
    backends: [{fine}, {drained}, {hot}, {sick}]
    health_check: {{path: /healthz, timeout: 20s, interval: 20s}}"
    ))
    .await;
    gateway.patch(&drained, r#"{"drain": true}"#).await;
    gateway.order(20).await;
    gateway.until_cpu(&hot, 0.95).await;

    let all = data(&gateway, "").await;
    assert_eq!(column(&all["pools"]["cards"], "health"), ["degraded", "healthy"]);
    assert_eq!(all["pools"]["worst"]["algorithm"], "ralb");
    assert_eq!(listed(&gateway, "").await, addresses(&[&sick, &hot, &drained, &fine]));
    assert_eq!(listed(&gateway, "search=UP").await, addresses(&[&hot, &fine]));
    assert_eq!(listed(&gateway, "search=override").await, addresses(&[&drained]));
    assert_eq!(listed(&gateway, "search=check+failed").await, addresses(&[&sick]));
    assert_eq!(listed(&gateway, "sort=cpu&reverse=true").await[0], hot.to_string());

    let calm = data(&gateway, "pool=a-calm-one&pool_search=CALM").await;
    assert_eq!(calm["pool"]["summary"]["health"], "healthy");
    assert_eq!(column(&calm["pools"]["cards"], "name"), ["a-calm-one"]);
    assert_eq!(data(&gateway, "pool=gone").await["pool"], Value::Null);
}

#[tokio::test]
async fn shares_are_set_against_the_weights_of_the_backends_that_serve() {
    let [a, b, spare] = backends().await;
    let gateway = Gateway::with_pool(format!(
        "backends: [{{address: {a}, weight: 3}}, {b}, {{address: {spare}, backup: true}}]"
    ))
    .await;
    let shares =
        async |field| column(&data(&gateway, "pool=app&sort=address").await["pool"]["rows"], field);
    assert_eq!(shares("intended_share").await, [0.75, 0.25, 0.0]);
    assert_eq!(shares("share").await, vec![Value::Null; 3]);
    eventually("the actual shares are the intended ones", async || {
        gateway.order(4).await;
        shares("share").await[0].as_f64().is_some_and(|share| (share - 0.75).abs() < 0.05)
    })
    .await;
    gateway.patch(&a, r#"{"drain": true}"#).await;
    gateway.patch(&b, r#"{"weight": 0}"#).await;
    assert_eq!(shares("intended_share").await, [0.0, 0.0, 1.0]);
}

#[tokio::test]
async fn a_large_pool_comes_a_page_at_a_time() {
    let address = |n: usize| format!("127.1.{}.{}:1", n / 250, 1 + n % 250);
    let weight = |n: usize| 1 + n * 7 % 1009;
    let listing: Vec<_> =
        (0..1020).map(|n| json!({"address": address(n), "weight": weight(n)})).collect();
    let gateway = Gateway::with_pool(format!("backends: {}", Value::from(listing))).await;

    let mut expected: Vec<_> = (0..1020).collect();
    expected.sort_by_key(|&n| std::cmp::Reverse(weight(n)));
    let expected: Vec<_> = expected.into_iter().map(address).collect();
    for (page, rows) in expected.chunks(50).enumerate() {
        assert_eq!(listed(&gateway, &format!("sort=weight&page={page}")).await, rows);
    }
    let beyond = format!("sort=weight&page={}", usize::MAX);
    assert_eq!(listed(&gateway, &beyond).await, expected[1000..]);

    let found =
        data(&gateway, "pool=app&search=nothing&watch=127.1.3.9:1%0Anonsense%0A127.0.0.1:1").await;
    assert_eq!(found["pool"]["matches"], 0);
    assert_eq!(column(&found["pool"]["watched"], "address"), ["127.1.3.9:1"]);
}

#[tokio::test]
async fn changes_are_recorded_with_their_causes() {
    let [a, b, c] = backends().await;
    let site = Site::new();
    site.write("app.yaml", list([&a, &b]));
    let pool = "discovery: [{type: file, path: app.yaml}], \
                health_check: {path: /healthz, interval: 50ms, timeout: 20s, fall: 1, rise: 1}";
    let gateway = site.start(&with_pool(format!("algorithm: swrr, {pool}"))).await;
    assert_eq!(column(&data(&gateway, "").await["changes"], "change"), ["joined", "started"]);

    a.on("/healthz", Reply::status(503));
    let unhealthy = until_change(&gateway, "unhealthy").await;
    assert_eq!(unhealthy["backend"], a.to_string());
    assert_contains(unhealthy["detail"].as_str().unwrap(), "503");
    a.always(Reply::ok());
    assert_eq!(until_change(&gateway, "up").await["backend"], a.to_string());

    gateway.patch(&b, r#"{"weight": 4}"#).await;
    assert_eq!(until_change(&gateway, "weight").await["detail"], "1 to 4, by the operator");
    gateway.patch(&b, r#"{"weight": 65535}"#).await;
    gateway.cli(&format!("backend reset app {b}")).await;
    assert_eq!(
        until_change(&gateway, "weight").await["detail"],
        "1 to 4, by the operator; 4 to 65535, by the operator; 65535 to 1, by the operator's reset"
    );
    gateway.site.write("app.yaml", "[");
    until_change(&gateway, "source_failed").await;
    gateway.site.write("app.yaml", list([&b, &c]));
    until_change(&gateway, "source_recovered").await;
    assert_eq!(until_change(&gateway, "left").await["backend"], a.to_string());

    gateway.reload(&with_pool(format!("algorithm: random, {pool}"))).await;
    assert_eq!(until_change(&gateway, "algorithm").await["detail"], "swrr to random");
    assert_contains(&gateway.try_reload("s3cret: 1").await.1, "s3cret");
    until_change(&gateway, "reload_refused").await;
    assert!(!data(&gateway, "").await.to_string().contains("s3cret"));
}

#[tokio::test]
async fn a_bad_question_is_refused_with_its_cause() {
    let gateway = Gateway::with_pool("backends: [127.0.0.1:1]").await;
    for (query, cause) in [
        ("sort=luck".to_owned(), "sort"),
        ("route_sort=luck".to_owned(), "route_sort"),
        (format!("route_search={}", "a".repeat(201)), "at most 200 characters"),
        ("page=-1".to_owned(), "page"),
        (format!("search={}", "a".repeat(201)), "at most 200 characters"),
        (format!("watch={}", "a%0A".repeat(10)), "at most 9 backends"),
    ] {
        let (status, body) = gateway.admin_get(&format!("/page/data?{query}")).await;
        assert_eq!(status, 400);
        assert_contains(&body, cause);
    }
}

#[tokio::test]
async fn outside_the_demo_the_page_cannot_swap_the_algorithm() {
    let gateway = Gateway::with_pool("backends: [127.0.0.1:1]").await;
    assert_eq!(data(&gateway, "").await["algorithms"], json!([]));
    let swap = gateway.admin_request(Method::PUT, "/page/algorithm").json("swrr");
    assert_eq!(swap.send().await.unwrap().status(), 403);
}

#[tokio::test]
async fn a_pool_is_judged_by_what_its_clients_get() {
    let ([fine, broken], dead) = (backends().await, unused_address());
    broken.on("/half", Reply::status(500));
    let gateway = Gateway::start(&format!(
        "routes: [{{path: /half, pool: half}}, {{path: /whole, pool: whole}}]
pools:
  calm: {{backends: [{fine}]}}
  half: {{backends: [{fine}, {broken}], health_check: {{}}}}
  whole: {{backends: [{dead}]}}"
    ))
    .await;
    eventually("both are failing", async || {
        for path in ["/half", "/half", "/whole"] {
            gateway.get(path).await;
        }
        let pools = &data(&gateway, "").await["pools"]["cards"];
        column(pools, "name") == ["whole", "half", "calm"]
            && column(pools, "health") == ["failing", "failing", "healthy"]
            && listed(&gateway, "pool=half&search=failing+localhost").await == addresses(&[&broken])
    })
    .await;
    assert_eq!(listed(&gateway, "pool=half").await, addresses(&[&broken, &fine]));
    let (_, status) = gateway.cli("status").await;
    assert_contains(status.lines().next().unwrap(), "FAILING");
    assert_contains(
        &status,
        &format!("100% of requests failed; the worst is {dead}: could not connect"),
    );
    assert_contains(&status, &format!("the worst is {broken}: answered 500"));
}

#[tokio::test]
async fn a_lapsed_ejection_is_a_trial_and_an_upgrade_dates_nothing_anew() {
    let ([a, b], dead) = (backends().await, unused_address());
    let pool = format!(
        "backends: [{a}, {b}, {dead}], passive_health: {{max_fails: 1, fail_timeout: 200ms}}"
    );
    let mut gateway =
        Gateway::start(&crate::lifecycle::upgrade::on_fixed_ports(&with_pool(pool))).await;
    gateway.order(3).await;
    assert_eq!(
        until_change(&gateway, "tried_again").await["detail"],
        "being tried again after an ejection"
    );
    gateway.patch(&b, r#"{"drain": true}"#).await;
    gateway.upgrade().await;
    assert_eq!(column(&data(&gateway, "").await["changes"], "change"), ["started"]);
}
