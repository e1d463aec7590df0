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
    assert_eq!(gateway.shares(10).await, "A8 B2");
}
