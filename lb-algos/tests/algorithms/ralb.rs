use lb_algos::Ralb;
use lb_algos::ralb::{
    Basis, Controller, Dispatch, Member, Outcome, Signals, Standing, scaled_weights,
};

use crate::{picks, rng, tally};

/// Requests in a window, in all.
const REQUESTS: f64 = 3_000.0;

/// A pool, one window at a time.
struct Machines {
    controller: Controller,
    signals: Vec<Signals>,
    weights: Vec<u32>,
    standings: Vec<Standing>,
    /// The share of a machine's requests that fail, given its index and its share of the traffic.
    failing: fn(usize, f64) -> f64,
}

impl Machines {
    fn new(count: usize) -> Self {
        Self {
            controller: Controller::default(),
            signals: (0..count).map(|_| Signals::default()).collect(),
            weights: vec![1; count],
            standings: vec![Standing::Steered; count],
            failing: |_, _| 0.0,
        }
    }

    fn shares(&self) -> Vec<f64> {
        let factor =
            |signals: &Signals| if self.controller.shadow { 1.0 } else { signals.factor() };
        let weights: Vec<_> = self
            .signals
            .iter()
            .zip(&self.weights)
            .map(|(s, &w)| factor(s) * f64::from(w))
            .collect();
        weights.iter().map(|weight| weight / weights.iter().sum::<f64>()).collect()
    }

    /// `cpu` is given a machine's index and its share of the traffic.
    fn run(&mut self, updates: usize, cpu: impl Fn(usize, f64) -> f64) -> Option<Basis> {
        let update = |_| {
            for (index, share) in self.shares().into_iter().enumerate() {
                let (signals, count) = (&self.signals[index], (share * REQUESTS).round());
                signals.report_cpu(cpu(index, share));
                for request in 0..count as u32 {
                    let fails = f64::from(request) < count * (self.failing)(index, share);
                    signals.end(
                        signals.begin(),
                        if fails { Outcome::Failed } else { Outcome::Served },
                    );
                }
            }
            let member = |index| {
                Member::new(&self.signals[index], self.weights[index], self.standings[index])
            };
            self.controller.update(&(0..self.signals.len()).map(member).collect::<Vec<_>>())
        };
        (0..updates).map(update).fold(None, |_, basis| Some(basis))
    }
}

fn follows_traffic(_: usize, share: f64) -> f64 {
    share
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
    machines.run(10, |index, share| cost[index] * share);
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
    assert_eq!(machines.run(5, |index, _| [0.01, 0.04][index]), Some(Basis::NearlyIdle));
    assert_eq!(machines.shares(), [0.5, 0.5]);
}

#[test]
fn bounds_are_relative_to_the_configured_weights() {
    let mut machines = Machines::new(2);
    machines.weights = vec![1, 10];
    machines.run(30, follows_traffic);
    assert!((machines.signals[0].factor() - 2.5).abs() < 1e-3);
    assert!((machines.shares()[0] - 2.5 / 11.0).abs() < 1e-3);
}

#[test]
fn a_machine_regains_its_share_within_ten_updates_of_foreign_load_ending() {
    let mut machines = Machines::new(3);
    machines.run(100, |index, share| 0.6 * share + if index == 0 { 0.6 } else { 0.0 });
    assert!(machines.shares()[0] > 0.13);
    machines.run(9, |_, share| 0.6 * share);
    assert!(machines.shares()[0] > 0.3);
}

#[test]
fn what_was_learned_outlasts_a_silence_and_then_fades() {
    let mut machines = Machines::new(2);
    machines.run(5, |index, _| [0.2, 0.6][index]);
    let learned = machines.shares();
    machines.run(60, |_, _| 0.0);
    assert_eq!(machines.shares(), learned);
    assert_eq!(machines.run(60, |_, _| 0.0), Some(Basis::NoReports));
    assert!((machines.shares()[0] - 0.5).abs() < 0.001);
}

#[test]
fn a_backend_returns_low_and_climbs_with_or_without_reports() {
    for cpu in [follows_traffic, |_, _| 0.0, |_, _| 0.01] {
        let mut machines = Machines::new(3);
        machines.standings[0] = Standing::Unavailable;
        machines.run(3, cpu);
        assert_eq!(machines.signals[0].factor(), 0.4);
        machines.standings[0] = Standing::Steered;
        machines.run(1, cpu);
        assert!((0.5..0.7).contains(&machines.signals[0].factor()));
        machines.run(3, cpu);
        assert!((machines.signals[0].factor() - 1.0).abs() < 1e-6);
    }
}

