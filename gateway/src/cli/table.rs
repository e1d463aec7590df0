//! Pools and splits as tables for a terminal.

use std::io::{IsTerminal, Write};

use evenkeel_pool::PoolHealth;
use tabwriter::TabWriter;

use crate::admin::route_views::{RouteView, SplitPoolView, TrafficView};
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

/// Writes the pools of a route's split side by side. A route with no split writes nothing.
pub fn write_split(out: &mut Vec<u8>, route: &RouteView) -> std::io::Result<()> {
    let Some(split) = &route.split else { return Ok(()) };
    let name = route.name.clone().unwrap_or_else(|| printable(&route.matches.join(", ")));
    let source = match split.is_overridden {
        _ if split.pools.iter().any(|pool| pool.rolled_back.is_some()) => {
            "shares moved by a rollback"
        }
        true => "shares set by an operator",
        false => "shares from the file",
    };
    let rollback = split
        .rollback_to
        .as_ref()
        .map(|to| format!("; a pool that does clearly worse than {to} is rolled back"));
    writeln!(out, "route {name}: {source}{}", rollback.unwrap_or_default())?;
    for rollback in split.pools.iter().filter_map(|pool| pool.rolled_back.as_ref()) {
        writeln!(
            out,
            "ROLLED BACK at {}: {}",
            printable(&rollback.at),
            printable(&rollback.reason)
        )?;
    }
    for pool in split.pools.iter().filter(|pool| !pool.is_usable) {
        writeln!(out, "pool {} has no usable backend", pool.name)?;
    }
    let mut table = TabWriter::new(&mut *out);
    writeln!(table, "POOL\tSHARE\tQPS\tERRORS\tP99")?;
    for SplitPoolView { name, share, listed_share, traffic, .. } in &split.pools {
        let listed =
            if share == listed_share { String::new() } else { format!(" (listed {listed_share})") };
        writeln!(table, "{name}\t{share}{listed}\t{}", traffic_columns(traffic))?;
    }
    table.flush()?;
    writeln!(out)
}

/// The rate, the share of errors and the p99, as three columns.
pub fn traffic_columns(traffic: &TrafficView) -> String {
    let TrafficView { qps, error_share, abandoned_share, p99_seconds, .. } = traffic;
    let mut errors = error_share.map_or("-".into(), |share| format!("{:.1}%", share * 100.0));
    if *abandoned_share > 0.0 {
        errors += &format!(" ({:.1}% abandoned)", abandoned_share * 100.0);
    }
    let p99 = p99_seconds.map_or("-".into(), |p99| format!("{:.1} ms", p99 * 1e3));
    format!("{qps:.1}\t{errors}\t{p99}")
}

/// The weight, and the listed one if the operator has overridden that.
pub fn weight(backend: &BackendView) -> String {
    match backend.overridden.and_then(|set| set.weight) {
        Some(weight) => format!("{weight} (listed {})", backend.listed_weight),
        None => backend.weight.to_string(),
    }
}

/// Text that came from a backend or a registry must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
