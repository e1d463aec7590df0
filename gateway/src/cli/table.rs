//! Pools as a table for a terminal.

use std::io::{IsTerminal, Write};

use evenkeel_pool::PoolHealth;
use tabwriter::TabWriter;

use crate::admin::views::{BackendView, PoolView};

/// What to write before a table that replaces the last: nothing unless a terminal shows it.
pub fn fresh_screen() -> &'static str {
    if std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "" }
}

pub fn write_pool(out: &mut Vec<u8>, pool: &PoolView) -> std::io::Result<()> {
    let up = pool.backends.iter().filter(|backend| backend.state == "up").count();
    let qps = pool.backends.iter().fold(0.0, |sum, backend| sum + backend.qps);
    let (name, algorithm, count) = (&pool.name, &pool.algorithm, pool.backends.len());
    let flag = match pool.health {
        PoolHealth::Healthy => String::new(),
        health => format!(", {health:?}").to_uppercase(),
    };
    let p99 = pool.p99_seconds.map_or(String::new(), |p99| format!(", p99 {:.1} ms", p99 * 1e3));
    writeln!(
        out,
        "pool {name}: {algorithm}, {up} of {count} up, {qps:.1} requests a second{p99}{flag}"
    )?;
    for warning in &pool.warnings {
        writeln!(out, "warning: {}", printable(warning))?;
    }
    let mut table = TabWriter::new(&mut *out);
    let ralb =
        if pool.backends.iter().any(|backend| backend.ralb.is_some()) { "RALB\t" } else { "" };
    writeln!(
        table,
        "ADDRESS\tSTATE\tWEIGHT\t{ralb}EFFECTIVE\tIN FLIGHT\tREQUESTS\tQPS\tCPU\tREASON"
    )?;
    for backend in &pool.backends {
        let BackendView { address, state, effective_weight, in_flight, requests, qps, .. } =
            backend;
        let cpu = backend.cpu.map_or("-".to_owned(), |cpu| format!("{:.0}%", cpu * 100.0));
        let ralb =
            backend.ralb.as_ref().map_or(String::new(), |ralb| format!("{:.2}\t", ralb.weight));
        let (weight, reason) = (weight(backend), printable(&backend.reason));
        writeln!(
            table,
            "{address}\t{state}\t{weight}\t{ralb}{effective_weight:.2}\t{in_flight}\t{requests}\t{qps:.1}\t{cpu}\t{reason}"
        )?;
    }
    table.flush()?;
    writeln!(out)
}

/// The weight, and the listed one if the operator has overridden that.
pub fn weight(backend: &BackendView) -> String {
    match backend.overridden.and_then(|set| set.weight) {
        Some(weight) => format!("{weight} (listed {})", backend.listed_weight),
        None => backend.weight.to_string(),
    }
}

/// Text that came from a backend or a registry must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
