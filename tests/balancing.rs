//! Which backend gets which request. This file tests the algorithms; the files of its folder test
//! health, load reports, queues, retries and affinity. These tests use the harness alone.

mod adaptive;
mod health;
mod load_reports;
mod queue;
mod ralb;
mod retries;
mod route_limits;
mod sticky;
mod unavailable;
mod zones;

use std::sync::Arc;
use std::time::Duration;

use crate::harness::*;

const EXACT: [&str; 2] = ["swrr", "vnswrr"];

#[tokio::test]
async fn weights_are_dealt_smoothly_in_address_order() {
    let [a, b, c] = backends().await;
    let listed = format!("backends: [{c}, {b}, {{address: {a}, weight: 5}}]");
    let swrr = Gateway::with_pool(format!("algorithm: SWRR, health_check: {{}}, {listed}")).await;
    assert_eq!(swrr.order(14).await, "AABACAA".repeat(2));
    let vnswrr = Gateway::with_pool(listed).await;
    assert_contains(&"AABACAA".repeat(3), &vnswrr.order(14).await);
}

#[tokio::test]
async fn vnswrr_is_exact_across_threads() {
    let [a, b, c] = backends().await;
    let pool = with_pool(format!(
        "algorithm: vnswrr, backends: [{{address: {a}, weight: 5}}, {b}, {{address: {c}, weight: 2}}]"
    ));
    let gateway = Gateway::start(&format!("server: {{threads: 4}}\n{pool}")).await;
    let orders = futures::future::join_all((0..16).map(|_| gateway.order(25))).await;
    assert_eq!(Gateway::tally(&orders.concat()), "A250 B50 C100");
}

#[tokio::test]
async fn publishing_the_same_list_again_disturbs_nothing() {
    let all: [Backend; 10] = backends().await;
    let registry = Backend::start('R', unused_address()).await;
    let mut listed: Vec<&Backend> = all.iter().collect();
    for algorithm in EXACT {
        registry.always(Reply::ok().body(list(&all)));
        let source = format!("{{type: http, url: 'http://{registry}/', interval: 10ms}}");
        let gateway =
            Gateway::with_pool(format!("algorithm: {algorithm}, discovery: [{source}]")).await;
        let mut order = String::new();
        for round in 0..100 {
            order += &gateway.order(3).await;
            listed.rotate_left(3);
            listed.swap(0, round % 10);
            registry.always(Reply::ok().body(list(listed.iter().copied())));
            let polls = registry.got("/").len();
            eventually("the list is fetched", async || registry.got("/").len() > polls).await;
        }
        assert_eq!(Gateway::tally(&order), "A30 B30 C30 D30 E30 F30 G30 H30 I30 J30");
    }
}

#[tokio::test]
async fn a_dead_backends_share_is_spread_over_the_rest() {
    let mut all: [Backend; 4] = backends().await;
    all[1].stop().await;
    for algorithm in EXACT {
        let settings = format!("algorithm: {algorithm}, backends: {}", list(&all));
        let checked = Gateway::with_pool(format!("{settings}, health_check: {{type: tcp}}")).await;
        assert_eq!(checked.shares(300).await, "A100 C100 D100");

        let unchecked = Gateway::with_pool(settings).await;
        unchecked.order(24).await;
        unchecked.until_state(&all[1], "ejected").await;
        assert_eq!(unchecked.shares(300).await, "A100 C100 D100");
    }
}

#[tokio::test]
async fn a_backend_marked_down_leaves_no_gap_in_the_cycle() {
    let [a, b, c, d] = backends().await;
    for algorithm in EXACT {
        let listed =
            format!("[{a}, {b}, {{address: {c}, weight: 2}}, {{address: {d}, down: true}}]");
        let gateway =
            Gateway::with_pool(format!("algorithm: {algorithm}, backends: {listed}")).await;
        let order = gateway.order(16).await;
        (0..=12).for_each(|start| assert_eq!(Gateway::tally(&order[start..start + 4]), "A1 B1 C2"));
    }
}

#[tokio::test]
async fn backups_share_by_weight_until_a_primary_is_back() {
    let [a, b, c] = backends().await;
    let config = |down: bool| {
        with_pool(format!(
            "backends: [{{address: {a}, down: {down}}}, \
             {{address: {b}, backup: true, weight: 3}}, {{address: {c}, backup: true}}]"
        ))
    };
    let gateway = Gateway::start(&config(true)).await;
    assert_eq!(gateway.shares(40).await, "B30 C10");
    gateway.reload(&config(false)).await;
    assert_eq!(gateway.shares(10).await, "A10");
}

#[tokio::test]
async fn max_conns_is_never_exceeded() {
    let [a] = backends().await;
    let gate = Arc::default();
    a.on("/held", Reply::ok().when(&gate));
    let gateway = Gateway::with_pool(format!("backends: [{{address: {a}, max_conns: 1}}]")).await;
    let refused = async {
        eventually("A is busy", async || a.got("/held").len() == 1).await;
        assert_eq!(gateway.backend(&a).await["reason"], "at max_conns");
        assert_eq!(gateway.get("/").await.0, 503);
        gate.notify_one();
    };
    assert_eq!(tokio::join!(gateway.get("/held"), refused).0.0, 200);
}

