//! A per-client rate limit, by the generic cell rate algorithm: one timestamp a client.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::config::RateLimit;

/// Clients are kept in two generations of at most this many, about 5 MiB in all. When the young one
/// is full the old one goes, so only a client that has not been seen for that many others is forgotten.
const GENERATION: usize = 50_000;

pub struct RateLimiter {
    pub settings: RateLimit,
    /// When each client's burst will be whole again: the young generation, and the old.
    clients: Mutex<[HashMap<IpAddr, Instant>; 2]>,
}

impl RateLimiter {
    pub fn new(settings: RateLimit) -> Self {
        Self { settings, clients: Mutex::default() }
    }

    /// Counts a request, or says how long the client must wait. An IPv6 client is its /64, since it
    /// may use any address in it.
    pub fn admit(&self, client: IpAddr, now: Instant) -> Result<(), Duration> {
        let client = match client {
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() & !u128::from(u64::MAX)).into(),
            ip => ip,
        };
        let gap = Duration::from_secs_f64(self.settings.per_second.recip());
        let burst = self.settings.burst.unwrap_or(self.settings.per_second.ceil() as u32);
        let [young, old] = &mut *self.clients.lock();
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
            limiter.admit(client.parse().unwrap(), start + Duration::from_millis(millis))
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
        let admit = |client: u32| limiter.admit(Ipv4Addr::from(client).into(), now).is_ok();
        assert!(admit(0));
        assert!((1..200_000).all(|client| admit(client) && (client % 1_000 != 0 || !admit(0))));
        assert!(limiter.clients.lock().iter().all(|generation| generation.len() <= GENERATION));
    }
}
