//! The races as tables and plots.

use std::path::Path;

use super::case::{FLEETS, Kind};
use super::contender::OURS;
use super::entrant::Sample;
use super::race::{FIXED_RATE, Race};
use super::spread::{Spread, cell};
use crate::page::table;
use crate::plot::Plot;

pub fn sections(races: &[Race], plots: Option<&Path>) -> anyhow::Result<String> {
    let mut page = String::new();
    for (heading, plot_name, kinds) in [
        ("Upstream keep-alive", Some("keep-alive"), &[Kind::KeepAlive][..]),
        ("A connection a request", Some("connection-a-request"), &[Kind::ConnectionEach]),
        (
            "TLS, large bodies and two threads",
            None,
            &[Kind::TlsHttp2, Kind::LargeBody, Kind::TwoThreads],
        ),
    ] {
        let races: Vec<_> = races.iter().filter(|race| kinds.contains(&race.case.kind)).collect();
        if races.is_empty() {
            continue;
        }
        page += &format!("## {heading}\n\n");
        if let Some((directory, name)) = plots.zip(plot_name) {
            page += &(plot(&races, heading, name, directory)? + "\n");
        }
        page.extend(races.into_iter().map(saturated));
    }
    Ok(page + &paced(races))
}

fn column(samples: &[Sample], digits: usize, value: fn(&Sample) -> f64) -> String {
    cell(Spread::of(samples.iter().map(value)), digits)
}

fn errors(samples: &[Sample]) -> String {
    samples.iter().map(|sample| sample.report.errors).sum::<u64>().to_string()
}

fn saturated(race: &Race) -> String {
    let rows = race.lanes.iter().map(|lane| {
        let samples = &lane.saturated;
        let cells = [
            lane.name.clone(),
            column(samples, 1, |sample| sample.cpu_micros),
            cell(race.cost_ratio(&lane.name, OURS).filter(|_| lane.name != OURS), 2),
            column(samples, 1, |sample| sample.report.requests_a_second / 1e3),
            column(samples, 0, |sample| sample.report.p50_ms),
            column(samples, 0, |sample| sample.report.p99_ms),
            column(samples, 0, |sample| sample.memory_mib),
            errors(samples),
        ];
        cells.join(" | ")
    });
    let head = format!(
        "{} | CPU µs | Against vnswrr | 1000 a second | p50 ms | p99 ms | MiB | Errors",
        race.case
    );
    table(&head, rows) + "\n"
}

fn paced(races: &[Race]) -> String {
    let lanes = races.iter().flat_map(|race| race.lanes.iter().map(|lane| (race.case, lane)));
    let rows = lanes.filter(|(_, lane)| !lane.paced.is_empty()).map(|(case, lane)| {
        let cells = [
            case.backends.to_string(),
            lane.name.clone(),
            column(&lane.paced, 2, |sample| sample.report.p50_ms),
            column(&lane.paced, 2, |sample| sample.report.p99_ms),
            column(&lane.paced, 0, |sample| sample.cpu_micros),
            errors(&lane.paced),
        ];
        cells.join(" | ")
    });
    let rows: Vec<String> = rows.collect();
    if rows.is_empty() {
        return String::new();
    }
    let head = format!("Backends | At {FIXED_RATE} a second | p50 ms | p99 ms | CPU µs | Errors");
    format!("## Latency at a fixed rate\n\n{}", table(&head, rows))
}

/// Fleets are spaced evenly, not by their size.
fn plot(races: &[&Race], heading: &str, name: &str, directory: &Path) -> anyhow::Result<String> {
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
        name,
        title: &format!("{heading}: higher is better"),
        // The legend takes the room on the right.
        x: ("Backends", 0.0..FLEETS.len() as f64 + 0.6),
        y: ("1000 requests a second of CPU", 0.0..highest * 1.05),
    };
    let fleet = |x: &f64| FLEETS.get(*x as usize).filter(|_| x.fract() == 0.0).map(u32::to_string);
    plot.write_labelled(directory, lines, &|x| fleet(x).unwrap_or_default())
}
