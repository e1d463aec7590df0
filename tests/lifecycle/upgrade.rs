//! Replacing the process while it serves.

use std::os::linux::net::SocketAddrExt;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::harness::*;

/// An upgrade finds the running gateway by its address, so that must be fixed.
pub fn on_fixed_ports(rest: &str) -> String {
    format!(
        "listeners: [{{address: {}, h2c: true}}]\nadmin: {{address: {}}}\n{rest}",
        unused_address(),
        unused_address()
    )
}

#[tokio::test]
async fn no_get_fails_across_a_dead_backend_reloads_and_upgrades() {
    let mut all: [Backend; 3] = backends().await;
    let config = on_fixed_ports(&with_pool(format!(
        "algorithm: swrr, backends: {}, health_check: {{}}",
        list(&all)
    )));
    let mut gateway = Gateway::start(&config).await;
    let load = Load::start(&gateway);
    load.pass(50).await;
    all[0].stop().await;
    for round in 0..20 {
        gateway.reload(&config.replace("swrr", ["ralb", "vnswrr"][round % 2])).await;
        if round % 7 == 0 {
            gateway.upgrade().await;
        }
        load.pass(20).await;
    }
    load.finish().await;
}

#[tokio::test]
async fn health_ejections_overrides_and_lists_pass_to_the_new_process() {
    let [a, b, c, d, mut registry] = backends().await;
    b.on("/healthz", Reply::status(500));
    c.on("/", Reply::status(503));
    registry.always(Reply::ok().body(list([&a, &b, &c, &d])));
    let health = "health_check: {interval: 1h}, passive_health: {max_fails: 1, fail_timeout: 1h, statuses: [503]}";
    let pool = with_pool(format!("discovery: [{{type: http, url: '{registry}'}}], {health}"));
    let mut gateway = Gateway::start(&on_fixed_ports(&pool)).await;
    for _ in 0..3 {
        gateway.get("/").await;
    }
    gateway.until_state(&c, "ejected").await;
    gateway.patch(&d, r#"{"weight": 3}"#).await;
    // A process that had to learn all this again would get it wrong.
    [&b, &c].iter().for_each(|backend| backend.always(Reply::ok()));
    registry.stop().await;
    gateway.upgrade().await;
    assert_eq!(gateway.shares(8).await, "A2 D6");
}

#[tokio::test]
async fn the_old_process_goes_on_if_the_new_one_cannot_start() {
    let [a] = backends().await;
    let config = on_fixed_ports(&with_pool(format!("backends: [{a}]")));
    let site = Site::new();
    site.configure(&config);
    let mut alone = site.run_with(&["--upgrade"]);
    assert_eq!(alone.exit().await.code(), Some(1));
    assert_contains(&alone.output(), "no gateway is running");

    let mut gateway = site.start(&config).await;
    for broken in [format!("{config}metrics: {{address: {a}}}"), format!("{config}nonsense: 1")] {
        gateway.site.configure(&broken);
        assert_eq!(gateway.site.run_with(&["--upgrade"]).exit().await.code(), Some(1));
        assert_eq!(gateway.order(1).await, "A");
    }
    gateway.until_logged("an upgrade failed").await;
    gateway.site.configure(&config);
    gateway.upgrade().await;
    assert_eq!(gateway.order(1).await, "A");
}

#[tokio::test]
async fn systemd_is_told_which_process_is_ready() {
    let ([a], site) = (backends().await, Site::new());
    let systemd = tokio::net::UnixDatagram::bind(site.path("notify")).unwrap();
    let mut gateway = site.start(&on_fixed_ports(&with_pool(format!("backends: [{a}]")))).await;
    let told = async || {
        let mut message = Vec::with_capacity(99);
        systemd.recv_buf(&mut message).await.unwrap();
        String::from_utf8(message).unwrap()
    };
    assert_eq!(told().await, "READY=1\n");
    gateway.upgrade().await;
    assert_eq!(
        told().await + &told().await,
        format!("MAINPID={}\nREADY=1\n", gateway.process.id())
    );
}

#[tokio::test]
async fn an_upgrade_that_is_interrupted_leaves_the_old_process_serving() {
    let [a, slow] = backends().await;
    slow.always(Reply::never());
    let config =
        on_fixed_ports(&with_pool(format!("backends: [{a}], health_check: {{timeout: 1h}}")));
    let gateway = Gateway::start(&config).await;
    gateway.site.configure(&config.replace("backends: [", &format!("backends: [{slow}, ")));
    let mut successor = gateway.site.run_with(&["--upgrade"]);
    eventually("it is starting", async || !slow.got("/healthz").is_empty()).await;
    successor.signal(nix::sys::signal::Signal::SIGINT);
    assert_eq!(successor.exit().await.code(), Some(1));
    assert_eq!(gateway.order(1).await, "A");
}

#[tokio::test]
async fn a_slow_start_goes_on_in_the_new_process() {
    let [a, b] = backends().await;
    let config = on_fixed_ports(&with_pool(format!("backends: [{a}], slow_start: 1h")));
    let mut gateway = Gateway::start(&config).await;
    gateway.reload(&config.replace("backends: [", &format!("backends: [{b}, "))).await;
    let before = gateway.effective_weight(&b).await;
    gateway.upgrade().await;
    assert!((before..0.1).contains(&gateway.effective_weight(&b).await));
    assert_eq!(gateway.effective_weight(&a).await, 1.0);
}

#[tokio::test]
async fn an_idle_client_is_answered_by_the_old_process_rather_than_reset() {
    const POST: &[u8] = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n";
    let [a] = backends().await;
    let mut gateway = Gateway::start(&on_fixed_ports(&with_pool(format!("backends: [{a}]")))).await;
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    client.write_all(POST).await.unwrap();
    read_until(&mut client, "\r\n\r\nA").await;
    let _successor = gateway.site.run_with(&["--upgrade"]);
    gateway.until_logged("draining").await;
    // Longer than a shutdown leaves an idle connection open.
    tokio::time::sleep(Duration::from_millis(1_200)).await;
    client.write_all(POST).await.unwrap();
    assert_contains(&read_until(&mut client, "\r\n\r\nA").await, "Connection: close");
    drop(client);
    assert!(gateway.process.exit().await.success());
}

#[tokio::test]
async fn systemd_is_reached_on_an_abstract_socket_too() {
    let (site, name) = (Site::new(), format!("evenkeel-test-{}", unused_address()));
    let address = std::os::unix::net::SocketAddr::from_abstract_name(&name).unwrap();
    let systemd = std::os::unix::net::UnixDatagram::bind_addr(&address).unwrap();
    systemd.set_read_timeout(Some(DEADLINE)).unwrap();
    site.configure(&with_pool("backends: [127.0.0.1:1]"));
    let mut run = evenkeel();
    run.args(["run", "-c"])
        .arg(site.path("evenkeel.yaml"))
        .env("NOTIFY_SOCKET", format!("@{name}"));
    let (_gateway, mut message) = (Process::spawn(&mut run), [0; 8]);
    systemd.recv(&mut message).unwrap();
    assert_eq!(&message, b"READY=1\n");
}
