use std::net::SocketAddr;
use std::process::Command;

use crate::harness::*;

/// Serves `records`, in the syntax of dnsmasq's configuration, for `test` alone.
async fn dnsmasq(site: &Site, address: SocketAddr, records: &str) -> Process {
    let (ip, port) = (address.ip(), address.port());
    let own = "no-resolv\nno-hosts\nlocal=/test/\nlocal-ttl=1\nbind-interfaces\npid-file=";
    site.write("dnsmasq.conf", format!("{own}\nlisten-address={ip}\nport={port}\n{records}"));
    let file = format!("--conf-file={}", site.path("dnsmasq.conf").display());
    let process = Process::spawn(Command::new("dnsmasq").args([
        "--keep-in-foreground",
        "--log-facility=-",
        &file,
    ]));
    eventually("dnsmasq has started", async || process.output().contains("started")).await;
    process
}

#[tokio::test]
#[ignore = "needs dnsmasq"]
async fn srv_records_give_weights_and_backups_and_outlast_the_server() {
    let ([mut a, mut b, c], site, server) = (backends().await, Site::new(), unused_address());
    let srv = |name: &str, backend: &Backend, priority: u16, weight: u16| {
        let (ip, port) = (backend.address.ip(), backend.address.port());
        format!(
            "host-record={name}.test,{ip}\nsrv-host=_app._tcp.test,{name}.test,{port},{priority},{weight}\n"
        )
    };
    let (primaries, backup) = (srv("a", &a, 10, 3) + &srv("b", &b, 10, 1), srv("c", &c, 20, 0));
    let mut process = dnsmasq(&site, server, &(primaries + &backup)).await;
    let source = format!("{{type: dns, name: _app._tcp.test, record: srv, servers: [{server}]}}");
    let gateway = Gateway::with_pool(format!("discovery: [{source}]")).await;
    assert_eq!(gateway.shares(8).await, "A6 B2");

    process.kill();
    gateway.until_discovery_fails(1).await;
    assert_eq!(gateway.shares(8).await, "A6 B2");
    a.stop().await;
    b.stop().await;
    assert_eq!(gateway.shares(2).await, "C2");

    let _process = dnsmasq(&site, server, &backup).await;
    gateway.until_members(&[&c]).await;
    assert_eq!(gateway.backend(&c).await["backup"], false);
}

#[tokio::test]
#[ignore = "needs dnsmasq"]
async fn large_answers_aliases_and_aaaa_records_resolve() {
    let (site, server) = (Site::new(), unused_address());
    let many: String = (0..300).map(|_| format!("host-record=many.test,{}\n", own_ip())).collect();
    let more = "host-record=one.test,127.0.0.7,::1\ncname=alias.test,one.test\n";
    let _process = dnsmasq(&site, server, &(many + more)).await;
    let gateway = Gateway::start(&format!(
        "server: {{dns_servers: [{server}]}}
routes: [{{pool: app}}]
pools:
  app: {{backends: ['alias.test:1'], discovery: [{{type: dns, name: one.test, record: aaaa, port: 2}}]}}
  udp: {{discovery: [{{type: dns, name: many.test}}]}}
  tcp: {{discovery: [{{type: dns, name: many.test, tcp: true}}]}}"
    ))
    .await;
    gateway.until_members(&[&"127.0.0.7:1", &"[::1]:2"]).await;
    assert_eq!(gateway.metric(r#"pool_backends{pool="udp"}"#).await, Some(300.0));
    assert_eq!(gateway.metric(r#"pool_backends{pool="tcp"}"#).await, Some(300.0));
}
