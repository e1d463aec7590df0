//! What faults cost at the CA. `interop/pebble.rs` has a real one.

mod ca;
mod fleet;
mod renewal;

use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::json;

use self::ca::Ca;
use crate::harness::*;

const NAME: &str = "shop.test";
const DAY: Duration = Duration::from_secs(86_400);
/// Made by `ring`, as the first release's keys were. Its PKCS #8 need not be what `aws-lc-rs` writes.
const ACCOUNT_KEY: &[u8] = include_bytes!("../data/release-1/p256.pk8");
const CERTIFICATE_KEY: &[u8] = include_bytes!("../data/release-1/p384.pk8");

/// The addresses are fixed, so that the gateway can be upgraded.
fn config(ca: &Ca, names: &str) -> String {
    format!(
        "acme: {{directory: '{}/staging/dir', agree_to_terms: true}}\nadmin: {{address: {}}}
listeners: [{{address: {}, tls: {{acme: [{names}]}}}}]\nroutes: [{{respond: {{body: ok}}}}]",
        ca.server,
        unused_address(),
        unused_address()
    )
}

/// `config` with the directory of `shared` as its storage.
fn sharing(config: &str, shared: &Site) -> String {
    config.replace("agree_to", &format!("storage: {}, agree_to", shared.path("").display()))
}

/// Starts three gateways at once.
async fn start_fleet(ca: &Ca, shared: &Site, names: &str) -> [Gateway; 3] {
    let start = async || Gateway::start(&sharing(&config(ca, names), shared)).await;
    tokio::join!(start(), start(), start()).into()
}

fn problem(status: u16, kind: &str, detail: &str) -> Reply {
    let kind = format!("urn:ietf:params:acme:error:{kind}");
    Reply::status(status)
        .body(json!({"type": kind, "detail": detail, "status": status}).to_string())
}

/// Storage as the first release wrote it, with an account and a certificate of some age.
fn first_format(ca: &Ca, age: Duration) -> Site {
    let (site, server) = (Site::new(), &ca.server);
    std::fs::create_dir_all(site.path(&format!("acme/{server}"))).unwrap();
    let key = BASE64_URL_SAFE_NO_PAD.encode(ACCOUNT_KEY);
    let account = format!(
        r#"{{"id":"http://{server}/account","key_pkcs8":"{key}","directory":"http://{server}/staging/dir"}}"#
    );
    site.write(&format!("acme/{server}/account.json"), account);
    site.write(&format!("acme/{server}/{NAME}.pem"), ca.earlier_certificate(NAME, age));
    site
}

fn stored(site: &Site, ca: &Ca, file: &str) -> String {
    std::fs::read_to_string(site.path(&format!("acme/{}/{file}", ca.server))).unwrap()
}

#[tokio::test]
async fn storage_of_the_first_release_is_used_whole_and_in_place() {
    let ca = Ca::start().await;
    let site = first_format(&ca, DAY);
    let files = |site: &Site| ["account.json", "shop.test.pem"].map(|file| stored(site, &ca, file));
    let before = files(&site);
    let gateway = site.start(&config(&ca, "shop.test, www.test")).await;
    assert!(ca.has_certified(&gateway, NAME).await);
    // Names are ordered in turn, so by now the first would have been.
    ca.until_certified(&gateway, "www.test").await;
    assert_eq!((ca.calls("/new-account"), ca.calls("/new-order")), (0, 1));
    assert_eq!(files(&gateway.site), before);
    assert_contains(&stored(&gateway.site, &ca, "www.test.pem"), "PRIVATE KEY");
}

#[tokio::test]
async fn another_directory_on_the_same_host_is_another_ca() {
    let ca = Ca::start().await;
    let (site, staging) = (first_format(&ca, 9 * DAY), config(&ca, NAME));
    let production = staging.replace("/staging/", "/prod/");
    let of_staging = stored(&site, &ca, "shop.test.pem");
    ca.fail(|_, _| Some(Reply::status(503)));
    let gateway = site.start(&production).await;
    assert!(ca.has_certified(&gateway, NAME).await, "the old certificate serves meanwhile");
    let expiry = async |gateway: &Gateway| gateway.metric("certificate_expiry").await;
    let old = expiry(&gateway).await;
    gateway.until_logged("the CA answered 503").await;
    ca.recover();
    eventually("the new CA's is served", async || expiry(&gateway).await != old).await;
    let new = expiry(&gateway).await;
    assert_eq!(stored(&gateway.site, &ca, "shop.test.pem"), of_staging);

    gateway.reload(&staging).await;
    assert_eq!(expiry(&gateway).await, old);
    assert_eq!(expiry(&gateway.restart(&production).await).await, new);
    assert_eq!((ca.calls("/staging/dir"), ca.calls("/new-account"), ca.issued()), (0, 1, 1));
}

