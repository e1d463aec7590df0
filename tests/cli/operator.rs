//! Overrides, by the API and by the commands.

use std::sync::Arc;

use reqwest::Method;
use serde_json::Value;

use crate::harness::*;

#[tokio::test]
async fn an_override_is_in_force_when_the_command_returns() {
    let [a, b] = backends().await;
    let gateway = Gateway::with_pool(format!("backends: [{a}, {b}]")).await;
    for (command, said, shares) in [
        (format!("weight app {b} 5"), "weight 5 (listed 1)", "A1 B5"),
        (format!("drain app {b}"), "drain (drained by the operator)", "A6"),
        (format!("undrain app {b}"), "up", "A1 B5"),
        (format!("reset app {b}"), "weight 1,", "A3 B3"),
    ] {
        let (code, output) = gateway.cli(&format!("backend {command}")).await;
        assert_eq!(code, 0, "{output}");
        assert_contains(&output, said);
        assert_eq!(gateway.shares(6).await, shares);
    }
}

#[tokio::test]
async fn ralb_leaves_an_operators_weight_alone() {
    let [a, b, c] = backends().await;
    for (backend, cpu) in [(&a, 0.9), (&b, 0.2), (&c, 0.4)] {
        backend.always(Reply::ok().cpu(cpu));
    }
    let pool = format!("algorithm: ralb, ralb: {{interval: 50ms}}, backends: [{a}, {b}, {c}]");
    let gateway = Gateway::with_pool(pool).await;
    let effective = async |backend| gateway.effective_weight(backend).await;
    let load = Load::start(&gateway);
    eventually("A is held down", async || effective(&a).await < 0.5).await;
    gateway.patch(&a, r#"{"weight": 4}"#).await;
    assert_eq!(effective(&a).await, 4.0);
    eventually("the others are steered", async || effective(&c).await < 0.5).await;
    assert_eq!(effective(&a).await, 4.0);
    load.finish().await;
}

#[tokio::test]
async fn drain_waits_for_requests_in_flight_even_if_discovery_drops_the_backend() {
    let [a, b] = backends().await;
    let gate = Arc::default();
    a.on("/held", Reply::ok().when(&gate));
    let site = Site::new();
    site.write("app.yaml", list([&a]));
    let gateway = site.start(&with_pool("discovery: [{type: file, path: app.yaml}]")).await;
    let draining = async {
        eventually("A holds the request", async || a.got("/held").len() == 1).await;
        let mut drain = gateway.command(&format!("backend drain app {a} --wait"));
        gateway.until_state(&a, "drain").await;
        gateway.site.write("app.yaml", list([&b]));
        gateway.until_members(&[&b]).await;
        let (code, output) =
            gateway.cli(&format!("backend drain app {a} --wait --timeout 1500ms")).await;
        assert_eq!(code, 1);
        assert_contains(&output, "still in flight");
        assert!(!drain.has_exited());
        gate.notify_one();
        assert!(drain.exit().await.success());
    };
    assert_eq!(tokio::join!(gateway.get("/held"), draining).0.0, 200);

    gateway.site.write("app.yaml", list([&a, &b]));
    gateway.until_members(&[&a, &b]).await;
    assert_eq!(gateway.shares(4).await, "B4");
}

#[tokio::test]
async fn overrides_outlive_a_kill_with_a_state_file() {
    let [a, b, c] = backends().await;
    let config = format!(
        "server: {{state_file: state.json}}\n{}",
        with_pool(format!("backends: [{a}, {b}, {c}]"))
    );
    let gateway = Gateway::start(&config).await;
    gateway.patch(&a, r#"{"weight": 3}"#).await;
    gateway.patch(&b, r#"{"drain": true}"#).await;
    let gateway = gateway.restart(&config).await;
    assert_eq!(gateway.shares(8).await, "A6 C2");
    gateway.cli(&format!("backend reset app {b}")).await;
    assert_eq!(gateway.restart(&config).await.shares(5).await, "A3 B1 C1");
}

#[tokio::test]
async fn a_damaged_state_file_is_reported_and_never_overwritten() {
    let [a, b] = backends().await;
    let config = format!(
        "server: {{state_file: state.json}}\n{}",
        with_pool(format!("backends: [{a}, {b}]"))
    );
    for damaged in
        [r#"{"version": 1, "overrides": [{"po"#, r#"{"version": 2, "overrides": []}"#, ""]
    {
        let site = Site::new();
        site.write("state.json", damaged);
        let gateway = site.start(&config).await;
        gateway.until_logged("state.json is damaged").await;
        assert_eq!(gateway.metric("state_file_failing").await, Some(1.0));
        let (code, output) = gateway.cli(&format!("backend drain app {a}")).await;
        assert_eq!((code, gateway.shares(2).await.as_str()), (0, "B2"));
        assert_contains(&output, "will not survive a restart");
        let path = gateway.site.path("state.json");
        assert_eq!(std::fs::read_to_string(&path).unwrap(), damaged);

        std::fs::remove_file(&path).unwrap();
        gateway.until_logged("overrides are saved again").await;
        assert_eq!(gateway.restart(&config).await.backend(&a).await["state"], "drain");
    }
}

#[tokio::test]
async fn a_state_file_that_was_unreadable_at_the_start_is_loaded_once_it_can_be() {
    let ([a, b, c], site) = (backends().await, Site::new());
    std::fs::create_dir(site.path("state.json")).unwrap();
    let pool = with_pool(format!("backends: [{a}, {b}, {c}]"));
    let config = format!("server: {{state_file: state.json}}\n{pool}");
    let gateway = site.start(&config).await;
    gateway.patch(&b, r#"{"weight": 3}"#).await;

    let drain =
        |backend: &Backend| format!(r#"{{"pool": "app", "address": "{backend}", "drain": true}}"#);
    // The gateway must never find the file missing, which would let it start a new one.
    gateway.process.signal(nix::sys::signal::Signal::SIGSTOP);
    std::fs::remove_dir(gateway.site.path("state.json")).unwrap();
    gateway.site.write(
        "state.json",
        format!(r#"{{"version": 1, "overrides": [{}, {}]}}"#, drain(&a), drain(&b)),
    );
    gateway.process.signal(nix::sys::signal::Signal::SIGCONT);
    gateway.until_state(&a, "drain").await;
    gateway.until_logged("overrides are saved again").await;
    assert_eq!(gateway.restart(&config).await.shares(4).await, "B3 C1");
}

#[tokio::test]
async fn changes_need_the_token_when_one_is_set() {
    let [a] = backends().await;
    let site = Site::new();
    site.write("admin.token", "s3cret\r\n").write("wrong.token", "s3cre");
    let config = format!(
        "admin: {{address: 127.0.0.1:0, token_file: admin.token}}\n{}",
        with_pool(format!("backends: [{a}]"))
    );
    let gateway = site.start(&config).await;
    assert_eq!(gateway.patch(&a, r#"{"drain": true}"#).await.0, 401);
    assert_eq!(gateway.try_reload(&config).await.0, 401);
    assert_eq!(gateway.cli(&format!("backend reset app {a} --token-file wrong.token")).await.0, 1);
    assert_eq!(gateway.cli("status").await.0, 0);
    assert_eq!(gateway.cli(&format!("backend drain app {a} --token-file admin.token")).await.0, 0);
    assert_eq!(gateway.get("/").await.0, 503);
    assert!(!gateway.process.output().contains("s3cret"));
}

#[tokio::test]
async fn a_web_page_cannot_make_changes() {
    let [a] = backends().await;
    let gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
    let own = format!("http://{}", gateway.admin);
    for (headers, status) in [
        (vec![("origin", "https://other.test")], 403),
        (vec![("origin", "null")], 403),
        (vec![("origin", "http://127.0.0.1:3000")], 403),
        (vec![("sec-fetch-site", "same-site")], 403),
        (vec![("origin", "http://rebound.test:9901"), ("host", "rebound.test:9901")], 403),
        (vec![("origin", &own), ("sec-fetch-site", "same-origin")], 200),
    ] {
        let request = gateway.admin_request(Method::POST, "/api/v1/reload");
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        assert_eq!(request.send().await.unwrap().status(), status, "{headers:?}");
    }
    assert_eq!(gateway.metric("reloads_total").await, Some(1.0));
}

#[tokio::test]
async fn listeners_on_loopback_answer_only_to_loopback_names_and_listed_hosts() {
    let metrics = unused_address();
    let config = |hosts: &str| {
        format!(
            "admin: {{address: 127.0.0.1:0, hosts: [{hosts}]}}
metrics: {{address: {metrics}, hosts: [{hosts}]}}\nroutes: [{{respond: {{body: ok}}}}]"
        )
    };
    let gateway = Gateway::start(&config("")).await;
    let status = async |address, request: &str, host: &str| {
        Answer::of(address, &format!("{request}|Host: {host}")).await.status
    };
    let reads = [
        (gateway.admin, "GET /api/v1/pools"),
        (gateway.admin, "GET /"),
        (gateway.admin, "GET /metrics"),
        (metrics, "GET /metrics"),
    ];
    for (address, request) in reads {
        for host in ["localhost", "LOCALHOST.:9901", "gw.localhost", "127.0.0.9:1", "[::1]:9901"] {
            assert_eq!(status(address, request, host).await, 200, "{request} {host}");
        }
        for host in [
            "rebound.test",
            "localhost.rebound.test",
            "127.0.0.1.test",
            "0.0.0.0",
            "10.0.0.1",
            "a b",
        ] {
            assert_eq!(status(address, request, host).await, 403, "{request} {host}");
        }
    }
    assert_eq!(status(gateway.admin, "GET http://rebound.test/metrics", "localhost").await, 403);
    assert_eq!(status(metrics, "GET /readyz", "10.0.0.1:9902").await, 200);
    assert_contains(&Answer::of(gateway.admin, "GET /").await.body, "admin.hosts");

    gateway.reload(&config("GW1.example.com, 10.0.0.1")).await;
    for (address, request) in reads {
        for (host, expected) in [
            ("gw1.example.com:443", 200),
            ("10.0.0.1", 200),
            ("localhost", 200),
            ("rebound.test", 403),
        ] {
            assert_eq!(status(address, request, host).await, expected, "{request} {host}");
        }
    }
    assert_eq!(status(gateway.admin, "POST /api/v1/reload", "gw1.example.com").await, 403);
    assert_contains(&gateway.try_reload(&config("'gw1:9901'")).await.1, "admin.hosts[0]");
}

#[tokio::test]
async fn a_bad_change_is_refused_with_its_cause() {
    let [a] = backends().await;
    let gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
    for body in [
        "",
        "{}",
        "[5, null]",
        r#"{"weight": -1}"#,
        r#"{"weight": 65536}"#,
        r#"{"drain": true, "wieght": 1}"#,
    ] {
        let (status, answer) = gateway.patch(&a, body).await;
        assert_eq!(status, 400);
        assert_contains(&answer, "0 to 65535");
    }
    assert_eq!(gateway.patch("127.0.0.1:1", r#"{"drain": true}"#).await.0, 404);
    let (code, output) = gateway.cli(&format!("backend drain other {a}")).await;
    assert_eq!(code, 1);
    assert_contains(&output, "there is no pool \"other\"");
    assert_eq!(gateway.order(1).await, "A");
}

#[tokio::test]
async fn commands_reach_every_gateway_that_answers() {
    let [a, b] = backends().await;
    let first = Gateway::with_pool(format!("backends: [{a}, {b}]")).await;
    let second = Gateway::with_pool(format!("backends: [{a}, {b}]")).await;
    let dead = unused_address();
    let others = format!("--admin {dead} --admin http://{}/", second.admin);
    let (code, output) = first.cli(&format!("backend drain app {a} {others}")).await;
    assert_eq!(code, 1);
    assert_contains(&output, &format!("http://{dead}: cannot reach"));
    assert_eq!(first.order(2).await + &second.order(2).await, "BBBB");

    let table = first.cli("status").await.1;
    assert_contains(&table, "pool app: vnswrr, 1 of 2 up");
    assert_contains(&table, "drained by the operator");
    let json: Value = serde_json::from_str(&first.cli("status --json").await.1).unwrap();
    assert_eq!(json[0]["backends"][1]["requests"], 2);
    let watch = first.command("status --watch");
    eventually("it refreshes", async || watch.output().matches("pool app").count() >= 2).await;
}
