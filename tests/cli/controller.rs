//! `evenkeel controller` without a working cluster. `make conformance` runs it against a real one.

use serde_json::json;

use crate::harness::*;

fn controller(site: &Site, api: impl std::fmt::Display, file: &str, flags: &[&str]) -> Process {
    let kubeconfig = json!({
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{api}")}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
    });
    site.write("kube.json", kubeconfig.to_string()).write("evenkeel.yaml", file);
    let mut command = evenkeel();
    command.args(["controller", "-c"]).arg(site.path("evenkeel.yaml")).args(flags);
    Process::spawn(command.env("KUBECONFIG", site.path("kube.json")))
}

#[tokio::test]
async fn without_the_api_server_it_is_alive_but_not_ready_and_its_alert_has_a_series() {
    let site = Site::new();
    let file = "admin: {address: 127.0.0.1:0}";
    let mut process = controller(&site, unused_address(), file, &["--gateway", "infra/edge"]);
    let admin = logged_address(&mut process, "admin").await;
    let gateway = Gateway { process, site, address: admin, admin };

    let alerts = include_str!("../../conf/prometheus/alerts.yml");
    let words = alerts.split(|c: char| !c.is_alphanumeric() && c != '_');
    let names = Vec::from_iter(words.filter(|word| word.starts_with("evenkeel_kubernetes_")));
    assert_eq!(names.len(), 1);
    let series = format!("{}{{kind=\"HTTPRoute\"}} 1", names[0]);
    eventually(&series, async || gateway.admin_get("/metrics").await.1.contains(&series)).await;
    assert_eq!(gateway.admin_get("/healthz").await.0, 200);
    assert_eq!(gateway.admin_get("/readyz").await.0, 503);
}

#[tokio::test]
async fn a_mistake_in_the_flags_or_the_file_is_named_at_once() {
    for (flags, file, cause) in [
        ("--gateway edge", "{}", "expected NAMESPACE/NAME"),
        ("--gateway a/b", "routes: [{pool: app}]", "routes"),
        ("--gateway a/b --proxy-protocol", "{}", "server.trusted_proxies"),
        ("--gateway a/b --bind 0.0.0.0 --bind 127.0.0.1", "{}", "overlaps"),
    ] {
        let site = Site::new();
        let mut process =
            controller(&site, unused_address(), file, &Vec::from_iter(flags.split(' ')));
        assert!(!process.exit().await.success(), "{flags}");
        assert_contains(&process.output(), cause);
    }
}
