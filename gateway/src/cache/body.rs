//! The body of a stored response, and the memory that all of them take.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Cache;

/// Bodies that are arriving, and evicted ones that slow clients still read, may take as much again as the store.
const BUDGET_IN_SIZES: u64 = 2;

/// A body that counts against the cache's budget until it is dropped.
pub struct Body {
    bytes: Vec<u8>,
    reserved: u64,
    max_object: u64,
    budget: u64,
    all_bodies: Arc<AtomicU64>,
}

impl Body {
    /// An empty body with room for `length` bytes. `None` if that is too large, or the budget is spent.
    pub fn new(cache: &Cache, length: u64) -> Option<Self> {
        let mut body = Self {
            bytes: Vec::new(),
            reserved: 0,
            max_object: cache.max_object.load(Relaxed),
            budget: cache.size.load(Relaxed) * BUDGET_IN_SIZES,
            all_bodies: cache.body_bytes.clone(),
        };
        let has_room =
            body.reserve(length) && body.bytes.try_reserve_exact(length as usize).is_ok();
        has_room.then_some(body)
    }

    /// Returns whether there was room for `piece`.
    pub fn append(&mut self, piece: &[u8]) -> bool {
        let has_room = self.reserve((self.bytes.len() + piece.len()) as u64);
        if has_room {
            self.bytes.extend_from_slice(piece);
        }
        has_room
    }

    pub fn finish(mut self) -> Arc<Self> {
        self.bytes.shrink_to_fit();
        Arc::new(self)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn reserve(&mut self, length: u64) -> bool {
        if length > self.max_object {
            return false;
        }
        let more = length.saturating_sub(self.reserved);
        self.reserved += more;
        more == 0 || self.all_bodies.fetch_add(more, Relaxed) + more <= self.budget
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.all_bodies.fetch_sub(self.reserved, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_share_a_budget_until_they_are_dropped() {
        let cache = Cache { size: 10.into(), max_object: 8.into(), ..Cache::default() };
        assert!(Body::new(&cache, 9).is_none());
        let held = [Body::new(&cache, 8).unwrap(), Body::new(&cache, 8).unwrap()];
        let mut growing = Body::new(&cache, 0).unwrap();
        assert!(growing.append(b"1234"));
        assert!(!growing.append(b"5"));
        drop((held, growing));
        assert_eq!(cache.body_bytes.load(Relaxed), 0);
    }
}
