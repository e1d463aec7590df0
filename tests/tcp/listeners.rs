//! Listeners with `tcp`.

use nix::sys::signal::Signal;
use serde_json::json;

use super::*;

const TO_APP: &str = "tcp: {pool: app}";

#[tokio::test]
async fn a_server_may_speak_first_and_answer_after_the_client_has_finished() {
    let backend = greeter("A").await;
    let gateway = Gateway::start(&with_listener(TO_APP, format!("backends: [{backend}]"))).await;
    let (mut stream, greeting) = greeted(&gateway).await;
    assert_eq!(greeting, "A");
    gateway.until_metric("tcp_open_connections", 1.0).await;
    assert_contains(&gateway.cli("status").await.1, "to app: 1 open, 1 in all, 0 failed");
    assert_eq!(gateway.backend(backend).await["in_flight"], 1);

    let (text, mut echoed) = (numbered_text(3 << 20), String::new());
    let (mut reader, mut writer) = stream.split();
    let send = async {
        writer.write_all(text.as_bytes()).await?;
        writer.shutdown().await
    };
    tokio::try_join!(send, reader.read_to_string(&mut echoed)).unwrap();
    assert!(echoed == text);

    let logged = gateway.log_line(1).await;
    let fields = ["protocol", "pool", "bytes_received", "bytes_sent", "status", "error"];
    let expected = json!(["TCP", "app", 3 << 20, (3 << 20) + 2, null, null]);
    assert_eq!(json!(fields.map(|name| &logged[name])), expected);
    assert_eq!(logged["attempts"][0]["backend"], backend.to_string());
    gateway.until_metric("tcp_open_connections", 0.0).await;
    assert_eq!(gateway.metric("tcp_bytes_total").await, Some(f64::from((6 << 20) + 2)));
    assert_eq!(gateway.metric("requests_total").await, None);
}

#[tokio::test]
async fn a_client_may_go_on_after_the_server_has_finished() {
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    let backend = serve_raw(move |mut socket| {
        let sender = sender.clone();
        async move {
            socket.shutdown().await.unwrap();
            sender.send(line(&mut socket).await).unwrap();
        }
    })
    .await;
    let gateway = Gateway::start(&with_listener(TO_APP, format!("backends: [{backend}]"))).await;
    let (mut stream, greeting) = greeted(&gateway).await;
    assert_eq!(greeting, "");
    stream.write_all(b"late\n").await.unwrap();
    assert_eq!(received.recv().await.unwrap(), "late");
}

