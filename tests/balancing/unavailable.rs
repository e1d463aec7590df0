//! `unavailable_status`, and pools that are empty on purpose.

use crate::harness::*;

#[tokio::test]
async fn the_status_is_for_requests_that_get_no_attempt() {
    let ([a], dead) = (backends().await, unused_address());
    let gateway = Gateway::start(&format!(
        "routes: [{{pool: app}}, {{path: /dead, pool: dead}}]
pools: {{app: {{backends: [{a}], unavailable_status: 521}}, dead: {{backends: [{dead}], unavailable_status: 500}}}}"
    ))
    .await;
    assert_eq!([gateway.get("/").await.0, gateway.get("/dead").await.0], [200, 502]);
    gateway.patch(&a, r#"{"drain": true}"#).await;
    assert_eq!(gateway.get("/").await.0, 521);
    gateway.until_metric(r#"refusals_total{cause="no_backend"}"#, 1.0).await;
    let (_, why) = gateway.try_reload(&with_pool("unavailable_status: 200")).await;
    assert_contains(&why, "unavailable_status: expected a number from 500 to 599");
}

#[tokio::test]
async fn an_empty_pool_fails_its_share_and_nothing_else() {
    let [a] = backends().await;
    let gateway = Gateway::start(&format!(
        "{H2C}routes:
  - {{split: {{app: 3, none: 1}}, split_failover: false}}
  - {{path: /failover, split: {{app: 1, none: 1}}}}
  - {{path: /none, pool: none}}
pools: {{app: {{backends: [{a}]}}, none: {{unavailable_status: 500}}}}"
    ))
    .await;
    assert_eq!(gateway.admin_get("/readyz").await.0, 200);
    assert_contains(&gateway.admin_get("/api/v1/pools/none").await.1, "healthy");
    assert_eq!(gateway.metric(r#"pool_backends_up{pool="none"}"#).await, None);
    assert_eq!(gateway.metric(r#"pool_backends_up{pool="app"}"#).await, Some(1.0));
    let checked = gateway.site.output(&["check"]).await;
    assert_contains(&checked, "pool none: vnswrr, no backends, 500 when unavailable");

    let mut statuses = Vec::new();
    for _ in 0..4 {
        statuses.push(gateway.get("/").await.0);
        assert_eq!(gateway.get("/failover").await.0, 200);
    }
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 200, 500]);

    let call = http::Request::post("http://a.test/none").header("content-type", "application/grpc");
    let mut client = connect_http2(&gateway).await;
    let (response, _) = client.send_request(call.body(()).unwrap(), true).unwrap();
    assert_eq!(response.await.unwrap().headers()["grpc-status"], "14");
}

#[tokio::test]
async fn a_reload_may_empty_a_pool_on_purpose_and_fill_it_again() {
    let [a] = backends().await;
    let filled = with_pool(format!("backends: [{a}], health_check: {{}}"));
    let gateway = Gateway::start(&filled).await;
    assert_eq!(gateway.get("/").await.0, 200);
    gateway.reload(&with_pool("unavailable_status: 500, health_check: {}")).await;
    assert_eq!(gateway.get("/").await.0, 500);
    gateway.reload(&filled).await;
    assert_eq!(gateway.get("/").await.0, 200);
}
