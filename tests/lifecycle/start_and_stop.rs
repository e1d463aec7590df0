//! Starting and stopping.

use std::fs::File;
use std::sync::Arc;

use nix::sys::signal::Signal;
use tokio::net::TcpStream;

use crate::harness::*;

#[tokio::test]
async fn a_port_in_use_or_a_bad_file_ends_the_process_with_the_cause() {
    let [a] = backends().await;
    let pool = with_pool(format!("backends: [{a}]"));
    for (config, cause) in [
        (
            format!("{pool}listeners: [{{address: {a}}}]"),
            format!("listeners[0].address: cannot listen on {a}"),
        ),
        (format!("{pool}admin: {{address: {a}}}"), format!("admin.address: cannot listen on {a}")),
        (format!("{pool}server: {{state_file: no/state.json}}"), "server.state_file".into()),
        (pool.replace("pool: app", "pool: ap"), "evenkeel.yaml:1: routes[0].pool".into()),
    ] {
        let site = Site::new();
        site.configure(&config);
        let mut process = site.run();
        assert_eq!(process.exit().await.code(), Some(1));
        assert_contains(&process.output(), &cause);
    }
}

#[tokio::test]
async fn sigterm_does_not_wait_when_idle() {
    let [a] = backends().await;
    let pool = with_pool(format!("backends: [{a}]"));
    let mut gateway = Gateway::start(&format!("server: {{drain_timeout: 1h}}\n{pool}")).await;
    let _idle = TcpStream::connect(gateway.address).await.unwrap();
    gateway.process.signal(Signal::SIGUSR1);
    gateway.process.signal(Signal::SIGTERM);
    assert!(gateway.process.exit().await.success());
}

#[tokio::test]
async fn sigterm_fails_readiness_and_finishes_the_request_in_flight() {
    let [a] = backends().await;
    let gate = Arc::default();
    a.always(Reply::ok().when(&gate));
    let mut gateway = Gateway::with_pool(format!("backends: [{a}]")).await;
    let stopping = async {
        eventually("A holds the request", async || a.got("/").len() == 1).await;
        gateway.process.signal(Signal::SIGTERM);
        eventually("the listener closes", async || {
            TcpStream::connect(gateway.address).await.is_err()
        })
        .await;
        assert_eq!(gateway.admin_get("/readyz").await, (503, "draining\n".into()));
        gate.notify_one();
    };
    assert_eq!(tokio::join!(gateway.order(1), stopping).0, "A");
    assert!(gateway.process.exit().await.success());
}

#[tokio::test]
async fn sigint_or_the_drain_timeout_cuts_a_stuck_request_short() {
    for (signal, drain_timeout) in [(Signal::SIGINT, "1h"), (Signal::SIGTERM, "100ms")] {
        let [a] = backends().await;
        a.always(Reply::never());
        let pool = with_pool(format!("backends: [{a}]"));
        let mut gateway =
            Gateway::start(&format!("server: {{drain_timeout: {drain_timeout}}}\n{pool}")).await;
        tokio::spawn(gateway.request(reqwest::Method::GET, "/").send());
        eventually("A holds the request", async || a.got("/").len() == 1).await;
        gateway.process.signal(signal);
        assert!(gateway.process.exit().await.success());
    }
}

#[tokio::test]
async fn the_start_removes_abandoned_drafts_and_no_other_file() {
    let (site, ca) = (Site::new(), unused_address());
    std::fs::create_dir_all(site.path(&format!("acme/{ca}"))).unwrap();
    let files = [
        (".evenkeel-Ab12Cd.tmp".to_owned(), "", false),
        (".tmpAb12Cd".into(), "{\n  \"version\": 1,\n  \"over", false),
        (format!("acme/{ca}/.evenkeel-Ab12Cd.tmp"), "-----BEGIN", false),
        (format!("acme/{ca}/.tmpAb12Cd"), "-----BEGIN", false),
        (".tmpOthers".into(), "another program's", true),
        (".evenkeel-Locked.tmp".into(), "another gateway's", true),
    ];
    for (name, text, _) in &files {
        let file = File::open(site.write(name, text).path(name)).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let writer = File::open(site.path(".evenkeel-Locked.tmp")).unwrap();
    writer.lock().unwrap();
    let config = format!(
        "server: {{state_file: state.json}}\nacme: {{directory: '{ca}/dir', agree_to_terms: true}}
routes: [{{respond: {{body: ok}}}}]"
    );
    let gateway = site.start(&config).await;
    for (name, _, stays) in files {
        assert_eq!(gateway.site.path(&name).exists(), stays, "{name}");
    }
}
