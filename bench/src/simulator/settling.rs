//! How soon RALB evens out CPU, and whether it stays so.

use std::path::Path;

use super::fleet::{Fleet, Stretch, speeds};
use super::gateway::{Policy, RALB};
use super::machine::Machine;
use crate::page::table;
use crate::plot::Plot;

/// CPU is measured over one of RALB's windows, and over the last three.
const WINDOW: u32 = 3;
const WITHIN_POINTS: f64 = 3.0;

/// 100 machines within 30% of the mean speed, at 40% CPU when even.
pub fn unequal_fleet(policy: Policy, gateways: usize) -> Fleet {
    Fleet::new(speeds(100, 500.0, 0.3).map(Machine::new).collect(), policy, gateways, 20_000.0)
}

/// The end of each window, and the worst gap in that window and in the last three.
fn gaps(fleet: &mut Fleet, seconds: u32) -> [Vec<(f64, f64)>; 2] {
    let windows: Vec<Stretch> = (0..seconds / WINDOW).map(|_| fleet.run(WINDOW)).collect();
    [1, 3].map(|span| {
        let ends = (span..).map(|count| f64::from(count * WINDOW));
        ends.zip(windows.windows(span as usize).map(|run| Stretch::joined(run).worst_gap()))
            .collect()
    })
}

/// When the first measurement ended of those that are all even enough.
fn settled_at(gaps: &[(f64, f64)]) -> f64 {
    let last_uneven = gaps.iter().rfind(|&&(_, gap)| gap > WITHIN_POINTS);
    last_uneven.map_or(0.0, |&(end, _)| end + f64::from(WINDOW))
}

fn worst(gaps: &[(f64, f64)]) -> f64 {
    gaps.iter().map(|&(_, gap)| gap).fold(0.0, f64::max)
}

pub fn first_minutes(plots: &Path) -> anyhow::Result<String> {
    let cases = [
        ("ralb, 1 gateway", RALB, 1),
        ("ralb, 200 gateways", RALB, 200),
        ("gRPC's A58, 1 gateway", Policy::A58, 1),
        ("gRPC's A58, 200 gateways", Policy::A58, 200),
        ("round_robin", Policy::RoundRobin, 1),
    ];
    let runs = cases
        .map(|(name, policy, gateways)| (name, gaps(&mut unequal_fleet(policy, gateways), 300)));
    let cells = |gaps: &Vec<(f64, f64)>| {
        let settled = Some(settled_at(gaps)).filter(|&at| at < 60.0);
        format!(
            "{} | {:.1}",
            settled.map_or("no".to_owned(), |at| format!("{at} s")),
            worst(&gaps[10..])
        )
    };
    let rows = runs
        .iter()
        .map(|(name, gaps)| format!("{name} | {}", gaps.each_ref().map(cells).join(" | ")));
    let head = "Policy | 3 s means: within 3 points for good from | worst gap after | 9 s means: from | worst gap after";
    let table = table(head, rows);
    let plot = Plot {
        name: "settling",
        title: "The machine furthest from the mean CPU, by 3 s means",
        x: ("seconds", 0.0..60.0),
        y: ("points of CPU", 0.0..24.0),
    };
    let image =
        plot.write(plots, runs.map(|(name, [gaps, _])| (name, gaps[..20].to_vec())).into())?;
    Ok(format!(
        "## Settling\n\n100 machines within 30% of the mean speed take 20,000 requests a second for 5 minutes, which is \
         40% CPU\nwhen even. The gap is that of the machine furthest from the mean CPU, in points. Each of 200 gateways \
         sends\na machine only 3 requests in 3 s, so their short means also hold the noise of counting whole \
         requests.\n\n{image}\n{table}"
    ))
}

/// How much gateways differ about a machine: the standard deviation of its factor over its mean, in
/// percent, averaged over the machines.
fn disagreement(fleet: &Fleet) -> f64 {
    let factors: Vec<Vec<f64>> = fleet.gateways.iter().map(|gateway| gateway.factors()).collect();
    let mean = |values: Vec<f64>| values.iter().sum::<f64>() / values.len() as f64;
    let of_machine = |machine: usize| {
        let centre = mean(factors.iter().map(|own| own[machine]).collect());
        mean(factors.iter().map(|own| (own[machine] / centre - 1.0).powi(2)).collect()).sqrt()
    };
    100.0 * mean((0..fleet.machines.len()).map(of_machine).collect())
}

pub fn long_run(hours: u32) -> String {
    let run = |gateways| {
        let mut fleet = unequal_fleet(RALB, gateways);
        fleet.run(21);
        let by_hour: Vec<_> =
            (0..hours).map(|_| (gaps(&mut fleet, 3_600), disagreement(&fleet))).collect();
        let all = |span: usize| {
            by_hour.iter().flat_map(|(gaps, _)| gaps[span].iter().copied()).collect::<Vec<_>>()
        };
        let (short, long) = (all(0), all(1));
        let uneven = short.iter().filter(|&&(_, gap)| gap > WITHIN_POINTS).count();
        let (first, last) = (&by_hour[0], &by_hour[by_hour.len() - 1]);
        let mean =
            |gaps: &[(f64, f64)]| gaps.iter().map(|&(_, gap)| gap).sum::<f64>() / gaps.len() as f64;
        format!(
            "{gateways} | {:.1} | {:.1} | {:.1}% | {:.2}, {:.2} | {:.1}%, {:.1}%",
            worst(&long),
            worst(&short),
            100.0 * uneven as f64 / short.len() as f64,
            mean(&first.0[1]),
            mean(&last.0[1]),
            first.1,
            last.1,
        )
    };
    let mut rows = [String::new(), String::new()];
    std::thread::scope(|scope| {
        for (row, gateways) in rows.iter_mut().zip([1, 200]) {
            scope.spawn(move || *row = run(gateways));
        }
    });
    let head = "Gateways | Worst gap, 9 s means | 3 s means | 3 s means past 3 points | Mean 9 s gap: first hour, last | \
                Gateways' disagreement: first hour, last";
    format!(
        "## A long run\n\nThe fleet of [Settling](#settling) under RALB, for {hours} h from its 21st second. \
         Disagreement is the standard\ndeviation of a machine's weight across gateways, which would grow without \
         end if they drifted.\n\n{}",
        table(head, rows)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_is_even_within_20_seconds_and_stays_so() {
        let [alone, _] = gaps(&mut unequal_fleet(RALB, 1), 300);
        let [_, together] = gaps(&mut unequal_fleet(RALB, 200), 300);
        for gaps in [alone, together] {
            assert!(gaps[0].1 > 6.0 && settled_at(&gaps) <= 20.0, "{gaps:?}");
        }
    }
}
