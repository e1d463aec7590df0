//! The gateway as its clients meet it, in `/api/v1/gateway`, `evenkeel status` and the page's data.

use std::time::{Duration, SystemTime};

use reqwest::Method;
use serde_json::{Value, json};

use super::status_page::{column, data};
use crate::harness::*;

const DAY: Duration = Duration::from_secs(86_400);

async fn whole(gateway: &Gateway) -> Value {
    serde_json::from_str(&gateway.admin_get("/api/v1/gateway").await.1).unwrap()
}

/// The output of a command, with one space between the cells of its tables.
async fn printed(gateway: &Gateway, command: &str) -> String {
    let (code, output) = gateway.cli(command).await;
    assert_eq!(code, 0, "{output}");
    let cells = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
    output.lines().map(cells).collect()
}

async fn route_names(gateway: &Gateway, query: &str) -> Vec<Value> {
    column(&data(gateway, query).await["overview"]["routes"]["rows"], "name")
}

#[tokio::test]
async fn refusals_are_listed_by_cause_with_the_most_frequent_first() {
    let gateway = Gateway::start("routes: [{path: /a, deny: [127.0.0.0/8], respond: {}}]").await;
    assert_eq!(whole(&gateway).await["refusals"], json!([]));
    for path in ["/b", "/a", "/a"] {
        gateway.get(path).await;
    }
    let counts = async || column(&whole(&gateway).await["refusals"], "last_minute");
    eventually("they are counted", async || counts().await == [2, 1]).await;
    assert_contains(
        &printed(&gateway, "status").await,
        "address_denied 2 2 the client is in deny, or not in allow\nno_route 1 1 no route\n",
    );
}

#[tokio::test]
async fn a_refused_reload_is_warned_of_until_one_succeeds() {
    let gateway = Gateway::with_pool("backends: [127.0.0.1:1]").await;
    gateway.try_reload(&with_pool("backends: [127.0.0.1:1], slow_start: s3cret")).await;
    let status = printed(&gateway, "status").await;
    let warning = status.lines().next().unwrap().strip_prefix("warning: ").unwrap();
    assert_contains(warning, "reload was refused");
    assert_contains(warning, "pools.app.slow_start");
    assert!(!status.contains("s3cret"), "{status}");
    assert_eq!(data(&gateway, "pool=app").await["warnings"], json!([warning]));
    gateway.reload(&with_pool("backends: [127.0.0.1:1]")).await;
    assert_eq!(whole(&gateway).await["warnings"], json!([]));
}

#[tokio::test]
async fn listeners_have_their_real_addresses_and_the_worst_certificate_comes_first() {
    let (site, ca, now) = (Site::new(), Authority::new(), SystemTime::now());
    ca.issue_for(&site, "fine", &["fine.test"], now - DAY..now + 90 * DAY);
    ca.issue_for(&site, "soon", &["soon.test", "www.soon.test"], now - DAY..now + DAY);
    ca.issue_for(&site, "past", &["past.test"], now - 2 * DAY..now - DAY);
    let [fine, soon, past] =
        ["fine", "soon", "past"].map(|stem| format!("{{cert: {stem}.pem, key: {stem}.key}}"));
    let config = format!(
        "routes: [{{respond: {{}}}}]
listeners:
  - {{address: 127.0.0.1:0, name: public, h2c: true}}
  - {{address: 127.0.0.1:0, tls: {{certificates: [{fine}, {soon}, {past}]}}}}
  - {{address: 127.0.0.1:0, tls: {{certificates: [{fine}], client_ca: ca.pem}}}}"
    );
    let gateway = site.start(&config).await;
    gateway.reload(&config).await;
    let certificates = &whole(&gateway).await["certificates"];
    assert_eq!(column(certificates, "validity"), ["expired", "expiring", "valid"]);
    let status = printed(&gateway, "status").await;
    assert_contains(status.lines().next().unwrap(), "past.pem: the certificate expired at");
    assert_contains(&status, &format!("{} public h2c\n", gateway.address));
    assert_contains(&status, " - https, client certificate required\n");
    assert_contains(&status, "soon.test and 1 more expires soon 20");

    gateway.site.write("fine.pem", "half a file");
    let is_shown = async || printed(&gateway, "status").await.contains("changed and unusable");
    eventually("the broken file is shown", is_shown).await;
}

