//! Certificate files that change, clients' certificates, TLS on the admin listener, and a CA that refuses.

use std::net::SocketAddr;

use reqwest::tls::Version;
use rustix::process::Resource;

use crate::harness::*;

const FILES: &str = "certificates: [{cert: site.pem, key: site.key}]";

fn config(tls: &str) -> String {
    format!(
        "listeners: [{{address: 127.0.0.1:0, tls: {{{FILES}, {tls}}}}}]\naccess_log: {{path: access.log}}
routes: [{{respond: {{body: {{template: 'is {{client_subject}}'}}}}}}]"
    )
}

async fn visit(client: &reqwest::Client, address: SocketAddr) -> Option<String> {
    client.get(format!("https://{address}/")).send().await.ok()?.text().await.ok()
}

/// The certificate and the key that were issued as `stem`.
fn both(site: &Site, stem: &str) -> Vec<u8> {
    ["pem", "key"].map(|kind| std::fs::read(site.path(&format!("{stem}.{kind}"))).unwrap()).concat()
}

#[tokio::test]
async fn changed_files_are_served_once_they_are_a_pair() {
    let (site, old, new) = (Site::new(), Authority::new(), Authority::new());
    old.issue(&site, "site", &["127.0.0.1"]);
    new.issue(&site, "next", &["127.0.0.1"]);
    let gateway = site.start(&config("")).await;
    let is_trusted_by = async |ca: &Authority| {
        visit(&ca.client().build().unwrap(), gateway.address).await.is_some()
    };
    let replace = |kind| {
        std::fs::rename(
            gateway.site.path(&format!("next.{kind}")),
            gateway.site.path(&format!("site.{kind}")),
        )
        .unwrap()
    };
    replace("pem");
    gateway.until_logged("does not go with the first certificate").await;
    assert!(is_trusted_by(&old).await);
    assert_eq!(gateway.metric("certificate_files_failing").await, Some(1.0));
    replace("key");
    eventually("the new one is served", async || is_trusted_by(&new).await).await;
    assert_eq!(gateway.metric("certificate_files_failing").await, Some(0.0));
}

#[tokio::test]
async fn files_that_changed_while_there_were_no_descriptors_are_read_again() {
    let (site, old, new) = (Site::new(), Authority::new(), Authority::new());
    old.issue(&site, "site", &["127.0.0.1"]);
    let gateway = site.start_with_debug_log(&config("")).await;
    let shortage = gateway.process.limit(Resource::Nofile, 0);
    new.issue(&gateway.site, "site", &["127.0.0.1"]);
    gateway.until_logged("site.pem: cannot be read: Too many open files").await;
    // A read must fail after the files' last change too. Of two more reads, the second began after it.
    let failures = || gateway.process.output().matches("is still unusable").count();
    let before = failures();
    eventually("two more reads have failed", async || failures() >= before + 2).await;
    drop(shortage);
    let client = new.client().build().unwrap();
    eventually("the new one is served", async || visit(&client, gateway.address).await.is_some())
        .await;
    assert_eq!(gateway.metric("certificate_files_failing").await, Some(0.0));
    assert_eq!(gateway.process.output().matches("the old certificate stays").count(), 1);
}

#[tokio::test]
async fn a_client_needs_a_certificate_from_client_ca_even_to_resume_a_session() {
    let (site, ca) = (Site::new(), Authority::new());
    Authority::new().issue(&site, "stranger", &["a"]);
    ca.issue(ca.issue(&site, "site", &["127.0.0.1"]), "web", &["a"]);
    let showing = |stem| {
        ca.client()
            .identity(reqwest::Identity::from_pem(&both(&site, stem)).unwrap())
            .build()
            .unwrap()
    };
    let clients = [ca.client().build().unwrap(), showing("web"), showing("stranger")];
    let gateway = site.start(&config("")).await;
    let subject = r"O=Shop\, CN=root,CN=web";
    for (tls, expected) in [
        ("", [Some(""); 3]),
        ("client_ca: ca.pem, client_auth: optional", [Some(""), Some(subject), None]),
        ("client_ca: ca.pem", [None, Some(subject), None]),
    ] {
        gateway.reload(&config(tls)).await;
        for (client, expected) in clients.iter().zip(expected) {
            assert_eq!(
                visit(client, gateway.address).await,
                expected.map(|subject| format!("is {subject}")),
                "{tls}"
            );
        }
    }
    gateway.until_logged("`client_ca` does not let it in: invalid peer certificate").await;
    assert_eq!(gateway.log_line(6).await["client_subject"], subject);

    let outdated = ca.client().tls_version_max(Version::TLS_1_2).build().unwrap();
    for (version, is_served) in [("1.2", true), ("1.3", false)] {
        gateway.reload(&config(&format!("min_version: {version}"))).await;
        assert_eq!(visit(&outdated, gateway.address).await.is_some(), is_served);
    }
}

