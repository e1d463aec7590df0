//! Where a pool's backends come from. This file tests file and HTTP sources, and what holds for
//! every source. These tests use the harness, and `lifecycle::upgrade` for fixed ports.

mod dns;
mod handover;
mod kubernetes;
mod shared_overrides;

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use crate::harness::*;

const FROM_FILE: &str = "discovery: [{type: file, path: app.yaml}]";

#[tokio::test]
async fn a_damaged_empty_or_missing_file_keeps_the_last_good_set() {
    let [a, b, c] = backends().await;
    let site = Site::new();
    site.write("app.yaml", list([&a, &b]));
    let gateway = site.start(&with_pool(FROM_FILE)).await;
    let path = gateway.site.path("app.yaml");
    for (content, cause) in [
        (Some(format!("[{{address: {c}, wei")), "not valid YAML"),
        (Some(String::new()), "app.yaml: is empty"),
        (Some("[]".into()), "would empty the pool"),
        (None, "cannot be read"),
    ] {
        content
            .map_or_else(|| fs::remove_file(&path), |content| fs::write(&path, content))
            .unwrap();
        gateway.until_logged(cause).await;
        assert_eq!(gateway.shares(4).await, "A2 B2");
    }
    gateway.until_discovery_fails(2).await;
    assert_eq!(gateway.process.output().matches("cannot be read").count(), 1);
    assert_eq!(gateway.metric("discovery_up").await, Some(0.0));

    fs::write(&path, format!("\u{feff}- {c}\r\n")).unwrap();
    gateway.until_members(&[&c]).await;
    gateway.until_logged("discovery works again").await;
}

#[tokio::test]
async fn a_file_is_not_used_while_it_is_being_written() {
    let [a, b, c] = backends().await;
    let site = Site::new();
    site.write("app.yaml", list([&a]));
    let gateway = site.start(&with_pool(FROM_FILE)).await;
    let mut file = fs::File::create(gateway.site.path("app.yaml")).unwrap();
    writeln!(file, "- {b}").unwrap();
    // A valid list so far, and longer in coming than the file is polled.
    tokio::time::sleep(std::time::Duration::from_millis(1_500)).await;
    assert_eq!(gateway.shares(2).await, "A2");
    writeln!(file, "- {c}").unwrap();
    drop(file);
    gateway.until_members(&[&b, &c]).await;
}

#[tokio::test]
async fn a_config_map_swap_is_picked_up() {
    let [a, b] = backends().await;
    let publish = |site: &Site, version: &str, backend| {
        fs::create_dir(site.path(version)).unwrap();
        site.write(&format!("{version}/app.yaml"), list([backend]));
        symlink(version, site.path("..data_tmp")).unwrap();
        fs::rename(site.path("..data_tmp"), site.path("..data")).unwrap();
    };
    let site = Site::new();
    publish(&site, "..1", &a);
    symlink("..data/app.yaml", site.path("app.yaml")).unwrap();
    let gateway = site.start(&with_pool(FROM_FILE)).await;
    assert_eq!(gateway.order(1).await, "A");
    publish(&gateway.site, "..2", &b);
    fs::remove_dir_all(gateway.site.path("..1")).unwrap();
    gateway.until_members(&[&b]).await;
}

#[tokio::test]
async fn allow_empty_lets_a_pool_empty() {
    let [a] = backends().await;
    let site = Site::new();
    site.write("app.yaml", list([&a]));
    let gateway = site
        .start(&with_pool("discovery: [{type: file, path: app.yaml, allow_empty: true}]"))
        .await;
    gateway.site.write("app.yaml", "[]");
    gateway.until_members(&[]).await;
    assert_eq!(gateway.get("/").await.0, 503);
}

#[tokio::test]
async fn sources_add_up_the_first_gives_the_weight_and_one_failing_harms_no_other() {
    let [a, b, c, registry] = backends().await;
    registry.always(Reply::status(500));
    let site = Site::new();
    site.write("app.yaml", format!("[{{address: {a}, weight: 9}}, {{address: {b}, weight: 3}}]"));
    let sources = format!("[{{type: http, url: '{registry}'}}, {{type: file, path: app.yaml}}]");
    let gateway = site.start(&with_pool(format!("backends: [{a}], discovery: {sources}"))).await;
    assert_eq!(gateway.shares(8).await, "A2 B6");
    gateway.site.write("app.yaml", list([&c]));
    gateway.until_members(&[&a, &c]).await;
    gateway.site.write("app.yaml", "[]");
    gateway.until_members(&[&a]).await;
    let failing = r#"discovery_up{pool="app",source="discovery[0]",type="http"}"#;
    assert_eq!(gateway.metric(failing).await, Some(0.0));
}

