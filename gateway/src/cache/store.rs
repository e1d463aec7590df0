//! Stored responses by key, in the order of their last use.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use lru::LruCache;

use super::Usage;
use super::stored::Stored;
use super::variance::Vary;

/// About what a slot takes besides its key, its fields and its body: the nodes of both indexes, and its structs.
const SLOT_OVERHEAD_BYTES: usize = 512;

pub type Key = Arc<[u8]>;

/// What a key leads to.
#[derive(Clone)]
pub enum Slot {
    Response(Arc<Stored>),
    /// The URL's responses have this `Vary`, and each is under a longer key.
    Variants(Vary),
}

pub struct Store {
    slots: LruCache<Key, Slot>,
    /// The same keys in order, so that those of a URL or a prefix are found without a scan.
    sorted: BTreeSet<Key>,
    usage: Usage,
}

impl Default for Store {
    fn default() -> Self {
        let usage = Usage { bytes: 0, responses: 0 };
        Self { slots: LruCache::unbounded(), sorted: BTreeSet::new(), usage }
    }
}

impl Store {
    /// Finds a slot, which counts as a use of it.
    pub fn get(&mut self, key: &[u8]) -> Option<&Slot> {
        self.slots.get(key)
    }

    /// Whether `key` still leads to the response that was `seen` there, or still to nothing.
    pub fn still_has(&self, key: &[u8], seen: Option<&Arc<Stored>>) -> bool {
        match (self.slots.peek(key), seen) {
            (Some(Slot::Response(own)), Some(seen)) => Arc::ptr_eq(own, seen),
            (slot, seen) => slot.is_none() && seen.is_none(),
        }
    }

    /// Replaces what is under `key`, and evicts until at most `size` bytes are held.
    pub fn insert(&mut self, key: &[u8], slot: Slot, size: u64) {
        self.remove(key);
        let added = usage_of(key, &slot);
        if added.bytes > size {
            return;
        }
        self.usage.bytes += added.bytes;
        self.usage.responses += added.responses;
        let key = Key::from(key);
        self.sorted.insert(key.clone());
        self.slots.put(key, slot);
        while self.evict_one_over(size) {}
    }

    /// Returns the number of responses that this removed.
    pub fn remove(&mut self, key: &[u8]) -> u64 {
        let Some(slot) = self.slots.pop(key) else { return 0 };
        self.sorted.remove(key);
        let removed = usage_of(key, &slot);
        self.usage.bytes -= removed.bytes;
        self.usage.responses -= removed.responses;
        removed.responses
    }

    /// Evicts the least recently used slot if more than `size` bytes are held. Returns whether it did.
    pub fn evict_one_over(&mut self, size: u64) -> bool {
        let oldest = self.slots.peek_lru().filter(|_| self.usage.bytes > size);
        let Some(key) = oldest.map(|(key, _)| key.clone()) else { return false };
        self.remove(&key);
        true
    }

    /// The keys from `start` on, in order.
    pub fn keys_from(&self, start: Bound<&[u8]>) -> impl Iterator<Item = &Key> {
        self.sorted.range::<[u8], _>((start, Bound::Unbounded))
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }
}

fn usage_of(key: &[u8], slot: &Slot) -> Usage {
    let (content, responses) = match slot {
        Slot::Response(stored) => (stored.size(), 1),
        Slot::Variants(vary) => (vary.size(), 0),
    };
    Usage { bytes: (SLOT_OVERHEAD_BYTES + key.len() + content) as u64, responses }
}
