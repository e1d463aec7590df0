//! A supplied server in this process, with a stand-in for the API server.

use std::convert::Infallible;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use axum::Router;
use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use evenkeel_watch::FailingWatches;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast;

use super::*;
use crate::server::listen::client_connection::Drain;

struct Api {
    slices: Mutex<BTreeMap<String, Value>>,
    /// The lines of the watch. An empty one ends it.
    events: broadcast::Sender<String>,
    is_away: AtomicBool,
    lists: AtomicU32,
}

impl Api {
    async fn answer(State(api): State<Arc<Self>>, RawQuery(query): RawQuery) -> Response {
        if api.is_away.load(SeqCst) {
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        }
        if query.unwrap_or_default().contains("watch=true") {
            let lines = futures::stream::unfold(api.events.subscribe(), async |mut events| {
                let line = events.recv().await.ok().filter(|line| !line.is_empty())?;
                Some((Ok::<_, Infallible>(line), events))
            });
            return Body::from_stream(lines).into_response();
        }
        api.lists.fetch_add(1, SeqCst);
        let items: Vec<_> = api.slices.lock().values().cloned().collect();
        json!({"metadata": {"resourceVersion": "1"}, "items": items}).to_string().into_response()
    }

    /// Makes `pod` the only endpoint of the slice `name`, and tells any watch.
    fn set(&self, name: &str, service: &str, pod: SocketAddr) {
        self.set_with_ports(name, service, pod, json!([{"name": "", "port": pod.port()}]));
    }

    fn set_with_ports(&self, name: &str, service: &str, pod: SocketAddr, ports: Value) {
        let slice = json!({
            "metadata": {
                "name": name, "namespace": "shop", "resourceVersion": "2",
                "labels": {"kubernetes.io/service-name": service},
            },
            "addressType": "IPv4", "ports": ports,
            "endpoints": [{"addresses": [pod.ip()]}],
        });
        let _ = self.events.send(format!("{}\n", json!({"type": "MODIFIED", "object": slice})));
        self.slices.lock().insert(name.to_owned(), slice);
    }

    async fn until_watched(&self) {
        eventually("a watch is open", async || self.events.receiver_count() > 0).await;
    }
}

struct Gateway {
    server: Server,
    api: Arc<Api>,
    failing: FailingWatches,
    configs: watch::Sender<Arc<Config>>,
    unbound: watch::Receiver<BTreeMap<SocketAddr, String>>,
}

impl Gateway {
    /// The API server starts out away.
    async fn start() -> Self {
        let _ = evenkeel_config::crypto_provider().install_default();
        let api = Arc::new(Api {
            slices: Mutex::default(),
            events: broadcast::Sender::new(16),
            is_away: true.into(),
            lists: 0.into(),
        });
        let address = serve(Router::new().fallback(Api::answer).with_state(api.clone())).await;
        let client = kube::Config::new(format!("http://{address}").parse().unwrap());
        let failing = FailingWatches::default();
        let slices = SharedSlices::start(client.try_into().unwrap(), failing.clone());
        let mut first = config(&[], "", "routes: [{respond: {status: 204}}]");
        first.listeners.clear();
        first.routes.clear();
        let (configs, supplied) = watch::channel(Arc::new(first));
        let (sender, unbound) = watch::channel(BTreeMap::new());
        let supply = Supply { configs: supplied, slices, unbound: sender };
        let server = Server::start_supplied(supply).await.unwrap();
        Self { server, api, failing, configs, unbound }
    }

    /// Returns once `config` is in force.
    async fn supply(&mut self, config: Config) {
        self.api.is_away.store(false, SeqCst);
        self.unbound.mark_unchanged();
        self.configs.send_replace(Arc::new(config));
        timeout(Duration::from_secs(10), self.unbound.changed()).await.unwrap().unwrap();
    }

    async fn get(&self, path: &str) -> (u16, String) {
        fetch(self.server.service.listeners.addresses()[0], path).await
    }

    async fn admin(&self, path: &str) -> (u16, String) {
        fetch(self.server.admin_address.unwrap(), path).await
    }

    async fn until_metric(&self, line: &str) {
        eventually(line, async || self.admin("/metrics").await.1.contains(line)).await;
    }
}

fn config(more_listeners: &[SocketAddr], pools: &str, routes: &str) -> Config {
    let more = more_listeners.iter().map(|address| format!(", {{address: '{address}'}}"));
    let text = format!(
        "server: {{threads: 1}}\nadmin: {{address: '127.0.0.2:0'}}\n\
         listeners: [{{address: '127.0.0.1:0'}}{}]\npools: {{{pools}}}\n{routes}",
        more.collect::<String>()
    );
    Config::parse(text.as_bytes(), Path::new("")).unwrap()
}

