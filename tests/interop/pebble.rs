//! ACME against Pebble, Let's Encrypt's test CA, which really validates.

mod fleet;

use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use crate::harness::*;

const NAME: &str = "shop.test";

struct Pebble {
    site: Site,
    ca: Authority,
    address: SocketAddr,
    management: SocketAddr,
    dns: DnsServer,
    /// Where it validates.
    plain: SocketAddr,
    secure: SocketAddr,
}

impl Pebble {
    async fn new(validity_seconds: u32) -> Self {
        let (site, ca, dns, address) =
            (Site::new(), Authority::new(), DnsServer::start().await, unused_address());
        let (plain, ip) = (unused_address(), address.ip());
        let [management, secure] =
            [address, plain].map(|own| SocketAddr::new(own.ip(), own.port() ^ 1));
        dns.point(NAME, plain);
        let config = json!({"pebble": {
            "listenAddress": address, "managementListenAddress": management, "certificate": "api.pem", "privateKey": "api.key",
            "httpPort": plain.port(), "tlsPort": secure.port(), "certificateValidityPeriod": validity_seconds,
            // Later versions take the period from here.
            "profiles": {"default": {"description": "the only one", "validityPeriod": validity_seconds}},
        }});
        ca.issue(&site, "api", &[&ip.to_string()]).write("pebble.json", config.to_string());
        Self { site, ca, address, management, dns, plain, secure }
    }

    /// Each run has a root of its own, and knows no account. Gives a client that trusts that root alone.
    async fn run(&self) -> (Process, reqwest::Client) {
        let mut command = Command::new("pebble");
        command
            .args(["-config", "pebble.json", "-dnsserver", &self.dns.address.to_string()])
            .current_dir(self.site.path(""));
        let process = Process::spawn(command.envs([
            ("PEBBLE_VA_NOSLEEP", "1"),
            ("PEBBLE_AUTHZREUSE", "0"),
            ("PEBBLE_WFE_NONCEREJECT", "0"),
        ]));
        let (own, url) =
            (self.ca.client().build().unwrap(), format!("https://{}/roots/0", self.management));
        eventually("Pebble is up", async || own.get(&url).send().await.is_ok()).await;
        let root = own.get(&url).send().await.unwrap().bytes().await.unwrap();
        let trusting = client().tls_certs_only([reqwest::Certificate::from_pem(&root).unwrap()]);
        (
            process,
            trusting.resolve(NAME, self.secure).resolve("www.test", self.secure).build().unwrap(),
        )
    }

    fn config(&self, listeners: &str) -> String {
        let (directory, ca) = (self.address, self.site.path("ca.pem"));
        format!(
            "acme: {{directory: 'https://{directory}/dir', ca: {}, email: ops@example.com, agree_to_terms: true}}
listeners: [{listeners}]\nroutes: [{{redirect: https}}, {{respond: {{body: ok}}}}]",
            ca.display()
        )
    }

    async fn is_served(&self, client: &reqwest::Client) -> bool {
        client.get(format!("https://{NAME}:{}/", self.secure.port())).send().await.is_ok()
    }
}

