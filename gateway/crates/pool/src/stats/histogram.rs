use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The upper bounds of the buckets, in seconds.
pub const DURATION_BOUNDS: [f64; 15] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0];
const BUCKETS: usize = DURATION_BOUNDS.len() + 1;

#[derive(Default)]
pub(crate) struct Histogram {
    /// Not cumulative.
    counts: [AtomicU64; BUCKETS],
    micros: AtomicU64,
}

/// The sum of some histograms at one moment.
#[derive(Default)]
pub struct Durations {
    /// How many are within each bound, and then how many in all.
    pub cumulative: [u64; BUCKETS],
    pub total_seconds: f64,
}

impl Histogram {
    pub fn record(&self, duration: Duration) {
        let seconds = duration.as_secs_f64();
        let bucket = DURATION_BOUNDS.iter().take_while(|&&bound| bound < seconds).count();
        self.counts[bucket].fetch_add(1, Relaxed);
        self.micros.fetch_add(duration.as_micros() as u64, Relaxed);
    }
}

impl Durations {
    pub(crate) fn of<'a>(histograms: impl IntoIterator<Item = &'a Histogram>) -> Self {
        let mut sum = Self::default();
        for histogram in histograms {
            let mut within = 0;
            for (total, count) in sum.cumulative.iter_mut().zip(&histogram.counts) {
                within += count.load(Relaxed);
                *total += within;
            }
            sum.total_seconds += histogram.micros.load(Relaxed) as f64 / 1e6;
        }
        sum
    }

    pub fn count(&self) -> u64 {
        self.cumulative[BUCKETS - 1]
    }
}
