//! `prefer_zone`, and a source's `zone` and `backup`.

use clap::ValueEnum;
use evenkeel_config::Algorithm;
use serde_json::json;

use crate::harness::*;

fn in_zone(settings: String) -> String {
    format!("server: {{zone: EU-1a}}\n{}", with_pool(settings))
}

async fn count(gateway: &Gateway, name: &str) -> usize {
    let mut count = 0;
    for key in 0..200 {
        count += usize::from(gateway.get(&format!("/{key}")).await.1 == name);
    }
    count
}

#[tokio::test]
async fn under_every_algorithm_requests_stay_in_the_zone_and_spill_in_proportion() {
    let [a, b, c] = backends().await;
    let config = |algorithm: &Algorithm| {
        in_zone(format!(
            "algorithm: {}, hash: {{key: path}}, prefer_zone: {{min_healthy_percent: 100}},
            backends: [{{address: {a}, zone: eu-1a}}, {{address: {b}, zone: eu-1a}}, {{address: {c}, zone: eu-1b, weight: 9}}]",
            algorithm.name()
        ))
    };
    let gateway = Gateway::start(&config(&Algorithm::Swrr)).await;
    for algorithm in Algorithm::value_variants() {
        gateway.reload(&config(algorithm)).await;
        assert!(!gateway.order(20).await.contains('C'), "{algorithm:?}");
    }
    gateway.patch(&a, r#"{"drain": true}"#).await;
    assert_eq!(gateway.metric("zone_spill_ratio").await, Some(0.5));
    for algorithm in Algorithm::value_variants() {
        gateway.reload(&config(algorithm)).await;
        // Five standard deviations either way.
        let spilled = count(&gateway, "C").await;
        assert!((65..=135).contains(&spilled), "{algorithm:?}: {spilled}");
        if *algorithm == Algorithm::Hash {
            assert_eq!(count(&gateway, "C").await, spilled);
        }
    }
    gateway.patch(&b, r#"{"drain": true}"#).await;
    assert_eq!(
        (gateway.shares(5).await, gateway.metric("zone_spill_ratio").await),
        ("C5".into(), Some(1.0))
    );
}

#[tokio::test]
async fn a_request_that_fails_in_the_zone_is_retried_outside_it() {
    let ([a], dead) = (backends().await, unused_address());
    let gateway = Gateway::start(&in_zone(format!(
        "prefer_zone: {{}}, backends: [{a}, {{address: {dead}, zone: eu-1a}}]"
    )))
    .await;
    assert_eq!(gateway.shares(5).await, "A5");
}

#[tokio::test]
async fn zones_come_from_labels_and_sources_and_a_source_can_be_a_backup() {
    let ([a, b, c], site) = (backends().await, Site::new());
    let group = |backend: &Backend, zone| json!({"targets": [backend.to_string()], "labels": {"zone": zone}});
    site.write("main.json", json!([group(&a, json!([])), group(&b, json!("eu-1b"))]).to_string());
    site.write("spare.yaml", format!("- {c}"));
    let sources = "{type: file, path: main.json, zone: eu-1a}, {type: file, path: spare.yaml, backup: true, zone: eu-1a}";
    let gateway = site.start(&in_zone(format!("prefer_zone: {{}}, discovery: [{sources}]"))).await;
    assert_eq!(gateway.backend(&b).await["zone"], "eu-1b");
    for (serving, shares) in [(&a, "A4"), (&b, "B4"), (&c, "C4")] {
        assert_eq!(gateway.shares(4).await, shares);
        gateway.patch(serving, r#"{"drain": true}"#).await;
    }
    let (status, error) =
        gateway.try_reload(&with_pool(format!("prefer_zone: {{}}, backends: [{a}]"))).await;
    assert!(status >= 400 && error.contains("needs `server.zone`"), "{error}");
}

#[tokio::test]
async fn pods_that_are_not_ready_count_against_their_zone() {
    let ([a, b, c, api], site) = (backends().await, Site::new());
    let slice = |pod: &Backend, zone, ready| {
        json!({
            "metadata": {"name": pod.to_string()}, "addressType": "IPv4", "ports": [{"port": pod.address.port()}],
            "endpoints": [{"addresses": [pod.address.ip()], "zone": zone, "conditions": {"ready": ready}}],
        })
    };
    let items = [slice(&a, "eu-1a", true), slice(&b, "eu-1a", false), slice(&c, "eu-1b", true)];
    let listed = json!({"metadata": {"resourceVersion": "1"}, "items": items}).to_string();
    api.behave(move |request| {
        if request.path.contains("watch=true") { Reply::never() } else { Reply::ok().body(&listed) }
    });
    let kubeconfig = json!({
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{api}")}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
    });
    site.write("kube.json", kubeconfig.to_string());
    let source = "discovery: [{type: kubernetes, service: app, kubeconfig: kube.json}]";
    let gateway =
        site.start(&in_zone(format!("prefer_zone: {{min_healthy_percent: 80}}, {source}"))).await;
    assert_eq!(gateway.metric("zone_spill_ratio").await, Some(0.375));
    assert_eq!(gateway.backend(&b).await["state"], "down");
    gateway.reload(&in_zone(source.into())).await;
    gateway.until_members(&[&a, &c]).await;
}

#[tokio::test]
async fn a_panic_in_other_zones_leaves_a_healthy_zone_its_requests() {
    let ([a], [x, y]) = (backends().await, [(); 2].map(|()| unused_address()));
    let gateway = Gateway::start(&in_zone(format!(
        "prefer_zone: {{}}, panic_threshold_percent: 50, health_check: {{}}, retries: {{attempts: 1}},
        backends: [{{address: {a}, zone: eu-1a}}, {x}, {y}]"
    )))
    .await;
    eventually("it panics", async || gateway.metric("pool_panic").await == Some(1.0)).await;
    assert_eq!(gateway.shares(6).await, "A6");
}
