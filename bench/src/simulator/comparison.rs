//! `adaptive` beside every rival, cell by cell.

use rayon::prelude::*;

use super::gateway::{ADAPTIVE, Policy, RALB, Reports};
use super::scenarios::{
    CORE, CORE_COUNTS, Cell, FAILING, FIVE, Measures, RECOVERY, Scenario, THIN, THROTTLING,
};
use crate::page::table;

/// The constants of `adaptive` were chosen with other seeds.
const SEED: u64 = 7;
const GATEWAYS: [usize; 3] = [1, 20, 200];
const BLIND: Policy = Policy::Adaptive(Reports::Never);
const RIVALS: [Policy; 7] = [
    Policy::Weighted,
    Policy::LeastConn,
    Policy::Latency,
    Policy::PeakEwma,
    Policy::C3,
    Policy::A58,
    RALB,
];

struct Trial<'a> {
    cell: Cell<'a>,
    runs: Vec<(Policy, Measures)>,
}

impl Trial<'_> {
    fn of(&self, policy: Policy) -> Measures {
        self.runs.iter().find(|run| run.0 == policy).expect("every policy runs").1
    }

    fn best_rival(&self) -> Policy {
        let by_p99 = |a: &Policy, b: &Policy| self.of(*a).p99.total_cmp(&self.of(*b).p99);
        RIVALS.into_iter().min_by(by_p99).expect("there are rivals")
    }

    /// The p99 of `policy` over the best rival's.
    fn ratio(&self, policy: Policy) -> f64 {
        self.of(policy).p99 / self.of(self.best_rival()).p99
    }
}

fn trials<'a>(scenarios: &'a [Scenario], loads: &[f64], gateways: &[usize]) -> Vec<Trial<'a>> {
    let mut cells = Vec::new();
    for scenario in scenarios {
        for &load in loads {
            cells.extend(gateways.iter().map(|&gateways| Cell { scenario, load, gateways }));
        }
    }
    let runs = |cell: Cell<'_>| {
        let policies = [&[ADAPTIVE, BLIND][..], &RIVALS].concat();
        policies.into_par_iter().map(|policy| (policy, cell.run(policy, SEED))).collect()
    };
    cells.into_par_iter().map(|cell| Trial { cell, runs: runs(cell) }).collect()
}

fn mean_and_worst(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let values: Vec<_> = values.collect();
    (values.iter().sum::<f64>() / values.len() as f64, values.into_iter().fold(f64::MIN, f64::max))
}

