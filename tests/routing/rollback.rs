//! A split's `rollback`.

use std::time::Duration;

use super::split_overrides::route;
use crate::harness::*;

const ROLLED_BACK: &str = r#"route_rolled_back{route="shop",pool="canary""#;

fn config(route: &str, pool: &str, [a, b]: &[Backend; 2]) -> String {
    format!(
        "server: {{state_file: state.json, trusted_proxies: [127.0.0.0/8]}}
routes: [{{name: shop, {route}}}]
pools: {{stable: {{backends: [{a}], {pool}}}, canary: {{backends: [{b}], {pool}}}}}"
    )
}

fn fail_a_third(backend: &Backend) {
    let mut count = 0;
    backend.behave(move |_| {
        count += 1;
        Reply::status(if count % 3 == 0 { 500 } else { 200 })
    });
}

async fn reason(gateway: &Gateway) -> Option<String> {
    let route = route(gateway, "shop").await;
    Some(route["split"]["pools"][0]["rolled_back"]["reason"].as_str()?.to_owned())
}

/// Sends requests until the canary is rolled back, and returns the reason.
async fn until_rolled_back(gateway: &Gateway, request: impl Fn(usize) -> String) -> String {
    for batch in 0..200 {
        futures::future::join_all(
            (0..20).map(async |n| gateway.ask(&request(batch * 20 + n)).await),
        )
        .await;
        if let Some(reason) = reason(gateway).await {
            return reason;
        }
    }
    panic!("the canary is still in");
}

