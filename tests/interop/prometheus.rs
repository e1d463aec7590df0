//! The metrics, and the kit in `conf/prometheus` and `conf/grafana`, in a real Prometheus.

use std::collections::BTreeSet;
use std::fs::File;
use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};

use crate::cli::commands::repository;
use crate::harness::*;

/// However large the fleet, no panel may draw more lines or rows than this.
const MAX_SERIES: usize = 20;

fn kit(file: &str) -> String {
    std::fs::read_to_string(repository().join("conf").join(file)).unwrap()
}

fn rules(file: &str) -> Vec<Value> {
    let rules: Value = serde_yaml::from_str(&kit(&format!("prometheus/{file}"))).unwrap();
    items(&rules["groups"]).flat_map(|group| items(&group["rules"])).cloned().collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// A gateway for which every metric has a series. Its pool has two backends that report their CPU,
/// one that fails, and far more that are down than a panel could show.
async fn gateway_of([a, b]: &[Backend; 2], dead: SocketAddr) -> Gateway {
    a.always(Reply::ok().cpu(0.3).header("grpc-status", "0"));
    b.always(Reply::ok().cpu(0.6));
    let site = Site::new();
    let down: String =
        (1..200).map(|i| format!("- {{address: '[::1]:{i}', down: true}}\n")).collect();
    Authority::new().issue(&site, "site", &["example.com"]).write("down.yaml", down);
    let pool = with_pool(format!(
        "backends: [{a}, {b}, {dead}], discovery: [{{type: file, path: down.yaml}}],
    algorithm: swrr, ralb: {{shadow: true, interval: 200ms}}, passive_health: {{max_fails: 0}}"
    ));
    let tls = "{certificates: [{cert: site.pem, key: site.key}], acme: [shop.test]}";
    let tcp = format!("{{address: {}, tcp: {{pool: app}}}}", unused_address());
    let listeners =
        format!("[{{address: 127.0.0.1:0}}, {{address: {}, tls: {tls}}}, {tcp}]", unused_address());
    let route = "{name: all, split: {app: 9, canary: 1}, rollback: {to: app}, cache: {}}";
    site.write("tickets.secret", "0123456789abcdef".repeat(2));
    let shared = format!("ticket_secret_file: tickets.secret, store: {{url: 'redis://{dead}'}}");
    let canary =
        format!("  canary: {{backends: [{a}]}}\nserver: {{state_file: state.json, {shared}}}\n");
    let guarded = format!("{{path: /api, respond: {{}}, jwt: {{jwks: 'http://{dead}/keys'}}}}");
    let named = pool.replace("{pool: app}", &format!("{route}, {guarded}")) + &canary;
    let figure = |value: f64| json!({"value": value, "count": 100});
    let finding = json!({"measure": "error_ratio", "unit": "requests", "pool": figure(0.3), "baseline": figure(0.0)});
    let rollback =
        json!({"pool": "canary", "to": "app", "at": "2030-01-01T00:00:00Z", "finding": finding});
    let split = json!({"route": "all", "listed": {"app": 9, "canary": 1}, "rollbacks": [rollback]});
    site.write("state.json", json!({"version": 1, "overrides": [], "splits": [split]}).to_string());
    let acme = format!("{{directory: '{dead}/dir', agree_to_terms: true}}");
    site.start(&format!("acme: {acme}\nlisteners: {listeners}\n{named}")).await
}

struct Prometheus {
    address: SocketAddr,
    _process: Process,
    _site: Site,
}

impl Prometheus {
    /// Runs the kit's own files, with other targets and shorter intervals.
    async fn scraping(gateways: &[Gateway]) -> Self {
        let targets: Vec<String> = gateways.iter().map(|g| format!("'{}'", g.admin)).collect();
        let config = kit("prometheus/prometheus.yml")
            .replace("\"127.0.0.1:9901\"", &targets.join(", "))
            .replace("interval: 15s", "interval: 1s")
            .replace("interval: 30s", "interval: 1s");
        assert_contains(&config, &targets[0]);
        let (site, address) = (Site::new(), unused_address());
        site.write("prometheus.yml", config)
            .write("rules.yml", kit("prometheus/rules.yml"))
            .write("alerts.yml", kit("prometheus/alerts.yml"));
        let process = Process::spawn(Command::new("prometheus").current_dir(site.path("")).args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address={address}"),
        ]));
        eventually("Prometheus is ready", async || {
            let answer = CLIENT.get(format!("http://{address}/-/ready")).send().await;
            answer.is_ok_and(|answer| answer.status() == 200)
        })
        .await;
        Self { address, _process: process, _site: site }
    }

    async fn get(&self, path: &str, parameters: &[(&str, &str)]) -> Value {
        let request = CLIENT.get(format!("http://{}/api/v1/{path}", self.address));
        let answer: Value = request.query(parameters).send().await.unwrap().json().await.unwrap();
        assert_eq!(answer["status"], "success", "{parameters:?}: {answer}");
        answer["data"].clone()
    }

    /// Waits until `query` gives series, and each of them a number.
    async fn answer(&self, query: &str) -> Vec<Value> {
        let mut series = Vec::new();
        eventually(&format!("there is data for {query}"), async || {
            series =
                items(&self.get("query", &[("query", query)]).await["result"]).cloned().collect();
            let is_number = |one: &Value| text(&one["value"][1]).parse().is_ok_and(f64::is_finite);
            !series.is_empty() && series.iter().all(is_number)
        })
        .await;
        series
    }

    /// What Grafana puts in for the variable `name`: every backend, or the first job or pool.
    async fn choice(&self, name: &str, query: &str) -> String {
        let query = match query.strip_suffix(')').unwrap().split_once('(').unwrap() {
            ("label_values", arguments) => arguments.strip_suffix(&format!(", {name}")).unwrap(),
            ("query_result", query) => query,
            other => panic!("unknown kind of variable: {other:?}"),
        };
        let series = self.answer(query).await;
        let options: BTreeSet<&str> = series.iter().map(|one| text(&one["metric"][name])).collect();
        let escaped =
            |option: &str| option.replace('.', r"\\.").replace('[', r"\\[").replace(']', r"\\]");
        let chosen = if name == "backend" { usize::MAX } else { 1 };
        options.into_iter().take(chosen).map(escaped).collect::<Vec<_>>().join("|")
    }
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_metrics() {
    let backends = backends().await;
    let gateway = gateway_of(&backends, unused_address()).await;
    let checked = Gateway::with_pool(format!("backends: {}, health_check: {{}}", list(&backends)));
    for gateway in [gateway, checked.await] {
        gateway.order(3).await;
        gateway.site.write("metrics.txt", gateway.admin_get("/metrics").await.1);
        let metrics = File::open(gateway.site.path("metrics.txt")).unwrap();
        let checked =
            Command::new("promtool").args(["check", "metrics"]).stdin(metrics).output().unwrap();
        assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    }
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_rules_and_every_alert_fires_in_a_test() {
    for arguments in [
        "check config prometheus.yml",
        "check rules --lint-fatal rules.yml alerts.yml",
        "test rules tests.yml",
    ] {
        let mut promtool = Command::new("promtool");
        promtool.current_dir(repository().join("conf/prometheus")).args(arguments.split(' '));
        assert!(Process::spawn(&mut promtool).exit().await.success(), "{arguments}");
    }
    let tests = kit("prometheus/tests.yml");
    for alert in rules("alerts.yml") {
        assert!(tests.contains(text(&alert["alert"])), "{} has no test", alert["alert"]);
    }
}

/// A rate needs two samples, and a scrape can be late or fail, so a range must span four.
#[test]
fn every_rate_has_samples_when_scrapes_are_a_minute_apart() {
    for file in ["prometheus/rules.yml", "prometheus/alerts.yml", "grafana/evenkeel.json"] {
        let text = kit(file);
        let ranges = text.split("rate(").skip(1).map(|call| call.split(['[', ']']).nth(1).unwrap());
        let fixed: Vec<_> = ranges.filter(|range| !range.starts_with('$')).collect();
        let is_long =
            |range: &&str| evenkeel_config::parse_duration(range).unwrap().as_secs() >= 240;
        assert!(fixed.iter().all(is_long), "{file}: {fixed:?}");
    }
    // Grafana takes scrapes to be 15 s apart, unless a query has an `interval` of its own.
    let dashboard: Value = serde_json::from_str(&kit("grafana/evenkeel.json")).unwrap();
    for target in items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])) {
        if text(&target["expr"]).contains("$__rate_interval") {
            assert_eq!(target["interval"], "1m", "{target}");
        }
    }
}

