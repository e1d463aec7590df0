//! What the admin API says of a pool whose backends fail: its health, and the backend and cause at the top.

use serde_json::Value;

use crate::harness::*;

async fn pool(gateway: &Gateway) -> Value {
    serde_json::from_str(&gateway.admin_get("/api/v1/pools/app").await.1).unwrap()
}

/// Sends requests until the pool's first warning names `backend`, and returns that warning.
async fn until_blamed(gateway: &Gateway, backend: &Backend) -> String {
    let mut warning = String::new();
    eventually("the backend is blamed", async || {
        for _ in 0..6 {
            gateway.get("/").await;
        }
        warning = pool(gateway).await["warnings"][0].to_string();
        warning.contains(&backend.to_string())
    })
    .await;
    warning
}

#[tokio::test]
async fn a_backend_that_hangs_up_is_not_taken_for_impatient_clients() {
    let [flaky] = backends().await;
    flaky.behave(
        |request| if request.earlier_on_connection == 0 { Reply::ok() } else { Reply::hang_up() },
    );
    let gateway = Gateway::start(&with_pool_on_one_thread(format!("backends: [{flaky}]"))).await;
    assert_contains(&until_blamed(&gateway, &flaky).await, "the connection closed early");
}

#[tokio::test]
async fn nor_is_one_that_exceeds_the_total_timeout() {
    let [slow] = backends().await;
    slow.always(Reply::never());
    let gateway =
        Gateway::with_pool(format!("backends: [{slow}], timeouts: {{total: 20ms}}")).await;
    assert_contains(&until_blamed(&gateway, &slow).await, "did not answer within timeouts.total");
}

#[tokio::test]
async fn a_pool_stays_degraded_until_its_dead_backend_has_answered() {
    let mut all: [Backend; 3] = backends().await;
    all[1].stop().await;
    let passive = "passive_health: {max_fails: 1, fail_timeout: 100ms}";
    let gateway = Gateway::with_pool(format!("backends: {}, {passive}", list(&all))).await;
    gateway.order(3).await;
    eventually("the ejection has run out", async || {
        gateway.backend(&all[1]).await["reason"] == "being tried again after an ejection"
    })
    .await;
    let waiting = pool(&gateway).await;
    assert_eq!(waiting["health"], "degraded");
    let expected =
        format!("backend {} has not answered since it failed: could not connect", all[1]);
    assert_eq!(waiting["warnings"][0], expected);

    all[1].restart().await;
    eventually("the pool is healthy", async || {
        gateway.order(30).await.contains('B') && pool(&gateway).await["health"] == "healthy"
    })
    .await;
}

#[tokio::test]
async fn draining_the_last_usable_backend_gives_a_warning() {
    let [a, b] = backends().await;
    let gateway =
        Gateway::with_pool(format!("backends: [{a}, {{address: {b}, backup: true}}]")).await;
    assert!(!gateway.patch(&a, r#"{"drain": true}"#).await.1.contains("warning"));
    let (code, output) = gateway.cli(&format!("backend drain app {b}")).await;
    assert_eq!(code, 0);
    assert_contains(&output, "pool app now has no usable backend");
}
