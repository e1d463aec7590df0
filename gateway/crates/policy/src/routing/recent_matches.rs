//! The routes that a thread has lately found, in a table with many regexes.
//!
//! The filter leaves about one regex to try. But each has tables of its own, and among a thousand those are seldom in
//! the processor's cache. So a path that comes again is answered from here, which takes one line of that cache or two.

use std::hash::BuildHasher;

use evenkeel_pool::PerThread;
use foldhash::fast::RandomState;
use parking_lot::Mutex;

/// This many take 1 MiB on each thread.
const SLOTS: usize = 8_192;
/// A longer host and path are not remembered. A slot then has 128 bytes.
const MAX_KEY_BYTES: usize = 122;

/// Each thread's latest matches. They belong to one router, so a reload forgets them.
#[derive(Default)]
pub struct RecentMatches {
    by_thread: PerThread<Mutex<Vec<Slot>>>,
    hasher: RandomState,
}

/// The latest match of the hosts and paths that share a hash. An unused slot has an empty path, as no request has.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Slot {
    route: u32,
    authority_length: u8,
    path_length: u8,
    key: [u8; MAX_KEY_BYTES],
}

impl Slot {
    const UNUSED: Self =
        Self { route: 0, authority_length: 0, path_length: 0, key: [0; MAX_KEY_BYTES] };

    fn key(&self) -> (&[u8], &[u8]) {
        let (authority, rest) = self.key.split_at(self.authority_length.into());
        (authority, &rest[..self.path_length.into()])
    }
}

impl RecentMatches {
    /// The index of the route that was [remembered](Self::remember) for this host and path, if it still is.
    pub fn get(&self, authority: &str, path: &str) -> Option<usize> {
        let slots = self.by_thread.local().lock();
        let slot = slots.get(self.place(authority, path)?)?;
        (slot.key() == (authority.as_bytes(), path.as_bytes())).then_some(slot.route as usize)
    }

    /// Every request with this host and path must take the route with this index.
    pub fn remember(&self, authority: &str, path: &str, route: usize) {
        let Some(place) = self.place(authority, path) else { return };
        let mut slots = self.by_thread.local().lock();
        slots.resize(SLOTS, Slot::UNUSED);
        let slot = &mut slots[place];
        slot.route = route as u32;
        slot.authority_length = authority.len() as u8;
        slot.path_length = path.len() as u8;
        slot.key[..authority.len()].copy_from_slice(authority.as_bytes());
        slot.key[authority.len()..][..path.len()].copy_from_slice(path.as_bytes());
    }

    fn place(&self, authority: &str, path: &str) -> Option<usize> {
        let fits = !path.is_empty() && authority.len() + path.len() <= MAX_KEY_BYTES;
        fits.then(|| self.hasher.hash_one((authority, path)) as usize % SLOTS)
    }
}
