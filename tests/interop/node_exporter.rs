//! CPU from a real node_exporter, directly and through a real Prometheus.

use std::process::Command;

use serde_json::json;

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

#[tokio::test]
#[ignore = "needs promtool"]
async fn the_default_query_has_figures_between_scrapes_and_none_for_a_machine_that_is_gone() {
    let file = with_pool("backends: [127.0.0.1:1], ralb: {prometheus: {url: 127.0.0.1:9090}}");
    let file = format!("listeners: [{{address: 127.0.0.1:0}}]\n{file}");
    let config = evenkeel_config::Config::parse(file.as_bytes(), "".as_ref()).unwrap();
    let query = &config.pools["app"].ralb.prometheus.as_ref().unwrap().query;
    let scenario = |seconds: u32| {
        let series = |instance: &str, mode: &str, share: f64, end: &str| {
            json!({
                "series": format!(r#"node_cpu_seconds_total{{instance="{instance}", cpu="0", mode="{mode}"}}"#),
                "values": format!("0+{}x{end}", share * f64::from(seconds)),
            })
        };
        let at = |offset: u32| {
            json!({
                "expr": query, "eval_time": format!("{}s", 5 * seconds + offset),
                "exp_samples": [{"labels": r#"{instance="a"}"#, "value": 0.25}],
            })
        };
        json!({
            "interval": format!("{seconds}s"),
            "input_series": [series("a", "idle", 0.5, "9"), series("a", "iowait", 0.25, "9"), series("gone", "idle", 0.5, "4 stale")],
            "promql_expr_test": [at(1), at(seconds - 1)],
        })
    };
    let site = Site::new();
    site.write(
        "tests.json",
        json!({"evaluation_interval": "15s", "tests": [scenario(60), scenario(15)]}).to_string(),
    );
    let mut promtool = Process::spawn(
        Command::new("promtool").args(["test", "rules"]).arg(site.path("tests.json")),
    );
    assert!(promtool.exit().await.success());
}