#[test]
fn the_docs_list_each_alert_with_its_wait_and_no_others() {
    let page = std::fs::read_to_string(repository().join("docs/metrics.md")).unwrap();
    let rows: Vec<&str> = page.lines().filter(|line| line.starts_with("| `Evenkeel")).collect();
    let alerts = rules("alerts.yml");
    assert_eq!(rows.len(), alerts.len());
    for (row, alert) in rows.into_iter().zip(alerts) {
        let wait = alert["for"].as_str().unwrap_or("0m");
        assert_contains(row, &format!("| `{}` | {wait} |", text(&alert["alert"])));
    }
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn prometheus_answers_every_query_of_the_dashboard_and_the_rules() {
    let (backends, dead) = (backends().await, unused_address());
    let gateways = [gateway_of(&backends, dead).await, gateway_of(&backends, dead).await];
    let prometheus = Prometheus::scraping(&gateways).await;
    let traffic = async {
        loop {
            for gateway in &gateways {
                gateway.order(3).await;
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let questions = async {
        prometheus.answer("sum(up) == 2").await;
        ask_the_dashboard(&prometheus).await;
        ask_the_rules(&prometheus).await;
    };
    tokio::select! {
        () = traffic => {}
        () = questions => {}
    }
}

async fn ask_the_dashboard(prometheus: &Prometheus) {
    let mut dashboard = kit("grafana/evenkeel.json")
        .replace("$__range", "1h")
        .replace("$__rate_interval", "1m")
        .replace("${search:regex}", "");
    for name in ["job", "pool", "backend"] {
        let parsed: Value = serde_json::from_str(&dashboard).unwrap();
        let variable =
            items(&parsed["templating"]["list"]).find(|one| one["name"] == name).unwrap();
        let choice = prometheus.choice(name, text(&variable["query"])).await;
        dashboard = dashboard.replace(&format!("${name}"), &choice.replace('\\', r"\\"));
    }
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let queries: Vec<&str> = items(&dashboard["panels"])
        .flat_map(|panel| items(&panel["targets"]))
        .map(|target| text(&target["expr"]))
        .collect();
    assert_eq!(queries.len(), kit("grafana/evenkeel.json").matches("\"expr\"").count());
    for query in queries {
        assert!(prometheus.answer(query).await.len() <= MAX_SERIES, "{query} grows with the fleet");
    }
}

/// An alert on a metric that the gateway does not export would pass its tests and never fire.
async fn ask_the_rules(prometheus: &Prometheus) {
    for rule in rules("rules.yml") {
        prometheus.answer(text(&rule["record"])).await;
    }
    for alert in rules("alerts.yml") {
        let words = text(&alert["expr"]).split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        let names = words.filter(|word| word.contains("evenkeel_") || word.starts_with("process_"));
        // Only a controller has these, and `cli/controller.rs` asks one for them.
        for name in names.filter(|name| !name.starts_with("evenkeel_kubernetes_")) {
            prometheus.answer(name).await;
        }
    }
    let evaluated = prometheus.get("rules", &[]).await;
    for rule in items(&evaluated["groups"]).flat_map(|group| items(&group["rules"])) {
        assert_eq!(rule["health"], "ok", "{rule}");
    }
}
