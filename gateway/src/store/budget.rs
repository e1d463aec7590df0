//! The most that one gateway asks of the store.
//!
//! Keys that have their whole burst at this gateway have a budget of their own. A flood of made-up keys spends only
//! that one, so the keys that are near their limits are still counted in the store.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const NEW_KEYS_A_SECOND: u32 = 2_000;
const OTHER_KEYS_A_SECOND: u32 = 10_000;
/// Each budget saves up for this long.
const BURST: Duration = Duration::from_secs(1);

/// For each of the two budgets, the time at which it will be whole again.
pub struct Budget {
    new_keys: Mutex<Instant>,
    other_keys: Mutex<Instant>,
}

impl Budget {
    pub fn new(now: Instant) -> Self {
        Self { new_keys: Mutex::new(now), other_keys: Mutex::new(now) }
    }

    /// Spends a question about this many keys, if there is room for it.
    pub fn spend(&self, keys: u32, are_new: bool, now: Instant) -> bool {
        let (mut whole_at, per_second) = if are_new {
            (self.new_keys.lock(), NEW_KEYS_A_SECOND)
        } else {
            (self.other_keys.lock(), OTHER_KEYS_A_SECOND)
        };
        let after = now.max(*whole_at) + Duration::from_secs(keys.into()) / per_second;
        let has_room = after <= now + BURST;
        if has_room {
            *whole_at = after;
        }
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_new_keys_is_cut_off_and_leaves_the_others_their_budget() {
        let now = Instant::now();
        let budget = Budget::new(now);
        let taken = |are_new, at| (0..50_000).filter(|_| budget.spend(1, are_new, at)).count();
        assert_eq!(taken(true, now), 2_000);
        assert_eq!(taken(false, now), 10_000);
        assert_eq!(taken(true, now + Duration::from_millis(500)), 1_000);
    }
}