#[tokio::test]
async fn a_file_that_cannot_be_read_is_read_again_and_not_replaced() {
    for file in ["account.json", "shop.test.pem"] {
        let ca = Ca::start().await;
        let site = first_format(&ca, DAY);
        let (text, name) = (stored(&site, &ca, file), format!("acme/{}/{file}", ca.server));
        // Permissions would not stop root. A link to itself stops everybody.
        std::fs::remove_file(site.path(&name)).unwrap();
        std::os::unix::fs::symlink(file, site.path(&name)).unwrap();
        let gateway = site.launch(&config(&ca, NAME)).await;
        gateway.until_logged(&format!("{file}; see `acme.storage`")).await;
        assert_eq!(gateway.metric("acme_failing").await, Some(1.0));
        gateway.site.write(&name, text);
        eventually("it works", async || gateway.metric("acme_failing").await == Some(0.0)).await;
        assert!(ca.has_certified(&gateway, NAME).await);
        assert_eq!(ca.calls("/staging/dir"), 0);
    }
}

#[tokio::test]
async fn an_account_that_the_ca_has_lost_is_replaced() {
    let ca = Ca::start().await;
    let mut refusal = Some(problem(400, "accountDoesNotExist", "unknown"));
    ca.fail(move |path, _| refusal.take_if(|_| path == "/new-order"));
    let gateway = first_format(&ca, 80 * DAY).start(&config(&ca, NAME)).await;
    gateway.until_logged("serving a new certificate").await;
    assert_eq!((ca.calls("/new-account"), ca.issued()), (1, 1));
}

#[tokio::test]
async fn a_limit_on_the_account_makes_all_names_wait_through_an_upgrade_and_a_restart() {
    let ca = Ca::start().await;
    let limit = problem(429, "rateLimited", "too many new orders").header("Retry-After", "8");
    ca.fail(move |path, _| (path == "/new-order").then(|| limit.clone()));
    let names: Vec<_> = (0..50).map(|number| format!("n{number}.test")).collect();
    let (config, start) = (config(&ca, &names.join(", ")), Instant::now());
    let mut gateway = Gateway::start(&config).await;
    gateway.until_logged("all names are tried again in 8 s").await;
    ca.recover();
    gateway.upgrade().await;
    let gateway = gateway.restart(&config).await;
    eventually("orders go on", async || ca.calls("/new-order") > 1).await;
    assert!(start.elapsed() >= Duration::from_secs(8));
    ca.until_certified(&gateway, "n1.test").await;
}

#[tokio::test]
async fn a_limit_on_one_name_holds_up_no_other_and_outlasts_a_restart() {
    let ca = Ca::start().await;
    let limit =
        problem(429, "rateLimited", "too many for \"a.test\"").header("Retry-After", "3600");
    ca.fail(move |_, name| (name == "a.test").then(|| limit.clone()));
    let gateway = Gateway::start(&config(&ca, "a.test, b.test")).await;
    ca.until_certified(&gateway, "b.test").await;
    let gateway = gateway.restart(&config(&ca, "a.test, b.test, c.test")).await;
    ca.until_certified(&gateway, "c.test").await;
    assert_eq!((ca.calls("/new-order"), ca.issued()), (3, 2));
    assert_eq!(gateway.metric("acme_failing{name=\"a.test\"}").await, Some(1.0));

    // Another gateway that shares the storage gets the certificate.
    let file = format!("acme/{}/a.test.pem", ca.server);
    gateway.site.write(&file, ca.earlier_certificate("a.test", DAY));
    ca.until_certified(&gateway, "a.test").await;
    assert_eq!(gateway.metric("acme_failing").await, Some(0.0));
}

#[tokio::test]
async fn an_order_is_taken_up_where_it_failed_even_after_a_kill() {
    for (failing, reply) in [
        ("/certificate/0", Reply::status(503)),
        ("/certificate/0", Reply::ok().body("<html>Maintenance</html>")),
        ("/order/0", Reply::hang_up()),
        ("/finalize/0", problem(500, "serverInternal", "try later")),
    ] {
        let ca = Ca::start().await;
        ca.fail(move |path, _| (path == failing).then(|| reply.clone()));
        let config = config(&ca, NAME);
        let gateway = Gateway::start(&config).await;
        eventually("it has failed twice", async || ca.calls(failing) >= 2).await;
        // The pause after a second failure through the name's own fault would outlast the restart.
        let Gateway { process, site, .. } = gateway;
        drop(process);
        let _ = std::fs::remove_file(site.path(&format!("acme/{}/waits.json", ca.server)));
        // The lease of the killed process would take ten seconds to run out.
        std::fs::remove_dir_all(site.path(&format!("acme/{}/lease", ca.server))).unwrap();
        ca.recover();
        let gateway = site.start(&config).await;
        ca.until_certified(&gateway, NAME).await;
        assert_eq!((ca.calls("/new-order"), ca.issued()), (1, 1), "{failing}");
        assert!(!gateway.site.path(&format!("acme/{}/{NAME}.order", ca.server)).exists());
    }
}

#[tokio::test]
async fn an_order_that_the_ca_has_forgotten_gives_way_to_a_new_one() {
    let ca = Ca::start().await;
    ca.fail(|path, _| match path {
        "/finalize/0" => Some(Reply::status(503)),
        "/order/0" => Some(problem(404, "malformed", "no such order")),
        _ => None,
    });
    let gateway = Gateway::start(&config(&ca, NAME)).await;
    ca.until_certified(&gateway, NAME).await;
    assert_eq!((ca.calls("/new-order"), ca.issued()), (2, 1));
}
