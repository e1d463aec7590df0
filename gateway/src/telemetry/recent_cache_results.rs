//! How well the cache has done in the last minute.

use std::time::Duration;

use evenkeel_policy::{CacheResult, RequestCounters};

use super::sample_window::SampleWindow;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);
const MAX_SAMPLES: usize = 12;

/// A minute's samples of the totals, oldest first.
#[derive(Default)]
pub struct RecentCacheResults(SampleWindow<Totals, MAX_SAMPLES>);

#[derive(Clone, Copy, Default)]
struct Totals {
    /// The requests that a stored response answered, fresh or stale.
    answered: u64,
    missed: u64,
}

impl Totals {
    fn of(RequestCounters { cache, .. }: &RequestCounters) -> Self {
        Self {
            answered: cache.total(CacheResult::Hit) + cache.total(CacheResult::Stale),
            missed: cache.total(CacheResult::Miss),
        }
    }
}

impl RecentCacheResults {
    /// Samples the totals. This task never ends.
    pub async fn follow(&self, counters: &RequestCounters) {
        loop {
            tokio::time::sleep(SAMPLE_INTERVAL).await;
            self.sample(Totals::of(counters));
        }
    }

    /// The share of requests that a stored response answered, not counting bypasses. `None` without any request.
    pub fn hit_share(&self, counters: &RequestCounters) -> Option<f64> {
        self.share_until(Totals::of(counters))
    }

    fn sample(&self, totals: Totals) {
        self.0.push(totals);
    }

    fn share_until(&self, now: Totals) -> Option<f64> {
        let start = self.0.start().unwrap_or_default();
        let answered = now.answered.saturating_sub(start.answered);
        let all = answered + now.missed.saturating_sub(start.missed);
        (all > 0).then(|| answered as f64 / all as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_minute_counts() {
        let (recent, early) = (RecentCacheResults::default(), Totals { answered: 1, missed: 3 });
        assert_eq!(recent.share_until(early), Some(0.25));
        (0..MAX_SAMPLES).for_each(|_| recent.sample(early));
        assert_eq!(recent.share_until(early), None);
        assert_eq!(recent.share_until(Totals { answered: 4, missed: 4 }), Some(0.75));
    }
}
