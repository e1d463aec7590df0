//! Durations, counted finely enough to give their quantiles.

use std::time::Duration;

/// Each doubling of a duration has 16 buckets, so a bucket's middle is within 3.2% of all that is in it.
const SUB_BUCKET_BITS: u32 = 4;
const SUB_BUCKETS: usize = 1 << SUB_BUCKET_BITS;

/// A histogram with buckets of about equal relative width. It stores only the buckets from its shortest
/// duration to its longest, since each thread has several for each route.
#[derive(Clone, Default)]
pub struct Latencies {
    /// The bucket that `counts` begins with.
    first: usize,
    counts: Vec<u32>,
}

impl Latencies {
    #[inline]
    pub fn record(&mut self, duration: Duration) {
        self.add(bucket_of(duration), 1);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (bucket, count) in other.buckets() {
            self.add(bucket, count);
        }
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().copied().map(u64::from).sum()
    }

    /// The duration that this share of all are within; `None` if nothing is counted.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let rank = (share * self.count() as f64).max(1.0);
        let mut within = 0.0;
        let (bucket, _) = self.buckets().find(|&(_, count)| {
            within += f64::from(count);
            within >= rank
        })?;
        Some((lower_bound(bucket) + lower_bound(bucket + 1)) / 2)
    }

    /// How many durations are in later buckets than `limit` is.
    pub fn count_above(&self, limit: Duration) -> u64 {
        let limit = bucket_of(limit);
        let above = self.buckets().filter(|&(bucket, _)| bucket > limit);
        above.map(|(_, count)| u64::from(count)).sum()
    }

    fn buckets(&self) -> impl Iterator<Item = (usize, u32)> {
        (self.first..).zip(self.counts.iter().copied())
    }

    #[inline]
    fn add(&mut self, bucket: usize, count: u32) {
        if bucket.wrapping_sub(self.first) >= self.counts.len() {
            self.extend_to(bucket);
        }
        let own = &mut self.counts[bucket - self.first];
        *own = own.saturating_add(count);
    }

    #[cold]
    fn extend_to(&mut self, bucket: usize) {
        if self.counts.is_empty() {
            self.first = bucket;
        }
        if bucket < self.first {
            self.counts.splice(..0, std::iter::repeat_n(0, self.first - bucket));
            self.first = bucket;
        } else {
            self.counts.resize(bucket - self.first + 1, 0);
        }
    }
}

#[inline]
fn bucket_of(duration: Duration) -> usize {
    let micros = u32::try_from(duration.as_micros()).unwrap_or(u32::MAX);
    let shift = (micros | 1).ilog2().saturating_sub(SUB_BUCKET_BITS);
    shift as usize * SUB_BUCKETS + (micros >> shift) as usize
}

fn lower_bound(bucket: usize) -> Duration {
    let shift = (bucket / SUB_BUCKETS).saturating_sub(1);
    Duration::from_micros(((bucket - shift * SUB_BUCKETS) as u64) << shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(micros: impl IntoIterator<Item = u64>) -> Latencies {
        let mut latencies = Latencies::default();
        micros.into_iter().for_each(|micros| latencies.record(Duration::from_micros(micros)));
        latencies
    }

    #[test]
    fn a_quantile_is_close_from_microseconds_to_an_hour() {
        for micros in
            [20, 31, 32, 33, 499, 121_000, 1_002_000, 1_048_576, 61_000_000, 3_600_000_000]
        {
            let found = of([micros]).quantile(0.99).unwrap().as_secs_f64() * 1e6;
            assert!((found / micros as f64 - 1.0).abs() < 0.032, "{found} for {micros}");
        }
        assert_eq!(of([]).quantile(0.5), None);
        assert_eq!(of([0, u64::MAX]).count(), 2);
    }

    #[test]
    fn merged_histograms_give_the_quantiles_of_all_their_durations() {
        let mut all = of((501..=1_000).map(|millis| millis * 1_000));
        all.merge(&of((1..=500).rev().map(|millis| millis * 1_000)));
        let millis = |share| all.quantile(share).unwrap().as_millis();
        assert!(millis(0.1).abs_diff(100) <= 3 && millis(0.99).abs_diff(990) <= 30);
        assert!((230..=250).contains(&all.count_above(Duration::from_millis(750))));
    }
}
