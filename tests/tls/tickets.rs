//! `server.ticket_secret_file`: sessions that resume on other gateways.

use std::net::SocketAddr;
use std::os::unix::fs::symlink;

use rustls::HandshakeKind::{self, Full, Resumed};
use rustls::version::{TLS12, TLS13};
use tokio_rustls::TlsConnector;

use super::certificate_expiry::{resuming_client, visit};
use crate::harness::*;

const SECRET: &str = "first secret 0123456789abcdef0123456789abcdef";
const NEXT_SECRET: &str = "second secret 0123456789abcdef0123456789abcdef";
const SERVER: &str = "server: {ticket_secret_file: secret}\n";
const CERTIFICATES: &str = "certificates: [{cert: site.pem, key: site.key}]";

/// The addresses are fixed, so that the gateway can be upgraded. `rules` are more keys of the listener's `tls`.
fn config(rules: &str) -> String {
    format!(
        "{SERVER}admin: {{address: {}}}\nroutes: [{{respond: {{body: ok}}}}]
listeners: [{{address: {}, tls: {{{CERTIFICATES}, {rules}}}}}]",
        unused_address(),
        unused_address()
    )
}

fn site(ca: &Authority, secret: &str) -> Site {
    let site = Site::new();
    ca.issue(ca.issue(&site, "site", &["localhost"]), "web", &["web"]).write("secret", secret);
    site
}

/// A client of TLS 1.2 and one of TLS 1.3.
struct Clients([TlsConnector; 2]);

impl Clients {
    /// Clients whose only tickets are from `gateway`.
    async fn of(gateway: &Gateway, ca: &Authority) -> Self {
        Self::at(gateway.address, &gateway.site, ca).await
    }

    async fn at(address: SocketAddr, site: &Site, ca: &Authority) -> Self {
        let clients = Self([&TLS12, &TLS13].map(|version| resuming_client(site, ca, version)));
        assert_eq!(clients.visit(address).await, Full);
        clients
    }

    /// The kind of handshake, which must be the same for both. They leave with tickets from `address`.
    async fn visit(&self, address: SocketAddr) -> HandshakeKind {
        let [old, new] = &self.0;
        let kind = visit(old, address).await.unwrap();
        assert_eq!(visit(new, address).await, Some(kind), "TLS 1.3 differs from TLS 1.2");
        kind
    }
}

#[tokio::test]
async fn a_session_resumes_wherever_the_secret_is_the_same() {
    let (ca, first_config) = (Authority::new(), config(""));
    let mut first = site(&ca, SECRET).start(&first_config).await;
    let same = site(&ca, &format!("\u{feff}{SECRET}\r\n")).start(&config("")).await;
    let other = site(&ca, NEXT_SECRET).start(&config("")).await;
    let clients = Clients::of(&first, &ca).await;
    assert_eq!(clients.visit(same.address).await, Resumed);
    first.reload(&first_config).await;
    assert_eq!(clients.visit(first.address).await, Resumed);
    first.upgrade().await;
    assert_eq!(clients.visit(first.address).await, Resumed);
    let first = first.restart(&first_config).await;
    assert_eq!(clients.visit(first.address).await, Resumed);
    assert_eq!(clients.visit(other.address).await, Full);

    // Without the key, a gateway has tickets of its own again.
    first.reload(&first_config.replace(SERVER, "")).await;
    let clients = Clients::of(&first, &ca).await;
    assert_eq!(clients.visit(first.address).await, Resumed);
    assert_eq!(clients.visit(same.address).await, Full);
}

/// Changes `secret` as the kubelet does in a Secret's volume: the file is a link through `..data`, which is swapped.
fn update_volume(site: &Site, version: &str, secret: &str) {
    std::fs::create_dir(site.path(version)).unwrap();
    std::fs::write(site.path(version).join("secret"), secret).unwrap();
    symlink(version, site.path("..data_tmp")).unwrap();
    std::fs::rename(site.path("..data_tmp"), site.path("..data")).unwrap();
}

#[tokio::test]
async fn a_new_secret_breaks_no_ticket_while_gateways_see_it_at_different_times() {
    let (ca, early_config) = (Authority::new(), config(""));
    let volume = site(&ca, "");
    update_volume(&volume, "..1", SECRET);
    std::fs::remove_file(volume.path("secret")).unwrap();
    symlink("..data/secret", volume.path("secret")).unwrap();
    let mut early = volume.start(&early_config).await;
    let late = site(&ca, SECRET).start(&config("")).await;
    let started_since = site(&ca, NEXT_SECRET).start(&config("")).await;
    let from_before = Clients::of(&early, &ca).await;

    update_volume(&early.site, "..2", NEXT_SECRET);
    early.until_logged("using a new ticket secret").await;
    assert_eq!(from_before.visit(early.address).await, Resumed);
    early.reload(&early_config).await;
    early.upgrade().await;
    for (from, to, expected) in [
        (&late, &early, Resumed),
        (&early, &late, Resumed),
        (&early, &started_since, Resumed),
        (&started_since, &early, Resumed),
        (&late, &started_since, Full),
    ] {
        assert_eq!(Clients::of(from, &ca).await.visit(to.address).await, expected);
    }

    // The manual's way to drop a leaked secret.
    early.reload(&early_config.replace(SERVER, "")).await;
    early.reload(&early_config).await;
    assert_eq!(Clients::of(&late, &ca).await.visit(early.address).await, Full);
}

