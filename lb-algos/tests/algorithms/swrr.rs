use lb_algos::Swrr;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::scan::scan;
use crate::{picks, rng, seeded, tally};

#[test]
fn matches_the_orders_recorded_from_nginx() {
    let recorded: serde_json::Value =
        serde_json::from_str(include_str!("../data/nginx-swrr-order.json")).unwrap();
    let cases = recorded["cases"].as_array().unwrap();
    assert!(cases.len() > 5);
    for case in cases {
        let weights: Vec<u32> = serde_json::from_value(case["weights"].clone()).unwrap();
        let order: Vec<usize> = serde_json::from_value(case["order"].clone()).unwrap();
        assert_eq!(picks(&Swrr::new(&weights), 2 * order.len()), order.repeat(2), "{weights:?}");
    }
}

#[test]
fn a_random_start_gives_each_backend_its_share_of_first_picks() {
    let mut rng = rng(3);
    let firsts = (0..7_000).map(|_| picks(&Swrr::with_random_start(&[5, 1, 1], &mut rng), 1)[0]);
    for (count, due) in tally(firsts, 3).into_iter().zip([5_000, 1_000, 1_000]) {
        assert!(count.abs_diff(due) < 150, "{count} for {due}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2_000, ..seeded() })]

    #[test]
    fn matches_the_scan(weights in prop_oneof![
        vec(0..4u32, 0..60),
        vec(0..30u32, 0..60),
        vec(0..2_000u32, 0..20),
        vec(any::<u32>(), 0..20),
        vec(u32::MAX - 3.., 0..20),
    ]) {
        prop_assert_eq!(picks(&Swrr::new(&weights), 2_000), scan(&weights).take(2_000).collect::<Vec<_>>());
    }
}
