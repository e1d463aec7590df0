//! The status page in Chromium. Screenshots go to `target/tmp/status-page`.

mod chromium;
mod cors;
mod key_exchange;
mod overview;

use std::fmt::Display;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use chromium::{Chromium, ENTER, ESCAPE, TAB};

/// Opens the page of the pool `app`.
async fn open(gateway: &Gateway) -> Chromium {
    open_at(gateway, "#pool=app").await
}

async fn open_at(gateway: &Gateway, fragment: &str) -> Chromium {
    let page = Chromium::open(&format!("http://{}/{fragment}", gateway.admin)).await;
    until_live(&page).await;
    page
}

async fn until_live(page: &Chromium) {
    eventually("the page is live", async || page.texts("#liveness").await == ["live"]).await;
}

async fn confirm(page: &Chromium) {
    page.click("#change-confirm").await;
    eventually("the dialog closes", async || page.texts("dialog").await.is_empty()).await;
}

fn control(action: &str, backend: impl Display) -> String {
    format!("[aria-label='{action} {backend}']")
}

/// The busiest backend's CPU over the idlest's, from where their lines end in the chart.
async fn charted_cpu_ratio(page: &Chromium) -> Option<f64> {
    let heights = "[...document.querySelectorAll('#cpu-chart .line')].map(line =>
        document.querySelector('#cpu-chart .rule').y1.baseVal.value
            - line.getPointAtLength(line.getTotalLength()).y)";
    let mut heights: Vec<f64> = serde_json::from_value(page.evaluate(heights).await).unwrap();
    heights.sort_by(f64::total_cmp);
    Some(heights.get(5)? / heights[0])
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn in_the_demo_ralb_brings_the_cpu_lines_together_and_adaptive_avoids_the_slow_disk() {
    let demo = Process::spawn(evenkeel().args(["demo", "--algorithm", "round_robin"]));
    eventually("the demo names its page", async || demo.output().contains("\ngateway ")).await;
    let guide = demo.output();
    let url = guide.lines().find_map(|line| line.strip_prefix("page ")).unwrap().trim();
    let page = Chromium::open(url).await;
    let is_apart = async || charted_cpu_ratio(&page).await.is_some_and(|ratio| ratio > 2.0);
    eventually("the lines are apart", is_apart).await;

    page.click("#algorithms [value=ralb]").await;
    page.until("#algorithms [aria-pressed=true]", "ralb").await;
    page.until("#cpu-chart .event", "round_robin to ralb").await;
    for near in [1.8, 1.5, 1.2] {
        let is_near = async || charted_cpu_ratio(&page).await.is_some_and(|ratio| ratio < near);
        eventually(&format!("the lines are within a factor of {near}"), is_near).await;
    }
    assert_eq!(page.texts("#qps-chart .line").await.len(), 6);
    page.screenshot("demo").await;

    // The disk takes 80 ms, so the p99 is above 50 while its machine has over 1% of the requests.
    let p99 = async || -> f64 {
        page.texts("#figure-p99").await[0].replace([',', ' ', 'm', 's'], "").parse().unwrap()
    };
    assert!(p99().await > 50.0);
    page.click("#algorithms [value=adaptive]").await;
    eventually("the p99 falls", async || p99().await < 50.0).await;
    page.assert_console_is_clean().await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_backend_is_drained_by_mouse_and_reweighted_by_keyboard() {
    let [a, b] = backends().await;
    let gateway = Gateway::with_pool(format!("backends: [{a}, {b}]")).await;
    let page = open(&gateway).await;
    page.until("#pool-algorithm", "vnswrr").await;

    page.click(&control("Drain", &b)).await;
    page.until("dialog", &format!("Drain {b} in app?")).await;
    confirm(&page).await;
    let drained = format!("#rows tr:has({})", control("Undrain", &b));
    page.until(&drained, "drained by the operator").await;
    page.until("#changes li", "Drained").await;
    assert_eq!(gateway.shares(4).await, "A4");
    let focus = page.evaluate("document.activeElement.ariaLabel").await;
    assert_eq!(focus, format!("Undrain {b}"), "the focus stays");

    page.click(&control("Drain", &a)).await;
    page.until("dialog", "No other backend of this pool is up").await;
    page.screenshot("dialog").await;
    page.press(ESCAPE).await;
    page.click(&control("Reset", &b)).await;
    confirm(&page).await;
    page.until("#figure-up", "2 of 2").await;

    page.press(&format!("/{b}")).await;
    page.until("#backends .range", "of 1").await;
    eventually("Tab reaches the control", async || {
        page.press(TAB).await;
        page.evaluate("document.activeElement.ariaLabel").await == format!("Weight {b}")
    })
    .await;
    page.press(&format!("{ENTER}3{ENTER}")).await;
    page.until("#rows .share", "/ 75.0%").await;
    assert_eq!(gateway.shares(8).await, "A2 B6");
    page.assert_console_is_clean().await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn the_token_is_asked_for_once_and_can_be_forgotten() {
    let ([a], site) = (backends().await, Site::new());
    site.write("admin.token", "s3cret");
    let admin = "admin: {address: 127.0.0.1:0, token_file: admin.token}";
    let gateway = site.start(&format!("{admin}\n{}", with_pool(format!("backends: [{a}]")))).await;
    let page = open(&gateway).await;

    page.click(&control("Drain", &a)).await;
    page.press(&format!("wrong{ENTER}")).await;
    page.until("#change-error", "That token was refused").await;
    assert_eq!(gateway.backend(&a).await["state"], "up");
    page.press(&format!("s3cret{ENTER}")).await;
    page.click(&control("Undrain", &a)).await;
    assert!(page.texts("#change-token").await.is_empty());
    confirm(&page).await;
    page.until("#figure-up", "1 of 1").await;

    page.click("#forget-token").await;
    page.click(&control("Drain", &a)).await;
    page.until("dialog", "Admin token").await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_gateway_that_hangs_or_dies_is_not_shown_as_live() {
    let mut gateway = Gateway::with_pool("backends: [127.0.0.1:1]").await;
    let page = open(&gateway).await;
    gateway.process.signal(Signal::SIGSTOP);
    page.until("#lost", "What you see is from").await;
    gateway.process.signal(Signal::SIGCONT);
    until_live(&page).await;
    assert!(page.texts("#lost").await.is_empty());

    gateway.process.kill();
    page.until("#liveness", "not live").await;
    assert_eq!(page.evaluate("document.title").await, "Not live · Evenkeel");
    page.screenshot("lost").await;
    page.click(&control("Drain", "127.0.0.1:1")).await;
    page.click("#change-confirm").await;
    page.until("#change-error", "did not answer").await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn names_stay_text_and_fit_a_phone() {
    let name = format!("unix:/nowhere/<img src=x><b>&amp;#?%41{}", "w".repeat(40));
    let gateway = Gateway::with_pool(format!(
        "backends: ['{name}'], discovery: [{{type: file, path: '<b>lost.yaml'}}]"
    ))
    .await;
    let page = open(&gateway).await;
    assert_eq!(page.texts("#rows .address, #legend li").await, [&*name; 2]);
    page.until("#notices", "<b>lost.yaml").await;
    page.click("#rows .drain").await;
    page.until("dialog", &name).await;
    confirm(&page).await;
    page.until("#changes li", &format!("{name} · drained")).await;
    assert_eq!(page.evaluate("document.querySelectorAll('b, [src=x]').length").await, 0);

    let background = "getComputedStyle(document.body).backgroundColor";
    let light = page.evaluate(background).await;
    for width in [1101, 701, 360] {
        page.emulate(width, 1500, "dark").await;
        let overflow = "(root => root.scrollWidth - root.clientWidth)(document.documentElement)";
        assert_eq!(page.evaluate(overflow).await, 0, "at {width} pixels");
    }
    assert_ne!(page.evaluate(background).await, light);
    page.screenshot("phone").await;

    page.visit(&format!("http://{}/#pool=<b>gone&sort=luck&page=-1", gateway.admin)).await;
    page.until("#notices", "There is no pool “<b>gone”").await;
    page.click(".pool-card").await;
    page.until("#pool-name", "app").await;
    page.assert_console_is_clean().await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn one_failing_backend_in_20_000_is_on_top_and_any_other_can_be_found() {
    // The crowd are backups, so that no request goes to an address that is not this test's.
    let ([a], dead, site) = (backends().await, unused_address(), Site::new());
    let crowd = |n: u32| format!("127.1.{}.{}:1", n / 250, 1 + n % 250);
    let backup = |n| json!({"address": crowd(n), "backup": true, "weight": 1 + n % 19_000});
    let mut listing: Vec<_> = (0..19_998).map(backup).collect();
    listing.extend([json!(a.to_string()), json!(dead.to_string())]);
    site.write("app.json", Value::from(listing).to_string());
    let gateway = site
        .start(&format!(
            "routes: [{{pool: app}}]
pools:
  accounts: {{backends: [{a}]}}
  app:
    discovery: [{{type: file, path: app.json}}]
    passive_health: {{max_fails: 1, fail_timeout: 1h}}"
        ))
        .await;
    gateway.order(4).await;
    gateway.until_state(dead, "ejected").await;

    let page = open(&gateway).await;
    assert_eq!(page.texts(".pool-card .badge").await, ["degraded", "healthy"]);
    page.until("#figure-up", "19,999 of 20,000").await;
    page.until("#rows tr", &dead.to_string()).await;
    page.until("#rows .reason", "failed requests in a row").await;
    assert_eq!(page.texts("#rows tr").await.len(), 50);
    page.emulate(1280, 1000, "dark").await;
    page.screenshot("fleet").await;

    page.click("[data-sort=weight] button").await;
    page.until("#rows tr", &crowd(18_999)).await;
    page.click("#backends .next").await;
    page.until("#backends .range", "51–100 of 20,000").await;
    page.until("#rows tr", &crowd(18_949)).await;
    page.click(&control("Chart", crowd(18_930))).await;
    page.click("#states [value=ejected]").await;
    page.until("#backends .range", "1–1 of 1").await;
    page.until("#legend", &crowd(18_930)).await;
    page.press(&format!("/{}", crowd(12_345))).await;
    page.until("#rows tr", &crowd(12_345)).await;

    let link = page.evaluate("location.href").await;
    page.visit("about:blank").await;
    page.visit(link.as_str().unwrap()).await;
    page.until("#rows tr", &crowd(12_345)).await;
    page.assert_console_is_clean().await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn the_overview_leads_to_the_pool_whose_clients_fail_and_each_pool_keeps_its_charts() {
    let [a, b] = backends().await;
    b.on("/", Reply::status(500));
    let gateway = Gateway::start(&format!(
        "routes: [{{pool: shop}}]
pools:
  calm: {{backends: [{a}]}}
  shop: {{backends: [{a}, {b}], health_check: {{}}}}"
    ))
    .await;
    let _load = Load::start(&gateway);
    eventually("it fails", async || gateway.cli("status").await.1.contains("FAILING")).await;
    let page = open_at(&gateway, "").await;
    assert_eq!(page.texts(".pool-card .badge").await, ["failing", "healthy"]);
    page.until("#alerts", &format!("{b}: answered 500")).await;
    page.click("#alerts a").await;
    page.until("#pool-trouble", &format!("{b}: answered 500")).await;
    page.until("#rows .badge", "up, failing").await;
    assert_ne!(page.texts("#rows .responses-5xx").await[0], "0");
    assert_eq!(page.texts("#rows .failures").await[0], "0", "a 5xx is a figure of its own");
    let [sentence, tile] = &page.texts("#pool-trouble, #figure-errors").await[..] else { panic!() };
    assert_contains(sentence, &format!(" {tile} of requests"));
    page.screenshot("failing").await;

    let points =
        "document.querySelector('#qps-chart .line')?.getAttribute('d').split(',').length ?? 0";
    eventually("lines grow", async || page.evaluate(points).await.as_u64() > Some(4)).await;
    for pool in ["calm", "shop"] {
        page.click(&format!(".pool-card[href='#pool={pool}']")).await;
        page.until("#pool-name", pool).await;
    }
    assert!(page.evaluate(points).await.as_u64() > Some(4));
    page.assert_console_is_clean().await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_mistyped_weight_changes_nothing_and_the_dialogs_warnings_are_live() {
    let [a, b] = backends().await;
    let gateway = Gateway::with_pool(format!("algorithm: round_robin, backends: [{a}, {b}]")).await;
    let page = open(&gateway).await;
    for typed in ["1,5", "5k", "abc", "65536"] {
        page.click(&control("Weight", &a)).await;
        page.until("#change-warning", "has no effect").await;
        page.press(&format!("{typed}{ENTER}")).await;
        page.until("#change-error", "whole").await;
        page.press(ESCAPE).await;
    }
    assert_eq!(gateway.backend(&a).await["override"], Value::Null);

    page.click(&control("Weight", &a)).await;
    page.press("9").await;
    page.repeat_enter().await;
    page.until("#change-warning", "has no effect").await;
    page.press(ESCAPE).await;
    assert_eq!(gateway.backend(&a).await["override"], Value::Null);

    page.click(&control("Drain", &a)).await;
    gateway.patch(&b, r#"{"drain": true}"#).await;
    page.until("#change-warning", "No other backend of this pool is up").await;
    page.press(ESCAPE).await;
    for weight in [5, 50, 7] {
        gateway.patch(&a, &format!(r#"{{"weight": {weight}}}"#)).await;
    }
    page.until("#changes li", "50 to 7").await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_row_stays_put_when_changed_and_an_absent_backends_override_can_be_reset() {
    let [a, b, c] = backends().await;
    let gateway = Gateway::with_pool(format!("backends: [{a}, {b}, {c}]")).await;
    let page = open(&gateway).await;
    for (action, outcome, focus) in [("Drain", "2 of 3", "Undrain"), ("Reset", "3 of 3", "Drain")] {
        page.click(&control(action, &c)).await;
        confirm(&page).await;
        page.until("#figure-up", outcome).await;
        assert_eq!(page.texts("#rows .address").await[2], c.to_string());
        assert_eq!(page.evaluate("document.activeElement.ariaLabel").await, format!("{focus} {c}"));
    }

    gateway.patch(&b, r#"{"drain": true}"#).await;
    gateway.reload(&with_pool(format!("backends: [{a}]"))).await;
    page.click("#absent button").await;
    page.until("dialog", &format!("Reset {b}")).await;
    confirm(&page).await;
    eventually("it is gone", async || page.texts("#absent button").await.is_empty()).await;
    page.assert_console_is_clean().await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_change_that_was_sent_cannot_be_cancelled_and_the_dialog_says_so() {
    let [a, b] = backends().await;
    let gateway = Gateway::with_pool(format!("backends: [{a}, {b}]")).await;
    let page = open(&gateway).await;
    page.click(&control("Drain", &a)).await;
    gateway.process.signal(Signal::SIGSTOP);
    page.click("#change-confirm").await;
    page.until("dialog", "The change has been sent").await;
    assert_eq!(page.texts("#change-cancel").await, ["Close"]);
    page.click("#change-cancel").await;
    page.until("#toast", "has been sent").await;
    gateway.process.signal(Signal::SIGCONT);
    page.until("#toast", &format!("{a}: drain")).await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_backend_can_be_pinned_at_its_listed_weight() {
    let [a, b] = backends().await;
    let gateway = Gateway::with_pool(format!("algorithm: ralb, backends: [{a}, {b}]")).await;
    let page = open(&gateway).await;
    page.click(&control("Weight", &a)).await;
    confirm(&page).await;
    assert_eq!(gateway.backend(&a).await["override"]["weight"], 1);
    page.until("#rows .note", "listed 1").await;
    page.click(&control("Weight", &a)).await;
    page.press(ENTER).await;
    page.until("#change-error", "already").await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn latency_takes_the_place_of_cpu_until_a_backend_reports_that() {
    let [a, b] = backends().await;
    b.always(Reply::ok().after(Duration::from_millis(100)));
    let gateway = Gateway::with_pool(format!("backends: [{a}, {b}]")).await;
    let _load = Load::start(&gateway);
    let page = open(&gateway).await;
    page.until("figcaption", "Mean latency").await;
    eventually("both have lines", async || page.texts("#latency-chart .line").await.len() == 2)
        .await;
    page.click("[data-sort=latency] button").await;
    page.until("#rows .address", &b.to_string()).await;
    let slowest = page.texts("#rows .latency").await[0].replace([',', ' ', 'm', 's'], "");
    assert!(slowest.parse::<f64>().unwrap() >= 99.0, "{slowest}");
    page.screenshot("latency").await;

    a.always(Reply::ok().cpu(0.5));
    page.until("figcaption", "CPU").await;
    assert!(page.texts("#pool .latency").await.is_empty());
    page.assert_console_is_clean().await;
}