#[tokio::test]
async fn a_broken_file_leaves_the_last_good_secret_in_use() {
    let (ca, config) = (Authority::new(), config(""));
    let gateway = site(&ca, SECRET).start(&config).await;
    let clients = Clients::of(&gateway, &ca).await;
    assert_eq!(gateway.metric("ticket_secret_failing").await, Some(0.0));
    gateway.site.write("secret", "hunter2\n");
    gateway.until_metric("ticket_secret_failing", 1.0).await;
    gateway.until_logged("the old ticket secret stays in use").await;
    assert_contains(&gateway.admin_get("/page/data").await.1, "is too short");
    let (status, why) = gateway.try_reload(&config).await;
    assert_eq!(status, 400);
    assert_contains(&why, "server.ticket_secret_file");
    assert_contains(&why, "is too short: it has 7 bytes, and needs 32");
    assert_eq!(clients.visit(gateway.address).await, Resumed);

    gateway.site.write("secret", NEXT_SECRET);
    gateway.reload(&config).await;
    assert_eq!(gateway.metric("ticket_secret_failing").await, Some(0.0));
    assert_eq!(clients.visit(gateway.address).await, Resumed);
    let shown = gateway.admin_get("/api/v1/config").await.1 + &gateway.process.output();
    assert!(!shown.contains("hunter2") && !shown.contains("0123456789abcdef"), "{shown}");
}

#[tokio::test]
async fn a_ticket_resumes_only_under_the_client_rules_that_it_was_issued_under() {
    let (ca, other_ca) = (Authority::new(), Authority::new());
    let sites = [site(&ca, SECRET), site(&ca, SECRET), site(&other_ca, SECRET)];
    let [ours, _, theirs] =
        sites.each_ref().map(|site| std::fs::read_to_string(site.path("ca.pem")).unwrap());
    let [first, second, _] = sites;
    let list = ca.empty_revocation_list();
    first.write("both.pem", ours.clone() + &theirs).write("crl", &list);
    second.write("both.pem", theirs + &ours).write("crl", &list);
    // A new signature makes this another list.
    let later_list = ca.empty_revocation_list();
    first.write("later", &later_list);
    second.write("later", &later_list);

    let rules = [
        "",
        "client_ca: ca.pem",
        "client_ca: ca.pem, client_auth: optional",
        "client_ca: both.pem",
        "client_ca: ca.pem, crl: crl",
        "client_ca: ca.pem, crl: later",
    ];
    let start = async |site: Site| {
        let addresses = rules.map(|_| unused_address());
        let listeners = addresses.iter().zip(rules).map(|(address, rules)| {
            format!("  - {{address: {address}, tls: {{{CERTIFICATES}, {rules}}}}}\n")
        });
        let listeners: String = listeners.collect();
        let config =
            format!("{SERVER}routes: [{{respond: {{body: ok}}}}]\nlisteners:\n{listeners}");
        (site.start(&config).await, addresses)
    };
    let ((first, issuers), (_second, takers)) = tokio::join!(start(first), start(second));
    for (issued_under, issuer) in rules.iter().zip(issuers) {
        for (shown_under, taker) in rules.iter().zip(takers) {
            let kind = Clients::at(issuer, &first.site, &ca).await.visit(taker).await;
            let expected = if issued_under == shown_under { Resumed } else { Full };
            assert_eq!(kind, expected, "from `{issued_under}` to `{shown_under}`");
        }
    }
}

#[tokio::test]
async fn the_admin_listener_takes_no_shared_ticket() {
    let ca = Authority::new();
    let tls = format!("tls: {{{CERTIFICATES}, client_ca: ca.pem}}");
    let config = format!(
        "{SERVER}listeners: [{{address: 127.0.0.1:0, {tls}}}]\nadmin: {{address: 127.0.0.1:0, {tls}}}
routes: [{{respond: {{body: ok}}}}]"
    );
    let gateway = site(&ca, SECRET).launch(&config).await;
    assert_eq!(Clients::of(&gateway, &ca).await.visit(gateway.admin).await, Full);
}
