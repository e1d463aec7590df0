//! The two experiments that JD published with RALB.

use std::path::Path;

use rayon::prelude::*;

use super::fleet::{Fleet, Stretch, Traffic, speeds};
use super::gateway::{ADAPTIVE, Policy, RALB, Reports};
use super::machine::{Machine, THROTTLE_ABOVE, served_of};
use crate::page::table;
use crate::plot::Plot;
use crate::published_shares::PUBLISHED_SHARES;

/// Offered and served, in the publication's units.
const PUBLISHED_ROUND_ROBIN: [(f64, f64); 6] =
    [(967., 927.), (1082., 991.), (1149., 1024.), (1172., 1036.), (1263., 1048.), (1314., 1047.)];
const PUBLISHED_RALB: [(f64, f64); 5] =
    [(973., 973.), (1096., 1061.), (1152., 1049.), (1715., 1010.), (2270., 982.)];
/// Simulated requests a second for each of those units.
const SCALE: f64 = 20.0;
const MACHINES: usize = 100;
const GATEWAYS: usize = 20;

/// 600 requests a second give each machine 10% CPU, and the first carries 12.5 points more.
fn run_three_machines(policy: Policy) -> Stretch {
    let mut machines = vec![Machine::serving(2_000.0); 3];
    machines[0].foreign_cpu = 0.125;
    let mut fleet = Fleet::new(machines, Traffic::of_short_requests(600.0), policy, 1, 1);
    fleet.run(60);
    fleet.run(120)
}

pub fn three_machines() -> String {
    let row = |name: String, policy, published: String| {
        let run = run_three_machines(policy);
        let cpu: Vec<_> =
            run.0.iter().map(|machine| format!("{:.1}", 100.0 * machine.cpu())).collect();
        format!("{name} | {:.1}% | {published} | {}", run.share(0), cpu.join(", "))
    };
    let steered = PUBLISHED_SHARES.map(|(max_ratio, share)| {
        let policy = Policy::Ralb { max_ratio, reports: Reports::WithResponses };
        row(format!("ralb, `max_ratio` {max_ratio}"), policy, format!("{share}%"))
    });
    let rivals = [Policy::RoundRobin, Policy::Latency, Policy::A58, ADAPTIVE];
    let rivals = rivals.map(|policy| row(policy.name().into(), policy, String::new()));
    let head = "Policy | The loaded machine's share | Published | CPU of each, %";
    format!(
        "## Three machines\n\nThree equal machines take 600 requests a second at 10% CPU each. The first also \
         carries 12.5\npoints of foreign load. The published shares are JD's.\n\n{}",
        table(head, steered.into_iter().chain(rivals))
    )
}

/// A fleet that gives the published round-robin row.
#[derive(Clone, Copy)]
struct Fit {
    /// What all machines together serve at 55% CPU: the knee.
    limit: f64,
    spread: f64,
    shed_cost: f64,
}

impl Fit {
    /// By least squares over a grid. RALB's row plays no part.
    fn to_round_robin() -> Self {
        let grid = (1_000..1_200).step_by(2).flat_map(|limit| {
            (10..60).flat_map(move |spread| {
                (0..30).map(move |cost| Self {
                    limit: limit.into(),
                    spread: f64::from(spread) / 100.0,
                    shed_cost: f64::from(cost) / 100.0,
                })
            })
        });
        let scored = grid.map(|fit| (fit.error(), fit));
        scored
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, fit)| fit)
            .expect("the grid is not empty")
    }

    /// The root of the mean squared error.
    fn error(self) -> f64 {
        let squared = PUBLISHED_ROUND_ROBIN.map(|(offered, published)| {
            let each = speeds(MACHINES, self.limit, self.spread)
                .map(|limit| served_of(offered, limit, self.shed_cost));
            (each.sum::<f64>() / MACHINES as f64 - published).powi(2)
        });
        (squared.iter().sum::<f64>() / squared.len() as f64).sqrt()
    }

    /// With every machine offered its exact part, and no noise.
    fn perfect(self, offered: f64) -> f64 {
        served_of(offered, self.limit, self.shed_cost)
    }

    fn served(self, policy: Policy, offered: f64, seed: u64) -> f64 {
        let capacity = self.limit * SCALE / MACHINES as f64 / THROTTLE_ABOVE;
        let mut machines: Vec<_> =
            speeds(MACHINES, capacity, self.spread).map(Machine::serving).collect();
        machines.iter_mut().for_each(|machine| machine.throttling = Some(self.shed_cost));
        let mut fleet = Fleet::new(
            machines,
            Traffic::of_short_requests(offered * SCALE),
            policy,
            GATEWAYS,
            seed,
        );
        fleet.run(30);
        fleet.run(30).served_a_second() / SCALE
    }
}

