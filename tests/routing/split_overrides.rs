//! Moving a `split` on a running gateway.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

const STATE_FILE: &str = "server: {state_file: state.json}";

fn config(shares: &str, [a, b]: &[Backend; 2], rest: &str) -> String {
    format!(
        "routes:
  - {{name: shop, split: {{{shares}}}}}
  - {{name: shop, path: /api, split: {{{shares}}}}}
  - {{name: plain, path: /plain, pool: app}}
  - {{path: /other, respond: {{status: 503}}}}
pools: {{stable: {{backends: [{a}]}}, app: {{backends: [{b}]}}}}
{rest}"
    )
}

pub async fn route(gateway: &Gateway, name: &str) -> Value {
    serde_json::from_str(&gateway.admin_get(&format!("/api/v1/routes/{name}")).await.1).unwrap()
}

async fn patch(gateway: &Gateway, name: &str, body: &str) -> (u16, Value) {
    let request = gateway.admin_request(Method::PATCH, &format!("/api/v1/routes/{name}"));
    let response = request.body(body.to_owned()).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

#[tokio::test]
async fn an_override_outlasts_a_reload_an_upgrade_and_a_restart() {
    let backends = backends().await;
    let listener = format!("listeners: [{{address: {}}}]\n{STATE_FILE}", unused_address());
    let file = config("stable: 9, app: 1", &backends, &listener);
    let mut gateway = Gateway::start(&file).await;
    let (code, output) = gateway.cli("split shop stable=1 app=3").await;
    assert_eq!(code, 0, "{output}");
    assert!(output.contains("3 (listed 1)"), "{output}");
    assert_eq!(gateway.shares(8).await, "A2 B6");
    gateway.assert_answers(&[("GET /api", "200 B")]).await;
    assert_eq!(gateway.metric(r#"route_split_ratio{route="shop",pool="app""#).await, Some(0.75));

    gateway.reload(&file.replace("{name: shop,", "{name: shop, compression: true,")).await;
    assert_eq!(gateway.shares(8).await, "A2 B6");
    std::fs::remove_file(gateway.site.path("state.json")).unwrap();
    gateway.upgrade().await;
    assert_eq!(gateway.shares(8).await, "A2 B6");
    let gateway = gateway.restart(&file).await;
    assert_eq!(gateway.shares(8).await, "A2 B6");

    assert_eq!(gateway.cli("split shop --reset").await.0, 0);
    assert_eq!(gateway.shares(10).await, "A9 B1");
    assert_eq!(gateway.restart(&file).await.shares(10).await, "A9 B1");
}

#[tokio::test]
async fn an_override_lapses_for_good_when_the_files_shares_change() {
    let backends = backends().await;
    let [first, second] =
        ["stable: 9, app: 1", "stable: 1, app: 1"].map(|own| config(own, &backends, STATE_FILE));
    let gateway = Gateway::start(&first).await;
    gateway.cli("split shop app=100").await;
    assert_eq!(gateway.try_reload(&format!("{second}\nmistake: 1")).await.0, 400);
    assert_eq!(gateway.shares(10).await, "B10");
    gateway.reload(&second).await;
    assert_eq!(gateway.shares(10).await, "A5 B5");
    gateway.until_logged("its override has lapsed").await;

    let gateway = gateway.restart(&first).await;
    assert_eq!(gateway.shares(10).await, "A9 B1");
    gateway.cli("split shop app=100").await;
    let gateway = gateway.restart(&second).await;
    assert_eq!(gateway.shares(10).await, "A5 B5");
    assert_eq!(gateway.restart(&first).await.shares(10).await, "A9 B1");
}

#[tokio::test]
async fn a_mistaken_move_is_refused_with_its_cause_and_changes_nothing() {
    let backends = backends().await;
    let gateway = Gateway::start(&config("stable: 1, app: 0", &backends, "")).await;
    gateway.patch(&backends[1], r#"{"drain": true}"#).await;
    for (name, body, status, cause) in [
        ("shop", r#"{"split": {"app": 25}}"#, 400, "pool stable has no share"),
        ("shop", r#"{"split": {"stable": 0, "app": 0}}"#, 400, "above 0"),
        ("shop", r#"{"split": {"stable": 1, "ap": 1}}"#, 400, "its pools are app, stable"),
        ("shop", r#"{"split": {"stable": -1, "app": 1}}"#, 400, "whole shares"),
        ("shop", r#"{"split": {"stable": 4294967295, "app": 9}}"#, 400, "0 to 1000000"),
        ("shop", r#"{"split": {"app": 100}}"#, 409, "would have a usable backend"),
        ("plain", r#"{"split": {"app": 1}}"#, 409, "has no `split`"),
        ("sop", r#"{"split": {"app": 100}}"#, 404, "routes with a split: shop"),
    ] {
        let (found, answer) = patch(&gateway, name, body).await;
        assert!(
            found == status && answer["error"].as_str().unwrap().contains(cause),
            "{body}: {answer}"
        );
    }
    assert_eq!(route(&gateway, "shop").await["split"]["is_overridden"], false);
    let (_, answer) = patch(&gateway, "shop", r#"{"split": {"stable": 1, "app": 1}}"#).await;
    assert_eq!(answer["warning"], "pool app has no usable backend");

    gateway.patch(&backends[1], r#"{"drain": false}"#).await;
    gateway.cli(&format!("backend drain stable {}", backends[0])).await;
    let (code, output) = gateway.cli("split shop --reset").await;
    assert!(code == 1 && output.contains("would have a usable backend"), "{output}");
}

#[tokio::test]
async fn a_reload_may_not_break_the_pool_that_an_override_has_moved_to() {
    let backends = backends().await;
    let file = config("stable: 1, app: 0", &backends, "").replace("pool: app", "pool: stable");
    let gateway = Gateway::start(&file).await;
    gateway.cli("split shop app=100").await;
    let dead = format!("[{}], health_check: {{}}", unused_address());
    let (status, error) =
        gateway.try_reload(&file.replace(&format!("[{}]", backends[1]), &dead)).await;
    assert!(status == 400 && error.contains("pool app would give it none"), "{error}");
}

#[tokio::test]
async fn the_command_moves_each_gateway_that_it_can_reach() {
    let backends = backends().await;
    let file = config("stable: 1, app: 0", &backends, "");
    let (one, other, gone) =
        (Gateway::start(&file).await, Gateway::start(&file).await, unused_address());
    let (code, output) =
        one.cli(&format!("split shop app=100 --admin {gone},{}", other.admin)).await;
    assert!(code == 1 && output.contains(&format!("{gone}: cannot reach")), "{output}");
    assert_eq!([one.shares(3).await, other.shares(3).await], ["B3"; 2]);
}

#[tokio::test]
async fn every_route_and_each_pool_of_a_split_has_its_own_figures() {
    let backends = backends().await;
    backends[1].on("/", Reply::status(500));
    let gateway = Gateway::start(&config("stable: 3, app: 1", &backends, "")).await;
    for path in ["/", "/", "/", "/", "/plain", "/other"] {
        gateway.get(path).await;
    }
    let error_shares = async || {
        let routes: Vec<Value> =
            serde_json::from_str(&gateway.admin_get("/api/v1/routes").await.1).unwrap();
        let pools = routes[0]["split"]["pools"].as_array().unwrap();
        let all = routes.iter().chain(pools);
        Value::from_iter(all.map(|own| json!([own["name"], own["traffic"]["error_share"]])))
    };
    let expected =
        json!([["shop", 0.25], ["plain", 0.0], [null, 1.0], ["app", 1.0], ["stable", 0.0]]);
    eventually("all are counted", async || error_shares().await == expected).await;
    let page: Value = serde_json::from_str(&gateway.admin_get("/page/data").await.1).unwrap();
    assert_eq!(page["overview"]["error_share"], 2.0 / 6.0);
    assert_eq!(route(&gateway, "shop").await["matches"], json!(["*/", "*/api"]));
}

#[tokio::test]
async fn a_route_whose_clients_all_give_up_comes_before_a_split() {
    let backends = backends().await;
    backends[1].on("/plain", Reply::never());
    let gateway = Gateway::start(&config("stable: 3, app: 1", &backends, "")).await;
    let gives_up =
        |_| gateway.request(Method::GET, "/plain").timeout(Duration::from_millis(300)).send();
    futures::future::join_all((0..6).map(gives_up)).await;
    let is_first = async || {
        let (_, table) = gateway.cli("status --routes").await;
        table
            .lines()
            .nth(1)
            .is_some_and(|row| row.starts_with("plain") && row.contains("100.0% abandoned"))
    };
    eventually("the route is the worst", is_first).await;
    assert!(!gateway.cli("status --routes shop stable").await.1.contains("plain"));
}
