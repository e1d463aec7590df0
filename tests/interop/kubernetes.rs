mod container;
mod manifests;

use std::net::SocketAddr;
use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

const SLICES: &str = "apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

/// etcd and an API server. The API refuses loopback endpoints, so these are documentation
/// addresses (RFC 5737), and the gateway gets no request and no health check for them.
struct Cluster {
    site: Site,
    address: SocketAddr,
    store: SocketAddr,
    api_server: Option<Process>,
    _etcd: Process,
}

impl Cluster {
    async fn start() -> Self {
        let (site, address, store) = (Site::new(), unused_address(), unused_address());
        let peer = format!("http://{}", unused_address());
        let _etcd = Process::spawn(Command::new("etcd").current_dir(site.path("")).args([
            format!("--listen-client-urls=http://{store}"),
            format!("--advertise-client-urls=http://{store}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
        ]));
        let mut generate = Command::new("openssl");
        assert!(
            generate
                .args(["genrsa", "-out"])
                .arg(site.path("accounts.key"))
                .status()
                .unwrap()
                .success()
        );
        site.write("tokens.csv", "admin-token,admin,1,system:masters\ngateway-token,gateway,2\n");
        let mut cluster = Self { site, address, store, api_server: None, _etcd };
        cluster.run_api_server().await;
        cluster
    }

    async fn run_api_server(&mut self) {
        let fixed = "--cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC \
            --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
            --service-account-issuer=test --service-cluster-ip-range=198.51.100.0/24 \
            --endpoint-reconciler-type=none";
        let mut command = Command::new("kube-apiserver");
        command.current_dir(self.site.path("")).args(fixed.split_whitespace()).args([
            format!("--etcd-servers=http://{}", self.store),
            format!("--bind-address={}", self.address.ip()),
            format!("--advertise-address={}", self.address.ip()),
            format!("--secure-port={}", self.address.port()),
        ]);
        self.api_server = Some(Process::spawn(&mut command));
        let is_ready = async || self.call(Method::GET, "readyz", Value::Null).await.is_ok();
        eventually("the API server is ready", is_ready).await;
    }

    async fn call(&self, method: Method, path: &str, body: Value) -> Result<(), String> {
        let client = client().tls_danger_accept_invalid_certs(true).build().unwrap();
        let request = client.request(method, format!("https://{}/{path}", self.address));
        let request = if body.is_null() { request } else { request.json(&body) };
        let response =
            request.bearer_auth("admin-token").send().await.map_err(|e| e.to_string())?;
        if response.status().is_success() { Ok(()) } else { Err(response.text().await.unwrap()) }
    }

    /// Creates or replaces a slice of the Service `app`, whose port `http` is 8080.
    async fn slice(&self, name: &str, endpoints: &[(&str, Value)]) {
        let is_ipv6 = endpoints.iter().any(|(ip, _)| ip.contains(':'));
        let endpoints =
            endpoints.iter().map(|(ip, state)| json!({"addresses": [ip], "conditions": state}));
        let slice = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": "app"}},
            "addressType": if is_ipv6 { "IPv6" } else { "IPv4" },
            "ports": [{"name": "metrics", "port": 9090}, {"name": "http", "port": 8080}],
            "endpoints": endpoints.collect::<Vec<_>>(),
        });
        if self.call(Method::PUT, &format!("{SLICES}/{name}"), slice.clone()).await.is_err() {
            self.call(Method::POST, SLICES, slice).await.unwrap();
        }
    }

    /// The permissions that the manual asks for, and no more.
    async fn let_the_gateway_read(&self) {
        let rbac = "apis/rbac.authorization.k8s.io/v1/namespaces/default";
        let rule = json!({"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]});
        let role = json!({"metadata": {"name": "reader"}, "rules": [rule]});
        self.call(Method::POST, &format!("{rbac}/roles"), role).await.unwrap();
        let binding = json!({
            "metadata": {"name": "reader"},
            "roleRef": {"kind": "Role", "name": "reader"},
            "subjects": [{"kind": "User", "name": "gateway"}],
        });
        self.call(Method::POST, &format!("{rbac}/rolebindings"), binding).await.unwrap();
    }

    fn kubeconfig(&self, token: &str) -> String {
        let cluster = json!({
            "server": format!("https://{}", self.address),
            "certificate-authority": self.site.path("certs/apiserver.crt"),
        });
        let config = json!({
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        });
        config.to_string()
    }
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn the_pool_follows_endpoint_slices_through_a_rollout_and_a_kill() {
    let mut cluster = Cluster::start().await;
    let (ready, starting) = (|| json!({}), || json!({"ready": false, "serving": false}));
    let terminating = || json!({"ready": false, "serving": true, "terminating": true});
    cluster.slice("one", &[("192.0.2.1", ready()), ("192.0.2.2", starting())]).await;
    cluster.slice("two", &[("192.0.2.1", ready()), ("192.0.2.3", ready())]).await;
    cluster.slice("six", &[("2001:db8::1", ready())]).await;
    cluster.slice("none", &[]).await;

    let site = Site::new();
    site.write("kubeconfig", cluster.kubeconfig("gateway-token"));
    let config = |port: &str| {
        with_pool(format!(
            "discovery: [{{type: kubernetes, namespace: default, service: app, port: {port}, kubeconfig: kubeconfig}}]"
        ))
    };
    let gateway = site.launch(&config("http")).await;
    gateway.until_logged("forbidden").await;
    cluster.let_the_gateway_read().await;
    gateway.until_members(&[&"192.0.2.1:8080", &"192.0.2.3:8080"]).await;
    assert_contains(&gateway.try_reload(&config("htpp")).await.1, "9090 (metrics), 8080 (http)");

    for name in ["two", "six"] {
        cluster.call(Method::DELETE, &format!("{SLICES}/{name}"), Value::Null).await.unwrap();
    }
    cluster.slice("one", &[("192.0.2.4", terminating()), ("192.0.2.2", starting())]).await;
    gateway.until_members(&[&"192.0.2.4:8080"]).await;
    cluster.slice("one", &[("192.0.2.4", terminating()), ("192.0.2.2", ready())]).await;
    gateway.until_members(&[&"192.0.2.2:8080"]).await;

    cluster.api_server = None;
    gateway.until_discovery_fails(2).await;
    gateway.until_members(&[&"192.0.2.2:8080"]).await;
    cluster.run_api_server().await;
    cluster.slice("one", &[("192.0.2.5", ready())]).await;
    gateway.until_members(&[&"192.0.2.5:8080"]).await;

    cluster.slice("one", &[]).await;
    gateway.until_members(&[]).await;
    assert!(!gateway.process.output().contains("gateway-token"));
}
