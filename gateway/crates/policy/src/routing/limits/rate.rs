//! The counts of a rate limit, by the generic cell rate algorithm: one timestamp a key.
//!
//! The timestamp says when the key's burst will be whole again. From then on the key needs no entry. Until then,
//! an entry in the main table is never evicted, so no flood of new keys can reset it. Keys that find that table full
//! are not refused either. They go to an overflow table, which forgets those that have been silent longest.

use std::time::Duration;

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::SHARDS;
use super::key::KeyDigest;

/// The most keys in a shard's main table, which just fit 8,192 buckets. All the shards hold over 100,000.
const MAIN_KEYS: usize = 7_000;
/// The most keys in a generation of a shard's overflow table. All the shards hold over 50,000 in one.
const GENERATION_KEYS: usize = 3_500;
/// The fewest new keys between two sweeps of a shard.
const MIN_SWEEP_INTERVAL: usize = 64;

/// Nanoseconds since the counts were made.
type Nanos = u64;
/// When each key's burst will be whole again.
type Table = HashMap<KeyDigest, Nanos>;

pub struct RateCounts {
    /// How long a key takes to regain one request.
    interval: Nanos,
    epoch: Instant,
    shards: [CachePadded<Mutex<Shard>>; SHARDS],
}

#[derive(Default)]
struct Shard {
    main: Table,
    overflow: Option<Box<Overflow>>,
    new_keys_until_sweep: usize,
    /// The latest time that a request has brought. Threads read their clocks before they get the lock, and a time
    /// that went back would refuse the last request of a burst.
    now: Nanos,
}

/// When the young generation is full, it replaces the old one. A request moves its key to the young one.
#[derive(Default)]
struct Overflow {
    young: Table,
    old: Table,
}

impl RateCounts {
    pub fn new(per_second: f64) -> Self {
        let interval = (1e9 / per_second) as Nanos;
        Self { interval, epoch: Instant::now(), shards: Default::default() }
    }

    /// Says how long a request would have to wait, and counts nothing.
    pub fn check(&self, key: KeyDigest, burst: u32, now: Instant) -> Result<(), Duration> {
        let mut shard = self.shard(key, now);
        let now = shard.now;
        shard.find(key).map_or(Ok(()), |whole_at| self.verdict(*whole_at, burst, now))
    }

    /// Counts a request, or says how long it must wait.
    pub fn spend(&self, key: KeyDigest, burst: u32, now: Instant) -> Result<(), Duration> {
        let mut shard = self.shard(key, now);
        let now = shard.now;
        match shard.find(key) {
            Some(whole_at) => {
                self.verdict(*whole_at, burst, now)?;
                *whole_at = now.max(*whole_at) + self.interval;
            }
            None => shard.insert(key, now + self.interval),
        }
        Ok(())
    }

    /// Takes back a request that was counted.
    pub fn refund(&self, key: KeyDigest) {
        if let Some(whole_at) = self.shards[key.shard()].lock().find(key) {
            *whole_at = whole_at.saturating_sub(self.interval);
        }
    }

    /// How long a key takes to regain one request.
    pub fn interval(&self) -> Duration {
        Duration::from_nanos(self.interval)
    }

    /// How long the key needs to regain its whole burst.
    pub fn debt(&self, key: KeyDigest, now: Instant) -> Duration {
        let mut shard = self.shard(key, now);
        let now = shard.now;
        Duration::from_nanos(shard.find(key).map_or(0, |whole_at| whole_at.saturating_sub(now)))
    }

    /// Records that the key's [debt](Self::debt) was at least `debt` at the time `at`.
    pub fn raise_debt(&self, key: KeyDigest, debt: Duration, at: Instant) {
        let learnt = (at - self.epoch + debt).as_nanos() as Nanos;
        let mut shard = self.shard(key, at);
        match shard.find(key) {
            Some(whole_at) => *whole_at = learnt.max(*whole_at),
            None => shard.insert(key, learnt),
        }
    }

    fn shard(&self, key: KeyDigest, now: Instant) -> MutexGuard<'_, Shard> {
        let mut shard = self.shards[key.shard()].lock();
        shard.now = shard.now.max((now - self.epoch).as_nanos() as Nanos);
        shard
    }

    fn verdict(&self, whole_at: Nanos, burst: u32, now: Nanos) -> Result<(), Duration> {
        match whole_at.saturating_sub(now + self.interval * Nanos::from(burst - 1)) {
            0 => Ok(()),
            wait => Err(Duration::from_nanos(wait)),
        }
    }
}

