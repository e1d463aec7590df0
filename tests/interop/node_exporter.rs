//! CPU from a real node_exporter, directly and through a real Prometheus.

use std::process::Command;

use crate::harness::*;

#[tokio::test]
#[ignore = "needs prometheus and prometheus-node-exporter"]
async fn cpu_comes_from_node_exporter_and_from_the_default_query() {
    let ([a], site, server) = (backends().await, Site::new(), unused_address());
    let (ip, port) = (a.address.ip(), unused_address().port());
    let mut exporter = Process::spawn(
        Command::new("prometheus-node-exporter").arg(format!("--web.listen-address={ip}:{port}")),
    );
    let scrape = format!(
        "{{job_name: node, scrape_interval: 1s, static_configs: [{{targets: ['{ip}:{port}']}}]}}"
    );
    site.write("prometheus.yml", format!("scrape_configs: [{scrape}]"));
    let _prometheus = Process::spawn(Command::new("prometheus").current_dir(site.path("")).args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={server}"),
    ]));
    let pool = |source: String| {
        with_pool(format!(
            "algorithm: adaptive, backends: [{a}], ralb: {{interval: 200ms, {source}}}"
        ))
    };
    let query = |more| pool(format!("prometheus: {{url: '{server}', interval: 200ms, {more}}}"));
    let until_known = async |gateway: &Gateway, is_known| {
        let cpu = async || gateway.backend(&a).await["cpu"].as_f64();
        eventually("its CPU is as expected", async || {
            cpu().await.is_some_and(|cpu| cpu <= 1.0) == is_known
        })
        .await;
    };

    let gateway = Gateway::start(&query("")).await;
    until_known(&gateway, true).await;
    gateway.reload(&query("query: 'node_load1[1m]'")).await;
    gateway.until_logged("not an instant vector").await;
    gateway.reload(&query("query: 'rate('")).await;
    gateway.until_logged("parse error").await;
    until_known(&gateway, false).await;

    gateway
        .reload(&pool(format!("poll: {{format: node_exporter, port: {port}, interval: 300ms}}")))
        .await;
    until_known(&gateway, true).await;
    let failed = gateway.metric("failed_load_polls_total").await;
    exporter.kill();
    until_known(&gateway, false).await;
    assert!(gateway.metric("failed_load_polls_total").await > failed);
}
