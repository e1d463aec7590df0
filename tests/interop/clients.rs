use std::process::Command;

use crate::harness::*;
use crate::lifecycle::upgrade::on_fixed_ports;
use crate::routing::compression::records;

fn start(site: &Site, line: &str) -> Process {
    let mut words = line.split_whitespace();
    Process::spawn(Command::new(words.next().unwrap()).args(words).current_dir(site.path("")))
}

async fn output_of(site: &Site, line: &str) -> String {
    let mut process = start(site, line);
    assert!(process.exit().await.success(), "{line}");
    process.output()
}

#[tokio::test]
#[ignore = "needs curl and gzip"]
async fn curl_decodes_every_coding() {
    let ([a], site) = (backends().await, Site::new());
    let (small, large) = (records(500), records(30_000));
    site.write("small.json", &small).write("large.json", &large).write("built.json", &small);
    output_of(&site, "gzip -9 built.json").await;
    site.write("built.json", "the plain form");
    a.always(Reply::ok().header("Content-Type", "application/json").body(&large));
    let routes = "routes: [{files: {root: ., precompressed: true}, pool: app, compression: true}]";
    let gateway = site.start(&format!("{routes}\npools: {{app: {{backends: [{a}]}}}}")).await;
    let fetch = async |path: &str, coding: &str| {
        let curl = "curl -sS --noproxy * --compressed -D head -o body";
        let line = format!("{curl} -H Accept-Encoding:{coding} http://{}{path}", gateway.address);
        output_of(&gateway.site, &line).await;
        let read = |name| std::fs::read_to_string(gateway.site.path(name)).unwrap();
        assert_contains(&read("head"), &format!("Content-Encoding: {coding}"));
        read("body")
    };
    for coding in ["zstd", "br", "gzip"] {
        for (path, text) in [("/small.json", &small), ("/large.json", &large), ("/app", &large)] {
            assert!(fetch(path, coding).await == *text, "{path} {coding}");
        }
    }
    assert!(fetch("/built.json", "gzip").await == small);
}

#[tokio::test]
#[ignore = "needs curl, openssl, nghttp and h2load"]
async fn real_clients_speak_tls_and_http2() {
    let ([a], site) = (backends().await, Site::new());
    Authority::new()
        .issue(&site, "site", &["*.app.test", "127.0.0.1"])
        .write("upload", vec![7; 2_000_000]);
    a.on("/text", Reply::ok().header("Content-Type", "text/plain").body("ab".repeat(500)));
    let listeners = "listeners: [{address: 127.0.0.1:0, tls: {certificates: [{cert: site.pem, key: site.key}]}}]";
    let routes =
        "routes: [{pool: app, compression: true}, {path: /small, pool: app, max_body_size: 1k}]";
    let gateway =
        site.start(&format!("{listeners}\n{routes}\npools: {{app: {{backends: [{a}]}}}}")).await;
    let (address, run) =
        (gateway.address, async |line: String| output_of(&gateway.site, &line).await);

    let curl = "curl -sS --noproxy * --cacert ca.pem";
    for version in ["--http1.0", "--http1.1", "--http2"] {
        assert_eq!(
            run(format!("{curl} {version} --compressed https://{address}/text")).await,
            "ab".repeat(500)
        );
        assert_eq!(run(format!("{curl} {version} -T upload https://{address}/upload")).await, "A");
    }
    for version in ["--http1.1", "--http2"] {
        assert_contains(
            &run(format!("{curl} {version} -T upload -w %{{http_code}} https://{address}/small"))
                .await,
            "413",
        );
    }
    assert!(a.got("/upload").iter().all(|request| request.body.len() == 2_000_000));
    for version in ["-tls1_2", "-tls1_3"] {
        let verify = "-CAfile ca.pem -verify_return_error -verify_hostname x.app.test -servername x.app.test";
        assert_contains(
            &run(format!("openssl s_client {version} -alpn h2 {verify} -connect {address}")).await,
            "ALPN protocol: h2",
        );
    }
    assert_contains(&run(format!("nghttp -v https://{address}/")).await, ":status: 200");
    assert_contains(
        &run(format!("h2load -n 2000 -c 10 -m 10 https://{address}/")).await,
        "2000 2xx",
    );
}

#[tokio::test]
#[ignore = "needs haproxy"]
async fn haproxy_sends_both_versions_of_the_proxy_protocol() {
    let [a] = backends().await;
    let front = "listeners: [{address: 127.0.0.1:0, proxy_protocol: true}]\nserver: {trusted_proxies: [127.0.0.1]}";
    let gateway =
        Gateway::start(&format!("{front}\n{}", with_pool(format!("backends: [{a}]")))).await;
    for option in ["send-proxy", "send-proxy-v2"] {
        let (address, source) = (unused_address(), own_ip());
        let timeouts = "timeout connect 5s\n timeout client 5s\n timeout server 5s";
        gateway.site.write(
            "haproxy.cfg",
            format!(
                "listen edge\n {timeouts}\n bind {address}\n server one {} {option}\n",
                gateway.address
            ),
        );
        let _haproxy = start(&gateway.site, "haproxy -db -f haproxy.cfg");
        let client = client().local_address(Some(source.into())).build().unwrap();
        eventually("HAProxy serves", async || {
            client
                .get(format!("http://{address}/"))
                .send()
                .await
                .is_ok_and(|got| got.status() == 200)
        })
        .await;
        assert_eq!(a.got("/").pop().unwrap().header("x-forwarded-for"), Some(&*source.to_string()));
    }
}

#[tokio::test]
#[ignore = "needs nginx and h2load"]
async fn h2load_sees_no_failure_across_kill_9_reloads_and_upgrades() {
    let (site, addresses) = (Site::new(), [unused_address(), unused_address()]);
    let mut origins = addresses.map(|address| {
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path .;"))
            .concat();
        let http = format!(
            "http {{ access_log off; {paths} server {{ listen {address}; return 200; }} }}"
        );
        site.write(
            &format!("{address}.conf"),
            format!("daemon off; master_process off; pid {address}.pid; events {{}} {http}"),
        );
        start(&site, &format!("nginx -e stderr -p . -c {address}.conf"))
    });
    for address in addresses {
        eventually("nginx listens", async || tokio::net::TcpStream::connect(address).await.is_ok())
            .await;
    }
    let config = on_fixed_ports(&with_pool(format!(
        "algorithm: swrr, backends: {addresses:?}, health_check: {{type: tcp}}"
    )));
    let mut gateway = site.start(&config).await;
    let mut load =
        start(&gateway.site, &format!("h2load --h1 -D 12 -c 20 http://{}/", gateway.address));
    eventually("the load is on", async || gateway.metric("requests_total").await > Some(500.0))
        .await;
    origins[0].kill();
    for round in 0..20 {
        gateway.reload(&config.replace("swrr", ["ralb", "vnswrr"][round % 2])).await;
        if round % 7 == 0 {
            gateway.upgrade().await;
        }
    }
    assert!(!load.has_exited() && load.exit().await.success());
    assert_contains(&load.output(), " 0 failed, 0 errored, 0 timeout");
    assert!(gateway.metric("requests_total").await > Some(500.0));
}
