use lb_algos::{Swrr, Vnswrr, VnswrrConfig};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::scan::scan;
use crate::{picks, rng, seeded, tally};

fn vnswrr(weights: &[u32], max_init: usize, seed: u64) -> Vnswrr {
    let mut config = VnswrrConfig::default();
    config.max_init = max_init;
    Vnswrr::new(weights, config, &mut rng(seed))
}

#[test]
fn the_ring_is_reduced_by_the_gcd_and_bounded() {
    assert_eq!(vnswrr(&[500, 0, 100, 100], 256, 0).ring_len(), 7);
    let huge = vnswrr(&[u32::MAX, u32::MAX - 1, 1], 256, 0);
    assert!(huge.ring_len() <= 4 << 20);
    assert_eq!(tally(picks(&huge, huge.ring_len()), 3)[2], 1);
}

#[test]
fn shares_are_exact_when_threads_pick_at_once() {
    let weights: Vec<u32> = (0..400).map(|i| 1 + i % 100).collect();
    for max_init in [1, 16, 256] {
        let selector = vnswrr(&weights, max_init, 5);
        let all = std::thread::scope(|scope| {
            let quarter_lap = || picks(&selector, selector.ring_len() / 4);
            let threads: Vec<_> = (0..8).map(|_| scope.spawn(quarter_lap)).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
        });
        let twice: Vec<u32> = weights.iter().map(|weight| 2 * weight).collect();
        assert_eq!(tally(all, weights.len()), twice);
    }
}

#[test]
fn a_raised_weight_draws_no_herd() {
    let mut weights = [1; 100];
    weights[40] = 2;
    let swrr = (0..1_000).filter(|_| picks(&Swrr::new(&weights), 1) == [40]).count();
    let vnswrr = (0..1_000).filter(|&seed| picks(&vnswrr(&weights, 256, seed), 1) == [40]).count();
    assert_eq!(swrr, 1_000);
    assert!((10..=30).contains(&vnswrr), "{vnswrr} of 1,000, where 2 in 101 are due");
}

#[test]
fn the_start_is_drawn_from_the_whole_cycle() {
    // Backend 0 is due 1% of the starts, and first appears halfway round.
    let starts = (0..5_000).filter(|&seed| picks(&vnswrr(&[1, 99], 4, seed), 1) == [0]).count();
    assert!((30..=70).contains(&starts), "{starts}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn walks_a_rotation_of_the_swrr_order(
        weights in vec(0..12u32, 0..20),
        max_init in prop_oneof![0..40usize, Just(usize::MAX)],
        seed: u64,
    ) {
        let selector = vnswrr(&weights, max_init, seed);
        let len = selector.ring_len();
        let walked = picks(&selector, 2 * len + 1);
        let order: Vec<usize> = scan(&weights).take(3 * len + 1).collect();
        prop_assert!((0..=len).any(|start| order[start..].starts_with(&walked)));
        prop_assert_eq!(walked.is_empty(), order.is_empty());
    }
}
