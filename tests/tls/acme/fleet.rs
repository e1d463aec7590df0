//! Gateways that share their storage, and storage that hangs. `interop/pebble` has a CA that validates.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Instant;

use futures::future::join_all;
use rustix::fs::{CWD, Mode, inotify, mkfifoat};
use serde_json::json;

use super::ca::Ca;
use super::{DAY, NAME, config, first_format, problem, start_fleet};
use crate::harness::*;

const CHALLENGE: &str = "/.well-known/acme-challenge/token";

/// Makes every read of the file wait for ever, as on a network file system whose server is away.
fn hang(path: &Path) {
    let _ = std::fs::remove_file(path);
    mkfifoat(CWD, path, Mode::RWXU).unwrap();
}

/// A gateway that has no names of its own, and the file that holds other gateways' challenges.
async fn bystander() -> (Gateway, String) {
    let (site, ca) = (Site::new(), unused_address());
    std::fs::create_dir_all(site.path(&format!("acme/{ca}"))).unwrap();
    let acme = format!("acme: {{directory: '{ca}/dir', agree_to_terms: true}}");
    let config = format!("{H2C}{acme}\nroutes: [{{respond: {{body: route}}}}]");
    (site.start(&config).await, format!("acme/{ca}/challenges.json"))
}

#[tokio::test]
async fn gateways_that_start_together_make_one_account_and_one_order_for_each_name() {
    let (ca, shared, names) = (Ca::start().await, Site::new(), ["a.test", "b.test", "c.test"]);
    for gateway in &start_fleet(&ca, &shared, &names.join(", ")).await {
        for name in names {
            ca.until_certified(gateway, name).await;
        }
    }
    assert_eq!((ca.calls("/new-account"), ca.calls("/new-order"), ca.issued()), (1, 3, 3));
}

#[tokio::test]
async fn the_wait_that_one_gateway_is_given_holds_for_all() {
    for detail in ["too many for \"shop.test\"", "too many new orders"] {
        let (ca, shared) = (Ca::start().await, Site::new());
        let limit = problem(429, "rateLimited", detail).header("Retry-After", "3600");
        ca.fail(move |path, _| (path == "/new-order").then(|| limit.clone()));
        for gateway in &start_fleet(&ca, &shared, NAME).await {
            gateway.until_metric("acme_failing", 1.0).await;
            assert_contains(&gateway.admin_get("/page/data").await.1, "too many");
        }
        assert_eq!(ca.calls("/new-order"), 1, "{detail}");
    }
}

#[tokio::test]
async fn another_gateways_challenge_is_answered_at_the_first_request_in_either_protocol() {
    for is_http2 in [false, true] {
        let (gateway, file) = bystander().await;
        let proof = json!({"http-01": {"token": "token", "answer": "token.print"}});
        gateway.site.write(&file, json!([{"name": NAME, "proof": proof}]).to_string());
        let client = if is_http2 { client().http2_prior_knowledge() } else { client() };
        let client = client.build().unwrap();
        let get = async |path: &str| {
            let url = format!("http://{}{path}", gateway.address);
            client.get(url).send().await.unwrap().text().await.unwrap()
        };
        assert_eq!(get(CHALLENGE).await, "token.print");
        assert_eq!(get(&format!("{CHALLENGE}2")).await, "route");
        std::fs::remove_file(gateway.site.path(&file)).unwrap();
        eventually("it is withdrawn", async || get(CHALLENGE).await == "route").await;
    }
}

