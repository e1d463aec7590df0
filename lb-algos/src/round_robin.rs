use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rand::Rng;

use crate::shares::weighted;
use crate::{Pick, Selector};

/// Each backend in turn, from a random one. A weight only says whether a backend takes part: for
/// turns by weight, see [`Vnswrr`](crate::Vnswrr). A pick is O(1).
pub struct RoundRobin {
    weighted: Box<[u32]>,
    cursor: AtomicU64,
}

impl RoundRobin {
    /// Builds the selector in O(n).
    pub fn new(weights: &[u32], rng: &mut dyn Rng) -> Self {
        Self { weighted: weighted(weights), cursor: AtomicU64::new(rng.next_u64() >> 1) }
    }
}

impl Selector for RoundRobin {
    fn weighted(&self) -> &[u32] {
        &self.weighted
    }

    fn propose(&self, pick: &mut Pick<'_>) -> Option<usize> {
        let turn =
            if pick.is_retry { pick.rng.next_u64() } else { self.cursor.fetch_add(1, Relaxed) };
        Some(self.weighted[turn.checked_rem(self.weighted.len() as u64)? as usize] as usize)
    }
}
