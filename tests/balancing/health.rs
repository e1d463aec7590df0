//! Active checks and passive ejection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::transport::server::{Server, TcpIncoming};
use tonic_health::ServingStatus;

use crate::harness::*;

const QUICK: &str = "health_check: {interval: 20ms, timeout: 20s}";

#[tokio::test]
async fn ready_means_that_the_first_check_has_passed() {
    let [a, b] = backends().await;
    let gate = Arc::default();
    a.on("/healthz", Reply::ok().when(&gate));
    b.on("/healthz", Reply::status(500));
    let pool =
        format!("backends: [{a}, {b}], health_check: {{interval: 1h, timeout: 20s, rise: 2}}");
    let gateway = Site::new().launch(&with_pool(pool)).await;
    assert_eq!(gateway.admin_get("/healthz").await.0, 200);
    assert_eq!(gateway.admin_get("/readyz").await.0, 503);
    gate.notify_one();
    eventually("it is ready", async || gateway.admin_get("/readyz").await.0 == 200).await;
    assert_eq!(gateway.order(4).await, "AAAA");
    assert_eq!(gateway.backend(&a).await["state"], "up");
    assert_eq!(gateway.backend(&b).await["reason"], "failed its health check: answered 500");
}

#[tokio::test]
async fn rise_and_fall_count_results_in_a_row() {
    let [a] = backends().await;
    let gateway = Gateway::with_pool(format!("backends: [{a}], {QUICK}")).await;
    // A probe is held until the state that the one before it left has been read.
    let (gate, held) = (Arc::<Notify>::default(), Arc::new(Mutex::new(0)));
    let script = "--+--+--+---+-+-+-++";
    let (mut results, probe_gate, count) = (script.chars(), gate.clone(), held.clone());
    a.behave(move |_| {
        *count.lock() += 1;
        Reply::status(if results.next() == Some('-') { 500 } else { 200 }).when(&probe_gate)
    });
    let mut states = String::new();
    for answered in 1..=script.len() {
        gate.notify_one();
        eventually("the next probe is held", async || *held.lock() > answered).await;
        states.push(if gateway.backend(&a).await["state"] == "up" { 'U' } else { 'D' });
    }
    assert_eq!(states, "UUUUUUUUUUUDDDDDDDDU");
}

#[tokio::test]
async fn http_checks_take_a_host_a_port_and_statuses() {
    let [a] = backends().await;
    let sidecar = Backend::start('S', (a.address.ip(), 0).into()).await;
    sidecar.always(Reply::status(418));
    let port = sidecar.address.port();
    let check = format!(
        "{{path: '/up?deep=1', host: app.test, port: {port}, statuses: [4xx], interval: 20ms}}"
    );
    let gateway = Gateway::with_pool(format!("backends: [{a}], health_check: {check}")).await;
    assert_eq!(gateway.backend(&a).await["state"], "up");
    assert_eq!(sidecar.got("/up?deep=1")[0].header("host"), Some("app.test"));
    sidecar.always(Reply::ok());
    gateway.until_state(&a, "unhealthy").await;
}

#[tokio::test]
async fn tcp_checks_follow_a_backend_down_and_up() {
    let [mut a] = backends().await;
    let gateway =
        Gateway::with_pool(format!("backends: [{a}], health_check: {{type: tcp, interval: 20ms}}"))
            .await;
    a.stop().await;
    gateway.until_state(&a, "unhealthy").await;
    assert_contains(&gateway.backend(&a).await["reason"].to_string(), "Connection refused");
    assert_eq!(gateway.get("/").await.0, 503);
    a.restart().await;
    eventually("A serves again", async || gateway.get("/").await.0 == 200).await;
}

#[tokio::test]
async fn grpc_checks_ask_a_real_health_service() {
    let (reporter, service) = tonic_health::server::health_reporter();
    let incoming = TcpIncoming::bind((own_ip(), 0).into()).unwrap();
    let server = incoming.local_addr().unwrap();
    tokio::spawn(Server::builder().add_service(service).serve_with_incoming(incoming));
    let [plain] = backends().await;
    let check = "health_check: {type: grpc, service: shop.Cart, interval: 20ms}";
    let gateway = Gateway::with_pool(format!("backends: [{server}, {plain}], {check}")).await;
    let reason = async || gateway.backend(server).await["reason"].to_string();

    assert_contains(&reason().await, "does not know the service");
    reporter.set_service_status("shop.Cart", ServingStatus::Serving).await;
    gateway.until_state(server, "up").await;
    reporter.set_service_status("shop.Cart", ServingStatus::NotServing).await;
    gateway.until_state(server, "unhealthy").await;
    assert_contains(&reason().await, "NOT_SERVING");
    assert_eq!(gateway.backend(&plain).await["state"], "unhealthy");
}