#[tokio::test]
async fn strangers_cause_at_most_four_reads_a_second() {
    let (gateway, file) = bystander().await;
    gateway.site.write(&file, "[]");
    let watch = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
    // The kernel merges equal events in a row, so closes are watched too.
    let events = inotify::WatchFlags::OPEN | inotify::WatchFlags::CLOSE_NOWRITE;
    inotify::add_watch(&watch, gateway.site.path(&file), events).unwrap();
    let start = Instant::now();
    let stranger = async |number| {
        for round in 0..50 {
            assert_eq!(gateway.get(&format!("{CHALLENGE}{number}-{round}")).await.1, "route");
        }
    };
    join_all((0..10).map(stranger)).await;
    let bytes = File::from(watch).read(&mut [0; 1 << 16]).unwrap();
    let (reads, allowed) = (bytes.div_ceil(2 * 16) as u128, 1 + start.elapsed().as_millis() / 250);
    assert!((1..=allowed).contains(&reads), "{reads} reads, of {allowed}");
}

#[tokio::test]
async fn requests_for_challenges_go_on_to_the_routes_while_the_storage_hangs() {
    let (gateway, file) = bystander().await;
    hang(&gateway.site.path(&file));
    for (_, body) in join_all((0..20).map(|_| gateway.get(CHALLENGE))).await {
        assert_eq!(body, "route");
    }
    assert_eq!(gateway.get(CHALLENGE).await.1, "route");
}

#[tokio::test]
async fn certificates_are_served_through_a_reload_and_an_upgrade_while_the_storage_hangs() {
    let ca = Ca::start().await;
    let config = config(&ca, NAME);
    let mut gateway = first_format(&ca, DAY).start(&config).await;
    let files = ["account.json", "shop.test.pem"].map(|file| format!("acme/{}/{file}", ca.server));
    let account = std::fs::read(gateway.site.path(&files[0])).unwrap();
    files.iter().for_each(|file| hang(&gateway.site.path(file)));

    let mut check = evenkeel();
    let mut check =
        Process::spawn(check.args(["check", "-c"]).arg(gateway.site.path("evenkeel.yaml")));
    gateway.reload(&config.replace(NAME, "shop.test, www.test")).await;
    assert!(check.exit().await.success());
    gateway.upgrade().await;
    assert!(ca.has_certified(&gateway, NAME).await);
    gateway.until_logged("the file system does not answer").await;
    assert_eq!(gateway.metric("acme_failing").await, Some(2.0));
    assert_eq!(ca.calls("/staging/dir"), 0);

    gateway.site.write(&files[0], account).write(&files[1], ca.earlier_certificate(NAME, DAY));
    ca.until_certified(&gateway, "www.test").await;
    assert_eq!((ca.calls("/new-account"), ca.issued()), (0, 1));
}

#[tokio::test]
async fn storage_that_turns_empty_is_a_failure_and_no_fresh_start() {
    let ca = Ca::start().await;
    ca.fail(|path, _| (path == "/new-order").then(|| Reply::status(500)));
    let gateway = first_format(&ca, 70 * DAY).start(&config(&ca, NAME)).await;
    gateway.until_logged("tried again in").await;
    std::fs::rename(gateway.site.path("acme"), gateway.site.path("unmounted")).unwrap();
    gateway.until_logged("has lost its account").await;
    assert!(ca.has_certified(&gateway, NAME).await);
    assert_eq!(ca.calls("/new-account"), 0);
}

#[tokio::test]
async fn a_gateway_is_not_ready_until_it_has_read_its_storage() {
    let ca = Ca::start().await;
    let (site, file) = (first_format(&ca, DAY), format!("acme/{}/{NAME}.pem", ca.server));
    std::fs::remove_file(site.path(&file)).unwrap();
    std::fs::create_dir(site.path(&file)).unwrap();
    let gateway = site.launch(&config(&ca, NAME)).await;
    gateway.until_logged("ACME waits for its storage").await;
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    assert_eq!(gateway.admin_get("/readyz").await.0, 503);

    std::fs::remove_dir(gateway.site.path(&file)).unwrap();
    gateway.site.write(&file, ca.earlier_certificate(NAME, DAY));
    eventually("the gateway is ready", async || gateway.admin_get("/readyz").await.0 == 200).await;
    assert!(ca.has_certified(&gateway, NAME).await);
}
