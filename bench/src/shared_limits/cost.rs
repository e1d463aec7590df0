//! One gateway's CPU and latency with a local limit and with a shared one, and the store's work for the latter.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::fleet::{Gateway, Store};
use crate::load::{Load, Report};

const SECONDS: u32 = 4;
const PACED_RATE: u32 = 1_000;
const CONNECTIONS: u32 = 32;

const BUSY_KEY: &str = "per_second: 1000000, key: all";
const NEW_KEYS: &str = "per_second: 10, key: '{request_id}'";
const REFUSED_KEY: &str = "per_second: 100, key: all";

#[derive(Clone, Copy, PartialEq)]
enum Traffic {
    Paced,
    /// The store is stopped for the whole run.
    PacedWhileStoreHangs,
    Flood,
}

const CASES: [(&str, &str, Traffic); 6] = [
    ("1,000 a second, one key", BUSY_KEY, Traffic::Paced),
    ("1,000 a second, each a new key", NEW_KEYS, Traffic::Paced),
    ("the same, while the store hangs", NEW_KEYS, Traffic::PacedWhileStoreHangs),
    ("flood, one key, admitted", BUSY_KEY, Traffic::Flood),
    ("flood, one key, refused", REFUSED_KEY, Traffic::Flood),
    ("flood, each a new key", NEW_KEYS, Traffic::Flood),
];

/// One run. All but the report is for each request.
struct Cost {
    report: Report,
    gateway_micros: f64,
    store_micros: f64,
    commands: f64,
    share_alone: f64,
}

pub fn print(store: &Store) -> anyhow::Result<()> {
    println!("## The cost of a shared limit\n");
    println!("Each pair is a local limit, then a shared one.\n");
    println!(
        "| Requests | Requests a second | Gateway's CPU a request, µs | p50, ms | p99, ms | Store's commands a request | Store's CPU a request, µs | Judged alone |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for (name, limit, traffic) in CASES {
        let local = measure(store, limit, traffic)?;
        let shared = measure(store, &format!("{limit}, shared: true"), traffic)?;
        let pair = |digits: usize, of: fn(&Cost) -> f64| {
            format!("{:.digits$}, {:.digits$}", of(&local), of(&shared))
        };
        println!(
            "| {name} | {} | {} | {} | {} | {:.4} | {:.2} | {:.1}% |",
            pair(0, |cost| cost.report.requests_a_second),
            pair(1, |cost| cost.gateway_micros),
            pair(2, |cost| cost.report.p50_ms),
            pair(2, |cost| cost.report.p99_ms),
            shared.commands,
            shared.store_micros,
            100.0 * shared.share_alone,
        );
    }
    Ok(())
}

fn measure(store: &Store, limit: &str, traffic: Traffic) -> anyhow::Result<Cost> {
    let gateway = Gateway::start(store, limit)?;
    let store_id = Pid::from_raw(store.process.0.id() as i32);
    let (gateway_before, store_before) = (gateway.process.cpu()?, store.process.cpu()?);
    if traffic == Traffic::PacedWhileStoreHangs {
        kill(store_id, Signal::SIGSTOP)?;
    }
    let load = match traffic {
        Traffic::Flood => Load::wrk(&gateway.url, "", CONNECTIONS, SECONDS),
        _ => Load::paced(&gateway.url, PACED_RATE, SECONDS),
    };
    let report = load?.wait()?;
    kill(store_id, Signal::SIGCONT)?;
    let requests = report.requests as f64;
    Ok(Cost {
        report,
        gateway_micros: (gateway.process.cpu()? - gateway_before).as_secs_f64() * 1e6 / requests,
        store_micros: (store.process.cpu()? - store_before).as_secs_f64() * 1e6 / requests,
        commands: gateway.commands()? / requests,
        // The paced client also sends a request to open each connection.
        share_alone: (gateway.fallbacks(&["failing", "timeout", "overload"])? / requests).min(1.0),
    })
}
