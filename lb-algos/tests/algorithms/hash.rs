use lb_algos::{Admission, ConsistentHash, Fleet, Pick, Selector};

use crate::{rng, tally};

const KEYS: u32 = 40_000;

fn selector(weights: &[u32]) -> ConsistentHash {
    ConsistentHash::new(
        weights.iter().enumerate().map(|(index, &weight)| (index.to_string(), weight)),
    )
}

fn owners(selector: &ConsistentHash, fleet: &dyn Fleet, seed: u64) -> Vec<usize> {
    let mut rng = rng(seed);
    (0..KEYS)
        .filter_map(|key| selector.pick(Pick::first(fleet, &mut rng).with_key(&key.to_le_bytes())))
        .collect()
}

fn all_usable(_: usize) -> Admission {
    Admission::Full
}

/// Gateways of different releases serve side by side during an upgrade, and must agree.
#[test]
fn the_mapping_never_changes() {
    let weights: Vec<u32> = (0..1_000).map(|index| 1 + index % 7).collect();
    assert_eq!(
        owners(&selector(&weights), &all_usable, 0)[..8],
        [930, 517, 229, 708, 694, 678, 627, 849]
    );
}

#[test]
fn keys_are_shared_by_weight() {
    let weights: Vec<u32> = (0..400).map(|index| 1 + 2 * (index % 2)).collect();
    let counts = tally(owners(&selector(&weights), &all_usable, 0), 400);
    for (count, weight) in counts.into_iter().zip(weights) {
        let due = f64::from(weight * KEYS / 800);
        assert!((f64::from(count) - due).abs() < 4.5 * due.sqrt(), "{count} for {due}");
    }
}

#[test]
fn the_order_of_backends_and_the_generator_change_nothing() {
    let forward = owners(&selector(&[1, 2, 3]), &all_usable, 1);
    let backward = owners(&ConsistentHash::new([("2", 3), ("1", 2), ("0", 1)]), &all_usable, 2);
    assert!(forward.iter().zip(backward).all(|(forward, backward)| forward + backward == 2));
}

#[test]
fn a_change_moves_at_most_about_twice_the_keys_that_it_must() {
    for count in [10, 1_000] {
        let mut weights = vec![1; count];
        let before = owners(&selector(&weights), &all_usable, 0);
        weights[..count / 10].fill(0);
        let after = owners(&selector(&weights), &all_usable, 0);
        let moved = before.iter().zip(after).filter(|&(&before, after)| before != after).count();
        assert!((3_700..8_000).contains(&moved), "{moved} of {KEYS}");
    }
}

#[test]
fn a_ramp_takes_over_keys_one_by_one_and_the_same_ones_everywhere() {
    let selector = selector(&[1; 4]);
    let at = |share, seed| {
        owners(
            &selector,
            &|index| if index == 0 { Admission::Share(share) } else { Admission::Full },
            seed,
        )
    };
    let (early, late) = (at(0.2, 1), at(0.6, 1));
    assert_eq!(early, at(0.2, 2));
    assert!(early.iter().zip(&late).all(|(early, late)| early == late || *late == 0));
    assert!(tally(early, 4)[0] * 2 < tally(late, 4)[0]);
}
