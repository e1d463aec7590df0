use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::per_thread::PerThread;

/// The upper bounds of the duration histogram, in seconds.
pub const DURATION_BOUNDS: [f64; 15] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0];
const BUCKETS: usize = DURATION_BOUNDS.len() + 1;

/// A pool's request counters: plain atomics, so that a request looks nothing up.
#[derive(Default)]
pub struct Traffic {
    by_thread: PerThread<Counts>,
    pub retries: AtomicU64,
    pub malformed_reports: AtomicU64,
    pub failed_polls: AtomicU64,
}

/// What every request adds to.
#[derive(Default)]
struct Counts {
    /// By the first digit, then by the other two.
    by_status: [OnceLock<Box<[AtomicU64]>>; 10],
    /// Not cumulative.
    by_duration: [AtomicU64; BUCKETS],
    micros: AtomicU64,
    /// New ones, then reused ones.
    connections: [AtomicU64; 2],
}

impl Traffic {
    pub fn record(&self, status: u16, duration: Duration) {
        let (counts, status) = (self.by_thread.local(), usize::from(status));
        if let Some(class) = counts.by_status.get(status / 100) {
            let class = class.get_or_init(|| (0..100).map(|_| AtomicU64::new(0)).collect());
            class[status % 100].fetch_add(1, Relaxed);
        }
        let seconds = duration.as_secs_f64();
        let bucket = DURATION_BOUNDS.iter().take_while(|&&bound| bound < seconds).count();
        counts.by_duration[bucket].fetch_add(1, Relaxed);
        counts.micros.fetch_add(duration.as_micros() as u64, Relaxed);
    }

    pub fn record_connection(&self, is_reused: bool) {
        self.by_thread.local().connections[usize::from(is_reused)].fetch_add(1, Relaxed);
    }

    /// The statuses that have been sent, in order, with their counts.
    pub fn statuses(&self) -> BTreeMap<usize, u64> {
        let mut statuses = BTreeMap::new();
        for (digit, class) in self.by_thread.iter().flat_map(|c| c.by_status.iter().enumerate()) {
            let counts = class.get().into_iter().flatten().map(|count| count.load(Relaxed));
            for (rest, count) in counts.enumerate().filter(|&(_, count)| count > 0) {
                *statuses.entry(digit * 100 + rest).or_default() += count;
            }
        }
        statuses
    }

    /// The requests within each bound, then all of them.
    pub fn cumulative_durations(&self) -> impl Iterator<Item = u64> {
        (0..BUCKETS).scan(0, |sum, bucket| {
            *sum += self.sum(|counts| &counts.by_duration[bucket]);
            Some(*sum)
        })
    }

    pub fn total_seconds(&self) -> f64 {
        self.sum(|counts| &counts.micros) as f64 / 1e6
    }

    /// The attempts on reused connections, or those on new ones.
    pub fn connections(&self, are_reused: bool) -> u64 {
        self.sum(|counts| &counts.connections[usize::from(are_reused)])
    }

    fn sum(&self, counter: impl Fn(&Counts) -> &AtomicU64) -> u64 {
        self.by_thread.iter().map(|counts| counter(counts).load(Relaxed)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threads_counts_add_up() {
        let traffic = Traffic::default();
        let record = |status| traffic.record(status, Duration::from_millis(2));
        record(200);
        std::thread::scope(|scope| {
            scope.spawn(|| [200, 999].map(record));
        });
        assert_eq!(traffic.statuses(), [(200, 2), (999, 1)].into());
        assert!(traffic.cumulative_durations().take(4).eq([0, 0, 3, 3]));
        assert_eq!(traffic.total_seconds(), 0.006);
    }
}