async fn expiry(gateway: &Gateway) -> Option<f64> {
    gateway.metric("certificate_expiry_timestamp_seconds").await
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn a_certificate_comes_by_tls_alpn_and_outlasts_a_restart_without_the_ca() {
    let pebble = Pebble::new(86_400).await;
    let (mut process, client) = pebble.run().await;
    let config = pebble
        .config(&format!("{{address: {}, tls: {{acme: [{NAME}, unknown.test]}}}}", pebble.secure));
    let gateway = Gateway::start(&config).await;
    eventually("it is served", async || pebble.is_served(&client).await).await;
    gateway.until_logged("TLS-ALPN-01, on port 443").await;
    for file in ["account.json", "shop.test.pem"] {
        let stored = gateway.site.path(&format!("acme/{}/{file}", pebble.address));
        assert_eq!(stored.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    process.kill();
    let gateway = gateway.restart(&config).await;
    assert!(pebble.is_served(&client).await);
    assert_eq!(gateway.metric("acme_failing{name=\"shop.test\"}").await, Some(0.0));
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn http_01_takes_over_where_the_ca_cannot_reach_the_tls_listener() {
    let pebble = Pebble::new(86_400).await;
    let _running = pebble.run().await;
    let listeners = format!(
        "{{address: {}}}, {{address: {}, tls: {{acme: [{NAME}]}}}}",
        pebble.plain,
        unused_address()
    );
    let gateway = Gateway::start(&pebble.config(&listeners)).await;
    eventually("it has a certificate", async || expiry(&gateway).await.is_some()).await;
    assert_eq!(
        Answer::of(pebble.plain, "GET /.well-known/acme-challenge/other").await.status / 100,
        3
    );
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn faults_at_each_step_and_a_kill_cost_one_order_and_another_directory_one_more() {
    let pebble = Pebble::new(86_400).await;
    let (process, client) = pebble.run().await;
    // Another gateway stands before Pebble, and answers 503 for one of its paths.
    let (front, files) =
        (SocketAddr::new(pebble.address.ip(), unused_address().port()), pebble.site.path("api"));
    let failing_at = |path: &str| {
        format!(
            "listeners: [{{address: {front}, tls: {{certificates: [{{cert: {0}.pem, key: {0}.key}}]}}}}]
routes: [{{path: {path}, respond: {{status: 503}}}}, {{exact: /prod/dir, rewrite: /dir, pool: ca}}, {{pool: ca}}]
pools: {{ca: {{backends: [{1}], tls: {{insecure_skip_verify: true}}}}}}",
            files.display(),
            pebble.address
        )
    };
    let proxy = Gateway::start(&failing_at("/chalZ")).await;
    let config = pebble
        .config(&format!("{{address: {}, tls: {{acme: [{NAME}]}}}}", pebble.secure))
        .replace(&pebble.address.to_string(), &front.to_string());
    let mut gateway = Gateway::start(&config).await;
    for next in ["/finalize-order", "/certZ", "/nothing"] {
        gateway.until_logged("the CA answered 503").await;
        gateway.process.kill();
        proxy.reload(&failing_at(next)).await;
        gateway = gateway.restart(&config).await;
    }
    eventually("it is served", async || pebble.is_served(&client).await).await;
    let counts = || {
        ["accounts in memory", "Added order", "Issued certificate"]
            .map(|line| process.output().matches(line).count())
    };
    assert_eq!(counts(), [1, 1, 1]);

    gateway.reload(&config.replace("/dir'", "/prod/dir'")).await;
    eventually("the new directory issues", async || counts() == [2, 2, 2]).await;
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn a_certificate_is_renewed_and_stays_while_the_ca_is_down() {
    let pebble = Pebble::new(15).await;
    let (mut process, client) = pebble.run().await;
    let gateway = Gateway::start(
        &pebble.config(&format!("{{address: {}, tls: {{acme: [{NAME}]}}}}", pebble.secure)),
    )
    .await;
    eventually("it is served", async || pebble.is_served(&client).await).await;
    let first = expiry(&gateway).await;
    eventually("it is renewed", async || expiry(&gateway).await > first).await;
    assert!(pebble.is_served(&client).await);

    process.kill();
    let second = expiry(&gateway).await;
    eventually("a renewal fails", async || gateway.metric("acme_failing").await == Some(1.0)).await;
    assert_eq!(expiry(&gateway).await, second);
    assert_contains(
        &gateway.admin_get("/page/data").await.1,
        "Cannot renew the certificate for shop.test",
    );
    let (_process, client) = pebble.run().await;
    eventually("the new CA's is served", async || pebble.is_served(&client).await).await;
    assert_eq!(gateway.metric("acme_failing").await, Some(0.0));
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn an_account_is_bound_to_an_external_one_whose_key_is_never_shown() {
    const KEY: &str = "c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0LXNlYz8_Pg";
    let pebble = Pebble::new(86_400).await;
    let settings = std::fs::read(pebble.site.path("pebble.json")).unwrap();
    let mut settings: serde_json::Value = serde_json::from_slice(&settings).unwrap();
    settings["pebble"]["externalAccountBindingRequired"] = true.into();
    settings["pebble"]["externalAccountMACKeys"] = json!({"kid-1": KEY});
    pebble.site.write("pebble.json", settings.to_string());
    let (_process, client) = pebble.run().await;
    let config = pebble.config(&format!("{{address: {}, tls: {{acme: [{NAME}]}}}}", pebble.secure));
    let gateway = Site::new().start_with_debug_log(&config).await;
    gateway.until_logged("the CA requires `acme.external_account`").await;

    let config = config.replace("email", "external_account: {key_id: kid-1, key_file: eab}, email");
    gateway.site.write("eab", format!("{KEY}!"));
    let (_, refusal) = gateway.try_reload(&config).await;
    assert_contains(&refusal, "acme.external_account.key_file");
    gateway.site.write("eab", format!("{KEY}==\r\n"));
    gateway.reload(&config).await;
    eventually("it is served", async || pebble.is_served(&client).await).await;
    let (_, shown) = gateway.admin_get("/api/v1/config").await;
    assert_contains(&shown, "kid-1");
    assert!([refusal, shown, gateway.process.output()].iter().all(|text| !text.contains(KEY)));
}
