//! The keys of `jwt` as they rotate, as their provider fails, and across reloads and upgrades.

use std::time::{Duration, Instant};

use futures::future::join_all;
use serde_json::json;

use super::jwt::{ask_with, claims};
use crate::harness::*;
use crate::lifecycle::upgrade::on_fixed_ports;

fn config(jwks: &str, settings: &str) -> String {
    let jwt = format!("jwks: '{jwks}', issuer: sso, audience: shop, {settings}");
    format!("routes: [{{respond: {{body: in}}, jwt: {{{jwt}}}}}]")
}

/// The provider's URL has a secret, and is read only on demand unless `refresh` is short.
fn with_provider(provider: &Backend, refresh: &str) -> String {
    config(&format!("http://hidden:hidden@{provider}/keys"), &format!("refresh: {refresh}"))
}

fn publish(provider: &Backend, keys: &[&SigningKey]) {
    provider.always(Reply::ok().body(key_set(keys)));
}

/// A key, and a token that it has signed.
fn key(id: &str) -> (SigningKey, String) {
    let key = SigningKey::new(id, "ES256");
    let token = key.sign(&claims(json!({})));
    (key, token)
}

async fn status(gateway: &Gateway, token: &str) -> u16 {
    ask_with(gateway, "GET /", token).await.status
}

#[tokio::test]
async fn requests_with_a_new_key_share_one_read_and_none_fails() {
    let ([provider], (old, old_token), (new, new_token)) = (backends().await, key("1"), key("2"));
    provider.always(Reply::ok().body(key_set(&[&old])).after(Duration::from_millis(300)));
    let gateway = Gateway::start(&with_provider(&provider, "1h")).await;
    assert_eq!(status(&gateway, &old_token).await, 200);

    publish(&provider, &[&new]);
    assert_eq!(join_all((0..30).map(|_| status(&gateway, &new_token))).await, [200; 30]);
    assert_eq!(provider.got("/keys").len(), 2);
    assert_eq!(status(&gateway, &old_token).await, 401);
}

#[tokio::test]
async fn unknown_key_ids_neither_flood_the_provider_nor_hold_up_a_rotation() {
    let ([provider], (old, _), (new, new_token)) = (backends().await, key("1"), key("2"));
    publish(&provider, &[&old]);
    let started = Instant::now();
    let gateway = Gateway::start(&with_provider(&provider, "1h")).await;
    let invented: Vec<_> = (0..100).map(|number| key(&format!("x{number}")).1).collect();
    let flood = || join_all(invented.iter().map(|token| status(&gateway, token)));
    assert_eq!(flood().await, [401; 100]);
    publish(&provider, &[&old, &new]);
    let (refused, rotated) = tokio::join!(flood(), status(&gateway, &new_token));
    assert_eq!((refused, rotated), (vec![401; 100], 200));
    let reads = provider.got("/keys").len() as u64;
    assert!(reads <= 1 + started.elapsed().as_secs(), "{reads}");
}

#[tokio::test]
async fn a_withdrawn_key_ends_the_tokens_that_were_remembered() {
    let ([provider], (old, token), (new, _)) = (backends().await, key("1"), key("1"));
    publish(&provider, &[&old]);
    let config = with_provider(&provider, "1s") + "\nserver: {threads: 1}";
    let gateway = Gateway::start(&config).await;
    assert_eq!(status(&gateway, &token).await, 200);
    publish(&provider, &[&new]);
    eventually("the token is refused", async || status(&gateway, &token).await == 401).await;

    publish(&provider, &[&old]);
    gateway.reload(&config).await;
    assert_eq!(status(&gateway, &token).await, 200);
    publish(&provider, &[]);
    gateway.reload(&config).await;
    assert_eq!(status(&gateway, &token).await, 401);
    assert_eq!(gateway.metric("jwks_failing").await, Some(1.0));
}

