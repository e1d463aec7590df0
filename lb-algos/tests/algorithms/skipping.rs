//! What holds for every algorithm when backends cannot be used.

use std::cell::Cell;

use lb_algos::ralb::Dispatch;
use lb_algos::{
    Admission, ConsistentHash, Latency, LeastConn, Pick, Ralb, Random, RoundRobin, Selector, Swrr,
    Vnswrr, VnswrrConfig,
};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{picks, rng, seeded, tally};

fn selectors(weights: &[u32]) -> Vec<Box<dyn Selector>> {
    let mut all = drawing(weights);
    all.extend(by_weight(weights));
    all.push(Box::new(RoundRobin::new(weights, &mut rng(1))));
    all
}

/// Those that follow weights by chance.
fn drawing(weights: &[u32]) -> Vec<Box<dyn Selector>> {
    let named = weights.iter().enumerate().map(|(index, &weight)| (index.to_string(), weight));
    vec![
        Box::new(Random::new(weights)),
        Box::new(Ralb::new(weights, Dispatch::Random, &mut rng(1))),
        Box::new(LeastConn::new(weights)),
        Box::new(ConsistentHash::new(named)),
        Box::new(Latency::new(weights)),
    ]
}

/// Those that follow weights in turns.
fn by_weight(weights: &[u32]) -> Vec<Box<dyn Selector>> {
    vec![
        Box::new(Swrr::new(weights)),
        Box::new(Vnswrr::new(weights, VnswrrConfig::default(), &mut rng(1))),
        Box::new(Ralb::new(weights, Dispatch::Smooth, &mut rng(1))),
    ]
}

fn all_but(refused: usize) -> impl Fn(usize) -> Admission {
    move |index| if index == refused { Admission::Refused } else { Admission::Full }
}

fn assert_near(counts: &[u32], due: &[u32], tolerance: u32) {
    let near = counts.iter().zip(due).all(|(count, &due)| count.abs_diff(due) <= tolerance);
    assert!(near, "{counts:?} for {due:?}");
}

#[test]
fn nothing_is_picked_without_weight() {
    for selector in selectors(&[]).into_iter().chain(selectors(&[0, 0])) {
        assert!(picks(&*selector, 1).is_empty());
        assert_eq!(selector.pick(Pick::retry(&|_| Admission::Full, &mut rng(0))), None);
    }
}

#[test]
fn a_dead_backends_share_is_spread_evenly() {
    for selector in by_weight(&[1; 4]) {
        let mut rng = rng(0);
        let picked = (0..300).filter_map(|_| selector.pick(Pick::first(&all_but(1), &mut rng)));
        assert_near(&tally(picked, 4), &[100, 0, 100, 100], 2);
    }
}

#[test]
fn retries_do_not_send_every_first_attempt_to_the_failing_backend() {
    for selector in by_weight(&[1, 1]) {
        let mut rng = rng(0);
        let firsts = (0..200).map(|_| {
            let first = picks(&*selector, 1)[0];
            if first == 0 {
                assert_eq!(selector.pick(Pick::retry(&all_but(0), &mut rng)), Some(1));
            }
            first
        });
        assert_near(&tally(firsts, 2), &[100, 100], 2);
    }
}

#[test]
fn a_ramping_backend_takes_its_share_of_turns() {
    for selector in by_weight(&[1, 1, 1]) {
        let mut rng = rng(0);
        let fleet = |index| if index == 2 { Admission::Share(0.25) } else { Admission::Full };
        let picked = (0..9_000).filter_map(|_| selector.pick(Pick::first(&fleet, &mut rng)));
        assert_near(&tally(picked, 3), &[4_000, 4_000, 1_000], 90);
    }
}

#[test]
fn backends_that_all_ramp_share_by_weight_and_refuse_nothing() {
    for selector in by_weight(&[1, 3]) {
        let mut rng = rng(0);
        let fleet = |_| Admission::Share(0.05);
        let picked = (0..4_000).map(|_| selector.pick(Pick::first(&fleet, &mut rng)).unwrap());
        assert_near(&tally(picked, 2), &[1_000, 3_000], 90);
    }
}

#[test]
fn draws_follow_weights_and_ramps_when_nothing_is_loaded() {
    for selector in drawing(&[1, 0, 2, 2, 5]) {
        let mut rng = rng(0);
        let fleet = |index| match index {
            3 => Admission::Share(0.5),
            4 => Admission::Refused,
            _ => Admission::Full,
        };
        let picked = (0..8_000).filter_map(|_| selector.pick(Pick::first(&fleet, &mut rng)));
        assert_near(&tally(picked, 5), &[2_000, 0, 4_000, 2_000, 0], 150);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_only_usable_backend_is_found_in_bounded_steps(
        weights in vec(prop_oneof![0..3u32, Just(500)], 1..40),
        usable: prop::sample::Index,
        share in prop_oneof![Just(Admission::Full), Just(Admission::Share(0.0))],
    ) {
        let usable = usable.index(weights.len());
        for selector in selectors(&weights) {
            let asked = Cell::new(0);
            let fleet = |index| {
                asked.set(asked.get() + 1);
                if index == usable { share } else { Admission::Refused }
            };
            let due = (weights[usable] > 0).then_some(usable);
            prop_assert_eq!(selector.pick(Pick::first(&fleet, &mut rng(0))), due);
            prop_assert!(asked.get() <= 64 + weights.len());
            prop_assert_eq!(selector.pick(Pick::retry(&fleet, &mut rng(0))), due);
        }
    }
}