#[tokio::test]
async fn an_http_source_reads_http_sd_survives_errors_and_keeps_its_secrets() {
    let [a, b, mut registry] = backends().await;
    let groups =
        |backend| format!(r#"[{{"targets": ["{backend}"], "labels": {{"weight": "4"}}}}]"#);
    registry.always(Reply::ok().body(groups(&a)));
    let site = Site::new();
    site.write("token", "secret-token\r\n");
    let source = format!(
        "{{type: http, url: 'http://{registry}/sd?key=secret', interval: 20ms, token_file: token}}"
    );
    let gateway = site.start(&with_pool(format!("discovery: [{source}]"))).await;
    assert_eq!(gateway.backend(&a).await["weight"], 4);
    assert_eq!(
        registry.got("/sd?key=secret")[0].header("authorization"),
        Some("Bearer secret-token")
    );

    for reply in [
        Reply::status(500).body(groups(&b)),
        Reply::ok().body("<html>"),
        Reply::ok().body("[]"),
        Reply::hang_up(),
    ] {
        registry.always(reply);
        gateway.until_discovery_fails(3).await;
        assert_eq!(gateway.order(1).await, "A");
    }
    registry.stop().await;
    gateway.until_logged("Connection refused").await;
    let shown = [
        gateway.process.output(),
        gateway.admin_get("/api/v1/pools").await.1,
        gateway.admin_get("/metrics").await.1,
    ];
    assert!(!shown.concat().contains("secret"));

    registry.always(Reply::ok().body(groups(&b)));
    registry.restart().await;
    gateway.until_members(&[&b]).await;
}

#[tokio::test]
async fn a_consul_answer_that_acls_have_shortened_is_not_used() {
    let [a, b, consul] = backends().await;
    let answer = |backend: &Backend| {
        let (ip, port) = (backend.address.ip(), backend.address.port());
        let service = format!(
            r#"{{"Port": 0, "Ports": [{{"Port": 1}}, {{"Port": {port}, "Default": true}}]}}"#
        );
        let body = format!(r#"[{{"Node": {{"Address": "{ip}"}}, "Service": {service}}}]"#);
        Reply::ok().header("X-Consul-Index", "7").body(body)
    };
    consul.always(answer(&a));
    let source = format!("{{type: consul, address: {consul}, service: app}}");
    let gateway = Gateway::with_pool(format!("discovery: [{source}]")).await;
    consul.always(answer(&b).header("X-Consul-Results-Filtered-By-ACLs", "true"));
    gateway.until_logged("Consul withheld instances").await;
    assert_eq!(gateway.order(2).await, "AA");
    assert!(!consul.got("/v1/health/service/app?index=7&wait=30s").is_empty());
}

#[tokio::test]
async fn a_token_that_is_narrowed_during_a_blocking_query_does_not_shrink_the_pool() {
    let ([a, b, consul], site) = (backends().await, Site::new());
    let answer = |backends: &[&Backend]| {
        let instances = backends.iter().map(|Backend { address, .. }| {
            serde_json::json!({"Node": {"Address": address.ip()}, "Service": {"Port": address.port()}})
        });
        let body = serde_json::Value::from_iter(instances).to_string();
        Reply::ok().header("X-Consul-Index", "7").body(body)
    };
    consul.always(answer(&[&a, &b]));
    site.write("token", "narrow");
    let source = format!("{{type: consul, address: {consul}, service: app, token_file: token}}");
    let gateway = site.start(&with_pool(format!("discovery: [{source}]"))).await;
    let short = answer(&[&a]);
    let flagged = short.clone().header("X-Consul-Results-Filtered-By-ACLs", "true");
    consul.behave(
        move |request| {
            if request.path.contains("index=7") { short.clone() } else { flagged.clone() }
        },
    );
    gateway.until_logged("Consul withheld instances").await;
    assert!(!gateway.process.output().contains("left=1"));
}

#[tokio::test]
async fn replacing_every_backend_under_load_fails_no_request() {
    let all: [Backend; 6] = backends().await;
    for settings in ["algorithm: swrr", "health_check: {}", "algorithm: ralb, slow_start: 5s"] {
        let site = Site::new();
        site.write("app.yaml", list(&all[..3]));
        let gateway = site.start(&with_pool(format!("{FROM_FILE}, {settings}"))).await;
        let load = Load::start(&gateway);
        for half in all.chunks(3).cycle().skip(1).take(6) {
            // Weights this large take the selector that is built in the background.
            let entries = half
                .iter()
                .zip(20_000..)
                .map(|(b, weight)| format!("- {{address: {b}, weight: {weight}}}\n"));
            gateway.site.write("app.yaml", entries.collect::<String>());
            gateway.until_members(&[&half[0], &half[1], &half[2]]).await;
            let newcomers = if half[0].address == all[0].address { 'A'..='C' } else { 'D'..='F' };
            assert!(gateway.order(10).await.chars().all(|name| newcomers.contains(&name)));
            load.pass(60).await;
        }
        let answers = load.finish().await;
        assert!(('A'..='F').all(|name| answers.contains(name)), "{}", Gateway::tally(&answers));
    }
}

#[tokio::test]
async fn the_gateway_is_not_ready_while_a_pools_only_source_has_never_answered() {
    let [a] = backends().await;
    let gateway = Site::new().launch(&with_pool(FROM_FILE)).await;
    gateway.until_discovery_fails(1).await;
    assert_eq!(gateway.admin_get("/readyz").await.0, 503);
    gateway.site.write("app.yaml", list([&a]));
    eventually("it is ready", async || gateway.admin_get("/readyz").await.0 == 200).await;
    assert_eq!(gateway.order(1).await, "A");
}
