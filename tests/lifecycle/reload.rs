//! A reload is all or nothing, and loses nothing.

use std::sync::Arc;

use nix::sys::signal::Signal;

use crate::harness::*;

#[tokio::test]
async fn an_unhealthy_backend_is_not_revived() {
    let [a, b] = backends().await;
    b.on("/healthz", Reply::status(500));
    let config = |weight: u32, more: &str| {
        with_pool(format!("backends: [{a}, {{address: {b}, weight: {weight}}}], {more}"))
    };
    let gateway = Gateway::start(&config(1, "health_check: {interval: 1h}")).await;
    // From here on a gateway that had forgotten B's health could not learn it again.
    b.on("/healthz", Reply::ok());
    for (weight, more) in [
        (1, "health_check: {interval: 1h}, timeouts: {read: 5s}"),
        (9, "health_check: {interval: 1h}"),
        (9, "health_check: {interval: 2h}, algorithm: swrr"),
    ] {
        gateway.reload(&config(weight, more)).await;
        assert_eq!(gateway.shares(20).await, "A20");
    }
}

#[tokio::test]
async fn counters_overrides_cursors_and_requests_in_flight_survive_sighup() {
    let [a, b, c] = backends().await;
    let gate = Arc::default();
    a.on("/held", Reply::ok().when(&gate));
    let config = |more: &str| {
        with_pool_on_one_thread(format!("algorithm: swrr, backends: [{a}, {b}, {c}], {more}"))
    };
    let gateway = Gateway::start(&config("")).await;
    let reloading = async {
        eventually("A holds the request", async || a.got("/held").len() == 1).await;
        gateway.site.configure(&config("timeouts: {read: 50s}"));
        gateway.process.signal(Signal::SIGHUP);
        gateway.until_logged("reloaded").await;
        assert_eq!(gateway.backend(&a).await["in_flight"], 1);
        gate.notify_one();
    };
    assert_eq!(tokio::join!(gateway.get("/held"), reloading).0.0, 200);
    assert_eq!(gateway.order(5).await, "BCABC");

    gateway.patch(&b, r#"{"weight": 3}"#).await;
    gateway.reload(&with_pool_on_one_thread(format!("backends: [{a}, {b}]"))).await;
    assert_eq!(gateway.shares(8).await, "A2 B6");
    assert_eq!(gateway.backend(&b).await["requests"], 8);
    let opened = gateway.metric(r#"upstream_connections_total{pool="app",reused="false"}"#).await;
    assert_eq!(opened, Some(3.0));
}

#[tokio::test]
async fn learned_weights_and_ramps_survive() {
    let [a, b, c] = backends().await;
    a.always(Reply::ok().cpu(0.9));
    b.always(Reply::ok().cpu(0.1));
    let config = |interval: &str, backends: String| {
        with_pool(format!(
            "algorithm: ralb, ralb: {{interval: {interval}}}, slow_start: 1h, backends: {backends}"
        ))
    };
    let gateway = Gateway::start(&config("50ms", list([&a, &b]))).await;
    let effective = async |backend| gateway.effective_weight(backend).await;
    let load = Load::start(&gateway);
    eventually("A is held down", async || effective(&a).await < 0.5).await;
    load.finish().await;
    gateway.reload(&config("1h", list([&a, &b, &c]))).await;
    gateway.reload(&config("2h", list([&a, &b, &c]))).await;
    assert!(effective(&a).await < 0.5 && effective(&c).await < 0.1);
}

#[tokio::test]
async fn a_refused_reload_changes_nothing_and_says_why() {
    let [a, b] = backends().await;
    let site = Site::new();
    site.write("a.yaml", list([&a])).write("none.yaml", "[]");
    let gateway = site.start(&with_pool("discovery: [{type: file, path: a.yaml}]")).await;
    let to_b = with_pool(format!("backends: [{b}]"));
    for (config, why) in [
        (to_b.replace("backends", "backend"), "evenkeel.yaml:3: pools.app.backend: unknown key"),
        (format!("{to_b}server: {{threads: 7}}"), "server.threads: a change here needs a restart"),
        (format!("{to_b}listeners: [{{address: {a}}}]"), "listeners[0].address: cannot listen on"),
        (format!("{to_b}admin: {{address: 127.0.0.1:0, token_file: lost}}"), "admin.token_file"),
        (
            with_pool(format!("backends: [{b}], discovery: [{{type: file, path: typo.yaml}}]")),
            "typo.yaml: cannot be read",
        ),
        (
            with_pool(format!("backends: [{b}], discovery: [{{type: file, path: none.yaml}}]")),
            "would empty",
        ),
        (
            with_pool("discovery: [{type: file, path: none.yaml, allow_empty: true}]"),
            "would give it none",
        ),
    ] {
        let (status, body) = gateway.try_reload(&config).await;
        assert_eq!(status, 400);
        assert_contains(&body, why);
        assert_eq!(gateway.order(2).await, "AA");
    }
    assert_eq!(gateway.metric(r#"reloads_total{result="failure"}"#).await, Some(7.0));
    assert_eq!(gateway.metric("last_reload_failed").await, Some(1.0));
    gateway.site.write("a.yaml", list([&a, &b]));
    gateway.until_members(&[&a, &b]).await;
}

#[tokio::test]
async fn routes_and_pools_change_in_one_step() {
    let [a, b] = backends().await;
    let config = |routed: &str, other: &str, algorithm: &str| {
        format!(
            "routes: [{{pool: {routed}}}]
pools:
  {routed}: {{backends: [{a}], algorithm: {algorithm}, health_check: {{}}}}
  {other}: {{backends: [{b}], health_check: {{}}}}"
        )
    };
    let gateway = Gateway::start(&config("x", "y", "swrr")).await;
    let load = Load::start(&gateway);
    for _ in 0..5 {
        for (routed, other, algorithm) in
            [("y", "x", "ralb"), ("z", "y", "vnswrr"), ("x", "y", "swrr")]
        {
            gateway.reload(&config(routed, other, algorithm)).await;
            load.pass(20).await;
        }
    }
    assert!(!load.finish().await.contains('B'));
    assert!(!gateway.admin_get("/metrics").await.1.contains(r#"pool="z""#));
}

#[tokio::test]
async fn new_backends_are_checked_before_they_take_over() {
    let [a, b, c] = backends().await;
    b.on("/healthz", Reply::status(500).after(std::time::Duration::from_millis(200)));
    c.on("/healthz", Reply::ok().after(std::time::Duration::from_millis(200)));
    let config = |backends: String| with_pool(format!("backends: {backends}, health_check: {{}}"));
    let gateway = Gateway::start(&config(list([&a]))).await;
    let load = Load::start(&gateway);
    gateway.reload(&config(list([&b, &c]))).await;
    assert!(!load.finish().await.contains('B'));
    assert_eq!(gateway.order(2).await, "CC");
}

#[tokio::test]
async fn a_source_that_is_down_keeps_its_last_answer_through_a_reload() {
    let [a, mut registry] = backends().await;
    registry.always(Reply::ok().body(list([&a])));
    let source = format!("discovery: [{{type: http, url: '{registry}', interval: 20ms}}]");
    let gateway = Gateway::with_pool(&source).await;
    registry.stop().await;
    gateway.until_discovery_fails(1).await;
    gateway.reload(&with_pool(format!("{source}, algorithm: ralb"))).await;
    assert_eq!(gateway.order(1).await, "A");
}

#[tokio::test]
async fn discovery_and_the_operator_stay_in_force_while_a_reload_waits_for_a_check() {
    let [mut a, b, c, slow] = backends().await;
    slow.on("/healthz", Reply::never());
    let site = Site::new();
    site.write("app.yaml", list([&a]));
    let pool = "discovery: [{type: file, path: app.yaml}], health_check: {timeout: 1h}";
    let gateway = site.start(&with_pool(pool)).await;
    let meanwhile = async {
        eventually("the reload waits", async || !slow.got("/healthz").is_empty()).await;
        gateway.site.write("app.yaml", list([&b, &c]));
        gateway.until_state(&b, "up").await;
        a.stop().await;
        gateway.patch(&c, r#"{"weight": 0}"#).await;
        assert_eq!(gateway.shares(10).await, "B10");
    };
    let grown = with_pool(format!("{pool}, backends: [{slow}]"));
    tokio::join!(gateway.reload(&grown), meanwhile);
}

#[tokio::test]
async fn a_reload_to_backends_that_all_fail_their_check_is_refused() {
    let [a] = backends().await;
    let config = |backend: String| with_pool(format!("backends: [{backend}], health_check: {{}}"));
    let gateway = Gateway::start(&config(a.to_string())).await;
    let (status, why) = gateway.try_reload(&config(unused_address().to_string())).await;
    assert_eq!((status, gateway.order(1).await.as_str()), (400, "A"));
    assert_contains(&why, "Connection refused");
}

#[tokio::test]
async fn removing_a_pool_that_is_still_starting_makes_the_gateway_ready() {
    let [a, stuck] = backends().await;
    stuck.always(Reply::never());
    let pool = with_pool(format!("backends: [{a}]"));
    let starting = format!("{pool}  stuck: {{backends: [{stuck}], health_check: {{timeout: 1h}}}}");
    let gateway = Site::new().launch(&starting).await;
    assert_eq!(gateway.admin_get("/readyz").await.0, 503);
    gateway.reload(&pool).await;
    eventually("it is ready", async || gateway.admin_get("/readyz").await.0 == 200).await;
}

#[tokio::test]
async fn a_retry_follows_a_reload_unless_its_pool_has_become_another_service() {
    for (routed, status) in [("app", 200), ("other", 502)] {
        let [a, b, c] = backends().await;
        let gate = Arc::default();
        a.always(Reply::hang_up().when(&gate));
        let gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
        let reloading = async {
            eventually("A holds the request", async || a.got("/").len() == 1).await;
            let pools = format!("{{app: {{backends: [{b}]}}, other: {{backends: [{c}]}}}}");
            gateway.reload(&format!("routes: [{{pool: {routed}}}]\npools: {pools}")).await;
            gate.notify_one();
        };
        assert_eq!(tokio::join!(gateway.get("/"), reloading).0.0, status);
    }
}

#[tokio::test]
async fn the_reload_command_fails_with_the_reason() {
    let [a, b] = backends().await;
    let gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
    let reload =
        async |pid: u32| crate::cli::commands::run(&["reload", "--pid", &pid.to_string()]).await;
    let config = with_pool(format!("backends: [{b}]"));
    gateway.site.configure(&format!("server: {{threads: 7}}\n{config}"));
    let (code, output) = reload(gateway.process.id()).await;
    assert_eq!(code, Some(1));
    assert_contains(&output, "server.threads: a change here needs a restart");
    gateway.site.configure(&config);
    assert_eq!(reload(gateway.process.id()).await, (Some(0), String::new()));
    assert_eq!(gateway.order(1).await, "B");
    assert_contains(&reload(std::process::id()).await.1, "no gateway is running");
}
