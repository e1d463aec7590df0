//! `algorithm: adaptive`, and CPU from the monitoring that a fleet already has.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;
use crate::lifecycle::upgrade::on_fixed_ports;

const SLOW: Duration = Duration::from_millis(150);

fn count(order: &str, name: char) -> usize {
    order.matches(name).count()
}

#[tokio::test]
async fn a_slow_backend_is_avoided_through_a_reload_and_regains_its_share() {
    let [a, b, c] = backends().await;
    a.always(Reply::ok().after(SLOW));
    let pool = |more| with_pool(format!("algorithm: adaptive, backends: [{a}, {b}, {c}{more}]"));
    let gateway = Gateway::start(&pool("")).await;
    gateway.order(30).await;
    gateway.reload(&pool(", {address: 127.0.0.1:1, down: true}")).await;
    assert!(count(&gateway.order(90).await, 'A') <= 3);
    a.always(Reply::ok());
    eventually("it has its share", async || count(&gateway.order(60).await, 'A') >= 12).await;
}

#[tokio::test]
async fn slow_backends_are_avoided_from_the_first_request_after_an_upgrade() {
    let all @ [a, b, c, _, _, _] = &backends::<6>().await;
    for slow in [a, b, c] {
        slow.always(Reply::ok().after(SLOW));
    }
    let pool = with_pool(format!("algorithm: adaptive, backends: {}", list(all)));
    let mut gateway = Gateway::start(&on_fixed_ports(&pool)).await;
    // The first answers set the usual latency. Requests that overlap then reach every backend.
    gateway.order(30).await;
    futures::future::join_all((0..60).map(|_| gateway.get("/"))).await;
    // A process that had to learn again would now find nothing wrong with them.
    for slow in [a, b, c] {
        slow.always(Reply::ok());
    }
    gateway.upgrade().await;
    let order = gateway.order(24).await;
    assert!(order.matches(['A', 'B', 'C']).count() <= 3, "{order}");
}

#[tokio::test]
async fn a_backend_that_fails_at_once_does_not_draw_the_traffic() {
    let all @ [a, b, c] = &backends::<3>().await;
    a.always(Reply::status(500));
    [b, c].iter().for_each(|sound| sound.always(Reply::ok().after(Duration::from_millis(5))));
    let gateway = Gateway::with_pool(format!("algorithm: adaptive, backends: {}", list(all))).await;
    for _ in 0..100 {
        gateway.get("/").await;
    }
    assert!((1..10).contains(&a.got("/").len()));
}

#[tokio::test]
async fn drains_backups_and_max_conns_hold() {
    let ([a, b, c], gate) = (backends().await, Default::default());
    a.on("/held", Reply::ok().when(&gate));
    let gateway = Gateway::with_pool(format!(
        "algorithm: adaptive, backends: [{{address: {a}, max_conns: 1}}, {b}, {{address: {c}, backup: true}}]"
    ))
    .await;
    assert_eq!(count(&gateway.order(20).await, 'C'), 0);
    gateway.patch(&b, r#"{"drain": true}"#).await;
    assert_eq!(gateway.shares(10).await, "A10");
    let _held = tokio::spawn(gateway.request(reqwest::Method::GET, "/held").send());
    eventually("it is full", async || !a.got("/held").is_empty()).await;
    assert_eq!(gateway.shares(10).await, "C10");
}

fn vector(series: &[(String, &str)]) -> Reply {
    let result: Vec<Value> = series
        .iter()
        .map(|(place, cpu)| json!({"metric": {"instance": place}, "value": [1.5, cpu]}))
        .collect();
    Reply::ok().body(
        json!({"status": "success", "data": {"resultType": "vector", "result": result}})
            .to_string(),
    )
}

#[tokio::test]
async fn series_are_matched_by_address_host_or_name_and_faults_show() {
    let ([a, b, c, prometheus], dns) = (backends().await, DnsServer::start().await);
    dns.point("c.test", c.address);
    let mut series = vec![
        (a.to_string(), "0.9"),
        (format!("{}:9100", a.address.ip()), "0.1"),
        (b.address.ip().to_string(), "0.3"),
        ("C.test:9100".into(), "0.4"),
    ];
    prometheus.always(vector(&series));
    let pool = with_pool(format!(
        "algorithm: ralb, backends: [{a}, {b}, {c}],
        ralb: {{interval: 50ms, prometheus: {{url: '{prometheus}', interval: 300ms, lag: 0s}}}}"
    ));
    let gateway =
        Gateway::start(&format!("server: {{dns_servers: ['{}']}}\n{pool}", dns.address)).await;
    for (backend, cpu) in [(&a, 0.9), (&b, 0.3), (&c, 0.4)] {
        gateway.until_cpu(backend, cpu).await;
    }
    eventually("A gets less", async || gateway.effective_weight(&a).await < 0.6).await;

    (series[2].1, series[3].1) = ("30", "NaN");
    prometheus.always(vector(&series));
    gateway.until_logged("a figure that is not from 0 to 1").await;
    eventually("one is left", async || gateway.metric("backends_with_cpu").await == Some(1.0))
        .await;
    assert!(gateway.metric("malformed_load_reports_total").await >= Some(2.0));
    prometheus.always(vector(&series[..1]));
    gateway.until_logged(&format!("such as {b}, are in no series")).await;
    prometheus.always(Reply::ok().body("<html>"));
    gateway.until_logged("not an instant vector").await;
    prometheus.always(Reply::status(503));
    eventually("weights are as configured", async || gateway.effective_weight(&a).await > 0.99)
        .await;
    assert!(gateway.metric("failed_load_polls_total").await > Some(0.0));
    assert_contains(
        &gateway.cli("status").await.1,
        "CPU from Prometheus: the query failed: answered 503",
    );
}

#[tokio::test]
async fn adaptive_sends_less_to_the_machine_whose_node_exporter_shows_it_hot() {
    let all = backends::<2>().await;
    let mut exporters = Vec::new();
    let port = unused_address().port();
    for (backend, busy) in all.iter().zip([0.95, 0.3]) {
        let (exporter, mut seconds) =
            (Backend::start('X', (backend.address.ip(), port).into()).await, 0.0);
        exporter.behave(move |_| {
            seconds += 1.0;
            let line = |mode, part: f64| {
                format!("node_cpu_seconds_total{{mode=\"{mode}\"}} {}\n", seconds * part)
            };
            Reply::ok().body(line("user", busy) + &line("idle", 1.0 - busy))
        });
        exporters.push(exporter);
    }
    let gateway = Gateway::with_pool(format!(
        "algorithm: adaptive, backends: {}, ralb: {{poll: {{format: node_exporter, port: {port}, interval: 100ms}}}}",
        list(&all)
    ))
    .await;
    eventually("A gets less", async || (0..15).contains(&count(&gateway.order(60).await, 'A')))
        .await;
    assert!(!exporters[0].got("/metrics?collect[]=cpu").is_empty());
}
