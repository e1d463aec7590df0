//! A source swaps every backend for new ones that are not ready yet.

use crate::harness::*;
use crate::lifecycle::upgrade::on_fixed_ports;

#[tokio::test]
async fn no_request_fails_while_the_new_side_is_late_even_across_an_upgrade() {
    let ([a, b, mut c, mut d], site) = (backends().await, Site::new());
    c.stop().await;
    d.stop().await;
    site.write("app.yaml", list([&a, &b]));
    let pool = "discovery: [{type: file, path: app.yaml}], health_check: {interval: 50ms}";
    let mut gateway = site.start(&on_fixed_ports(&with_pool(pool))).await;
    let load = Load::start(&gateway);
    gateway.site.write("app.yaml", list([&c, &d]));
    gateway.until_state(&a, "handover").await;
    gateway.until_logged("handover began").await;
    assert_contains(&gateway.cli("status").await.1, "removed will serve for up to");
    load.pass(50).await;
    gateway.upgrade().await;
    assert_eq!(gateway.backend(&b).await["state"], "handover");
    load.pass(50).await;

    c.restart().await;
    gateway.until_members(&[&a, &c, &d]).await;
    d.restart().await;
    gateway.until_members(&[&c, &d]).await;
    gateway.until_logged("handover ended").await;
    load.finish().await;
}

#[tokio::test]
async fn one_that_times_out_is_a_warning() {
    let ([a], site) = (backends().await, Site::new());
    site.write("app.yaml", list([&a]));
    let pool = "discovery: [{type: file, path: app.yaml}], health_check: {}, handover: 1s";
    let gateway = site.start(&with_pool(pool)).await;
    gateway.site.write("app.yaml", format!("- {}", unused_address()));
    gateway.until_logged("WARN handover timed out").await;
    assert_eq!(gateway.get("/").await.0, 503);
}