pub fn hundred_machines(plots: &Path) -> anyhow::Result<String> {
    let fit = Fit::to_round_robin();
    let mut loads = vec![800.0, 900.0, fit.limit, 1_450.0];
    loads.extend(PUBLISHED_ROUND_ROBIN.iter().chain(&PUBLISHED_RALB).map(|&(offered, _)| offered));
    loads.sort_by(f64::total_cmp);
    loads.dedup();
    let curve = |policy| {
        loads.par_iter().map(|&load| (load, fit.served(policy, load, 0))).collect::<Vec<_>>()
    };
    let adaptive = curve(ADAPTIVE);
    let (ralb, round_robin, a58) = (curve(RALB), curve(Policy::RoundRobin), curve(Policy::A58));
    let at = |curve: &[(f64, f64)], load| {
        curve.iter().find(|point| point.0 == load).map(|point| point.1)
    };
    let cell = |served: Option<f64>| served.map_or(String::new(), |served| format!("{served:.0}"));
    let rows = loads.iter().map(|&load| {
        let curves =
            [&ralb[..], &PUBLISHED_RALB, &round_robin, &PUBLISHED_ROUND_ROBIN, &a58, &adaptive];
        format!(
            "{load} | {:.0} | {}",
            fit.perfect(load),
            curves.map(|curve| cell(at(curve, load))).join(" | ")
        )
    });
    let table = table(
        "Offered | Perfect split | ralb | published | round_robin | published | gRPC's A58 | adaptive",
        rows,
    );
    let percent = |ours: Option<f64>, theirs: Option<f64>| {
        100.0 * ours.zip(theirs).map_or(f64::NAN, |(a, b)| a / b)
    };
    let of_perfect =
        (0..5).map(|seed| format!("{:.2}%", 100.0 * fit.served(RALB, fit.limit, seed) / fit.limit));
    let of_perfect = of_perfect.collect::<Vec<_>>().join(", ");
    let at_equal_load = percent(at(&ralb, fit.limit), at(&round_robin, fit.limit)) - 100.0;
    let as_published = percent(at(&ralb, 1_096.0), at(&round_robin, 1_082.0)) - 100.0;

    let plot = Plot {
        name: "hundred-machines",
        title: "100 unequal machines that shed load above 55% CPU",
        x: ("offered", 800.0..2_300.0),
        y: ("served", 780.0..1_220.0),
    };
    let published = [
        ("ralb, published", PUBLISHED_RALB.into()),
        ("round robin, published", PUBLISHED_ROUND_ROBIN.into()),
    ];
    let image = plot.write(
        plots,
        [("ralb", ralb), ("round_robin", round_robin)].into_iter().chain(published).collect(),
    )?;
    Ok(format!(
        "## A hundred machines\n\n\
         JD did not publish its machines' spread, so the fleet is fitted to its round-robin row alone: speeds\n\
         within {:.0}% of the mean, {} served in all at 55% CPU, and a shed request at {:.0}% of the cost of a\n\
         served one. The fit is off by {:.1} (root mean square). There are {GATEWAYS} gateways, and one unit is {SCALE}\n\
         requests a second.\n\n{image}\n{table}\n\
         At the knee RALB serves {of_perfect} (five seeds) of what a perfect split would,\nand {at_equal_load:.1}% more than round \
         robin.\nAt the two loads behind the published gain of 7.06%, 1096 and 1082, the gain here is {as_published:.2}%.\n\
         In deep overload the model serves less than JD's machines did: the round-robin row ends too early to\n\
         fix the cost of shedding there.\n",
        100.0 * fit.spread,
        fit.limit,
        100.0 * fit.shed_cost,
        fit.error(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loaded_machine_gets_its_published_share() {
        for (max_ratio, published) in PUBLISHED_SHARES {
            let share =
                run_three_machines(Policy::Ralb { max_ratio, reports: Reports::WithResponses })
                    .share(0);
            assert!((share - published).abs() <= 2.0, "{share} for {published}");
        }
    }

    #[test]
    fn at_the_knee_ralb_is_about_a_percent_short_of_a_perfect_split() {
        let fit = Fit::to_round_robin();
        assert!(fit.error() < 5.0);
        // Seeds fall within 0.1% either side of 99%.
        assert!(fit.served(RALB, fit.limit, 0) >= 0.988 * fit.limit);
        assert!(fit.served(Policy::RoundRobin, fit.limit, 0) < 0.96 * fit.limit);
    }
}