/// A configuration that routes `/NAME` to the Service `NAME`, whose pool also has `settings`.
fn services(names: &[&str], settings: &str) -> Config {
    let pools = names.iter().map(|name| {
        format!("{name}: {{discovery: [{{type: kubernetes, namespace: shop, service: {name}}}], {settings}}},")
    });
    let routes = names.iter().map(|name| format!("{{path: /{name}, pool: {name}}},"));
    config(&[], &pools.collect::<String>(), &format!("routes: [{}]", routes.collect::<String>()))
}

async fn serve(routes: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, routes).into_future());
    address
}

/// A pod that answers with `name`. Its `/hangs` never answers, and its `/fails` fails if it is `sick`.
async fn pod(name: &'static str) -> SocketAddr {
    let status = if name == "sick" { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK };
    let checks = Router::new().route("/hangs", get(std::future::pending::<()>));
    serve(checks.route("/fails", get(async move || status)).fallback(async move || name)).await
}

async fn fetch(address: SocketAddr, path: &str) -> (u16, String) {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let response = client.get(format!("http://{address}{path}")).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(10);
    while !holds().await {
        assert!(Instant::now() < deadline, "never: {what}");
        sleep(Duration::from_millis(10)).await;
    }
}

/// Moves the clock on by `seconds`, and lets the timers that are then due run.
async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
    sleep(Duration::from_millis(100)).await;
}

#[tokio::test]
async fn it_listens_and_is_ready_only_with_a_configuration_and_the_slices() {
    let mut gateway = Gateway::start().await;
    gateway.api.set("a-1", "a", pod("one").await);
    gateway.configs.send_replace(Arc::new(services(&["a", "absent"], "")));
    sleep(Duration::from_millis(100)).await;
    assert_eq!(gateway.admin("/healthz").await.0, 200);
    assert_eq!(gateway.admin("/readyz").await.0, 503);
    assert!(gateway.server.service.listeners.addresses().is_empty());

    gateway.api.is_away.store(false, SeqCst);
    gateway.unbound.changed().await.unwrap();
    assert_eq!(gateway.get("/a").await, (200, "one".into()));
    assert_eq!(gateway.get("/absent").await.0, 503);
    assert_eq!(gateway.admin("/readyz").await.0, 200);
    assert_eq!(gateway.api.lists.load(SeqCst), 1);

    let (request, answer) = tokio::sync::oneshot::channel();
    gateway.server.admin.reloads.send(request).await.unwrap();
    assert!(answer.await.unwrap().unwrap_err().contains("nothing to reload"));
}

#[tokio::test]
async fn pools_follow_their_slices_and_keep_them_while_the_api_server_is_away() {
    let mut gateway = Gateway::start().await;
    gateway.api.set("first", "a", pod("one").await);
    gateway.supply(services(&["a", "b"], "")).await;
    gateway.api.until_watched().await;
    gateway.api.set("first", "b", pod("two").await);
    eventually("the slice moves", async || gateway.get("/b").await.1 == "two").await;
    eventually("its old Service is empty", async || gateway.get("/a").await.0 == 503).await;

    let up = r#"discovery_up{pool="b",source="discovery[0]",type="kubernetes"}"#;
    gateway.api.is_away.store(true, SeqCst);
    gateway.api.events.send(String::new()).unwrap();
    gateway.until_metric(&format!("{up} 0")).await;
    gateway.api.set("first", "b", pod("three").await);
    assert_eq!(gateway.get("/b").await.1, "two");
    assert_eq!(gateway.admin("/readyz").await.0, 200);

    gateway.api.is_away.store(false, SeqCst);
    eventually("the missed change arrives", async || gateway.get("/b").await.1 == "three").await;
    gateway.until_metric(&format!("{up} 1")).await;
}

