//! Generated requests and responses go through both drivers, and nobody can tell which it was.
//!
//! `PARITY_SEED=n` gives other cases.

mod backend;
mod cases;
mod client;

use futures::{StreamExt, stream};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::Value;

use crate::harness::*;
use backend::{Received, ScriptedBackend, Tls};
use cases::{Case, Ending};
use client::Answer;

const CASES: usize = 400;
const CASES_AT_ONCE: usize = 8;

/// What everybody saw of one exchange.
#[derive(Debug, PartialEq)]
struct Seen {
    client: Answer,
    backend: Vec<Received>,
    log: Vec<Value>,
}

#[tokio::test]
async fn client_backend_and_log_see_the_same_on_both_drivers() {
    compare_drivers(|_| None, "").await;
}

#[tokio::test]
async fn they_see_the_same_with_tls_backends_whether_or_not_those_send_close_notify() {
    let site = Site::new();
    Authority::new().issue(&site, "backend", &["app.test"]);
    let acceptor = tls_acceptor(&site, "backend", b"http/1.1");
    let tls = |number: usize| {
        Some(Tls { acceptor: acceptor.clone(), sends_close_notify: number.is_multiple_of(2) })
    };
    compare_drivers(tls, &format!("tls: {{sni: app.test, ca: {:?}}}", site.path("ca.pem"))).await;
}

/// `tls` gives the TLS of the backend with each number, and `settings` are added to every pool.
async fn compare_drivers(tls: impl Fn(usize) -> Option<Tls>, settings: &str) {
    let seed = std::env::var("PARITY_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = StdRng::seed_from_u64(seed);
    let mut cases = Vec::new();
    for number in 0..CASES {
        let case = Case::generate(number, &mut rng);
        cases.push((ScriptedBackend::start(&case.exchanges, tls(number)).await, case));
    }
    let (fast, pingora) = (run(&cases, settings, true).await, run(&cases, settings, false).await);

    let exchanges =
        cases.iter().flat_map(|(_, case)| case.exchanges.iter().map(move |e| (case, e)));
    let mut differences = Vec::new();
    for ((case, exchange), (fast, pingora)) in exchanges.zip(fast.iter().zip(&pingora)) {
        if fast != pingora {
            let Case { is_http2, route, .. } = case;
            differences.push(format!(
                "HTTP/2 {is_http2}, {route}\n{exchange}\n   fast: {fast:?}\npingora: {pingora:?}\n"
            ));
        }
    }
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
    assert!(fast.iter().any(|seen| seen.client.is_compressed()));
    let reused = fast.iter().flat_map(|seen| &seen.backend).filter(|got| got.is_reused).count();
    assert!(reused > CASES / 4, "only {reused} requests came on a reused connection");
}

/// Each case has a route, a pool and a backend of its own.
fn config(cases: &[(ScriptedBackend, Case)], settings: &str, fast_path: bool) -> String {
    let (mut routes, mut pools) = (String::new(), String::new());
    for (number, (backend, Case { route, keepalive, .. })) in cases.iter().enumerate() {
        routes += &format!("  - {{path: /{number}, pool: p{number}, {route}}}\n");
        pools += &format!(
            "  p{number}: {{backends: [{}], keepalive: {keepalive}, {settings}}}\n",
            backend.address
        );
    }
    format!(
        "server: {{fast_path: {fast_path}, threads: 1, trusted_proxies: [127.0.0.0/8]}}
listeners: [{{address: 127.0.0.1:0, h2c: true}}]
access_log: {{path: access.log, query: true}}
routes:\n{routes}pools:\n{pools}"
    )
}

async fn run(cases: &[(ScriptedBackend, Case)], settings: &str, fast_path: bool) -> Vec<Seen> {
    let ([auth], site) = (backends().await, Site::new());
    auth.always(Reply::ok().header("X-User", "ann"));
    // The password is `secret`.
    site.write("users", "ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=");
    let config = config(cases, settings, fast_path) + &format!("  auth: {{backends: [{auth}]}}");
    let mut gateway = site.start(&config).await;
    let conversations =
        stream::iter(cases).map(|(_, case)| client::converse(gateway.address, case));
    let answers: Vec<_> = conversations.buffered(CASES_AT_ONCE).collect().await;
    let taken = gateway.metric(r#"driver_requests_total{driver="fast""#).await.unwrap();
    assert_eq!(taken > 2.0 * CASES as f64, fast_path, "the fast path took {taken}");

    // The log is whole once the process has ended.
    gateway.process.signal(nix::sys::signal::Signal::SIGTERM);
    assert!(gateway.process.exit().await.success());
    let log = std::fs::read_to_string(gateway.site.path("access.log")).unwrap();
    let log: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();

    let mut all = Vec::new();
    for ((backend, case), answers) in cases.iter().zip(answers) {
        for (exchange, client) in case.exchanges.iter().zip(answers) {
            let id = &exchange.id;
            assert!(
                client.field("x-answer-to").is_none_or(|to| to == id),
                "{exchange}\n{client:?}"
            );
            let lines = log.iter().filter(|line| line["request_id"] == **id);
            let mut seen =
                Seen { client, backend: backend.take(id), log: lines.map(without_times).collect() };
            assert!(seen.backend.iter().all(|got| !got.follows_doubt), "{exchange}\n{seen:?}");
            if exchange.request.is_odd {
                // Pingora may have served it, from its own idle connections.
                seen.backend.iter_mut().for_each(|got| got.is_reused = false);
            }
            let is_cut_off = exchange.response.ending == Ending::Closes && backend.closes_abruptly;
            if exchange.response.ending == Ending::BrokenBody || is_cut_off {
                forget_progress(&mut seen);
            }
            if seen.client.is_compressed() {
                // Each piece is flushed, so the size depends on when the pieces arrive.
                seen.log.iter_mut().for_each(|line| line["bytes_sent"] = Value::Null);
            }
            all.push(seen);
        }
    }
    all
}

fn without_times(line: &Value) -> Value {
    let mut line = line.clone();
    (line["time"], line["seconds"]) = Default::default();
    line["attempts"].as_array_mut().unwrap().iter_mut().for_each(|a| a["seconds"] = Value::Null);
    line
}

/// How much of a broken response gets through depends on when its pieces arrive.
fn forget_progress(seen: &mut Seen) {
    if !seen.client.is_whole {
        seen.client = Answer::default();
        seen.log.iter_mut().for_each(|line| line["bytes_sent"] = Value::Null);
    }
}
