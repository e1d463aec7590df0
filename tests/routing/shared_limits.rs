//! `rate_limit.shared` without a store that answers. `interop/store.rs` has the tests on a real one.

use tokio::net::TcpListener;

use crate::cli::commands::run;
use crate::harness::*;

fn config(store: impl std::fmt::Display, burst: u32) -> String {
    format!(
        "server: {{store: {{url: 'redis://:s3cret@{store}'}}}}
routes: [{{respond: {{}}, rate_limit: {{per_second: 0.001, burst: {burst}, shared: true}}}}]"
    )
}

async fn statuses(gateway: &Gateway, count: usize) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..count {
        statuses.push(gateway.ask("GET /").await.status);
    }
    statuses
}

#[tokio::test]
async fn a_gateway_starts_reloads_and_limits_alone_while_its_store_is_down_or_silent() {
    let down = unused_address();
    let gateway = Gateway::start(&config(down, 2)).await;
    assert_eq!(statuses(&gateway, 3).await, [200, 200, 429]);
    assert_eq!(gateway.metric("store_failing").await, Some(1.0));
    assert_eq!(gateway.metric(r#"store_fallbacks_total{cause="failing"}"#).await, Some(2.0));
    let (_, status) = gateway.cli("status").await;
    assert_contains(&status, &format!("The store at {down} is failing"));
    assert_contains(&status, "Connection refused");

    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    gateway.reload(&config(silent.local_addr().unwrap(), 3)).await;
    assert_eq!(statuses(&gateway, 2).await, [200, 429]);
    assert_eq!(gateway.metric("store_failing").await, Some(1.0));
    let (_, settings) = gateway.admin_get("/api/v1/config").await;
    let shown = [settings, status, gateway.process.output()].concat();
    assert!(!shown.contains("s3cret"), "{shown}");

    gateway.reload("routes: [{respond: {}}]").await;
    assert_eq!(gateway.metric("store_").await, None);
}

#[tokio::test]
async fn explain_shows_a_shared_limit_and_needs_no_store() {
    let site = Site::new();
    site.configure(&config(unused_address(), 2));
    let (_, output) =
        run(&["explain", "-c", site.path("evenkeel.yaml").to_str().unwrap(), "/"]).await;
    assert_contains(&output, "in bursts of 2, by {client_ip}, over all gateways");
    assert_contains(&output, "200 OK");
}