#[tokio::test]
async fn a_port_that_is_renamed_keeps_its_pods_for_a_while_whichever_side_changes_first() {
    let with_port = |name: &str| {
        let source = format!("{{type: kubernetes, namespace: shop, service: a, port: {name}}}");
        let b = "b: {discovery: [{type: kubernetes, namespace: shop, service: b}]}";
        let routes = "routes: [{pool: a}, {path: /b, pool: b}]";
        config(&[], &format!("a: {{discovery: [{source}]}}, {b}"), routes)
    };
    let (app, admin) = (pod("app").await, pod("admin").await);
    let ports = |name: &str| json!([{"name": "admin", "port": admin.port()}, {"name": name, "port": app.port()}]);
    let mut gateway = Gateway::start().await;
    gateway.api.set_with_ports("a-1", "a", app, ports("http"));
    gateway.supply(with_port("http")).await;
    gateway.api.until_watched().await;

    gateway.supply(with_port("web")).await;
    assert_eq!(gateway.get("/").await, (200, "app".into()));
    gateway.api.set_with_ports("a-1", "a", app, ports("web"));

    gateway.api.set_with_ports("a-1", "a", app, ports("other"));
    gateway.api.set("b-1", "b", app);
    eventually("a later event has arrived", async || gateway.get("/b").await.0 == 200).await;
    assert_eq!(gateway.get("/").await, (200, "app".into()));

    // The grace lasts for as long as either watch is failing, and has its whole time afterwards.
    gateway.failing.fail("Service");
    skip(15).await;
    assert_eq!(gateway.get("/").await, (200, "app".into()));
    gateway.failing.recover("Service");

    let up = r#"discovery_up{pool="a",source="discovery[0]",type="kubernetes"}"#;
    gateway.api.is_away.store(true, SeqCst);
    gateway.api.events.send(String::new()).unwrap();
    gateway.until_metric(&format!("{up} 0")).await;
    skip(15).await;
    assert_eq!(gateway.get("/").await, (200, "app".into()));
    gateway.api.is_away.store(false, SeqCst);
    gateway.until_metric(&format!("{up} 1")).await;
    skip(5).await;
    assert_eq!(gateway.get("/").await, (200, "app".into()));
    skip(10).await;
    eventually("the grace ends", async || gateway.get("/").await.0 == 503).await;
    gateway.supply(with_port("other")).await;
    assert_eq!(gateway.get("/").await, (200, "app".into()));
}

#[tokio::test]
async fn a_new_pool_serves_before_its_first_check_and_counters_survive() {
    let mut gateway = Gateway::start().await;
    gateway.api.set("a-1", "a", pod("one").await);
    gateway.api.set("b-1", "b", pod("two").await);
    gateway.supply(services(&["a"], "")).await;
    gateway.get("/a").await;
    gateway
        .supply(services(&["a", "b"], "health_check: {path: /hangs, timeout: 30s, interval: 60s}"))
        .await;
    assert_eq!(gateway.get("/b").await, (200, "two".into()));
    gateway.get("/a").await;
    gateway.until_metric(r#"evenkeel_requests_total{pool="a",code="200"} 2"#).await;
}

#[tokio::test]
async fn a_backend_that_fails_its_first_check_is_out_before_the_listeners_open() {
    let mut gateway = Gateway::start().await;
    gateway.api.set("a-1", "a", pod("well").await);
    gateway.api.set("a-2", "a", pod("sick").await);
    gateway.supply(services(&["a"], "health_check: {path: /fails, interval: 60s}")).await;
    for _ in 0..4 {
        assert_eq!(gateway.get("/a").await.1, "well");
    }
}

#[tokio::test]
async fn a_listener_that_cannot_be_bound_fails_alone_and_is_tried_again() {
    let mut gateway = Gateway::start().await;
    let rival = TcpListener::bind("127.0.0.3:0").await.unwrap();
    let taken = rival.local_addr().unwrap();
    gateway.supply(config(&[taken], "", "routes: [{respond: {status: 204}}]")).await;
    assert!(gateway.unbound.borrow()[&taken].contains("in use"));
    assert_eq!(gateway.get("/").await.0, 204);
    assert_eq!(gateway.admin("/readyz").await.0, 200);

    drop(rival);
    eventually("it is bound", async || gateway.unbound.borrow().is_empty()).await;
    assert_eq!(fetch(taken, "/").await.0, 204);
}

#[tokio::test]
async fn changes_are_applied_during_the_drain_and_open_no_listener() {
    let mut gateway = Gateway::start().await;
    gateway.supply(services(&["a"], "")).await;
    let address = gateway.server.service.listeners.addresses()[0];
    gateway.server.service.listeners.drain(Drain::Shutdown);
    gateway.supply(services(&["a", "b"], "")).await;
    gateway.api.until_watched().await;
    gateway.api.set("b-1", "b", pod("two").await);
    gateway.until_metric(r#"evenkeel_pool_backends{pool="b"} 1"#).await;
    eventually("it is closed", async || TcpStream::connect(address).await.is_err()).await;
}
