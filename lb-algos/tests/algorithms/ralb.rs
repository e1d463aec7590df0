use lb_algos::Ralb;
use lb_algos::ralb::{Controller, Dispatch, Member, Signals, Standing, scaled_weights};

use crate::{picks, rng, tally};

/// Backends of weight 1 whose CPU is `foreign + cost * share of the traffic`.
struct Machines {
    controller: Controller,
    signals: Vec<Signals>,
}

impl Machines {
    fn new(count: usize) -> Self {
        let signals = (0..count).map(|_| Signals::default()).collect();
        Self { controller: Controller::default(), signals }
    }

    fn shares(&self) -> Vec<f64> {
        let whole: f64 = self.signals.iter().map(Signals::factor).sum();
        self.signals.iter().map(|signals| signals.factor() / whole).collect()
    }

    fn run(&mut self, updates: usize, cpu: impl Fn(usize, f64) -> f64) {
        for _ in 0..updates {
            for (index, share) in self.shares().into_iter().enumerate() {
                self.signals[index].report_cpu(cpu(index, share));
            }
            let members: Vec<_> =
                self.signals.iter().map(|s| Member::new(s, 1, Standing::Steered)).collect();
            self.controller.update(&members);
        }
    }
}

#[test]
fn smooth_dealing_stays_within_a_few_requests_of_the_shares() {
    let weights: Vec<u32> = (0..50).collect();
    let selector = Ralb::new(&weights, Dispatch::Smooth, &mut rng(1));
    for (count, weight) in tally(picks(&selector, 1_225 * 100), 50).into_iter().zip(weights) {
        assert!(count.abs_diff(weight * 100) <= 5, "{count} for weight {weight}");
    }
}

#[test]
fn random_dealing_follows_the_weights() {
    let counts = tally(picks(&Ralb::new(&[1, 0, 3], Dispatch::Random, &mut rng(1)), 40_000), 3);
    assert!(counts[0].abs_diff(10_000) < 300 && counts[1] == 0, "{counts:?}");
}

#[test]
fn scaling_keeps_zero_and_keeps_the_smallest_weight() {
    assert_eq!(scaled_weights(&[0.0, 1e-30, 2.0, 4.0]), [0, 1, 1 << 31, u32::MAX]);
    assert_eq!(scaled_weights(&[0.0, 0.0]), [0, 0]);
}

#[test]
fn unequal_machines_reach_equal_cpu() {
    let cost = [0.8, 1.2, 1.6];
    let mut machines = Machines::new(3);
    machines.run(7, |index, share| cost[index] * share);
    let cpu: Vec<f64> = machines.shares().iter().zip(cost).map(|(s, cost)| s * cost).collect();
    assert!((cpu[0] - cpu[2]).abs() < 0.01, "{cpu:?}");
}

#[test]
fn a_loaded_machine_rests_on_the_lower_bound() {
    let mut machines = Machines::new(3);
    machines.run(20, |index, share| share * 0.3 + if index == 0 { 0.6 } else { 0.0 });
    assert!((machines.shares()[0] - 1.0 / 7.5).abs() < 0.001, "{:?}", machines.shares());
}

#[test]
fn unknown_cpu_leaves_the_factor_alone() {
    for unknown in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        let mut machines = Machines::new(3);
        machines.run(3, |index, _| [unknown, 0.3, 0.6][index]);
        assert_eq!((machines.signals[0].factor(), machines.signals[0].cpu()), (1.0, None));
        assert!(machines.signals[1].factor() > 1.0);
    }
}

#[test]
fn a_nearly_idle_pool_is_not_steered() {
    let mut machines = Machines::new(2);
    machines.run(5, |index, _| [0.01, 0.04][index]);
    assert_eq!(machines.shares(), [0.5, 0.5]);
}
