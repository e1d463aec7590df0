//! How soon CPU is evened out, and whether it stays so.

use std::path::Path;

use rayon::prelude::*;

use super::fleet::{Fleet, Stretch, Traffic, speeds};
use super::gateway::{ADAPTIVE, Policy, RALB, Reports};
use super::machine::Machine;
use crate::page::table;
use crate::plot::Plot;

/// CPU is measured over one of RALB's windows, and over the last three.
const WINDOW: u32 = 3;
const WITHIN_POINTS: f64 = 3.0;

/// 100 machines within 30% of the mean speed, at 40% CPU when even.
fn unequal_fleet(policy: Policy, gateways: usize) -> Fleet {
    let machines = speeds(100, 500.0, 0.3).map(Machine::serving).collect();
    Fleet::new(machines, Traffic::of_short_requests(20_000.0), policy, gateways, 1)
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
        ("adaptive, 1 gateway", ADAPTIVE, 1),
        ("adaptive, 200 gateways", ADAPTIVE, 200),
        ("round_robin", Policy::RoundRobin, 1),
    ];
    let runs: Vec<_> = (cases.par_iter())
        .map(|&(name, policy, gateways)| (name, gaps(&mut unequal_fleet(policy, gateways), 120)))
        .collect();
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
    let image = plot.write(
        plots,
        runs.iter().map(|(name, [gaps, _])| (*name, gaps[..20].to_vec())).collect(),
    )?;
    Ok(format!(
        "## Settling\n\n100 machines within 30% of the mean speed take 20,000 requests a second for 2 minutes, which is \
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
    100.0 * mean((0..factors[0].len()).map(of_machine).collect())
}

/// 20 machines within 30% of the mean speed, with requests of 40 ms.
fn small_fleet(policy: Policy, gateways: usize, load: f64) -> Fleet {
    let machines = speeds(20, 1.0, 0.3).map(|speed| Machine::new(4.0, speed)).collect();
    let traffic = Traffic { requests_a_second: load * 2_000.0, mean_work: 0.04, sigma: 0.5 };
    Fleet::new(machines, traffic, policy, gateways, 1)
}

fn monitored(range: u32, scrape_interval: u32) -> [Policy; 2] {
    let reports = Reports::Monitored { range, scrape_interval };
    [Policy::Ralb { max_ratio: 2.5, reports }, Policy::Adaptive(reports)]
}

/// The standard deviation of CPU in each minute.
fn by_minute(mut fleet: Fleet, minutes: usize) -> Vec<f64> {
    (0..minutes).map(|_| fleet.run(60).cpu_deviation()).collect()
}

fn highest(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

pub fn lagging() -> String {
    let cases = [30, 60, 120].into_iter().flat_map(|range| {
        monitored(range, 15)
            .into_iter()
            .flat_map(move |policy| [1, 20].map(|gateways| (range, policy, gateways)))
    });
    let row = |&(range, policy, gateways): &(u32, Policy, usize)| {
        let minutes = by_minute(small_fleet(policy, gateways, 0.7), 30);
        let early = [0, 1, 3, 7].map(|minute| format!("{:.1}", minutes[minute])).join(" | ");
        format!(
            "{range} s | {} | {gateways} | {early} | {:.1}",
            policy.name(),
            highest(&minutes[10..])
        )
    };
    format!(
        "## CPU from a monitoring system\n\n20 machines within 30% of the mean speed run at 70% load. They are scraped every \
         15 s, and gateways ask\nevery 5 s for the mean over a range. `lag` is at its default. Each figure is the standard \
         deviation of\nCPU in one minute, in points. A controller that swung would show it in the last column.\n\n{}",
        table(
            "Range | Policy | Gateways | Minute 1 | 2 | 4 | 8 | Worst of 11 to 30",
            cases.collect::<Vec<_>>().par_iter().map(row).collect::<Vec<_>>()
        )
    )
}

pub fn long_run(hours: usize) -> String {
    let row = |&(policy, gateways): &(Policy, usize)| {
        let mut fleet = small_fleet(policy, gateways, 0.7);
        fleet.run(60);
        let mut hour = |_| {
            let (minutes, p99s): (Vec<_>, Vec<_>) = (0..60)
                .map(|_| fleet.measure(60))
                .map(|(all, p99)| (all.cpu_deviation(), p99))
                .unzip();
            (highest(&minutes), 1e3 * highest(&p99s), disagreement(&fleet))
        };
        let by_hour: Vec<_> = (0..hours).map(&mut hour).collect();
        let (first, last) = (by_hour[0], by_hour[hours - 1]);
        let drift =
            if policy == RALB { format!("{:.1}%, {:.1}%", first.2, last.2) } else { String::new() };
        format!(
            "{} | {gateways} | {:.1}, {:.1} | {:.0}, {:.0} | {drift}",
            policy.name(),
            first.0,
            last.0,
            first.1,
            last.1
        )
    };
    let cases = [
        (RALB, 1),
        (RALB, 20),
        (ADAPTIVE, 1),
        (ADAPTIVE, 20),
        (Policy::Adaptive(Reports::Never), 20),
    ];
    format!(
        "## A long run\n\nThe same 20 machines for {hours} h, with CPU in their responses. Each pair of figures is for the first \
         hour and\nthe last. Disagreement is the standard deviation of a machine's weight across gateways, which would\ngrow without \
         end if they drifted.\n\n{}",
        table(
            "Policy | Gateways | Worst minute's deviation of CPU, points | Worst minute's p99, ms | Gateways' disagreement",
            cases.par_iter().map(row).collect::<Vec<_>>()
        )
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_ralb_cpu_is_even_within_20_seconds_and_stays_so() {
        for gateways in [1, 200] {
            let [_, gaps] = gaps(&mut unequal_fleet(RALB, gateways), 60);
            assert!(gaps[0].1 > 5.0 && settled_at(&gaps) <= 21.0, "{gaps:?}");
        }
    }

    #[test]
    fn thin_traffic_does_not_make_ralb_overload_a_machine() {
        for gateways in [250, 3_000] {
            let mut fleet = unequal_fleet(RALB, gateways);
            fleet.run(30);
            let gap = fleet.run(20).worst_gap();
            assert!(gap < 10.0, "{gap} with {gateways} gateways");
        }
    }

    #[test]
    fn figures_that_lag_by_a_minute_settle_without_swinging() {
        // The second is the default query on scrapes a minute apart: it takes the last two.
        for policy in [monitored(120, 15), monitored(120, 60)].concat() {
            let minutes = by_minute(small_fleet(policy, 5, 0.5), 15);
            assert!(
                minutes[0] > 6.0 && highest(&minutes[8..]) < 2.0,
                "{}: {minutes:?}",
                policy.name()
            );
        }
    }
}
