//! DNS sources and host names, against a server that fails on cue.

use crate::harness::*;

#[tokio::test]
async fn the_last_good_set_outlasts_silence_failure_and_nxdomain() {
    let ([a], dns) = (backends().await, DnsServer::start().await);
    dns.point("app.test", a.address);
    let (port, server) = (a.address.port(), dns.address);
    let source = format!("{{type: dns, name: app.test, port: {port}, servers: [{server}]}}");
    let gateway = Gateway::with_pool(format!("discovery: [{source}]")).await;
    for zone in [Zone::ServerFailure, Zone::Silence, Zone::Addresses(vec![])] {
        let age = gateway.metric("discovery_age_seconds").await;
        dns.set("app.test", zone);
        gateway.until_discovery_fails(2).await;
        assert_eq!(gateway.order(1).await, "A");
        assert!(gateway.metric("discovery_age_seconds").await.unwrap() > age.unwrap());
    }
    dns.point("app.test", a.address);
    gateway.until_logged("discovery works again").await;
}

#[tokio::test]
async fn an_answer_too_large_for_udp_is_used_whole() {
    let ([a], dns) = (backends().await, DnsServer::start().await);
    dns.point("app.test", a.address);
    let source =
        format!("{{type: dns, name: app.test, record: A, port: 9, servers: [{}]}}", dns.address);
    let gateway = Gateway::with_pool(format!("discovery: [{source}]")).await;
    dns.set("app.test", Zone::Addresses((0..300).map(|_| own_ip().into()).collect()));
    eventually("all 300 are in use", async || {
        gateway.metric("pool_backends_up").await == Some(300.0)
    })
    .await;
}

#[tokio::test]
async fn a_name_that_fails_harms_only_its_pool_and_traffic_follows_a_move() {
    let ([a], dns) = (backends().await, DnsServer::start().await);
    let port = a.address.port();
    let b = Backend::start('B', (own_ip(), port).into()).await;
    dns.point("moving.test", a.address);
    let gateway = Site::new()
        .launch(&format!(
            "server: {{dns_servers: [{}]}}
routes: [{{pool: app}}, {{path: /late, pool: late}}]
pools:
  app: {{backends: ['moving.test:{port}']}}
  late: {{backends: ['late.test:{port}']}}",
            dns.address
        ))
        .await;
    assert_eq!(gateway.order(1).await, "A");
    assert_eq!(gateway.get("/late").await.0, 503);
    gateway.until_logged("late.test has no address").await;

    dns.point("late.test", a.address);
    dns.point("moving.test", b.address);
    eventually("the late name serves", async || gateway.get("/late").await.0 == 200).await;
    eventually("traffic has moved", async || gateway.order(1).await == "B").await;
}

#[tokio::test]
async fn editing_backends_while_dns_is_down_keeps_the_names_addresses() {
    let ([a, b], dns) = (backends().await, DnsServer::start().await);
    dns.point("app.test", a.address);
    let config = |more: &str| {
        let pool = with_pool(format!("backends: ['app.test:{}', {more}]", a.address.port()));
        format!("server: {{dns_servers: [{}]}}\n{pool}", dns.address)
    };
    let gateway = Gateway::start(&config("")).await;
    dns.set("app.test", Zone::ServerFailure);
    gateway.reload(&config(&b.to_string())).await;
    assert_eq!(gateway.shares(4).await, "A2 B2");
}

#[tokio::test]
async fn a_name_in_a_file_is_one_backend_for_each_address_of_one_family() {
    let dns = DnsServer::start().await;
    let (first, second) = (own_ip(), own_ip());
    dns.set(
        "both.test",
        Zone::Addresses(vec![second.into(), "::1".parse().unwrap(), first.into()]),
    );
    dns.set("six.test", Zone::Addresses(vec!["::1".parse().unwrap()]));
    let site = Site::new();
    site.write("app.yaml", "['both.test:1', 'six.test:2']");
    let pool = with_pool("discovery: [{type: file, path: app.yaml}]");
    let gateway = site.start(&format!("server: {{dns_servers: [{}]}}\n{pool}", dns.address)).await;
    gateway.until_members(&[&format!("{first}:1"), &format!("{second}:1"), &"[::1]:2"]).await;
}

#[tokio::test]
async fn editing_a_source_while_dns_is_down_keeps_the_names_addresses() {
    let ([a, b], dns) = (backends().await, DnsServer::start().await);
    dns.point("app.test", a.address);
    let site = Site::new();
    site.write("app.yaml", format!("['app.test:{}', {b}]", a.address.port()));
    let config = |allow_empty: bool| {
        let source =
            format!("discovery: [{{type: file, path: app.yaml, allow_empty: {allow_empty}}}]");
        format!("server: {{dns_servers: [{}]}}\n{}", dns.address, with_pool(source))
    };
    let gateway = site.start(&config(false)).await;
    dns.set("app.test", Zone::ServerFailure);
    gateway.reload(&config(true)).await;
    assert_eq!(gateway.shares(4).await, "A2 B2");
}

#[tokio::test]
async fn servers_are_asked_in_order_and_the_next_only_when_one_fails() {
    let ([a], first, second) =
        (backends().await, DnsServer::start().await, DnsServer::start().await);
    let b = Backend::start('B', (own_ip(), a.address.port()).into()).await;
    first.point("app.test", a.address);
    second.point("app.test", b.address);
    let (port, servers) = (a.address.port(), format!("[{}, {}]", first.address, second.address));
    let source = format!(
        "{{type: dns, name: app.test, port: {port}, servers: {servers}, allow_empty: true}}"
    );
    let gateway = Gateway::with_pool(format!("discovery: [{source}]")).await;
    for trouble in [Zone::Refused, Zone::ServerFailure, Zone::Silence] {
        gateway.until_members(&[&a]).await;
        first.set("app.test", trouble);
        gateway.until_members(&[&b]).await;
        first.point("app.test", a.address);
    }
    assert_eq!(gateway.metric("discovery_errors_total").await, Some(0.0));
    first.set("app.test", Zone::Addresses(Vec::new()));
    gateway.until_members(&[]).await;
}

#[tokio::test]
async fn a_name_of_consuls_gets_all_its_addresses() {
    let dns = DnsServer::start().await;
    dns.set("app.service.consul", Zone::Addresses((0..5).map(|_| own_ip().into()).collect()));
    let pool = with_pool("backends: [app.service.consul:80]");
    let gateway =
        Gateway::start(&format!("server: {{dns_servers: [{}]}}\n{pool}", dns.address)).await;
    assert_eq!(gateway.backends().await.len(), 5);
}
