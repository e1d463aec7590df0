//! `GET /api/v1/config`, `evenkeel config`, `evenkeel reload --admin`, and what is told of reloads.

use reqwest::Method;
use serde_json::Value;

use crate::harness::*;

fn config(secret: &str) -> String {
    let route = format!("{{pool: app, request_headers: {{set: {{X-Key: {secret}}}}}}}");
    with_pool("backends: [127.0.0.1:1]").replace("{pool: app}", &route)
}

async fn in_force(gateway: &Gateway) -> Value {
    serde_json::from_str(&gateway.admin_get("/api/v1/config").await.1).unwrap()
}

#[tokio::test]
async fn a_refused_file_is_never_shown_and_its_error_lasts_until_a_reload_succeeds() {
    let gateway = Gateway::start(&config("s3cret-1")).await;
    let first = in_force(&gateway).await;
    assert_eq!(first["config"]["pools"]["app"]["backends"][0], "127.0.0.1:1");
    assert_eq!(first["last_error"], Value::Null);
    let series = |view: &Value| format!("config_info{{hash={}}}", view["hash"]);
    assert_eq!(gateway.metric(&series(&first)).await, Some(1.0));

    let broken = config("s3cret-2").replace("backends:", "slow_start: s3cret-3, backends:");
    assert_contains(&gateway.try_reload(&broken).await.1, "s3cret-3");
    let refused = in_force(&gateway).await;
    assert!(["hash", "loaded_at", "config"].iter().all(|key| refused[key] == first[key]));
    let reason = "evenkeel.yaml:3: pools.app.slow_start: expected a time";
    for told in [refused.to_string(), gateway.admin_get("/page/data").await.1] {
        assert_contains(&told, reason);
        assert!(!told.contains("s3cret"), "{told}");
    }

    gateway.reload(&config("s3cret-2")).await;
    let second = in_force(&gateway).await;
    assert_eq!((&second["config"], &second["last_error"]), (&first["config"], &Value::Null));
    assert!(second["loaded_at"].as_str() > first["loaded_at"].as_str());
    assert_eq!(gateway.metric(&series(&first)).await, None);
    assert_eq!(gateway.metric(&series(&second)).await, Some(1.0));
    assert_contains(&gateway.admin_get("/page/data").await.1, "routes changed: */");
}

#[tokio::test]
async fn it_needs_the_token_though_other_reads_do_not() {
    let site = Site::new();
    site.write("token", "t0ken").write("wrong", "guess");
    let admin = "admin: {address: 127.0.0.1:0, token_file: token}";
    let gateway = site.start(&format!("{admin}\n{}", config("s3cret"))).await;
    assert_eq!(gateway.admin_get("/api/v1/pools").await.0, 200);
    assert_eq!(gateway.admin_get("/api/v1/config").await.0, 401);
    let foreign =
        gateway.admin_request(Method::GET, "/api/v1/config").header("origin", "http://a.test");
    assert_eq!(foreign.send().await.unwrap().status(), 401);
    for command in ["config", "config --token-file wrong", "reload"] {
        let (code, output) = gateway.cli(command).await;
        assert_eq!(code, 1);
        assert_contains(&output, "--token-file");
    }
    let (code, output) = gateway.cli("config --token-file token").await;
    let printed: Value = serde_json::from_str(&output).unwrap();
    assert_eq!((code, &printed["config"]["admin"]["token_file"]), (0, &"token".into()));
    assert!(!output.contains("t0ken") && !output.contains("s3cret"), "{output}");
    assert_eq!(gateway.cli("reload --token-file token").await.0, 0);
}

#[tokio::test]
async fn the_hash_finds_the_gateway_that_has_missed_a_roll_out() {
    let old = config("old");
    let (first, second) = tokio::join!(Gateway::start(&old), Gateway::start(&old));
    let old_hash = in_force(&second).await["hash"].as_str().unwrap().to_owned();
    assert_eq!(in_force(&first).await["hash"], old_hash);

    first.site.configure(&config("new"));
    second.site.configure(&config("new").replace("pool: app", "pool: nope"));
    let (code, output) = first.cli(&format!("reload --admin {}", second.admin)).await;
    assert_eq!(code, 1);
    assert_contains(&output, &format!("{}: reloaded, with the hash ", first.admin));
    assert_contains(&output, "unknown pool `nope`");

    let (code, output) = first.cli(&format!("config --hash --admin {}", second.admin)).await;
    assert_eq!((code, output.lines().count(), output.matches(&old_hash).count()), (0, 2, 1));
    assert_contains(&output, &format!("{}: {old_hash}, loaded at ", second.admin));
    assert_contains(&output, "a later reload was refused");
}
