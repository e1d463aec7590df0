//! RALB in the gateway, with short windows. The benchmark `steering` runs at the real pace.

use std::time::Duration;

use tokio::task::JoinSet;

use crate::harness::*;

async fn steered(backends: &[Backend], more: &str) -> Gateway {
    let settings = format!("algorithm: ralb, ralb: {{interval: 100ms, {more}}}");
    Gateway::with_pool(format!("{settings}, backends: {}", list(backends))).await
}

#[tokio::test]
async fn a_hot_backend_rests_on_the_bound_and_recovers_when_it_cools() {
    for dispatch in ["smooth", "random"] {
        let all: [Backend; 2] = backends().await;
        let [a, b] = &all;
        a.always(Reply::ok().cpu(0.9));
        b.always(Reply::ok().cpu(0.2));
        let gateway = steered(&all, &format!("max_ratio: 2, dispatch: {dispatch}")).await;
        let load = Load::start(&gateway);
        let cpu_factor = async || gateway.backend(a).await["ralb"]["cpu_factor"].as_f64().unwrap();
        eventually("A is at the bound", async || cpu_factor().await < 0.501).await;
        let share = gateway.order(400).await.matches('A').count();
        assert!((50..=150).contains(&share), "{share} of 400, where 100 are due");
        a.always(Reply::ok().cpu(0.15));
        eventually("A has its share", async || gateway.effective_weight(a).await > 0.9).await;
        load.finish().await;
    }
}

#[tokio::test]
async fn a_backend_that_fails_fast_and_looks_idle_loses_its_share_until_it_heals() {
    let refusals = [500, 503, 429].map(Reply::status).into_iter();
    for refusal in
        refusals.chain([Reply::ok().header("grpc-status", "14"), Reply::ok().cut_short()])
    {
        let all: [Backend; 3] = backends().await;
        all.iter().for_each(|backend| backend.always(Reply::ok().cpu(0.4)));
        all[0].always(refusal.cpu(0.02));
        let pool = "algorithm: ralb, ralb: {interval: 100ms}, passive_health: {max_fails: 0}";
        let gateway = Gateway::with_pool(format!("{pool}, backends: {}", list(&all))).await;
        let _load = Load::start(&gateway);
        eventually("A is penalised", async || gateway.effective_weight(&all[0]).await < 0.02).await;
        assert_contains(&gateway.backend(&all[0]).await["reason"].to_string(), "by RALB");
        all[0].always(Reply::ok().cpu(0.4));
        eventually("A is back", async || gateway.effective_weight(&all[0]).await > 0.9).await;
    }
}

#[tokio::test]
async fn a_hung_backend_is_penalised_before_any_timeout_of_the_gateway() {
    for client_timeout in [Duration::from_secs(25), Duration::from_millis(60)] {
        let all: [Backend; 3] = backends().await;
        all[0].always(Reply::never());
        let gateway = steered(&all, "").await;
        let mut clients = JoinSet::new();
        eventually("A is penalised", async || {
            for _ in 0..3 {
                clients.spawn(
                    gateway.request(reqwest::Method::GET, "/").timeout(client_timeout).send(),
                );
            }
            gateway.effective_weight(&all[0]).await < 0.05
        })
        .await;
        assert_eq!(gateway.backend(&all[0]).await["failures"], 0);
    }
}

#[tokio::test]
async fn without_reports_it_deals_by_weight_says_so_and_lets_a_backend_climb_back() {
    let [a, b] = backends().await;
    let listed = format!("backends: [{{address: {a}, weight: 3}}, {b}]");
    let gateway =
        Gateway::with_pool(format!("algorithm: ralb, ralb: {{interval: 1s}}, {listed}")).await;
    assert!((73..=77).contains(&gateway.order(100).await.matches('A').count()));
    gateway.until_logged("RALB has no CPU reports").await;
    assert_contains(&gateway.cli("status").await.1, "going by configured weight");
    assert_eq!(gateway.metric("ralb_has_reports").await, Some(0.0));

    gateway.patch(&b, r#"{"drain": true}"#).await;
    gateway.patch(&b, r#"{"drain": false}"#).await;
    assert!(gateway.effective_weight(&b).await < 0.7);
    eventually("B has climbed", async || gateway.effective_weight(&b).await == 1.0).await;
}

#[tokio::test]
async fn shadow_mode_shows_weights_without_using_them() {
    let [a, b] = backends().await;
    a.always(Reply::ok().cpu(0.6));
    b.always(Reply::ok().cpu(0.3));
    for algorithm in ["ralb", "swrr"] {
        let pool = format!(
            "algorithm: {algorithm}, ralb: {{interval: 50ms, shadow: true}}, backends: [{a}, {b}]"
        );
        let gateway = Gateway::with_pool(pool).await;
        let series = format!(r#"backend_ralb_weight{{pool="app",backend="{a}"}}"#);
        eventually("the weight shows", async || {
            gateway.order(4).await;
            gateway.metric(&series).await.is_some_and(|weight| (weight - 0.667).abs() < 0.03)
        })
        .await;
        assert!((48..=52).contains(&gateway.order(100).await.matches('A').count()));
        assert_eq!(gateway.effective_weight(&a).await, 1.0);
    }
}
