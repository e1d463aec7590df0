//! The algorithms, through the crate's public items.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

mod adaptive;
#[cfg(feature = "pingora")]
mod example_proxy;
mod hash;
mod load_aware;
mod ralb;
mod released_api;
mod scan;
mod skipping;
#[cfg(feature = "pingora")]
mod stock_balancer;
mod swrr;
mod vnswrr;

use lb_algos::{Admission, Pick, Selector};
use proptest::test_runner::{Config, RngSeed};
use rand::SeedableRng;
use rand::rngs::SmallRng;

fn rng(seed: u64) -> SmallRng {
    SmallRng::seed_from_u64(seed)
}

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// `count` first attempts with every backend usable.
fn picks(selector: &dyn Selector, count: usize) -> Vec<usize> {
    let mut rng = rng(0);
    (0..count).map_while(|_| selector.pick(Pick::first(&|_| Admission::Full, &mut rng))).collect()
}

fn tally(picks: impl IntoIterator<Item = usize>, backends: usize) -> Vec<u32> {
    let mut counts = vec![0; backends];
    picks.into_iter().for_each(|index| counts[index] += 1);
    counts
}