#[tokio::test]
async fn a_failed_connect_moves_on_and_a_backend_that_hangs_up_is_not_retried() {
    let (dead, alive) = (unused_address(), greeter("A").await);
    let gateway =
        Gateway::start(&with_listener(TO_APP, format!("backends: [{dead}, {alive}]"))).await;
    for _ in 0..4 {
        assert_eq!(greeted(&gateway).await.1, "A");
    }
    assert!(gateway.metric("retries_total").await >= Some(1.0));

    let rude = serve_raw(async |_| {}).await;
    let pool = format!("backends: [{rude}, {{address: {alive}, backup: true}}]");
    gateway.reload(&with_listener(TO_APP, pool)).await;
    assert_eq!(greeted(&gateway).await.1, "");

    gateway.reload(&with_listener(TO_APP, format!("backends: [{dead}]"))).await;
    assert_eq!(greeted(&gateway).await.1, "");
    gateway.until_metric(r#"tcp_connections_total{pool="app",result="failed"}"#, 1.0).await;
    assert_eq!(gateway.metric("requests_total").await, None);
}

#[tokio::test]
async fn hash_keeps_each_client_on_one_backend() {
    let (a, b) = (greeter("A").await, greeter("B").await);
    let pool = format!("algorithm: hash, hash: {{key: path}}, backends: [{a}, {b}]");
    let gateway = Gateway::start(&with_listener(TO_APP, pool)).await;
    let round = async || {
        let mut order = String::new();
        for client in 1..=30 {
            order += &line(&mut connect_from(client, gateway.address).await).await;
        }
        order
    };
    let first = round().await;
    assert!(first.contains('A') && first.contains('B'), "{first}");
    assert_eq!(round().await, first);
}

#[tokio::test]
async fn a_connection_waits_in_the_queue_until_another_has_closed() {
    let backend = greeter("A").await;
    let pool = format!("queue: {{timeout: 30s}}, backends: [{{address: {backend}, max_conns: 1}}]");
    let gateway = Gateway::start(&with_listener(TO_APP, pool)).await;
    let (first, _) = greeted(&gateway).await;
    let mut second = connect_from(1, gateway.address).await;
    second.write_all(b"early\n").await.unwrap();
    second.shutdown().await.unwrap();
    gateway.until_metric("queue_length", 1.0).await;
    drop(first);
    assert_eq!([line(&mut second).await, line(&mut second).await], ["A", "early"]);
}

#[tokio::test]
async fn a_reload_changes_only_where_new_connections_go_and_who_may_make_them() {
    let (a, b) = (greeter("A").await, greeter("B").await);
    let timeouts = "server: {drain_timeout: 0s, client_timeouts: {head: 20ms, idle: 20ms}}\n";
    let first = with_listener(TO_APP, format!("backends: [{a}]")) + timeouts;
    let gateway = Gateway::start(&first).await;
    let (mut old, _) = greeted(&gateway).await;
    let keys = "tcp: {pool: other, deny: [127.0.0.3]}, allow: [127.0.0.2/31]";
    let next = with_listener(keys, format!("backends: [{b}]")).replace("app:", "other:");
    gateway.reload(&(next + timeouts)).await;
    for (client, greeting) in [(1, ""), (2, "B"), (3, "")] {
        assert_eq!(line(&mut connect_from(client, gateway.address).await).await, greeting);
    }
    gateway.until_metric(r#"refusals_total{cause="address_denied"}"#, 2.0).await;
    assert_contains(&gateway.cli("config").await.1, "127.0.0.2/31");
    assert_echoes(&mut old).await;

    gateway.reload(&first.replacen("127.0.0.1:0", &format!("{}:0", own_ip()), 1)).await;
    assert_eq!(line(&mut old).await, "", "a removed listener's connections get drain_timeout");
}

#[tokio::test]
async fn a_check_only_connects_and_a_reload_to_a_pool_that_fails_it_is_refused() {
    let (alive, dead) = (greeter("A").await, unused_address());
    let config = |backend, check| {
        with_listener(TO_APP, format!("backends: [{backend}], health_check: {{{check}}}"))
    };
    let gateway = Gateway::start(&config(alive, "")).await;
    assert_eq!(gateway.backend(alive).await["state"], "up");
    for refused in [config(dead, ""), config(greeter("B").await, "path: /healthz")] {
        let (status, why) = gateway.try_reload(&refused).await;
        assert_eq!(status, 400);
        assert_contains(&why, "listener 127.0.0.1:0 has backends, and pool app would give it none");
    }
}

#[tokio::test]
async fn the_gateway_is_not_ready_until_the_pools_source_has_answered() {
    let config = with_listener(TO_APP, "discovery: [{type: file, path: backends.yaml}]");
    let gateway = Site::new().launch(&config).await;
    gateway.until_logged("not ready until this source has answered").await;
    gateway.site.write("backends.yaml", format!("[{}]", greeter("A").await));
    eventually("it is ready", async || gateway.admin_get("/readyz").await.0 == 200).await;
    assert_eq!(greeted(&gateway).await.1, "A");
}

#[tokio::test]
async fn tls_can_end_here_and_begin_again_toward_the_backend() {
    let (site, ca) = (Site::new(), Authority::new());
    ca.issue(&site, "front", &["db.test"]);
    ca.issue(&site, "back", &["back.test"]);
    let backend = tls_greeter(&site, "back").await;
    let keys = "tcp: {pool: app}, tls: {certificates: [{cert: front.pem, key: front.key}]}";
    let pool = format!("backends: [{backend}], tls: {{ca: ca.pem, sni: back.test}}");
    let gateway = site.start(&with_listener(keys, pool)).await;
    let mut stream = connect_tls(gateway.address, &ca, "db.test").await.unwrap();
    assert_eq!(line(&mut stream).await, "back");
    stream.write_all(b"last\n").await.unwrap();
    stream.shutdown().await.unwrap();
    assert_eq!(line(&mut stream).await, "last");
    assert_eq!(gateway.log_line(1).await["host"], "db.test");
}

#[tokio::test]
async fn a_quiet_connection_is_not_closed_to_make_room_but_is_after_timeouts_tunnel() {
    let backend = greeter("A").await;
    let pool = format!("backends: [{backend}], timeouts: {{tunnel: 1500ms}}");
    let server = "server: {max_connections: 1, client_timeouts: {head: 20ms}}\n";
    let gateway = Gateway::start(&(with_listener(TO_APP, pool) + server)).await;
    let (_quiet, _) = greeted(&gateway).await;
    let (_next, greeting) = greeted(&gateway).await;
    assert_eq!(greeting, "A");
    assert_eq!(gateway.log_line(1).await["error"], "silent for timeouts.tunnel");
}

#[tokio::test]
async fn a_client_that_takes_no_bytes_makes_room_and_leaves_none_to_the_next() {
    let backend = serve_raw(async |mut socket| {
        let bytes = vec![socket.read_u8().await.unwrap(); 1 << 20];
        while socket.write_all(&bytes).await.is_ok() {}
    })
    .await;
    let server = "server: {threads: 1, max_connections: 1, client_timeouts: {head: 100ms}}\n";
    let config = with_listener(TO_APP, format!("backends: [{backend}]")) + server;
    let (gateway, mut stalled) = (Gateway::start(&config).await, Vec::new());
    for own in [b'a', b'b'] {
        let (mut stream, mut bytes) = (connect_from(1, gateway.address).await, vec![0; 1 << 20]);
        stream.write_u8(own).await.unwrap();
        tokio::time::timeout(DEADLINE, stream.read_exact(&mut bytes)).await.unwrap().unwrap();
        assert!(bytes.iter().all(|&byte| byte == own));
        stalled.push(stream);
    }
    assert_contains(gateway.log_line(1).await["error"].as_str().unwrap(), "cut off");
}

#[tokio::test]
async fn a_shutdown_waits_for_drain_timeout_and_logs_what_it_cuts_off() {
    let backend = greeter("A").await;
    let config = with_listener(TO_APP, format!("backends: [{backend}]"))
        .replace("access.log", "access.log, format: combined");
    let mut gateway = Gateway::start(&(config + "server: {drain_timeout: 2s}\n")).await;
    let (mut stream, _) = greeted(&gateway).await;
    gateway.process.signal(Signal::SIGTERM);
    gateway.until_logged("draining").await;
    assert_echoes(&mut stream).await;
    assert!(gateway.process.exit().await.success());
    let log = std::fs::read_to_string(gateway.site.path("access.log")).unwrap();
    assert_contains(&log, &format!(r#"] "TCP {}" 000 8 "-" "-" "#, gateway.address));
    assert_contains(&log, r#"drain_timeout" bytes_received=6"#);
}