#[tokio::test]
async fn newcomers_start_slowly_each_on_its_own_clock() {
    let [a, b, c] = backends().await;
    let site = Site::new();
    site.write("app.yaml", list([&a]));
    let gateway =
        site.start(&with_pool("slow_start: 10s, discovery: [{type: file, path: app.yaml}]")).await;
    let effective = async |backend| gateway.backend(backend).await["effective_weight"].as_f64();
    gateway.site.write("app.yaml", list([&a, &b]));
    eventually("B is 3 s in", async || effective(&b).await >= Some(0.3)).await;
    gateway.site.write("app.yaml", list([&a, &b, &c]));
    gateway.until_members(&[&a, &b, &c]).await;

    let now: Vec<_> =
        gateway.backends().await.iter().map(|b| b["effective_weight"].as_f64().unwrap()).collect();
    assert!(now[0] == 1.0 && now[1] - now[2] >= 0.25, "{now:?}");
    assert_contains(&gateway.backend(&c).await["reason"].to_string(), "slow start");
    let order = gateway.order(300).await;
    let got = |name| order.matches(name).count();
    assert!(
        got('A') > got('B') && got('B') > got('C') && got('C') > 0,
        "{}",
        Gateway::tally(&order)
    );
}

#[tokio::test]
async fn round_robin_ignores_weights_and_random_follows_them() {
    let [a, b] = backends().await;
    let listed = format!("backends: [{{address: {a}, weight: 9}}, {b}]");
    let gateway = Gateway::with_pool(format!("algorithm: round_robin, {listed}")).await;
    assert_contains("ABABABA", &gateway.order(6).await);
    gateway.reload(&with_pool(format!("algorithm: random, {listed}"))).await;
    assert!((5..=60).contains(&gateway.order(300).await.matches('B').count()));
}

#[tokio::test]
async fn least_conn_avoids_a_busy_backend() {
    let [a, b] = backends().await;
    [&a, &b].iter().for_each(|backend| backend.on("/held", Reply::never()));
    let gateway = Gateway::with_pool(format!("algorithm: least_conn, backends: [{a}, {b}]")).await;
    tokio::spawn(gateway.request(reqwest::Method::GET, "/held").send());
    eventually("one is busy", async || a.got("/held").len() + b.got("/held").len() == 1).await;
    let idle = if a.got("/held").is_empty() { 'A' } else { 'B' };
    assert!(gateway.order(100).await.matches(idle).count() >= 75);
}

#[tokio::test]
async fn latency_prefers_the_quick_backend_without_starving_the_slow_one() {
    let [a, b] = backends().await;
    a.always(Reply::ok().after(Duration::from_millis(500)));
    let gateway = Gateway::with_pool(format!("algorithm: latency, backends: [{a}, {b}]")).await;
    eventually("both are measured", async || {
        gateway.order(1).await == "A" && !b.got("/").is_empty()
    })
    .await;
    a.always(Reply::ok());
    let slow = gateway.order(400).await.matches('A').count();
    assert!((3..=160).contains(&slow), "{slow} of 400");
}

#[tokio::test]
async fn hash_agrees_across_gateways_and_moves_only_a_dead_backends_keys() {
    let mut all: [Backend; 4] = backends().await;
    let pool = |key: &str, listed: String| {
        format!("algorithm: hash, hash: {{key: '{key}'}}, backends: {listed}")
    };
    let by_header = Gateway::with_pool(pool("header:X-User", list(&all))).await;
    let by_cookie = Gateway::with_pool(pool("cookie:user", list(all.iter().rev()))).await;
    let owners = async |gateway: &Gateway| {
        let mut owners = String::new();
        for user in 0..80 {
            let request = gateway.request(reqwest::Method::GET, "/").header("x-user", user);
            owners += &request
                .header("cookie", format!("a=b; user={user}"))
                .send()
                .await
                .unwrap()
                .text()
                .await
                .unwrap();
        }
        owners
    };
    let before = owners(&by_header).await;
    assert_eq!(before, owners(&by_cookie).await);
    assert!(('A'..='D').all(|name| before.contains(name)));

    // Backends that share one of the selector's groups can trade a few keys as well.
    all[1].stop().await;
    let after = owners(&by_header).await;
    let kept = before.chars().zip(after.chars()).filter(|(before, after)| before == after).count();
    assert!(
        !after.contains('B') && kept + 2 * before.matches('B').count() >= 80,
        "{before}\n{after}"
    );
    assert!(by_header.shares(60).await.len() > 4, "requests without the key are spread");

    let by_client =
        Gateway::with_pool(format!("algorithm: hash, backends: {}", list(&all[2..]))).await;
    assert!(["C9", "D9"].contains(&&*by_client.shares(9).await));
}