#[test]
fn a_cool_backend_that_is_held_back_neither_winds_up_nor_moves_the_others() {
    for standing in [Standing::Ramping, Standing::Standby, Standing::Pinned] {
        let mut machines = Machines::new(3);
        machines.standings[0] = standing;
        machines.run(10, |index, _| [0.02, 0.4, 0.4][index]);
        assert!(machines.signals.iter().all(|signals| (signals.factor() - 1.0).abs() < 1e-6));
    }
}

#[test]
fn a_backend_that_fails_fast_falls_to_a_percent_and_is_back_in_four_updates() {
    let mut machines = Machines::new(3);
    machines.failing = |index, _| f64::from(index == 0);
    for _ in 0..20 {
        machines.run(1, |index, share| if index == 0 { 0.02 } else { share });
        assert_eq!(machines.signals[0].factor(), 0.01);
    }
    machines.failing = |index, _| if index == 0 { 0.5 } else { 0.0 };
    machines.run(1, follows_traffic);
    machines.failing = |_, _| 0.0;
    machines.run(4, follows_traffic);
    assert_eq!(machines.signals[0].factor(), 1.0);
}

#[test]
fn a_throttling_backend_is_kept_near_its_limit() {
    let mut machines = Machines::new(3);
    machines.failing = |index, share| if index == 0 { (1.0 - 0.1 / share).max(0.0) } else { 0.0 };
    machines.run(3, |index, share| if index == 0 { share.min(0.1) } else { share });
    for _ in 0..50 {
        machines.run(1, |index, share| if index == 0 { share.min(0.1) } else { share });
        assert!((0.085..0.12).contains(&machines.shares()[0]), "{:?}", machines.shares());
    }
}

#[test]
fn failures_that_all_backends_share_penalise_none() {
    for failing in [|_, _| 0.3, |_, _| 1.0] {
        let mut machines = Machines::new(3);
        machines.failing = failing;
        machines.run(10, |index, share| [0.8, 1.0, 1.2][index] * share);
        assert!(machines.signals.iter().all(|signals| signals.penalty() == 1.0));
        assert!(machines.signals[0].factor() > 1.15);
    }
}

#[test]
fn hung_requests_count_once_when_overdue_and_not_when_they_time_out() {
    let mut machines = Machines::new(3);
    let hung: Vec<_> = (0..3_000).map(|_| machines.signals[0].begin()).collect();
    machines.run(1, follows_traffic);
    assert_eq!(machines.signals[0].penalty(), 1.0);
    machines.run(1, follows_traffic);
    assert!(machines.signals[0].penalty() < 0.3);
    machines.run(8, follows_traffic);
    hung.into_iter().for_each(|request| machines.signals[0].end(request, Outcome::Failed));
    machines.run(1, follows_traffic);
    assert_eq!(machines.signals[0].penalty(), 1.0);
}

#[test]
fn in_shadow_mode_factors_settle_where_they_would_if_used() {
    let factors = |shadow| {
        let mut machines = Machines::new(3);
        machines.controller.shadow = shadow;
        machines.run(100, |index, share| [0.8, 1.0, 1.2][index] * share);
        machines
            .signals
            .iter()
            .map(|signals| (signals.factor() * 100.0).round())
            .collect::<Vec<_>>()
    };
    assert_eq!(factors(true), factors(false));
    assert_eq!(factors(true), [121.0, 97.0, 81.0]);
}

#[test]
fn one_wild_backend_does_not_stop_steering_among_the_others() {
    let mut machines = Machines::new(3);
    machines.run(20, |index, share| [12.7, 1.2 * share, 0.6 * share][index]);
    let shares = machines.shares();
    assert!((shares[2] / shares[1] - 2.0).abs() < 0.05, "{shares:?}");
}

#[test]
fn a_share_comes_back_although_the_pool_is_then_nearly_idle() {
    let mut machines = Machines::new(3);
    machines.run(20, |index, _| [0.64, 0.04, 0.04][index]);
    machines.run(10, |_, _| 0.04);
    assert!(machines.shares()[0] > 0.3, "{:?}", machines.shares());
}