#[tokio::test]
async fn a_newcomer_waits_for_its_check_without_holding_up_discovery() {
    let [a, b, c] = backends().await;
    b.on("/healthz", Reply::never());
    let site = Site::new();
    site.write("app.yaml", list([&a]));
    let pool = "discovery: [{type: file, path: app.yaml}], health_check: {interval: 1h, timeout: 1h}, handover: 0s";
    let gateway = site.start(&with_pool(pool)).await;
    gateway.site.write("app.yaml", list([&a, &b]));
    eventually("B is probed", async || b.got("/healthz").len() == 1).await;
    assert_eq!(gateway.backend(&b).await["reason"], "waiting for its first health check");
    assert_eq!(gateway.shares(10).await, "A10");

    gateway.site.write("app.yaml", list([&b]));
    gateway.until_members(&[&b]).await;
    assert_eq!(gateway.shares(10).await, "B10");

    gateway.site.write("app.yaml", list([&b, &c]));
    eventually("C has taken over", async || gateway.shares(10).await == "C10").await;
}

#[tokio::test]
async fn max_per_second_stretches_the_interval_and_probes_take_turns() {
    let all: [Backend; 10] = backends().await;
    let probed = Arc::new(Mutex::new(Vec::new()));
    for (index, backend) in all.iter().enumerate() {
        let probed = probed.clone();
        backend.behave(move |_| {
            probed.lock().push(index);
            Reply::ok()
        });
    }
    let start = Instant::now();
    let check = "health_check: {interval: 10ms, max_per_second: 20}";
    let gateway = Gateway::with_pool(format!("backends: {}, {check}", list(&all))).await;
    assert_eq!(gateway.metric("health_check_interval_seconds").await, Some(0.5));
    eventually("three rounds are over", async || probed.lock().len() >= 40).await;
    assert!(start.elapsed() >= Duration::from_millis(1_450));
    let times_probed = |index| probed.lock()[..40].iter().filter(|&&i| i == index).count();
    assert!((0..10).all(|index| (3..=5).contains(&times_probed(index))), "{:?}", probed.lock());
}

#[tokio::test]
async fn a_poison_request_cannot_eject_the_whole_pool() {
    let all: [Backend; 4] = backends().await;
    all.iter().for_each(|backend| backend.on("/bad", Reply::hang_up()));
    let gateway = Gateway::with_pool(format!(
        "backends: {}, passive_health: {{fail_timeout: 1h}}",
        list(&all)
    ))
    .await;
    for _ in 0..50 {
        assert_eq!(gateway.get("/bad").await.0, 502);
    }
    assert_eq!(gateway.get("/ok").await.0, 200);
    assert_eq!(gateway.metric("pool_backends_up").await, Some(2.0));
}

#[tokio::test]
async fn listed_statuses_eject_and_the_backend_comes_back() {
    let [a, b] = backends().await;
    b.always(Reply::status(503));
    let passive = "passive_health: {max_fails: 2, fail_timeout: 2s, statuses: [502-504]}";
    let gateway = Gateway::with_pool(format!("backends: [{a}, {b}], {passive}")).await;
    for _ in 0..4 {
        gateway.get("/").await;
    }
    gateway.until_state(&b, "ejected").await;
    assert_contains(&gateway.backend(&b).await["reason"].to_string(), "answered 503");
    b.always(Reply::ok());
    eventually("B serves again", async || gateway.shares(4).await == "A2 B2").await;
}

