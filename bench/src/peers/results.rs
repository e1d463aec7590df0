//! The comparisons as tables and plots.

use std::path::Path;

use super::case::FLEETS;
use super::check::Choices;
use super::comparison::{Comparison, FIXED_RATE, Series, Verdict};
use super::instance::Sample;
use super::progress::Progress;
use super::spread::{FAILED, Spread, cell};
use crate::page::table;
use crate::plot::Plot;

/// Every comparison has the same proxies.
pub fn sections(comparisons: &[Comparison], plots: Option<&Path>, progress: &Progress) -> String {
    let all_series = comparisons.iter().take(1).flat_map(|comparison| &comparison.series);
    let names = all_series.map(|series| &*series.name).collect::<Vec<_>>().join(" | ");
    let head = format!("CPU µs a request | {names} | Against the best peer | Target");
    let mut page =
        format!("## CPU a request\n\n{}\n", table(&head, comparisons.iter().map(cpu_row)));
    let rows: Vec<_> = comparisons.iter().flat_map(choice_rows).collect();
    if !rows.is_empty() {
        page += &(table(&format!("What each proxy chose | {names}"), rows) + "\n");
    }
    let by_fleet: Vec<_> =
        comparisons.iter().filter(|comparison| comparison.case.is_plain()).collect();
    if let Some(directory) = plots.filter(|_| !by_fleet.is_empty()) {
        page +=
            &(progress.attempt("the plot", plot(&by_fleet, directory)).unwrap_or_default() + "\n");
    }
    let rows: Vec<_> = comparisons.iter().flat_map(other_rows).collect();
    if !rows.is_empty() {
        page += &format!("## Latency and rates\n\n{}", table(&format!("Case | {names}"), rows));
    }
    page
}

/// Each series's median.
fn medians(
    comparison: &Comparison,
    samples: fn(&Series) -> &[Sample],
    digits: usize,
    value: fn(&Sample) -> f64,
) -> String {
    let cells = comparison.series.iter().map(|series| {
        match Spread::of(samples(series).iter().map(value)) {
            Some(Spread { median, .. }) if series.is_sound() => format!("{median:.digits$}"),
            Some(Spread { median, .. }) => format!("{median:.digits$}, **with errors**"),
            None if series.has_failed => FAILED.into(),
            None => String::new(),
        }
    });
    cells.collect::<Vec<_>>().join(" | ")
}

pub fn cpu_row(comparison: &Comparison) -> String {
    let ratio = comparison.against_best_peer();
    let target = comparison.case.target.map(|least| {
        let verdict = match comparison.verdict(least) {
            Verdict::Met => "met",
            Verdict::Missed => "**missed**",
            Verdict::TooLarge => "**missed**: more bytes than nginx",
            Verdict::Unknown => "not judged",
        };
        format!("{least:.1}, {verdict}")
    });
    let costs = medians(comparison, |series| &series.saturated, 1, |sample| sample.cpu_micros);
    let against = ratio.map(|(peer, ratio)| format!("{ratio:.2}, {peer}")).unwrap_or_default();
    format!("{} | {costs} | {against} | {}", comparison.case, target.unwrap_or_default())
}

fn choice_rows(comparison: &Comparison) -> Vec<String> {
    let row = |name, choice: fn(&Choices) -> Option<String>| {
        let cells: Vec<_> = comparison.series.iter().map(|one| choice(&one.choices)).collect();
        cells.iter().any(Option::is_some).then(|| {
            let cells: Vec<_> = cells.into_iter().map(Option::unwrap_or_default).collect();
            format!("{}: {name} | {}", comparison.case, cells.join(" | "))
        })
    };
    let json = row("bytes of the JSON", |choices| {
        choices.json.as_ref().map(|json| format!("{}, {}", json.bytes, json.coding))
    });
    json.into_iter().chain(row("the group", |choices| choices.group.clone())).collect()
}

fn other_rows(comparison: &Comparison) -> Vec<String> {
    let (case, mut rows) = (comparison.case, Vec::new());
    let saturated = |name, value| {
        format!("{case}: {name} | {}", medians(comparison, |s| &s.saturated, 0, value))
    };
    if case.is_paced {
        let p99 =
            |series: &Series| cell(Spread::of(series.paced.iter().map(|s| s.report.p99_ms)), 2);
        let p99s = comparison.series.iter().map(p99).collect::<Vec<_>>().join(" | ");
        let p50s = medians(comparison, |series| &series.paced, 3, |sample| sample.report.p50_ms);
        let at = format!("{} backends, {FIXED_RATE} requests a second", case.backends);
        rows.extend([format!("{at}: p50 ms | {p50s}"), format!("{at}: p99 ms | {p99s}")]);
        rows.push(saturated("MiB under full load", |sample| sample.memory_mib));
    }
    if case.is_paced || case.has_handshakes() {
        rows.push(saturated("requests a second", |sample| sample.report.requests_a_second));
    }
    rows
}

/// Fleets are spaced evenly, not by their size.
fn plot(comparisons: &[&Comparison], directory: &Path) -> anyhow::Result<String> {
    let point = |comparison: &&Comparison, name: &str| {
        let x = FLEETS.iter().position(|&backends| backends == comparison.case.backends)?;
        let series = comparison.series.iter().find(|series| series.name == name)?;
        let cost = Spread::of(series.saturated.iter().map(|sample| sample.cpu_micros))?;
        Some((x as f64, 1e3 / cost.median))
    };
    let line = |name| {
        let points: Vec<_> = comparisons.iter().filter_map(|one| point(one, name)).collect();
        (!points.is_empty()).then_some((name, points))
    };
    let lines: Vec<(&str, Vec<_>)> =
        comparisons[0].series.iter().filter_map(|series| line(series.name.as_str())).collect();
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