#[tokio::test]
async fn a_canary_is_rolled_back_though_the_cache_hides_its_failures() {
    let backends = backends().await;
    let route = "split: {stable: 50, canary: 50}, rollback: {to: stable}, cache: {ttl: 0s, stale_if_error: 1h}";
    let gateway = Gateway::start(&config(route, "", &backends)).await;
    fail_a_third(&backends[1]);
    until_rolled_back(&gateway, |_| "GET /".into()).await;
    assert!(gateway.metric(r#"cache_requests_total{result="stale"}"#).await > Some(0.0));
}

#[tokio::test]
async fn a_failing_canary_is_out_within_100_of_its_requests_and_stays_out_until_a_reset() {
    let backends = backends().await;
    let file =
        config("split: {stable: 95, canary: 5}, rollback: {to: stable}", "sticky: {}", &backends);
    let gateway = Gateway::start(&file).await;
    assert_eq!(gateway.metric(ROLLED_BACK).await, Some(0.0));
    let mut cookies = std::collections::BTreeMap::new();
    for _ in 0..20 {
        let answer = gateway.ask("GET /warm").await;
        cookies.insert(answer.body.clone(), answer.header("set-cookie"));
    }
    let on_canary = format!("GET /warm|Cookie: {}", cookies["B"].split(';').next().unwrap());
    gateway.assert_answers(&[(&on_canary, "200 B")]).await;

    fail_a_third(&backends[1]);
    let reason = until_rolled_back(&gateway, |_| "GET /".into()).await;
    assert!(
        reason.starts_with("canary failed 1") && reason.contains("and stable 0 of"),
        "{reason}"
    );
    assert!(backends[1].got("/").len() <= 100);
    gateway.assert_answers(&[(&on_canary, "200 A")]).await;
    gateway.until_logged(&format!("rolled back: {reason}")).await;
    assert_eq!(gateway.metric(ROLLED_BACK).await, Some(1.0));
    let value = gateway
        .metric(r#"route_rollback_value{route="shop",pool="canary",measure="error_ratio""#)
        .await;
    assert!((0.28..0.39).contains(&value.unwrap()), "{value:?}");
    assert!(gateway.cli("split shop").await.1.contains(&reason));

    backends[1].always(Reply::ok());
    gateway.reload(&file).await;
    let is_saved = || {
        std::fs::read_to_string(gateway.site.path("state.json"))
            .is_ok_and(|text| text.contains("finding"))
    };
    eventually("the rollback is saved", async || is_saved()).await;
    let gateway = gateway.restart(&file).await;
    assert_eq!(gateway.shares(40).await, "A40");
    assert_eq!(self::reason(&gateway).await, Some(reason));
    assert_contains(&gateway.cli("split shop --reset").await.1, "canary had been rolled back");
    assert_eq!(gateway.shares(40).await, "A38 B2");
    assert_eq!(gateway.metric(ROLLED_BACK).await, Some(0.0));
}

#[tokio::test]
async fn a_slow_canary_is_rolled_back_only_with_max_latency_ratio() {
    let backends = backends().await;
    backends[1].always(Reply::ok().after(Duration::from_millis(300)));
    let file = config("split: {stable: 4, canary: 1}, rollback: {to: stable}", "", &backends);
    let gateway = Gateway::start(&file).await;
    for _ in 0..3 {
        futures::future::join_all((0..100).map(|_| gateway.get("/"))).await;
    }
    assert_eq!(reason(&gateway).await, None);
    gateway.reload(&file.replace("to: stable", "to: stable, max_latency_ratio: 2")).await;
    let reason = until_rolled_back(&gateway, |_| "GET /".into()).await;
    assert!(reason.starts_with("canary had a "), "{reason}");
}

#[tokio::test]
async fn a_shared_outage_and_a_client_that_aims_at_the_canary_roll_nothing_back() {
    let backends = backends().await;
    backends.iter().for_each(|backend| backend.on("/bad", Reply::status(500)));
    let file =
        config("split: {stable: 4, canary: 1}, rollback: {to: stable}", "sticky: {}", &backends);
    let gateway = Gateway::start(&file).await;
    let mut cookie = String::new();
    // The third turn of every five is the canary's.
    for turn in 0..500 {
        let answer = gateway.ask(if turn % 5 == 2 { "GET /bad" } else { "GET /" }).await;
        if turn == 2 {
            assert_eq!(answer.body, "B");
            cookie = answer.header("set-cookie").split(';').next().unwrap().to_owned();
        }
    }
    for _ in 0..100 {
        gateway.assert_answers(&[(&format!("GET /bad|Cookie: {cookie}"), "500 B")]).await;
        gateway.get("/").await;
    }
    for _ in 0..200 {
        gateway.get("/bad").await;
    }
    assert_eq!(reason(&gateway).await, None);
}

#[tokio::test]
async fn a_canary_that_fails_only_its_sticky_clients_is_rolled_back() {
    let backends = backends().await;
    backends[1].on("/cart", Reply::status(500));
    let file =
        config("split: {stable: 1, canary: 1}, rollback: {to: stable}", "sticky: {}", &backends);
    let gateway = Gateway::start(&file).await;
    let cookies = [gateway.ask("GET /").await, gateway.ask("GET /").await]
        .map(|own| own.header("set-cookie"));
    let request = |n: usize| {
        let cookie = cookies[n % 2].split(';').next().unwrap();
        format!("GET /cart|Cookie: {cookie}|X-Forwarded-For: 192.0.2.{}", n % 60)
    };
    let reason = until_rolled_back(&gateway, request).await;
    assert!(reason.contains("sticky clients (100.0%)"), "{reason}");
}

#[tokio::test]
async fn a_canary_that_hangs_for_longer_than_its_clients_wait_is_rolled_back() {
    let backends = backends().await;
    backends[1].always(Reply::never());
    let file = config("split: {stable: 4, canary: 1}, rollback: {to: stable}", "", &backends);
    let gateway = Gateway::start(&file).await;
    let impatient =
        |_| gateway.request(reqwest::Method::GET, "/").timeout(Duration::from_millis(600)).send();
    eventually("the canary is out", async || {
        futures::future::join_all((0..60).map(impatient)).await;
        reason(&gateway).await.is_some()
    })
    .await;
}