impl Shard {
    fn find(&mut self, key: KeyDigest) -> Option<&mut Nanos> {
        self.main.get_mut(&key).or_else(|| self.overflow.as_mut()?.find(key))
    }

    fn insert(&mut self, key: KeyDigest, whole_at: Nanos) {
        if self.new_keys_until_sweep == 0 {
            self.sweep();
        }
        self.new_keys_until_sweep -= 1;
        if self.main.len() < MAIN_KEYS {
            self.main.insert(key, whole_at);
        } else {
            self.overflow.get_or_insert_default().insert(key, whole_at);
        }
    }

    /// Forgets the keys whose bursts are whole, and gives their room to those of the overflow table. Sweeps are so
    /// far apart that each new key pays for a few entries.
    fn sweep(&mut self) {
        let now = self.now;
        // A new table frees the memory of a flood that has passed.
        self.main = self.main.drain().filter(|&(_, whole_at)| whole_at > now).collect();
        if let Some(overflow) = &mut self.overflow {
            for generation in [&mut overflow.old, &mut overflow.young] {
                generation.retain(|_, whole_at| *whole_at > now);
                let room = MAIN_KEYS - self.main.len();
                self.main.extend(generation.extract_if(|_, _| true).take(room));
            }
        }
        self.overflow.take_if(|overflow| overflow.young.is_empty() && overflow.old.is_empty());
        self.new_keys_until_sweep = MIN_SWEEP_INTERVAL.max(self.main.len() / 4);
    }
}

impl Overflow {
    fn find(&mut self, key: KeyDigest) -> Option<&mut Nanos> {
        if let Some(whole_at) = self.old.remove(&key) {
            self.insert(key, whole_at);
        }
        self.young.get_mut(&key)
    }

    fn insert(&mut self, key: KeyDigest, whole_at: Nanos) {
        if self.young.len() >= GENERATION_KEYS {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(key, whole_at);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All these keys are in one shard, so that a small flood fills it.
    fn key(number: u64) -> KeyDigest {
        KeyDigest::numbered(number * SHARDS as u64)
    }

    fn entries(counts: &RateCounts) -> usize {
        let shard = counts.shards[0].lock();
        let overflow = shard.overflow.as_ref().map_or(0, |own| own.young.len() + own.old.len());
        shard.main.len() + overflow
    }

    #[test]
    fn a_burst_passes_and_then_the_rate() {
        let counts = RateCounts::new(2.0);
        let at = |number, millis| {
            counts.spend(key(number), 3, counts.epoch + Duration::from_millis(millis))
        };
        assert!((0..3).all(|_| at(1, 0).is_ok()));
        assert_eq!(at(1, 100), Err(Duration::from_millis(400)));
        assert!(at(2, 100).is_ok() && at(1, 500).is_ok() && at(1, 600).is_err());
        counts.refund(key(1));
        assert!(at(1, 600).is_ok() && at(1, 600).is_err());
    }

    #[test]
    fn a_burst_is_whole_when_its_requests_come_out_of_order() {
        let counts = RateCounts::new(1.0);
        let at = |millis| counts.spend(key(1), 2, counts.epoch + Duration::from_millis(millis));
        assert!(at(10).is_ok() && at(9).is_ok() && at(11).is_err());
    }

    #[test]
    fn a_flood_of_keys_takes_bounded_memory_and_neither_resets_nor_starves_another() {
        let counts = RateCounts::new(0.001);
        let passes = |number| counts.spend(key(number), 1, counts.epoch).is_ok();
        let (silent, latecomer) = (0, 20_000);
        for number in silent..40_000 {
            assert!(passes(number));
            assert!(number < latecomer || number % 3_000 != 0 || !passes(latecomer));
            assert!(entries(&counts) <= MAIN_KEYS + 2 * GENERATION_KEYS);
        }
        assert!(!passes(silent) && !passes(latecomer));
    }

    #[test]
    fn keys_that_have_recovered_make_room() {
        let counts = RateCounts::new(1.0);
        let passes = |number, seconds| {
            counts.spend(key(number), 1, counts.epoch + Duration::from_secs(seconds)).is_ok()
        };
        assert!((0..20_000).all(|number| passes(number, 0)));
        assert!((20_000..22_000).all(|number| passes(number, 2)));
        assert_eq!(entries(&counts), 2_000);
        assert!((22_000..50_000).all(|number| passes(number, 2)));
        assert!((20_000..22_000).all(|number| !passes(number, 2)));
    }
}