#[tokio::test]
async fn commands_and_scrapes_reach_listeners_that_have_tls() {
    let ([a], site, ca, metrics) =
        (backends().await, Site::new(), Authority::new(), unused_address());
    ca.issue(&site, "site", &["127.0.0.1", &metrics.ip().to_string()])
        .write("token", "0123456789abcdef0123456789abcdef");
    site.write("both.pem", both(&site, "site"));
    let admin = format!(
        "admin: {{address: 127.0.0.1:0, token_file: token, tls: {{{FILES}, client_ca: ca.pem}}}}"
    );
    let pool = with_pool(format!("backends: [{a}]"));
    let config = |more: &str| {
        format!("{admin}\nmetrics: {{address: {metrics}, tls: {{{FILES}{more}}}}}\n{pool}")
    };
    let gateway = site.launch(&config("")).await;
    gateway.until_logged("INFO ready").await;
    let _silent = tokio::net::TcpStream::connect(gateway.admin).await.unwrap();
    for (flags, is_done) in [
        ("", false),
        ("--admin-ca ca.pem", false),
        ("--admin-ca ca.pem --admin-cert both.pem", true),
    ] {
        let words = format!(
            "backend drain {a} --token-file token --admin https://{} {flags}",
            gateway.admin
        );
        let mut command = Process::spawn(
            evenkeel().args(words.split_whitespace()).current_dir(gateway.site.path("")),
        );
        assert_eq!(command.exit().await.success(), is_done, "{}", command.output());
    }
    let scraper = ca.client().build().unwrap();
    let scrape = async || scraper.get(format!("https://{metrics}/metrics")).send().await;
    assert_contains(&scrape().await.unwrap().text().await.unwrap(), "listener=\"admin\"");

    // Its open connection must not outlast a demand for a certificate.
    gateway.site.configure(&config(", client_ca: ca.pem"));
    gateway.process.signal(nix::sys::signal::Signal::SIGHUP);
    gateway.until_logged("INFO reloaded").await;
    assert!(!scrape().await.is_ok_and(|answer| answer.status().is_success()));
}

/// Returns once the gateway serves a new certificate from its files. That takes two rounds of the task
/// that also places orders, so the task has had the chance to place one.
async fn until_certificates_are_maintained(gateway: &Gateway, address: SocketAddr) {
    let ca = Authority::new();
    ca.issue(&gateway.site, "site", &[&address.ip().to_string()]);
    let client = ca.client().build().unwrap();
    eventually("the new one is served", async || visit(&client, address).await.is_some()).await;
}

#[tokio::test]
async fn a_ca_that_refuses_is_left_alone_for_as_long_as_it_asks_and_files_serve_meanwhile() {
    let ([refusing, other], site, ca) = (backends().await, Site::new(), Authority::new());
    refusing
        .always(Reply::status(429).header("Retry-After", "600").body(r#"{"detail": "slow down"}"#));
    let address = unused_address();
    ca.issue(&site, "site", &[&address.ip().to_string()]);
    let config = format!(
        "acme: {{directory: '{refusing}/dir', agree_to_terms: true}}\nadmin: {{address: {}}}\n{}",
        unused_address(),
        config("acme: [shop.test, www.test]").replace("127.0.0.1:0", &address.to_string())
    );
    let mut gateway = site.start(&config).await;
    gateway
        .until_logged("tried again in 600 s: the CA answered 429 Too Many Requests: slow down")
        .await;
    assert!(visit(&ca.client().build().unwrap(), gateway.address).await.is_some());
    gateway.reload(&config).await;
    until_certificates_are_maintained(&gateway, address).await;
    gateway.upgrade().await;
    assert_eq!(gateway.metric("acme_failing{name=\"shop.test\"}").await, Some(1.0));
    until_certificates_are_maintained(&gateway, address).await;
    // Orders are made one at a time, so any order at the first CA has ended before this one begins.
    gateway.reload(&config.replace(&format!("{refusing}/dir"), &format!("{other}/dir"))).await;
    eventually("the other CA is asked", async || !other.got("/dir").is_empty()).await;
    assert_eq!(refusing.got("/dir").len(), 1);
    assert_contains(
        &gateway.try_reload(&config.replace("true", "false")).await.1,
        "acme.agree_to_terms: must be true",
    );
}