#[tokio::test]
async fn running_out_of_descriptors_is_not_held_against_backends() {
    let [a, b] = backends().await;
    let pool = with_pool(format!("backends: [{a}, {b}], keepalive: false, {QUICK}"));
    let gateway = Site::new().start_with_debug_log(&pool).await;
    let client = client().pool_max_idle_per_host(1).build().unwrap();
    let status =
        async || client.get(format!("http://{}/", gateway.address)).send().await.unwrap().status();
    assert_eq!(status().await, 200);
    let limit = |soft: &str| {
        let arguments = [format!("--pid={}", gateway.process.id()), format!("--nofile={soft}:")];
        assert!(std::process::Command::new("prlimit").args(arguments).status().unwrap().success());
    };
    limit("3");
    assert_eq!(status().await, 502);
    gateway.until_logged("Too many open files").await;
    for backend in [&a, &b] {
        let is_void = |line: &&str| {
            line.contains("cannot make a health check") && line.ends_with(&format!("={backend}"))
        };
        let void_probes = || gateway.process.output().lines().filter(is_void).count();
        eventually("more than `fall` probes could not be made", async || void_probes() > 5).await;
    }
    limit("1024");
    assert_eq!(gateway.metric("backend_failures_total").await, Some(0.0));
    assert!(!gateway.process.output().contains("unhealthy"));
    assert_eq!(gateway.shares(4).await, "A2 B2");
}

#[tokio::test]
async fn a_hung_backend_is_ejected_though_clients_give_up_first() {
    let [a, b, c] = backends().await;
    c.on("/", Reply::never());
    let gateway =
        Gateway::with_pool(format!("backends: [{a}, {b}, {c}], health_check: {{}}")).await;
    let get =
        || gateway.request(reqwest::Method::GET, "/").timeout(Duration::from_millis(300)).send();
    eventually("it is ejected", async || {
        futures::future::join_all((0..9).map(|_| get())).await;
        gateway.backend(&c).await["state"] == "ejected"
    })
    .await;
    gateway.until_logged("leaves requests unanswered while its peers answer theirs").await;
    assert_eq!(gateway.shares(4).await, "A2 B2");
}

#[tokio::test]
async fn with_outliers_a_backend_that_only_answers_5xx_is_ejected() {
    let [a, b] = backends().await;
    b.always(Reply::status(503));
    let pool = format!("backends: [{a}, {b}], passive_health: {{outliers: true}}");
    let gateway = Gateway::with_pool(pool).await;
    eventually("it is ejected", async || {
        gateway.get("/").await;
        gateway.backend(&b).await["state"] == "ejected"
    })
    .await;
    assert!(gateway.metric("backend_responses_5xx_total").await >= Some(5.0));
}

#[tokio::test]
async fn a_passed_check_ends_an_ejection_for_failed_connects() {
    let [a, mut b] = backends().await;
    let health = "health_check: {interval: 20ms, fall: 1000}, passive_health: {fail_timeout: 1h}";
    let gateway = Gateway::with_pool(format!("backends: [{a}, {b}], {health}")).await;
    b.stop().await;
    gateway.order(12).await;
    gateway.until_state(&b, "ejected").await;
    b.restart().await;
    gateway.until_state(&b, "up").await;
}

#[tokio::test]
async fn a_backend_that_fails_requests_is_probed_out_of_turn() {
    let ([a], dead) = (backends().await, unused_address());
    let mut b = Backend::start('B', dead).await;
    // The backups stretch the interval to over three minutes, and get no request.
    let crowd = (0..200).map(|_| format!("{{address: {}, backup: true}}", unused_address()));
    let gateway = Gateway::with_pool(format!(
        "backends: [{a}, {b}, {}], passive_health: {{max_fails: 0}}, \
         health_check: {{interval: 50ms, max_per_second: 1}}",
        crowd.collect::<Vec<_>>().join(", ")
    ))
    .await;
    b.stop().await;
    gateway.order(4).await;
    gateway.until_state(&b, "unhealthy").await;
}

#[tokio::test]
async fn many_checked_pools_become_ready_with_few_descriptors_and_no_false_verdict() {
    let ([a, b, c], site) = (backends().await, Site::new());
    let pool =
        |n| format!("  p{n}: {{backends: [{a}, {b}, {c}], health_check: {{timeout: 20s}}}}\n");
    site.configure(&format!(
        "routes: [{{pool: p0}}]\npools:\n{}",
        (0..1_500).map(pool).collect::<String>()
    ));
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", r#"ulimit -n 256 && exec "$0" run -c evenkeel.yaml"#]);
    let process = Process::spawn(limited.arg(evenkeel().get_program()).current_dir(site.path("")));
    let gateway = site.attach(process).await;
    gateway.until_logged(" ready").await;
    assert_eq!(gateway.metric("pool_backends_up").await, Some(4_500.0));
    assert_eq!(gateway.metric(r#"health_check_interval_seconds{pool="p0"}"#).await, Some(2.25));
}
