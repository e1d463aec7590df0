//! When a gateway whose sources fail is ready.

use std::time::Duration;

use crate::harness::*;

const MISSING: &str = "{type: file, path: missing.yaml}";
const AWAITED: &str = "not ready until this source has answered";

async fn is_ready(gateway: &Gateway) -> bool {
    gateway.admin_get("/readyz").await.0 == 200
}

fn on_fixed_ports() -> String {
    format!(
        "listeners: [{{address: {}}}]\nadmin: {{address: {}}}\n",
        unused_address(),
        unused_address()
    )
}

#[tokio::test]
async fn a_source_that_never_answers_holds_readiness_back_for_good_but_not_systemd() {
    let ([a], site) = (backends().await, Site::new());
    let systemd = tokio::net::UnixDatagram::bind(site.path("notify")).unwrap();
    let config = on_fixed_ports() + &with_pool(format!("discovery: [{MISSING}]"));
    let mut gateway = site.launch(&config).await;
    let mut message = [0; 8];
    let told = tokio::time::timeout(Duration::from_secs(30) + DEADLINE, systemd.recv(&mut message));
    told.await.unwrap().unwrap();
    assert_eq!(&message, b"READY=1\n");
    gateway.until_discovery_fails(1).await;
    assert!(!is_ready(&gateway).await);

    gateway.upgrade().await;
    gateway.until_logged(AWAITED).await;
    assert!(!is_ready(&gateway).await);
    gateway.site.write("missing.yaml", list([&a]));
    eventually("it is ready", async || is_ready(&gateway).await).await;
    assert_eq!(gateway.order(1).await, "A");
}

#[tokio::test]
async fn only_a_source_that_a_route_needs_is_waited_for() {
    let ([a], dns) = (backends().await, DnsServer::start().await);
    dns.set("app.test", Zone::ServerFailure);
    let failing_dns =
        format!("{{type: dns, name: app.test, servers: [{}], allow_empty: true}}", dns.address);
    let optional = MISSING.replace('}', ", optional: true}");
    let config = |route: &str, other: &str| {
        format!("routes: [{{{route}}}]\npools: {{app: {{backends: [{a}]}}, other: {{{other}}}}}")
    };
    let discovery = |source: &str| format!("discovery: [{source}]");
    for (route, other, is_awaited) in [
        ("pool: other", discovery(&optional), false),
        ("pool: other", format!("backends: [{a}], discovery: [{MISSING}]"), false),
        ("pool: other", format!("backends: [{a}], overrides: {optional}"), false),
        ("pool: app", discovery(MISSING), false),
        ("pool: app, mirror: {pool: other}", discovery(MISSING), false),
        ("pool: app, auth: {pool: other, path: /check}", discovery(MISSING), true),
        ("pool: other", format!("backends: [{a}], overrides: {MISSING}"), true),
        ("pool: other", discovery(&failing_dns), true),
    ] {
        let gateway = Site::new().launch(&config(route, &other)).await;
        if is_awaited {
            gateway.until_logged(AWAITED).await;
            assert!(!is_ready(&gateway).await, "{route}; {other}");
            gateway.reload(&config("pool: app", &other)).await;
        }
        eventually("it is ready", async || is_ready(&gateway).await).await;
        assert_eq!(gateway.process.output().contains(AWAITED), is_awaited, "{route}; {other}");
    }
}

#[tokio::test]
async fn a_new_pool_leaves_a_gateway_ready_and_an_upgrade_does_not_empty_an_old_one() {
    let ([a], ports) = (backends().await, on_fixed_ports());
    let mut gateway =
        Gateway::start(&(ports.clone() + &with_pool(format!("backends: [{a}]")))).await;
    gateway
        .reload(&format!(
            "{ports}routes: [{{pool: app}}, {{path: /new, pool: new}}]
pools: {{app: {{backends: [{a}]}}, new: {{discovery: [{MISSING}]}}}}"
        ))
        .await;
    assert!(is_ready(&gateway).await);
    gateway.upgrade().await;
    assert!(is_ready(&gateway).await);

    gateway.site.configure(&(ports + &with_pool(format!("discovery: [{MISSING}]"))));
    let mut successor = gateway.site.run_with(&["--upgrade"]);
    assert_eq!(successor.exit().await.code(), Some(1));
    assert_contains(&successor.output(), "pool app has backends, and would have none from file");
    assert_eq!(gateway.order(1).await, "A");
}
