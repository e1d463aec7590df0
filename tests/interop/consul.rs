use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

const MANAGEMENT_TOKEN: &str = "7d1f3a52-6c0e-4b9a-8f27-5e4d3c2b1a09";

/// One server with ACLs on, whose data outlasts a kill.
struct Consul {
    site: Site,
    http: SocketAddr,
    process: Option<Process>,
}

impl Consul {
    async fn start() -> Self {
        let (site, http) = (Site::new(), unused_address());
        let config = json!({
            "server": true, "bootstrap": true, "node_name": "node", "data_dir": site.path("data"),
            "bind_addr": http.ip(), "client_addr": http.ip(),
            "ports": {"http": http.port(), "dns": -1, "serf_wan": -1},
            "disable_update_check": true, "performance": {"raft_multiplier": 1},
            "acl": {"enabled": true, "default_policy": "deny",
                    "tokens": {"master": MANAGEMENT_TOKEN, "agent": MANAGEMENT_TOKEN}},
        });
        site.write("consul.json", config.to_string());
        let mut consul = Self { site, http, process: None };
        consul.run().await;
        consul
    }

    async fn run(&mut self) {
        let mut command = Command::new("consul");
        command.args(["agent", "-config-file"]).arg(self.site.path("consul.json"));
        self.process = Some(Process::spawn(&mut command));
        eventually("Consul takes writes", async || self.put("kv/ready", json!(1)).await.is_some())
            .await;
    }

    async fn put(&self, path: &str, body: Value) -> Option<Value> {
        let request = CLIENT.put(format!("http://{}/v1/{path}", self.http));
        let response = request.bearer_auth(MANAGEMENT_TOKEN).json(&body).send().await.ok()?;
        response.error_for_status().ok()?.json().await.ok()
    }

    /// On a node of its own, whose address the service inherits.
    async fn register(&self, backend: &Backend, status: &str) {
        let node = format!("node-{}", backend.address.ip());
        let service = json!({
            "ID": "app", "Service": "app", "Port": backend.address.port(), "Tags": ["live"],
            "Weights": {"Passing": 3, "Warning": 1},
        });
        let check =
            json!({"CheckID": "check", "Name": "check", "Status": status, "ServiceID": "app"});
        let body = json!({"Node": node, "Address": backend.address.ip(), "Service": service, "Check": check});
        self.put("catalog/register", body).await.unwrap();
    }

    async fn token(&self, name: &str, rules: &str) -> String {
        self.put("acl/policy", json!({"Name": name, "Rules": rules})).await.unwrap();
        let token = self.put("acl/token", json!({"Policies": [{"Name": name}]})).await.unwrap();
        token["SecretID"].as_str().unwrap().to_owned()
    }
}

#[tokio::test]
#[ignore = "needs consul"]
async fn the_pool_follows_consul_through_checks_tokens_and_a_kill() {
    let ([a, b, c], mut consul) = (backends().await, Consul::start().await);
    consul.register(&a, "passing").await;
    consul.register(&b, "warning").await;
    consul.register(&c, "critical").await;
    let no_port = json!({"Node": "odd", "Address": "127.0.0.1", "Service": {"Service": "app", "Tags": ["live"]}});
    consul.put("catalog/register", no_port).await.unwrap();
    let services = r#"service "app" { policy = "read" }"#;
    let reader = consul
        .token("reader", &format!(r#"{services} node_prefix "" {{ policy = "read" }}"#))
        .await;

    let site = Site::new();
    site.write("token", &reader);
    let source = format!(
        "{{type: consul, address: {}, service: app, tag: live, datacenter: dc1, token_file: token}}",
        consul.http
    );
    let gateway = site.start(&with_pool(format!("discovery: [{source}]"))).await;
    assert_eq!(gateway.shares(8).await, "A6 B2");
    let load = Load::start(&gateway);

    consul.register(&c, "passing").await;
    consul.register(&a, "critical").await;
    gateway.until_members(&[&b, &c]).await;

    // Without `node:read`, Consul answers 200 and lists nothing.
    gateway.site.write("token", consul.token("blind", services).await);
    consul.register(&b, "passing").await;
    eventually("the answer is held back", async || {
        gateway.metric("discovery_up").await == Some(0.0)
    })
    .await;
    gateway.until_members(&[&b, &c]).await;
    gateway.site.write("token", &reader);
    consul.register(&b, "warning").await;
    gateway.until_logged("discovery works again").await;

    consul.process = None;
    gateway.until_logged("Connection refused").await;
    load.pass(100).await;
    consul.run().await;
    consul.register(&a, "passing").await;
    gateway.until_members(&[&a, &b, &c]).await;
    load.finish().await;
    assert!(!gateway.process.output().contains(&reader));
}

#[tokio::test]
#[ignore = "needs consul"]
async fn a_pool_that_warnings_have_drained_says_so() {
    let ([a], consul, site) = (backends().await, Consul::start().await, Site::new());
    let weights = json!({"Passing": 1, "Warning": 0});
    let service = json!({"Service": "app", "Port": a.address.port(), "Weights": weights});
    let check = json!({"CheckID": "check", "Name": "check", "Status": "warning"});
    let instance =
        json!({"Node": "n", "Address": a.address.ip(), "Service": service, "Check": check});
    consul.put("catalog/register", instance).await.unwrap();
    site.write("token", MANAGEMENT_TOKEN);
    let source =
        format!("{{type: consul, address: {}, service: app, token_file: token}}", consul.http);
    let gateway = site.start(&with_pool(format!("discovery: [{source}]"))).await;
    gateway.until_logged("a warning weight of 0").await;
    assert_contains(&gateway.cli("status").await.1, "Consul's weight for those in `warning`");
}

#[tokio::test]
#[ignore = "needs consul"]
async fn zones_come_from_metadata_and_failing_instances_count_against_theirs() {
    let ([a, b, c], consul) = (backends().await, Consul::start().await);
    for (backend, node_zone, own, status) in [
        (&a, "east", json!({}), "passing"),
        (&b, "west", json!({"zone": "east"}), "critical"),
        (&c, "west", json!({}), "passing"),
    ] {
        let body = json!({
            "Node": format!("node-{}", backend.address.ip()), "Address": backend.address.ip(), "NodeMeta": {"zone": node_zone},
            "Service": {"ID": "app", "Service": "app", "Port": backend.address.port(), "Meta": own},
            "Check": {"CheckID": "check", "Name": "check", "Status": status, "ServiceID": "app"},
        });
        consul.put("catalog/register", body).await.unwrap();
    }
    let site = Site::new();
    site.write("token", MANAGEMENT_TOKEN);
    let source =
        format!("{{type: consul, address: '{}', service: app, token_file: token}}", consul.http);
    let pool =
        with_pool(format!("prefer_zone: {{min_healthy_percent: 80}}, discovery: [{source}]"));
    let gateway = site.start(&format!("server: {{zone: east}}\n{pool}")).await;
    assert_eq!(gateway.metric("zone_spill_ratio").await, Some(0.375));
}