#[tokio::test]
async fn the_last_good_keys_outlast_an_outage_a_reload_and_an_upgrade() {
    let ([mut provider], (key, token), (_, unknown)) = (backends().await, key("1"), key("2"));
    publish(&provider, &[&key]);
    let config = on_fixed_ports(&with_provider(&provider, "1h"));
    let mut gateway = Gateway::start(&config).await;
    assert_eq!(status(&gateway, &token).await, 200);

    provider.always(Reply::ok().body("<html>"));
    assert_eq!(status(&gateway, &unknown).await, 503);
    gateway.until_logged("the old keys stay in use: is not a key set in JSON").await;
    provider.stop().await;
    gateway.reload(&config).await;
    assert_eq!(status(&gateway, &token).await, 200);
    gateway.upgrade().await;
    assert_eq!(status(&gateway, &token).await, 200);

    let series = format!("jwks_failing{{source=\"http://{provider}\"}}");
    gateway.until_metric(&series, 1.0).await;
    let page = gateway.admin_get("/page/data").await.1;
    assert_contains(&page, &format!("The key set at http://{provider} is failing"));
    assert!(!(page + &gateway.process.output()).contains("hidden"));
}

#[tokio::test]
async fn a_provider_that_was_never_reached_gives_503_until_it_answers() {
    let ([provider, elsewhere], (key, token)) = (backends().await, key("1"));
    publish(&elsewhere, &[&key]);
    provider.always(Reply::status(302).header("Location", &format!("http://{elsewhere}/keys")));
    let gateway = Gateway::start(&with_provider(&provider, "1h")).await;
    let answer = ask_with(&gateway, "GET /", &token).await;
    assert_eq!((answer.status, answer.header("retry-after")), (503, "1".into()));
    assert!(elsewhere.got("/keys").is_empty());
    gateway.until_metric(r#"refusals_total{cause="jwks_unavailable"}"#, 1.0).await;

    let set = key_set(&[&key]);
    provider.behave(move |request| match &*request.path {
        "/keys" => Reply::status(301).header("Location", "/keys/"),
        _ => Reply::ok().body(&set),
    });
    eventually("the token passes", async || status(&gateway, &token).await == 200).await;
    assert_eq!(gateway.metric("jwks_failing").await, Some(0.0));
}

#[tokio::test]
async fn a_route_with_keys_does_not_move_to_a_url_that_fails() {
    let ([first, second], (key, token)) = (backends().await, key("1"));
    publish(&first, &[&key]);
    second.always(Reply::status(404));
    let config = on_fixed_ports(&with_provider(&first, "1h"));
    let moved = config.replace(&first.to_string(), &second.to_string());
    let gateway = Gateway::start(&config).await;
    assert_eq!(status(&gateway, &token).await, 200);

    let why = format!("has keys, and would have none from http://{second} (answered 404");
    assert_contains(&gateway.try_reload(&moved).await.1, &why);
    let mut successor = gateway.site.run_with(&["--upgrade"]);
    assert!(!successor.exit().await.success());
    assert_contains(&successor.output(), &why);
    assert_eq!(status(&gateway, &token).await, 200);

    publish(&second, &[&key]);
    gateway.reload(&moved).await;
    assert_eq!(status(&gateway, &token).await, 200);
}

#[tokio::test]
async fn a_file_is_followed_without_a_reload() {
    let (site, (old, old_token), (new, new_token)) = (Site::new(), key("1"), key("2"));
    site.write("keys.json", key_set(&[&old]));
    let gateway = site.start(&config("keys.json", "")).await;
    assert_eq!(status(&gateway, &old_token).await, 200);
    gateway.site.write("keys.json", r#"{"keys": ["#);
    gateway.until_metric("jwks_failing", 1.0).await;
    assert_eq!(status(&gateway, &old_token).await, 200);
    gateway.site.write("keys.json", key_set(&[&new]));
    assert_eq!(status(&gateway, &new_token).await, 200);
    assert_eq!(status(&gateway, &old_token).await, 401);
}
