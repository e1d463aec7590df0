//! Traffic that wants more file descriptors than the process has.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use h2::client::SendRequest;
use http::Request;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::harness::*;

/// Starts a gateway that may open 256 files.
async fn start(config: &str) -> Gateway {
    let site = Site::new();
    site.write("page.txt", "text").configure(config);
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", r#"ulimit -n 256 && exec "$0" run -c evenkeel.yaml"#]);
    let process = Process::spawn(limited.arg(evenkeel().get_program()).current_dir(site.path("")));
    let gateway = site.attach(process).await;
    gateway.until_logged(" ready").await;
    gateway
}

/// Requests in flight, on connections that stay open until this is dropped.
#[derive(Default)]
struct Flood {
    clients: Vec<SendRequest<Bytes>>,
    requests: JoinSet<()>,
    /// How many have got 503.
    refused: Arc<AtomicUsize>,
}

/// Sends 100 requests on each of `clients` connections.
async fn flood(gateway: &Gateway, path: &str, clients: usize) -> Flood {
    let mut flood = Flood::default();
    for _ in 0..clients {
        let mut client = connect_http2(gateway).await;
        for _ in 0..100 {
            let request = Request::get(format!("http://a{path}")).body(()).unwrap();
            let (response, _) = client.send_request(request, true).unwrap();
            let refused = flood.refused.clone();
            flood.requests.spawn(async move {
                refused.fetch_add((response.await.unwrap().status() == 503).into(), Relaxed);
            });
        }
        flood.clients.push(client);
    }
    flood
}

#[tokio::test]
async fn requests_past_the_budget_get_503_while_checks_reloads_and_the_admin_api_work() {
    for path in ["/held", "/guarded"] {
        let [a] = backends().await;
        a.on("/held", Reply::never());
        let config = format!(
            "{H2C}server: {{threads: 2}}
routes:
  - {{pool: app}}
  - {{path: /guarded, pool: app, auth: {{pool: app, path: /held}}}}
  - {{path: /page.txt, files: {{root: .}}}}
pools: {{app: {{backends: [{a}], health_check: {{path: /check, interval: 100ms}}}}}}"
        );
        let gateway = start(&config).await;
        let Flood { clients: _clients, requests, refused } = flood(&gateway, path, 4).await;
        let is_settled = async || a.got("/held").len() + refused.load(Relaxed) == 400;
        eventually("each request is held or refused", is_settled).await;
        assert!((100..200).contains(&a.got("/held").len()), "{path}");

        let counted = async || gateway.metric(r#"refusals_total{cause="no_descriptor"}"#).await;
        eventually("they are counted", async || {
            counted().await == Some(refused.load(Relaxed) as f64)
        })
        .await;
        assert_eq!(gateway.get("/page.txt").await.0, 503);
        assert_eq!(gateway.admin_get("/healthz").await.0, 200);
        gateway.reload(&config).await;
        let checks = a.got("/check").len();
        eventually("checks go on", async || a.got("/check").len() > checks + 2).await;
        assert_eq!(gateway.backend(&a).await["failures"], 0);
        assert!(!gateway.process.output().contains("Too many open files"));
        drop(requests);
        gateway.until_served().await;
    }
}

#[tokio::test]
async fn clients_cannot_take_the_descriptors_of_control_whatever_max_connections_says() {
    let [a] = backends().await;
    let pool = with_pool(format!("backends: [{a}]"));
    let gateway = start(&format!("server: {{threads: 2, max_connections: 9999}}\n{pool}")).await;
    let mut clients = Vec::new();
    for _ in 0..260 {
        clients.push(TcpStream::connect(gateway.address).await.unwrap());
    }
    let has_shed = async || gateway.metric("shed_connections_total").await > Some(0.0);
    eventually("silent clients make room", has_shed).await;
    gateway.until_served().await;
    assert!(!gateway.process.output().contains("Too many open files"));
}

#[tokio::test]
async fn idle_connections_to_one_backend_leave_room_for_requests_to_another() {
    let ([a, b], gate) = (backends().await, Arc::default());
    a.always(Reply::ok().when(&gate));
    b.always(Reply::never());
    let gateway = start(&format!(
        "{H2C}server: {{threads: 1}}
routes: [{{path: /a, pool: a}}, {{path: /b, pool: b}}]
pools: {{a: {{backends: [{a}]}}, b: {{backends: [{b}]}}}}"
    ))
    .await;
    let first = flood(&gateway, "/a", 1).await;
    eventually("A has them all", async || a.got("/a").len() == 100).await;
    gate.notify_waiters();
    first.requests.join_all().await;
    let _second = flood(&gateway, "/b", 1).await;
    let least = if has_fast_path() { 100 } else { 70 };
    eventually("B has its share", async || b.got("/b").len() >= least).await;
}

#[tokio::test]
async fn idle_connections_to_an_http2_backend_leave_room_for_requests_to_another() {
    let [b] = backends().await;
    b.always(Reply::never());
    let all_have_come = Arc::new(tokio::sync::Barrier::new(100));
    // Each request needs a connection of its own.
    let a = serve_raw(move |socket| {
        let all_have_come = all_have_come.clone();
        async move {
            let handshake = h2::server::Builder::new().max_concurrent_streams(1).handshake(socket);
            let mut connection = handshake.await.unwrap();
            while let Some(Ok((_, mut respond))) = connection.accept().await {
                let all_have_come = all_have_come.clone();
                tokio::spawn(async move {
                    all_have_come.wait().await;
                    respond
                        .send_response(http::Response::new(()), true)
                        .map(|_: h2::SendStream<Bytes>| ())
                });
            }
        }
    })
    .await;
    let gateway = start(&format!(
        "{H2C}server: {{threads: 1, fast_path: true}}
routes: [{{path: /a, pool: a}}, {{path: /b, pool: b}}]
pools: {{a: {{backends: [{a}], protocol: http2, timeouts: {{upstream_idle: 1h}}}}, b: {{backends: [{b}]}}}}"
    ))
    .await;
    flood(&gateway, "/a", 1).await.requests.join_all().await;
    let _second = flood(&gateway, "/b", 1).await;
    eventually("B has them all", async || b.got("/b").len() == 100).await;
}
