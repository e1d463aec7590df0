//! The races as tables and plots.

use std::path::Path;

use super::case::{FLEETS, Kind};
use super::entrant::Sample;
use super::race::{FIXED_RATE, Lane, Race};
use super::spread::{Spread, cell};
use crate::page::table;
use crate::plot::Plot;

/// Every race has the same contenders.
pub fn sections(races: &[Race], plots: Option<&Path>) -> anyhow::Result<String> {
    let lanes = races.iter().take(1).flat_map(|race| &race.lanes);
    let names = lanes.map(|lane| &*lane.name).collect::<Vec<_>>().join(" | ");
    let head = format!("CPU µs a request | {names} | Against the best peer | Target");
    let mut page = format!("## CPU a request\n\n{}\n", table(&head, races.iter().map(cpu_row)));
    let by_fleet: Vec<_> = races.iter().filter(|race| race.case.kind == Kind::KeepAlive).collect();
    if let Some(directory) = plots.filter(|_| !by_fleet.is_empty()) {
        page += &(plot(&by_fleet, directory)? + "\n");
    }
    let rows: Vec<_> = races.iter().flat_map(other_rows).collect();
    if !rows.is_empty() {
        page += &format!("## Latency and rates\n\n{}", table(&format!("Case | {names}"), rows));
    }
    Ok(page)
}

/// Each lane's median.
fn medians(
    race: &Race,
    samples: fn(&Lane) -> &[Sample],
    digits: usize,
    value: fn(&Sample) -> f64,
) -> String {
    let cells = race.lanes.iter().map(|lane| {
        let median = Spread::of(samples(lane).iter().map(value)).map_or(f64::NAN, |all| all.median);
        format!("{median:.digits$}{}", if lane.is_sound() { "" } else { ", **with errors**" })
    });
    cells.collect::<Vec<_>>().join(" | ")
}

fn cpu_row(race: &Race) -> String {
    let ratio = race.against_best_peer();
    let target = race.case.target().zip(ratio).map(|(least, (_, ratio))| {
        format!("{least:.1}, {}", if ratio.median >= least { "met" } else { "**missed**" })
    });
    let costs = medians(race, |lane| &lane.saturated, 1, |sample| sample.cpu_micros);
    let against = ratio.map(|(peer, ratio)| format!("{ratio:.2}, {peer}")).unwrap_or_default();
    format!("{} | {costs} | {against} | {}", race.case, target.unwrap_or_default())
}

fn other_rows(race: &Race) -> Vec<String> {
    let (case, mut rows) = (race.case, Vec::new());
    let saturated =
        |name, value| format!("{case}: {name} | {}", medians(race, |l| &l.saturated, 0, value));
    if case.is_paced() {
        let p99 = |lane: &Lane| cell(Spread::of(lane.paced.iter().map(|s| s.report.p99_ms)), 2);
        let p99s = race.lanes.iter().map(p99).collect::<Vec<_>>().join(" | ");
        let p50s = medians(race, |lane| &lane.paced, 3, |sample| sample.report.p50_ms);
        let at = format!("{} backends, {FIXED_RATE} requests a second", case.backends);
        rows.extend([format!("{at}: p50 ms | {p50s}"), format!("{at}: p99 ms | {p99s}")]);
        rows.push(saturated("MiB under full load", |sample| sample.memory_mib));
    }
    if case.is_paced() || case.kind == Kind::Handshakes {
        rows.push(saturated("requests a second", |sample| sample.report.requests_a_second));
    }
    rows
}

/// Fleets are spaced evenly, not by their size.
fn plot(races: &[&Race], directory: &Path) -> anyhow::Result<String> {
    let point = |race: &&Race, name: &str| {
        let x = FLEETS.iter().position(|&backends| backends == race.case.backends)?;
        let lane = race.lanes.iter().find(|lane| lane.name == name)?;
        let cost = Spread::of(lane.saturated.iter().map(|sample| sample.cpu_micros))?;
        Some((x as f64, 1e3 / cost.median))
    };
    let line = |name| Some((name, races.iter().map(|r| point(r, name)).collect::<Option<_>>()?));
    let lines: Vec<(&str, Vec<_>)> =
        races[0].lanes.iter().filter_map(|lane| line(lane.name.as_str())).collect();
    let highest =
        lines.iter().flat_map(|(_, points)| points).fold(0.0, |most, &(_, y)| y.max(most));
    let plot = Plot {
        name: "keep-alive",
        title: "Requests for the same CPU: higher is better",
        // The legend takes the room on the right.
        x: ("Backends", 0.0..FLEETS.len() as f64 + 0.6),
        y: ("1000 requests a second of CPU", 0.0..highest * 1.05),
    };
    let fleet = |x: &f64| FLEETS.get(*x as usize).filter(|_| x.fract() == 0.0).map(u32::to_string);
    plot.write_labelled(directory, lines, &|x| fleet(x).unwrap_or_default())
}