/// The geometric mean and the worst.
fn ratios(trials: &[Trial<'_>], policy: Policy) -> String {
    let (mean, worst) = mean_and_worst(trials.iter().map(|trial| trial.ratio(policy).ln()));
    format!("{:.2} ({:.2})", mean.exp(), worst.exp())
}

/// A row for each scenario. `cell` is given that scenario's trials.
fn by_scenario(
    trials: &[Trial<'_>],
    policies: &[Policy],
    cell: fn(&[Trial<'_>], Policy) -> String,
) -> String {
    let row = |name: &str, own: &[Trial<'_>]| {
        format!(
            "{name} | {}",
            policies.iter().map(|&policy| cell(own, policy)).collect::<Vec<_>>().join(" | ")
        )
    };
    let groups = trials.chunk_by(|a, b| a.cell.scenario.name == b.cell.scenario.name);
    let rows = groups.map(|own| row(own[0].cell.scenario.name, own));
    let head: Vec<_> = policies.iter().map(|policy| policy.name()).collect();
    table(&format!("Scenario | {}", head.join(" | ")), rows.chain([row("**all**", trials)]))
}

fn cpu_and_errors(trials: &[Trial<'_>], policy: Policy) -> String {
    let (mean, worst) = mean_and_worst(trials.iter().map(|trial| trial.of(policy).cpu_deviation));
    let (_, errors) = mean_and_worst(trials.iter().map(|trial| trial.of(policy).errors));
    format!("{mean:.1} ({worst:.1}) / {errors:.2}%")
}

/// The mean errors of `adaptive`, with and without reports, and of each cell's best rival.
fn errors_of(trials: &[Trial<'_>]) -> String {
    let mean = |policy: fn(&Trial<'_>) -> Policy| {
        let (mean, _) = mean_and_worst(trials.iter().map(|trial| trial.of(policy(trial)).errors));
        format!("{mean:.1}%")
    };
    [mean(|_| ADAPTIVE), mean(|_| BLIND), mean(|trial| trial.best_rival())].join(", ")
}

pub fn sections() -> String {
    let everyone = [&[ADAPTIVE, BLIND][..], &RIVALS].concat();
    let some = [ADAPTIVE, BLIND, Policy::LeastConn, Policy::C3, Policy::A58, RALB];
    let core = trials(&CORE, &[0.7, 0.9], &GATEWAYS);
    let (arithmetic, _) = mean_and_worst(core.iter().map(|trial| trial.ratio(ADAPTIVE)));
    let sound = core.iter().filter(|trial| trial.cell.scenario.name != FAILING);
    let (_, errors) = mean_and_worst(sound.map(|trial| trial.of(ADAPTIVE).errors));
    let [light, overload] = [0.3, 1.1].map(|load| trials(&CORE, &[load], &GATEWAYS));
    let extremes = light.chunks(GATEWAYS.len()).zip(overload.chunks(GATEWAYS.len())).map(
        |(light, overload)| {
            let cells = [light, overload]
                .map(|own| [ADAPTIVE, BLIND].map(|policy| ratios(own, policy)).join(" | "));
            format!(
                "{} | {} | {}",
                light[0].cell.scenario.name,
                cells.join(" | "),
                errors_of(overload)
            )
        },
    );
    let mut others = trials(&[THROTTLING, CORE_COUNTS, FIVE, RECOVERY], &[0.7, 0.9], &GATEWAYS);
    let throttled = others.iter().filter(|trial| trial.cell.scenario.name == THROTTLING.name);
    let (_, extra_shed) =
        mean_and_worst(throttled.map(|trial| trial.of(ADAPTIVE).errors - trial.of(RALB).errors));
    others.extend(trials(&[THIN], &[0.7], &[200]));
    format!(
        "## Tail latency\n\n100 machines with 4 cores each take requests of 40 ms: 20 s to warm up, then 30 s measured. Each row is \
         six\ncells: 70% and 90% load, with 1, 20 and 200 gateways. A figure is the p99 of the requests served over that\nof the cell's \
         best rival, as a geometric mean, with the worst cell in brackets. Lower is better. The\nseed is not the one that `adaptive` \
         was tuned on. Peak EWMA, C3 and A58 are our renderings of other\nprojects' policies. None sends probes.\n\n{}\n\
         The arithmetic mean for `adaptive` is {arithmetic:.2}.\n\n\
         ## Evenness and errors\n\nThe same cells. Each figure is the standard deviation of CPU in points, its worst cell, and the \
         worst cell's\nerrors. A machine with a slow disk, failures or a tenth of the speed is best left idle, and is left out \
         of\nthe deviation.\n\n{}\nWhere no machine fails requests of itself, `adaptive` has at most {errors:.3}% errors.\n\n\
         ## Light load and overload\n\nThe p99 as above. In overload it favours a policy that sheds more, since only requests \
         served count.\nSo the last column gives the mean errors of `adaptive`, of `adaptive` without reports, \
         and of each cell's best rival.\n\n{}\n\
         ## Other fleets\n\nThe p99, and then evenness and errors, as above. The 2,000 machines have one cell: 70% load and 200 \
         gateways.\n\n{}\n{}\nOn machines that throttle, `adaptive` sheds at most {extra_shed:.2} points more than RALB.\n",
        by_scenario(&core, &everyone, ratios),
        by_scenario(&core, &some, cpu_and_errors),
        table(
            "Scenario | 30% load | no reports | 110% load | no reports | Errors at 110%",
            extremes
        ),
        by_scenario(&others, &everyone, ratios),
        by_scenario(&others, &some, cpu_and_errors),
    )
}

/// How the same machines fare behind more and more gateways.
pub fn fleet_sizes() -> String {
    let policies = [ADAPTIVE, BLIND, Policy::Weighted];
    let trials = trials(&[THIN], &[0.7], &[10, 100, 1_000]);
    let rows = trials.iter().map(|trial| {
        let cells = policies.map(|policy| {
            let Measures { p99, errors, cpu_deviation } = trial.of(policy);
            let ratio = trial.ratio(policy);
            format!("{:.0} ms ({ratio:.2}) / {cpu_deviation:.1} / {errors:.2}%", 1e3 * p99)
        });
        let (gateways, best) = (trial.cell.gateways, trial.best_rival());
        let rate = trial.cell.requests_a_machine() / gateways as f64;
        let best_p99 = 1e3 * trial.of(best).p99;
        format!(
            "{gateways} | {rate:.2} | {} | {}, {best_p99:.0} ms",
            cells.join(" | "),
            best.name()
        )
    });
    let names = policies.map(Policy::name).join(" | ");
    format!(
        "## Many gateways\n\n2,000 machines of speeds 0.6, 1 and 1.4 run at 70% load. The more gateways share the \
         requests, the less\neach one sees of a machine: the rate is the requests a second from one gateway to one \
         machine. Each cell\ngives the p99, its ratio to the best rival's, the standard deviation of CPU in points, and \
         the errors.\n\n{}",
        table(&format!("Gateways | Rate | {names} | Best rival"), rows)
    )
}

#[cfg(test)]
mod tests {
    use super::super::fleet::{Fleet, Traffic};
    use super::super::machine::Machine;
    use super::*;

    #[test]
    fn adaptive_beats_every_rival_on_unequal_machines_and_keeps_cpu_even() {
        for trial in trials(&CORE[1..2], &[0.9], &[20]) {
            assert!(trial.ratio(ADAPTIVE) < 0.95 && trial.ratio(BLIND) < 1.0);
            assert!(trial.of(ADAPTIVE).cpu_deviation < 3.0 && trial.of(ADAPTIVE).errors == 0.0);
        }
    }

    #[test]
    fn without_reports_adaptive_copes_with_a_slow_disk_among_five_and_with_unequal_cores() {
        let five = trials(&[FIVE], &[0.7, 0.9], &GATEWAYS);
        for trial in five.iter().chain(&trials(&[CORE_COUNTS], &[0.7], &[1])) {
            let Cell { scenario, load, gateways } = trial.cell;
            let ratio = trial.ratio(BLIND);
            assert!(ratio < 1.2, "{}, {load}, {gateways}: {ratio}", scenario.name);
        }
    }

    #[test]
    fn in_an_overload_adaptive_has_shorter_queues_than_least_conn_and_serves_as_much() {
        for gateways in [1, 20] {
            let cell = Cell { scenario: &CORE[0], load: 1.1, gateways };
            let [ours, theirs] = [ADAPTIVE, Policy::LeastConn].map(|policy| cell.run(policy, SEED));
            assert!(ours.p99 < 0.9 * theirs.p99, "{} and {}", ours.p99, theirs.p99);
            assert!(ours.errors < theirs.errors + 0.3, "{} and {}", ours.errors, theirs.errors);
        }
    }

    #[test]
    fn a_quiet_pool_of_equal_machines_keeps_within_a_factor_of_two_of_its_weights() {
        for weights in [&[1; 20][..], &[1, 2, 5], &[2, 100, 100, 100]] {
            for (policy, load, gateways) in
                [(ADAPTIVE, 0.01, 20), (ADAPTIVE, 0.2, 1), (BLIND, 0.01, 1), (BLIND, 0.2, 20)]
            {
                let mut machines = vec![Machine::new(4.0, 1.0); weights.len()];
                machines
                    .iter_mut()
                    .zip(weights)
                    .for_each(|(machine, &weight)| machine.weight = weight);
                let requests_a_second = load * 100.0 * weights.len() as f64;
                let traffic = Traffic { requests_a_second, mean_work: 0.04, sigma: 0.5 };
                let stretch = Fleet::new(machines, traffic, policy, gateways, SEED)
                    .run((2e4 / requests_a_second) as u32);
                for (index, &weight) in weights.iter().enumerate() {
                    let ratio = stretch.share(index) / 100.0
                        * f64::from(weights.iter().sum::<u32>())
                        / f64::from(weight);
                    assert!(
                        (0.5..2.0).contains(&ratio),
                        "{}, {weights:?} at {load}: {ratio}",
                        policy.name()
                    );
                }
            }
        }
    }
}
