//! When certificates are renewed, and what the order then says.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::ca::Ca;
use super::{DAY, NAME, config, problem, start_fleet};
use crate::harness::*;

/// Renewal information whose window is this many days from now.
fn window(days: Range<i64>) -> Reply {
    let at = |days| (Utc::now() + chrono::Duration::days(days)).to_rfc3339();
    let info = json!({"suggestedWindow": {"start": at(days.start), "end": at(days.end)}});
    Reply::ok().header("Retry-After", "3600").body(info.to_string())
}

/// `None` unless the gateway has a certificate that is not due.
async fn renewal_time(gateway: &Gateway) -> Option<SystemTime> {
    let page: Value = serde_json::from_str(&gateway.admin_get("/api/v1/gateway").await.1).unwrap();
    let acme = Some(&page["certificates"][0]["acme"]).filter(|acme| acme["state"] == "issued")?;
    Some(DateTime::parse_from_rfc3339(acme["next_order_at"].as_str()?).unwrap().into())
}

async fn until_renewal_is_in(gateway: &Gateway, from_now: Range<Duration>) -> SystemTime {
    let now = SystemTime::now();
    let expected = now + from_now.start - DAY / 100..now + from_now.end + DAY / 100;
    let is_expected = async || renewal_time(gateway).await.is_some_and(|at| expected.contains(&at));
    eventually("the renewal is planned", is_expected).await;
    renewal_time(gateway).await.unwrap()
}

#[tokio::test]
async fn a_fleet_renews_once_when_the_ca_says_so_and_agrees_on_the_next_time() {
    let (ca, shared) = (Ca::start().await, Site::new());
    ca.offer_renewal_info(|order| if order == 0 { window(-2..-1) } else { window(70..75) });
    let fleet = start_fleet(&ca, &shared, NAME).await;
    let time = until_renewal_is_in(&fleet[0], 70 * DAY..75 * DAY).await;
    for gateway in &fleet {
        eventually("all agree", async || renewal_time(gateway).await == Some(time)).await;
    }
    let replaced: Vec<_> =
        ca.payloads("/new-order").iter().map(|own| own["replaces"].clone()).collect();
    assert_eq!(replaced, [Value::Null, ca.certificate_id(0).into()]);

    let [gateway, ..] = fleet;
    let gateway = gateway.restart(&super::sharing(&config(&ca, NAME), &shared)).await;
    assert_eq!(renewal_time(&gateway).await, Some(time));
    let checks = |order| ca.calls(&format!("/renewal-info/{}", ca.certificate_id(order)));
    assert_eq!([checks(0), checks(1)], [1, 1]);
}

#[tokio::test]
async fn an_order_whose_replaces_is_refused_is_placed_without() {
    let ca = Ca::start().await;
    ca.offer_renewal_info(|order| if order == 0 { window(-2..-1) } else { window(70..75) });
    let mut orders = 0;
    ca.fail(move |path, _| {
        orders += usize::from(path == "/new-order");
        (path == "/new-order" && orders == 2).then(|| problem(409, "alreadyReplaced", "taken"))
    });
    let gateway = Gateway::start(&config(&ca, NAME)).await;
    until_renewal_is_in(&gateway, 70 * DAY..75 * DAY).await;
    let payloads = ca.payloads("/new-order");
    assert_eq!(
        Vec::from_iter(payloads.iter().map(|own| own["replaces"].is_string())),
        [false, true, false]
    );
    assert!(!gateway.process.output().contains("ACME failed"));
}

#[tokio::test]
async fn without_usable_renewal_information_the_lifetime_decides() {
    for reply in
        [Reply::status(500), Reply::ok().body("<html>"), window(Range { start: -1, end: -2 })]
    {
        let ca = Ca::start().await;
        ca.offer_renewal_info(move |_| reply.clone());
        let gateway = Gateway::start(&config(&ca, NAME)).await;
        gateway.until_logged("cannot get ACME's renewal information").await;
        until_renewal_is_in(&gateway, 59 * DAY..59 * DAY).await;
        assert_eq!((gateway.metric("acme_failing").await, ca.issued()), (Some(0.0), 1));
    }
}

#[tokio::test]
async fn a_short_lived_profile_is_ordered_and_renewed_at_half_its_life() {
    let ca = Ca::start().await;
    let config = config(&ca, NAME).replace("agree_to", "profile: brief, agree_to");
    let gateway = Gateway::start(&config).await;
    gateway.until_logged("`acme.profile` names; it offers classic, shortlived").await;
    assert_eq!(ca.calls("/new-order"), 0);
    gateway.reload(&config.replace("brief", "shortlived")).await;
    // The certificate is valid from a day ago, for six days.
    until_renewal_is_in(&gateway, 2 * DAY..2 * DAY).await;
}
