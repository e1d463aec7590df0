//! The page's overview: routes, splits, refusals, listeners and certificates.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::chromium::{ENTER, TAB};
use super::{confirm, control, open_at};
use crate::harness::*;

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_split_is_moved_and_reset_and_its_rollback_is_at_the_top_of_every_page() {
    let [a, b] = backends().await;
    let gateway = Gateway::start(&format!(
        "routes:
  - {{name: shop, split: {{stable: 3, canary: 1}}, rollback: {{to: stable}}}}
  - {{path: /blog, split: {{stable: 1, canary: 1}}}}
pools: {{stable: {{backends: [{a}]}}, canary: {{backends: [{b}]}}}}"
    ))
    .await;
    let page = open_at(&gateway, "").await;
    assert_eq!(page.texts(".split-pool .portion").await, ["25%", "75%", "50%", "50%"]);
    assert_eq!(page.texts(".split button").await, ["Move split"], "an unnamed route has none");

    page.click(&control("Move split", "shop")).await;
    page.press(&format!("0{TAB}0{ENTER}")).await;
    page.until("#change-error", "not all 0").await;
    page.press("1").await;
    page.until("#change-fields small", "25% → 0%").await;
    confirm(&page).await;
    page.until("#routes .badge", "override").await;
    page.until(".split-pool .listed", "file: 25%").await;
    assert_eq!(gateway.shares(8).await, "A8");
    page.click(&control("Reset split", "shop")).await;
    page.until("dialog", "canary 25%, stable 75%").await;
    confirm(&page).await;
    assert_eq!(gateway.shares(8).await, "A6 B2");

    page.click(&control("Move split", "shop")).await;
    b.always(Reply::status(500));
    let load = Load::start(&gateway);
    page.until("#change-warning", "This ends the rollback of canary").await;
    page.click("#change-cancel").await;
    page.until("#alerts", "Route shop: canary was rolled back at").await;
    page.until("#routes .badge", "rolled back").await;
    page.until(".split-pool .errors", "%").await;
    page.screenshot("rollback").await;
    drop(load);

    page.click(".split-pool [href='#pool=stable']").await;
    page.until("#pool-name", "stable").await;
    assert!(page.texts(".overview").await.is_empty());
    let routes: Value = serde_json::from_str(&gateway.admin_get("/api/v1/routes").await.1).unwrap();
    let reason = routes[0]["split"]["pools"][0]["rolled_back"]["reason"].as_str().unwrap();
    page.until("#alerts", &reason[1..]).await;
    page.click("#alerts a").await;
    page.click(&control("Reset split", "shop")).await;
    confirm(&page).await;
    page.until(".split-pool .portion", "25%").await;
    assert!(!page.texts("#alerts").await.concat().contains("rolled back"));
    page.assert_console_is_clean().await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn failing_acme_and_discovery_and_refusals_show_with_their_causes() {
    let ([a, ca], site, now) = (backends().await, Site::new(), SystemTime::now());
    let hour = Duration::from_secs(3_600);
    Authority::new().issue_for(&site, "old", &["old.test"], now - hour..now + 73 * hour);
    ca.always(Reply::status(503));
    site.write("app.yaml", list([&a]));
    let gateway = site
        .start(&format!(
            "acme: {{directory: '{ca}/dir', agree_to_terms: true}}
listeners:
  - {{address: 127.0.0.1:0, name: plain}}
  - {{address: 127.0.0.1:0, tls: {{acme: [shop.test], certificates: [{{cert: old.pem, key: old.key}}]}}}}
routes: [{{regex: '^/<b>app', pool: app}}]
pools: {{app: {{discovery: [{{type: file, path: app.yaml}}]}}}}"
        ))
        .await;
    let page = open_at(&gateway, "").await;
    page.until("#notices", "Cannot get a certificate for shop.test").await;
    page.until("#certificates > li", "ACME is failing; the next try is at").await;
    page.until("#certificates > li", "503").await;
    assert_eq!(page.texts("#certificates .value").await, ["none yet", "3 days left"]);
    page.until("#listeners > li", &gateway.address.to_string()).await;
    assert_eq!(page.texts("#listeners .value").await, ["HTTP", "HTTPS"]);
    page.until("#routes .name", "^/<b>app").await;

    gateway.get("/elsewhere").await;
    page.until("#refusals > li", "no_route").await;
    page.until("#total-refused", "1").await;

    gateway.site.write("app.yaml", "[");
    page.until("#alerts", "Pool app is degraded").await;
    page.until("#alerts", "app.yaml").await;
    page.until("#all-changes > li", "app: Discovery failed").await;
    page.emulate(1280, 1000, "dark").await;
    page.screenshot("failing-inputs").await;
    gateway.site.write("app.yaml", list([&a]));
    page.until("#total-pools", "1 of 1").await;
    assert!(page.texts("#alerts").await.is_empty());
    page.assert_console_is_clean().await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn on_a_slow_link_each_press_of_next_counts_and_any_of_10_000_routes_can_be_found() {
    let route = |n| json!({"name": format!("r{n}"), "path": format!("/{n}"), "respond": {}});
    let gateway =
        Gateway::start(&format!("routes: {}", Value::from_iter((0..10_000).map(route)))).await;
    let page = open_at(&gateway, "").await;
    page.until("#routes .range", "1–10 of 10,000").await;
    page.delay_answers(1_000).await;
    for _ in 0..5 {
        page.click("#routes .next").await;
    }
    page.until("#routes .range", "51–60 of 10,000").await;
    page.delay_answers(0).await;
    page.press("/r8765").await;
    page.until("#routes .range", "1–1 of 1").await;
    page.until("#routes .name", "r8765").await;
    page.assert_console_is_clean().await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn on_a_phone_a_tapped_pool_comes_into_view_and_controls_fit_a_finger() {
    let [a] = backends().await;
    let pools: String = (10..22).map(|n| format!("\n  p{n}: {{backends: [{a}]}}")).collect();
    let routes = "routes: [{name: shop, split: {p10: 1, p11: 1}}, {path: /a, pool: p12}]";
    let gateway = Gateway::start(&format!("{routes}\npools:{pools}")).await;
    let page = open_at(&gateway, "").await;
    page.emulate(360, 640, "light").await;
    let small_controls = "[...document.querySelectorAll('button, a[href], input')]
        .map(control => control.type == 'checkbox' ? control.closest('label') : control)
        .filter(control => control.checkVisibility())
        .filter(control => Math.min(control.offsetWidth, control.offsetHeight) < 44)
        .map(control => control.outerHTML)";
    let overflow = "(root => root.scrollWidth - root.clientWidth)(document.documentElement)";
    assert_eq!(page.evaluate(small_controls).await, json!([]));
    assert_eq!(page.evaluate(overflow).await, 0);
    page.screenshot("phone-overview").await;

    page.click(".pool-card[href='#pool=p21']").await;
    page.until("#pool-name", "p21").await;
    let top = page.evaluate("document.querySelector('#pool-name').getBoundingClientRect().top");
    assert!((46.0..200.0).contains(&top.await.as_f64().unwrap()));
    page.click(&control("Weight", &a)).await;
    assert_eq!(page.evaluate(small_controls).await, json!([]));
    page.click("#change-cancel").await;
    page.click("#to-overview").await;
    page.until("#routes .name", "shop").await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn the_cache_has_a_tile_once_a_route_uses_it() {
    let [a] = backends().await;
    let plain = with_pool(format!("backends: [{a}]"));
    let gateway = Gateway::start(&plain).await;
    let page = open_at(&gateway, "").await;
    page.until("#total-pools", "1 of 1").await;
    assert!(page.texts("#cache").await.is_empty());
    gateway.reload(&plain.replace("{pool: app}", "{pool: app, cache: {ttl: 1m}}")).await;
    gateway.order(4).await;
    page.until("#cache", "75.0% 1 stored, 0% full").await;
}