#[tokio::test]
async fn a_failing_order_is_shown_with_its_cause_and_the_next_try() {
    let [ca] = backends().await;
    ca.always(Reply::status(503).header("retry-after", "3600"));
    let gateway = Gateway::start(&format!(
        "acme: {{directory: '{ca}/dir', agree_to_terms: true}}
listeners: [{{address: 127.0.0.1:0, tls: {{acme: [shop.test]}}}}]\nroutes: [{{respond: {{}}}}]"
    ))
    .await;
    gateway.until_metric("acme_failing", 1.0).await;
    let certificate = &whole(&gateway).await["certificates"][0];
    assert_contains(certificate["error"].as_str().unwrap(), "503");
    let next = certificate["acme"]["next_order_at"].as_str().unwrap();
    let wait = chrono::DateTime::parse_from_rfc3339(next).unwrap().to_utc() - chrono::Utc::now();
    assert!((55..=60).contains(&wait.num_minutes()), "{next}");
    assert_contains(&printed(&gateway, "status").await, "shop.test none yet - ACME, FAILING; the");
}

#[tokio::test]
async fn among_10_000_routes_the_failing_one_is_first_and_any_other_can_be_found() {
    let [a] = backends().await;
    a.on("/r7777", Reply::status(500));
    let named = (0..5_000).map(|n| json!({"name": format!("n{}", 5_000 + n), "path": format!("/r{}", 5_000 + n), "pool": "app"}));
    let alike =
        (0..5_000).map(|n| json!({"name": "alike", "path": format!("/r{n}"), "pool": "app"}));
    let routes = Value::from_iter(named.chain(alike));
    let gateway =
        Gateway::start(&format!("routes: {routes}\npools: {{app: {{backends: [{a}]}}}}")).await;
    eventually("the failing route is first, and the busy one second", async || {
        for path in ["/r7777", "/r9000", "/r9000"] {
            gateway.get(path).await;
        }
        route_names(&gateway, "").await[..2] == ["n7777", "n9000"]
    })
    .await;
    assert_eq!(route_names(&gateway, "route_sort=errors&route_reverse=true").await[0], "n9000");
    assert_eq!(route_names(&gateway, "route_sort=name&route_page=1").await[0], "n5009");
    assert_eq!(route_names(&gateway, "route_page=999999999").await.len(), 1);
    assert_eq!(route_names(&gateway, "route_search=APP+/r4321").await, ["alike"]);
    let size = data(&gateway, "route_sort=name").await.to_string().len();
    assert!(size < 6_000, "{size} bytes");

    let status = printed(&gateway, "status").await;
    assert_contains(&status, "GOES TO\nn7777 ");
    assert_contains(&status, "and 4981 more routes");
    assert!(status.lines().count() < 40, "{status}");
    let found = printed(&gateway, "status --routes /r4321").await;
    assert_contains(&found, " and 4999 more 0.0 - - app\n");
    assert_eq!(found.trim().lines().count(), 2, "{found}");
    assert!(!printed(&gateway, "status app").await.contains("ROUTE"));
}

#[tokio::test]
async fn an_override_and_a_rollback_are_shown_wherever_the_route_is() {
    let [a, b] = backends().await;
    let gateway = Gateway::start(&format!(
        "routes:
  - {{name: blog, path: /blog, pool: stable}}
  - {{name: shop, split: {{stable: 9, canary: 1}}, rollback: {{to: stable}}}}
pools: {{stable: {{backends: [{a}]}}, canary: {{backends: [{b}]}}}}"
    ))
    .await;
    let moved = json!({"split": {"stable": 1, "canary": 1}});
    gateway.admin_request(Method::PATCH, "/api/v1/routes/shop").json(&moved).send().await.unwrap();
    let status = printed(&gateway, "status --routes").await;
    assert_contains(&status, "split (override)\n0.0 - - canary 50.0% (listed 10.0%)\n");
    for search in ["override", "canary"] {
        assert_eq!(route_names(&gateway, &format!("route_search={search}")).await, ["shop"]);
    }
    assert!(route_names(&gateway, "route_search=rollback").await.is_empty());

    b.always(Reply::status(500));
    let _load = Load::start(&gateway);
    let rollbacks = async || data(&gateway, "pool=stable").await["rollbacks"]["total"].take();
    eventually("the canary is rolled back", async || rollbacks().await == 1).await;
    let status = printed(&gateway, "status").await;
    assert!(status.starts_with("ROLLED BACK: pool canary of route shop, at 20"), "{status}");
    assert_contains(&status, "canary 0.0% (listed 10.0%), ROLLED BACK\n");
    assert_eq!(route_names(&gateway, "route_search=rollback").await, ["shop"]);
}
