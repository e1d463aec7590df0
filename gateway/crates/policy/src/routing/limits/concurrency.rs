//! The counts of a concurrency limit. Only keys with a request under way take memory.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::SHARDS;
use super::key::KeyDigest;

/// How many requests each key has under way.
#[derive(Default)]
pub struct ConcurrencyCounts([CachePadded<Mutex<HashMap<KeyDigest, u32>>>; SHARDS]);

/// One request's place in a concurrency limit. It counts until dropped, so a cancelled request leaks nothing.
pub struct Slot {
    counts: Arc<ConcurrencyCounts>,
    key: KeyDigest,
}

impl ConcurrencyCounts {
    pub fn has_room(&self, key: KeyDigest, max: u32) -> bool {
        self.0[key.shard()].lock().get(&key).is_none_or(|&count| count < max)
    }

    /// `None` if the key has `max` requests under way already.
    pub fn take(self: &Arc<Self>, key: KeyDigest, max: u32) -> Option<Slot> {
        let mut shard = self.0[key.shard()].lock();
        let count = shard.entry(key).or_default();
        (*count < max).then(|| {
            *count += 1;
            Slot { counts: self.clone(), key }
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.counts.0[self.key.shard()].lock().entry(self.key) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_forgotten_with_its_last_slot() {
        let (counts, key) = (Arc::<ConcurrencyCounts>::default(), KeyDigest::numbered(1));
        let mut slots: Vec<_> = (0..3).filter_map(|_| counts.take(key, 2)).collect();
        assert_eq!((slots.len(), counts.has_room(key, 2)), (2, false));
        slots.pop();
        assert!(counts.has_room(key, 2) && !counts.has_room(key, 1));
        slots.pop();
        assert!(counts.0.iter().all(|shard| shard.lock().is_empty()));
    }
}
