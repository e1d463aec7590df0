//! A pool's `overrides`, and a drain across pools.

use crate::harness::*;

#[tokio::test]
async fn a_gateway_follows_a_shared_file_from_its_first_request() {
    let ([a, b, c], site) = (backends().await, Site::new());
    site.write(
        "drains.yaml",
        format!("\u{feff}- {a}\r\n- {{Address: {b}, weight: '3'}}\r\n- 127.0.0.1:1\r\n"),
    );
    let config = with_pool(format!(
        "backends: [{a}, {b}, {c}], overrides: {{type: file, path: drains.yaml}}"
    ));
    let gateway = site.start(&config).await;
    assert_eq!(gateway.shares(8).await, "B6 C2");
    assert_contains(
        &gateway.cli(&format!("backend undrain app {a}")).await.1,
        "`overrides` still drain it",
    );

    for (bad, cause) in [
        ("- {address: 127.0.0.1:1, drian: true}".into(), "drian"),
        (list([&a, &b, &c]), "would drain the whole pool"),
    ] {
        gateway.site.write("drains.yaml", bad);
        gateway.until_logged(cause).await;
        assert_eq!(gateway.shares(8).await, "B6 C2");
    }
    gateway.site.write("drains.yaml", "[]");
    gateway.until_state(&a, "up").await;
    assert_eq!(gateway.shares(6).await, "A2 B2 C2");
}

#[tokio::test]
async fn a_list_drains_no_whole_pool_whichever_of_the_two_changes() {
    let ([a, b], site) = (backends().await, Site::new());
    site.write("drains.yaml", format!("- {{address: {a}, weight: 3}}\n- {a}"))
        .write("backends.yaml", list([&a]));
    let pool = "discovery: [{type: file, path: backends.yaml}]";
    let following = with_pool(format!("{pool}, overrides: {{type: file, path: drains.yaml}}"));
    let gateway = site.start(&with_pool(pool)).await;
    assert_contains(&gateway.try_reload(&following).await.1, "would drain the whole pool");

    let gateway = gateway.restart(&following).await;
    for (backends, is_in_force, shares) in
        [(list([&a]), 0.0, "A2"), (list([&a, &b]), 1.0, "B2"), (list([&a]), 0.0, "A2")]
    {
        gateway.site.write("backends.yaml", backends);
        let series = "discovery_up{pool=\"app\",source=\"overrides\"";
        eventually("it is judged", async || {
            gateway.metric(series).await == Some(is_in_force) && gateway.shares(2).await == shares
        })
        .await;
    }
    gateway.reload(&following).await;
}

#[tokio::test]
async fn drains_from_an_endpoint_outlast_its_outage_and_an_upgrade() {
    let [a, b, mut endpoint] = backends().await;
    endpoint.always(Reply::ok().body(list([&a])));
    let pool = with_pool(format!(
        "backends: [{a}, {b}], overrides: {{type: http, url: '{endpoint}', interval: 50ms}}"
    ));
    let mut gateway =
        Gateway::start(&format!("listeners: [{{address: {}}}]\n{pool}", unused_address())).await;
    gateway.until_state(&a, "drain").await;
    endpoint.stop().await;
    gateway.upgrade().await;
    assert_eq!(gateway.shares(4).await, "B4");
}

#[tokio::test]
async fn an_address_alone_is_drained_in_every_pool_that_has_it() {
    let [a, b] = backends().await;
    let pools = format!(
        "{{app: {{backends: [{a}, {b}]}}, api: {{backends: [{a}]}}, other: {{backends: [{b}]}}}}"
    );
    let gateway = Gateway::start(&format!("routes: [{{pool: app}}]\npools: {pools}")).await;
    let (code, output) = gateway.cli(&format!("backend drain {a} --wait")).await;
    assert_eq!(
        (code, output.matches(": drain").count(), gateway.shares(4).await),
        (0, 2, "B4".into()),
        "{output}"
    );
    assert_eq!(gateway.cli(&format!("backend undrain {a}")).await.1.matches(": up").count(), 2);
    assert_contains(
        &gateway.cli("backend drain 127.0.0.1:1").await.1,
        "no pool has a backend 127.0.0.1:1",
    );
}
