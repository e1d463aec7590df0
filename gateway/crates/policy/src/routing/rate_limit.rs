//! A per-client rate limit, by the generic cell rate algorithm: one timestamp a client.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use evenkeel_config::RateLimit;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Clients are spread over this many locks, so that threads seldom want the same.
const SHARDS: usize = 16;
/// A shard keeps its clients in two generations of at most this many, about 5 MiB in all. When the
/// young one is full the old one goes, so a client is forgotten only after over 50,000 others.
const GENERATION: usize = 3_500;

/// When each client's burst will be whole again: the young generation, and the old.
type Generations = [HashMap<IpAddr, Instant>; 2];

pub struct RateLimiter {
    pub settings: RateLimit,
    shards: [CachePadded<Mutex<Generations>>; SHARDS],
    hasher: RandomState,
}

impl RateLimiter {
    pub fn new(settings: RateLimit) -> Self {
        Self { settings, shards: Default::default(), hasher: RandomState::new() }
    }

    /// Counts a request, or says how long the client must wait. An IPv6 client is its /64, since it
    /// may use any address in it.
    pub fn check(&self, client: IpAddr, now: Instant) -> Result<(), Duration> {
        let client = match client {
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() & !u128::from(u64::MAX)).into(),
            ip => ip,
        };
        let gap = Duration::from_secs_f64(self.settings.per_second.recip());
        let burst = self.settings.burst.unwrap_or(self.settings.per_second.ceil() as u32);
        let [young, old] = &mut *self.shards[self.hasher.hash_one(client) as usize % SHARDS].lock();
        if young.len() >= GENERATION && !young.contains_key(&client) {
            std::mem::swap(young, old);
            young.clear();
        }
        let whole_at = young.entry(client).or_insert_with(|| old.remove(&client).unwrap_or(now));
        match (*whole_at - now).checked_sub(gap * (burst - 1)).filter(|wait| !wait.is_zero()) {
            Some(wait) => Err(wait),
            None => {
                *whole_at = now.max(*whole_at) + gap;
                Ok(())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn a_burst_passes_and_then_the_rate() {
        let (limiter, start) =
            (RateLimiter::new(RateLimit { per_second: 2.0, burst: Some(3) }), Instant::now());
        let at = |client: &str, millis| {
            limiter.check(client.parse().unwrap(), start + Duration::from_millis(millis))
        };
        assert!((1..=3).all(|host| at(&format!("2001:db8::{host}"), 0).is_ok()));
        assert_eq!(at("2001:db8::9", 100), Err(Duration::from_millis(400)));
        assert!(
            at("2001:db8:0:1::1", 100).is_ok()
                && at("2001:db8::1", 500).is_ok()
                && at("2001:db8::1", 600).is_err()
        );
    }

    #[test]
    fn a_flood_of_clients_bounds_memory_and_frees_no_active_one() {
        let (limiter, now) =
            (RateLimiter::new(RateLimit { per_second: 1.0, burst: None }), Instant::now());
        let check = |client: u32| limiter.check(Ipv4Addr::from(client).into(), now).is_ok();
        assert!(check(0));
        assert!((1..200_000).all(|client| check(client) && (client % 1_000 != 0 || !check(0))));
        let mut sizes = limiter.shards.iter().flat_map(|s| s.lock().each_ref().map(HashMap::len));
        assert!(sizes.all(|size| size <= GENERATION));
    }
}
