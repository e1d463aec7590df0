//! A `split` one of whose pools cannot serve.

use crate::harness::*;

fn split(route: &str, [a, b, c]: &[Backend; 3], canary: &str) -> String {
    format!(
        "routes: [{{split: {{stable: 4, app: 1, idle: 0}}, {route}}}]
pools: {{stable: {{backends: [{a}]}}, app: {{backends: [{b}], {canary}}}, idle: {{backends: [{c}]}}}}"
    )
}

#[tokio::test]
async fn a_drained_or_unhealthy_pool_is_passed_over_until_it_is_back() {
    let backends = backends().await;
    let (canary, check) = (&backends[1], "health_check: {path: /health, interval: 100ms}");
    let gateway = Gateway::start(&split("", &backends, check)).await;
    assert_eq!(gateway.shares(10).await, "A8 B2");
    gateway.patch(canary, r#"{"drain": true}"#).await;
    assert_eq!(gateway.shares(10).await, "A10");
    gateway.patch(canary, r#"{"drain": false}"#).await;
    eventually("the canary serves", async || gateway.shares(10).await == "A8 B2").await;

    canary.on("/health", Reply::status(500));
    eventually("the canary is passed over", async || gateway.shares(10).await == "A10").await;

    gateway.reload(&split("split_failover: false", &backends, check)).await;
    let mut refused = 0;
    for _ in 0..10 {
        refused += usize::from(gateway.get("/").await.0 == 503);
    }
    assert_eq!(refused, 2);
}

#[tokio::test]
async fn no_request_fails_while_nothing_has_found_a_pool_dead() {
    let [a, c] = backends().await;
    for dead in [1, 8] {
        let dead: Vec<_> = (0..dead).map(|_| unused_address()).collect();
        let gateway = Gateway::start(&format!(
            "routes: [{{split: {{stable: 1, canary: 1, idle: 0}}}}]
pools: {{stable: {{backends: [{a}]}}, canary: {{backends: {dead:?}}}, idle: {{backends: [{c}]}}}}"
        ))
        .await;
        for _ in 0..10 {
            let post = gateway.request(reqwest::Method::POST, "/").body("data");
            assert_eq!(post.send().await.unwrap().text().await.unwrap(), "A");
        }
        let counted = async || gateway.metric(r#"requests_total{pool="stable""#).await;
        eventually("all count for the pool that served", async || counted().await == Some(10.0))
            .await;
    }
    assert!(a.got("/").iter().all(|request| request.body == b"data"));
}
