//! What dashboards and scripts are written against.

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn a_backends_series_follow_its_traffic_and_go_with_it() {
    let [a, b] = backends().await;
    let gateway = Gateway::with_pool(format!("backends: [{{address: {a}, weight: 3}}, {b}]")).await;
    gateway.order(40).await;
    let of_a = async |name| {
        gateway.metric(&format!(r#"backend_{name}{{pool="app",backend="{a}"}}"#)).await
    };
    eventually("all is counted", async || gateway.metric("requests_in_flight").await == Some(0.0))
        .await;
    for (name, expected) in [
        ("requests_total", Some(30.0)),
        ("failures_total", Some(0.0)),
        ("up", Some(1.0)),
        ("in_flight", Some(0.0)),
        ("weight", Some(3.0)),
        ("effective_weight", Some(3.0)),
        ("response_seconds_count", Some(30.0)),
        ("cpu_utilization", None),
    ] {
        assert_eq!(of_a(name).await, expected, "{name}");
    }
    eventually("QPS shows", async || of_a("qps").await > Some(0.0)).await;
    assert_eq!(gateway.metric(r#"requests_total{pool="app",code="200"}"#).await, Some(40.0));
    assert_eq!(
        gateway.metric(r#"request_duration_seconds_bucket{pool="app",le="60"}"#).await,
        Some(40.0)
    );

    gateway.reload(&with_pool(format!("backends: [{b}]"))).await;
    assert!(!gateway.admin_get("/metrics").await.1.contains(&a.to_string()));
}

#[tokio::test]
async fn the_metrics_listener_has_no_api_and_per_backend_limits_the_series() {
    let ([a], address) = (backends().await, unused_address());
    let config = |detail| {
        format!(
            "metrics: {{address: {address}, per_backend: {detail}}}\n{}",
            with_pool(format!("backends: [{a}]"))
        )
    };
    let gateway = Gateway::start(&config("basic")).await;
    let get = async |path| CLIENT.get(format!("http://{address}{path}")).send().await.unwrap();
    let series = async || get("/metrics").await.text().await.unwrap().matches("backend=").count();
    assert_eq!(series().await, 3);
    assert_eq!(get("/readyz").await.status(), 200);
    assert_eq!(get("/api/v1/pools").await.status(), 404);
    gateway.reload(&config("none")).await;
    assert_eq!(series().await, 0);
}

#[tokio::test]
async fn the_api_describes_each_pool() {
    let gateway =
        Gateway::with_pool("backends: [{address: '127.0.0.1:9', weight: 2, down: true}]").await;
    let expected = json!({"name": "app", "algorithm": "vnswrr", "health": "down", "warnings": [],
        "p99_seconds": null, "backends": [{
        "address": "127.0.0.1:9", "state": "down", "reason": "listed as down",
        "weight": 2, "listed_weight": 2, "effective_weight": 0.0, "backup": false, "override": null,
        "in_flight": 0, "requests": 0, "failures": 0, "responses_5xx": 0, "qps": 0.0, "cpu": null,
    }]});
    let read =
        async |path| serde_json::from_str::<Value>(&gateway.admin_get(path).await.1).unwrap();
    assert_eq!(read("/api/v1/pools/app").await, expected);
    assert_eq!(read("/api/v1/pools").await, json!([expected]));
    assert_eq!(gateway.admin_get("/api/v1/pools/other").await.0, 404);
}
