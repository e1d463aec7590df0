//! The keys that a change moves under `hash`.

use lb_algos::{Admission, ConsistentHash, Pick, Selector};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::page::table;

const KEYS: u32 = 1_000_000;

/// The backend of each key. A backend with weight 0 is as good as absent.
fn owners(weights: &[u32]) -> Vec<Option<usize>> {
    let name = |index: usize| format!("10.0.{}.{}:80", index / 250, index % 250);
    let selector =
        ConsistentHash::new(weights.iter().enumerate().map(|(index, &w)| (name(index), w)));
    let mut rng = SmallRng::seed_from_u64(1);
    let owner = |key: u32| {
        selector.pick(Pick::first(&|_| Admission::Full, &mut rng).with_key(&key.to_le_bytes()))
    };
    (0..KEYS).map(owner).collect()
}

pub fn section() -> String {
    let rows = [10, 200, 2_000, 20_000].map(|count: usize| {
        let before: Vec<u32> = (0..count as u32).map(|index| 1 + (index * 37 + 49) % 100).collect();
        let first = owners(&before);
        let moved = |change: &dyn Fn(&mut Vec<u32>)| {
            let mut after = before.clone();
            change(&mut after);
            let share = |weights: &[u32], total: u32, index| {
                f64::from(*weights.get(index).unwrap_or(&0)) / f64::from(total)
            };
            let (old, new) = (before.iter().sum(), after.iter().sum());
            let least: f64 = (0..after.len())
                .map(|i| (share(&after, new, i) - share(&before, old, i)).max(0.0))
                .sum();
            let moved = owners(&after).iter().zip(&first).filter(|(a, b)| a != b).count();
            format!("{:.3}% ({:.3}%)", 100.0 * moved as f64 / f64::from(KEYS), 100.0 * least)
        };
        let cells = [
            moved(&|weights| weights[0] = 0),
            moved(&|weights| weights.push(50)),
            moved(&|weights| weights[0] *= 2),
            moved(&|weights| weights[..count / 10].fill(0)),
        ];
        format!("{count} | {}", cells.join(" | "))
    });
    format!(
        "## Keys that a change moves\n\nUnder `hash`, with a million keys and weights 1..100. In brackets, the least that \
         any method could move.\n\n{}",
        table("Backends | One leaves | One joins | One weight doubles | A tenth leave", rows)
    )
}
