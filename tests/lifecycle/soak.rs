//! Steady traffic and slow clients while backends die, hang, return and are swapped, and the gateway reloads and upgrades.
//!
//! It runs for `SOAK_SECONDS`, by default 15. The faults follow from `SOAK_SEED`, by default 1.

mod fleet;
mod slow_clients;
mod traffic;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use self::fleet::Fleet;
use self::traffic::{Sent, Traffic};
use crate::harness::*;
use crate::lifecycle::upgrade::on_fixed_ports;

/// A shorter run is over before memory has had time to level off.
const LONG_RUN: Duration = Duration::from_secs(300);
/// Upgrades end after this part of the run, since each would hide a leak.
const UPGRADING_PART: f64 = 0.4;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_request_is_accounted_for() {
    let length = Duration::from_secs(setting("SOAK_SECONDS", 15));
    let mut rng = SmallRng::seed_from_u64(setting("SOAK_SEED", 1));
    let (mut fleet, site) = (Fleet::start().await, Site::new());
    site.write("app.yaml", fleet.listing());
    let config = on_fixed_ports(&format!(
        "access_log: {{path: access.log}}\n{}",
        with_pool(
            "algorithm: vnswrr, discovery: [{type: file, path: app.yaml}], timeouts: {read: 2s}, \
             health_check: {interval: 200ms, timeout: 5s}"
        )
    ));
    let mut gateway = site.start(&config).await;
    let (traffic, start) = (Traffic::start(&gateway), Instant::now());
    let (mut events, mut usage) = (BTreeMap::<_, u32>::new(), Vec::new());
    while start.elapsed() < length {
        let may_upgrade = start.elapsed() < length.mul_f64(UPGRADING_PART);
        let event = match rng.random_range(0..8) {
            0 => fleet.kill_one(&mut rng).await,
            1 => fleet.hang_one(&mut rng),
            2 | 3 => fleet.heal_one().await,
            4 => fleet.swap(&gateway).await,
            5 | 6 if may_upgrade => {
                gateway.upgrade().await;
                "upgrades"
            }
            _ => {
                let algorithms = ["swrr", "vnswrr", "ralb", "least_conn", "latency"];
                gateway.reload(&config.replace("vnswrr", algorithms[rng.random_range(0..5)])).await;
                "reloads"
            }
        };
        *events.entry(event).or_default() += 1;
        if !may_upgrade {
            usage.push(memory_and_descriptors(&gateway).await);
        }
        tokio::time::sleep(Duration::from_millis(rng.random_range(200..1_000))).await;
    }
    let sent = traffic.stop().await;
    let failed = account_for(&sent, &gateway, &fleet).await;
    fleet.assert_no_post_ran_twice();

    events.remove(fleet::NOTHING);
    let halves = usage.split_at(usage.len() / 2);
    let [early, late] = [halves.0, halves.1]
        .map(|half| half.iter().fold((0.0, 0.0), |(a, b), (mib, open)| (mib.max(a), open.max(b))));
    println!("{} requests, {failed} failed on a broken backend; {events:?}", sent.len());
    println!(
        "most MiB and descriptors in each half of the last process's life: {early:.1?}, {late:.1?}"
    );
    if length >= LONG_RUN {
        assert!(late.0 <= early.0 * 1.2 && late.1 <= early.1 * 1.5, "they do not level off");
    }
}

async fn memory_and_descriptors(gateway: &Gateway) -> (f64, f64) {
    let (_, text) = gateway.admin_get("/metrics").await;
    let value = |name| -> f64 {
        text.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().parse().unwrap()
    };
    (value("process_resident_memory_bytes") / f64::from(1 << 20), value("process_open_fds"))
}

/// Each request must have one line in the log, and may have failed only on a backend that was broken while
/// it was under way. Returns how many did.
async fn account_for(sent: &[Sent], gateway: &Gateway, fleet: &Fleet) -> usize {
    let read = || std::fs::read_to_string(gateway.site.path("access.log")).unwrap();
    for request in sent {
        assert!(request.status.is_ok(), "a client got no answer: {request:?}");
    }
    eventually("all is logged", async || read().matches('\n').count() >= sent.len()).await;
    let log = read();
    let path =
        |line| serde_json::from_str::<Value>(line).unwrap()["path"].as_str().unwrap().to_owned();
    let lines: HashMap<_, _> = log.lines().map(|line| (path(line), line)).collect();
    assert_eq!((lines.len(), log.lines().count()), (sent.len(), sent.len()));
    let failed = sent.iter().filter(|request| request.status != Ok(200));
    failed
        .inspect(|request| {
            let line: Value = serde_json::from_str(lines[&request.path]).unwrap();
            let backend = line["attempts"].as_array().unwrap().last().map(|last| &last["backend"]);
            let was_broken =
                |backend: &Value| fleet.was_broken(backend.as_str().unwrap(), &request.time);
            assert!(backend.is_some_and(was_broken), "it had no excuse to fail: {line}");
        })
        .count()
}
