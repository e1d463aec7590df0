//! What the first release offered must keep working. The files in `data/release-1` are what that
//! release read and printed, at commit 0cd0d9a. This build may add to them, and may lose nothing.

use std::time::Duration;

use evenkeel_config::{Config, config_schema};
use reqwest::Method;
use serde_json::Value;

use crate::cli::commands::run;
use crate::harness::*;

/// Fails unless `found` has each line of `released`, at least as often.
#[track_caller]
fn assert_none_lost(released: &str, mut found: Vec<String>) {
    assert!(!released.is_empty());
    let mut take = |line| found.iter().position(|own| own == line).map(|at| found.swap_remove(at));
    let lost: Vec<_> = released.lines().filter(|&line| take(line).is_none()).collect();
    assert!(lost.is_empty(), "lost since the release: {lost:#?}\nnew: {found:#?}");
}

/// The schema holds keys, choices and defaults in the next test. It cannot say what a unit or a range
/// means, so one value of each such notation is checked here.
#[tokio::test]
async fn a_configuration_with_every_key_is_accepted_and_its_units_hold() {
    let site = Site::new();
    Authority::new()
        .issue(&site, "site", &["example.com"])
        .write("evenkeel.yaml", include_str!("data/release-1/evenkeel.yaml"))
        .write("admin.token", "0123456789abcdef")
        .write("backends.yaml", "[]");
    let path = site.path("evenkeel.yaml");
    let summary = run(&["check", "-c", path.to_str().unwrap()]).await;
    assert_eq!(summary, (Some(0), include_str!("data/release-1/check.txt").into()));

    let config = Config::load(&path, None).unwrap();
    assert_eq!(config.server.max_header_size, 16 * 1024);
    assert_eq!(config.routes[0].max_body_size, 2 * 1024 * 1024);
    assert_eq!(config.server.drain_timeout, Duration::from_secs(11));
    assert_eq!(config.routes[0].rate_limits()[0].per_second, 2.5);
    let healthy = &config.pools["app"].health_check.as_ref().unwrap().statuses;
    let healthy: Vec<_> = (100..600).filter(|&status| healthy.contains(status)).collect();
    assert_eq!(healthy, [200, 300, 301, 302]);
}

#[test]
fn every_key_keeps_its_choices_and_its_default() {
    fn describe(schema: &Value, path: &str, lines: &mut Vec<String>) {
        let listed = |key| schema[key].as_array().into_iter().flatten();
        lines.extend(schema.get("default").map(|default| format!("{path} default {default}")));
        let choices = listed("enum").chain(schema.get("const"));
        lines.extend(choices.map(|choice| format!("{path} choice {choice}")));
        for (key, property) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{key}").trim_start_matches('.').to_owned();
            describe(property, &path, lines);
            lines.push(path);
        }
        for (key, step) in [("items", "[]"), ("additionalProperties", ".*")] {
            schema
                .get(key)
                .into_iter()
                .for_each(|inner| describe(inner, &format!("{path}{step}"), lines));
        }
        listed("anyOf").chain(listed("oneOf")).for_each(|other| describe(other, path, lines));
    }
    let mut lines = Vec::new();
    describe(config_schema().as_value(), "", &mut lines);
    assert_none_lost(include_str!("data/release-1/keys.txt"), lines);
}

#[tokio::test]
async fn the_state_file_is_read() {
    let site = Site::new();
    site.write("state.json", include_str!("data/release-1/state.json"));
    let pool = with_pool("backends: [127.0.0.1:9001, '[::1]:9002']");
    let gateway = site.start(&format!("server: {{state_file: state.json}}\n{pool}")).await;
    assert_eq!(gateway.backend("127.0.0.1:9001").await["weight"], 7);
    assert_eq!(gateway.backend("[::1]:9002").await["state"], "drain");
}

/// A gateway that has a value for every metric and every field.
async fn gateway_at_work(backend: &Backend) -> Gateway {
    backend.always(Reply::ok().header("x-cpu-percent", "50"));
    let site = Site::new();
    Authority::new().issue(&site, "site", &["example.com"]);
    let tls = "tls: {certificates: [{cert: site.pem, key: site.key}]}";
    let pool = with_pool(format!(
        "algorithm: ralb, ralb: {{header: x-cpu-percent, interval: 1s}}, \
         health_check: {{interval: 100ms}}, backends: [{backend}]"
    ));
    let listeners = format!("[{{address: 127.0.0.1:0}}, {{address: '{}:0', {tls}}}]", own_ip());
    let gateway = site.start(&format!("listeners: {listeners}\n{pool}")).await;
    gateway.get("/").await;
    gateway.until_cpu(backend, 0.5).await;
    gateway
}

#[tokio::test]
async fn metrics_keep_their_names_kinds_and_labels() {
    let [a] = backends().await;
    let (_, text) = gateway_at_work(&a).await.admin_get("/metrics").await;
    let describe = |line: &str| match line.strip_prefix("# TYPE ") {
        Some(name_and_kind) => name_and_kind.to_owned(),
        None => {
            let series = line.rsplit_once(' ').unwrap().0;
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            let labels = labels.split(',').filter_map(|label| Some(label.split_once('=')?.0));
            format!("{name}{{{}}}", labels.collect::<Vec<_>>().join(","))
        }
    };
    let lines = text.lines().filter(|line| !line.starts_with("# HELP")).map(describe);
    assert_none_lost(include_str!("data/release-1/metrics.txt"), lines.collect());
}

#[tokio::test]
async fn the_admin_api_keeps_its_routes_and_fields() {
    fn describe(value: &Value, path: &str, lines: &mut Vec<String>) {
        match value {
            Value::Object(fields) => {
                fields.iter().for_each(|(key, v)| describe(v, &format!("{path}.{key}"), lines));
            }
            Value::Array(items) => {
                lines.push(format!("{path} list"));
                items.iter().for_each(|item| describe(item, &format!("{path}[]"), lines));
            }
            Value::String(_) => lines.push(format!("{path} text")),
            Value::Number(_) => lines.push(format!("{path} number")),
            Value::Bool(_) => lines.push(format!("{path} boolean")),
            Value::Null => lines.push(format!("{path} null")),
        }
    }
    let [a] = backends().await;
    let (gateway, mut lines) = (gateway_at_work(&a).await, Vec::new());
    for (method, route) in [
        (Method::PATCH, "pools/app/backends/ADDRESS"),
        (Method::GET, "pools/app/backends/ADDRESS"),
        (Method::GET, "pools/app"),
        (Method::GET, "pools"),
        (Method::GET, "pools/other"),
        (Method::DELETE, "pools/app/backends/ADDRESS/override"),
        (Method::POST, "reload"),
    ] {
        let path = format!("/api/v1/{}", route.replace("ADDRESS", &a.to_string()));
        let request = gateway.admin_request(method.clone(), &path);
        let response = request.body(r#"{"weight": 2, "drain": false}"#).send().await.unwrap();
        let name = format!("{method} {route} {} ", response.status().as_u16());
        describe(&response.json().await.unwrap(), &name, &mut lines);
    }
    assert_none_lost(include_str!("data/release-1/admin.txt"), lines);
}
