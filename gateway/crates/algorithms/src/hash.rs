use lb_algos::{ConsistentHash, Random};
use pingora_load_balancing::selection::Consistent;

use crate::balancer::Balancer;
use crate::definition::{Definition, Input, Ring, Settings};
use crate::pingora_selection::PingoraSelection;

pub const DEFINITION: Definition =
    Definition { needs_key: true, is_slow_to_build, ..Definition::new(build) };

/// Pingora's ring numbers its backends with 16 bits. It also takes 1,280 bytes for each unit of weight,
/// so the same bound on the total weight keeps it near 80 MiB.
pub const MAX_KETAMA_WEIGHT: u64 = 1 << 16;

/// The ring has 160 points for each unit of weight.
fn is_slow_to_build(input: &Input<'_>) -> bool {
    input.settings == Settings::Hash(Ring::Ketama) && input.total_weight() > 256
}

fn build(input: &Input<'_>) -> Box<dyn Balancer> {
    if input.settings == Settings::Hash(Ring::Ketama) {
        let mut ring = PingoraSelection::<Consistent>::keyed(&Input {
            weights: &fitted(input.weights),
            ..*input
        });
        ring.by_weight = Random::new(input.weights);
        return Box::new(ring);
    }
    let addresses = (0..input.weights.len()).map(input.address);
    Box::new(ConsistentHash::new(addresses.zip(input.weights.iter().copied())))
}

/// The weights as they are, if they fit the ring. Otherwise they are divided by a power of two, which
/// seldom changes as backends come and go, and backends past the limit get none.
fn fitted(weights: &[u32]) -> Vec<u32> {
    let total: u64 = weights.iter().copied().map(u64::from).sum();
    let divisor = total.div_ceil(MAX_KETAMA_WEIGHT).next_power_of_two() as u32;
    let fit = |(index, weight): (u64, &u32)| {
        if index < MAX_KETAMA_WEIGHT { weight.div_ceil(divisor) } else { 0 }
    };
    (0..).zip(weights).map(fit).collect()
}

#[cfg(test)]
mod tests {
    use lb_algos::Admission;

    use super::*;
    use crate::balancer::Attempt;

    fn ketama(weights: &[u32]) -> Box<dyn Balancer> {
        build(&Input {
            weights,
            address: &|index| format!("127.0.0.1:{}", 9001 + index),
            settings: Settings::Hash(Ring::Ketama),
            is_before_traffic: true,
            previous: None,
            learned: None,
        })
    }

    /// The backend of each of 2,000 keys, when the last of three has this admission.
    fn places(ring: &dyn Balancer, last: Admission) -> Vec<usize> {
        let fleet = |index| if index == 2 { last } else { Admission::Full };
        let place = |key: u32| {
            let attempt = Attempt { is_retry: false, key: Some(&key.to_be_bytes()) };
            ring.choose(&fleet, attempt, &mut rand::rng()).unwrap()
        };
        (0..2_000).map(place).collect()
    }

    #[test]
    fn keys_land_alike_whether_a_backend_is_skipped_or_gone() {
        let skipped = places(&*ketama(&[3, 1, 2]), Admission::Refused);
        assert_eq!(skipped, places(&*ketama(&[3, 1]), Admission::Full));
    }

    #[test]
    fn in_a_slow_start_each_key_moves_once() {
        let ring = ketama(&[1, 1, 1]);
        let stages = [0.2, 0.5, 0.8].map(|share| places(&*ring, Admission::Share(share)));
        for [earlier, later] in stages.array_windows() {
            assert_ne!(earlier, later);
            assert!(
                earlier.iter().zip(later).all(|(before, after)| before == after || *after == 2)
            );
        }
    }

    #[test]
    fn requests_without_a_key_go_by_weight() {
        let (ring, attempt) = (ketama(&[3, 1]), Attempt { is_retry: false, key: None });
        let choices =
            (0..4_000).map(|_| ring.choose(&|_| Admission::Full, attempt, &mut rand::rng()));
        assert!((800..1_200).contains(&choices.filter(|&index| index == Some(1)).count()));
    }

    #[test]
    fn weights_are_changed_only_to_fit_the_ring() {
        assert_eq!(fitted(&[65_535, 1]), [65_535, 1]);
        assert_eq!(fitted(&[60_000, 60_000, 20_000, 1]), [15_000, 15_000, 5_000, 1]);
        assert_eq!(fitted(&vec![1; 70_000]).iter().sum::<u32>(), 65_536);
    }
}
