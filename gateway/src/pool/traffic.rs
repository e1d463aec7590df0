use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The upper bounds of the duration histogram, in seconds.
pub const DURATION_BOUNDS: [f64; 15] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0];

/// A pool's request counters: plain atomics, so that a request looks nothing up.
pub struct Traffic {
    by_status: Box<[AtomicU64]>,
    /// One more than the bounds, and not cumulative.
    by_duration: [AtomicU64; DURATION_BOUNDS.len() + 1],
    micros: AtomicU64,
    pub retries: AtomicU64,
    pub malformed_reports: AtomicU64,
    pub failed_polls: AtomicU64,
    pub new_connections: AtomicU64,
    pub reused_connections: AtomicU64,
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            by_status: (0..1000).map(|_| AtomicU64::new(0)).collect(),
            by_duration: Default::default(),
            micros: AtomicU64::new(0),
            retries: AtomicU64::new(0),
            malformed_reports: AtomicU64::new(0),
            failed_polls: AtomicU64::new(0),
            new_connections: AtomicU64::new(0),
            reused_connections: AtomicU64::new(0),
        }
    }
}

impl Traffic {
    pub fn record(&self, status: u16, duration: Duration) {
        if let Some(count) = self.by_status.get(usize::from(status)) {
            count.fetch_add(1, Relaxed);
        }
        let seconds = duration.as_secs_f64();
        let bucket = DURATION_BOUNDS.iter().take_while(|&&bound| bound < seconds).count();
        self.by_duration[bucket].fetch_add(1, Relaxed);
        self.micros.fetch_add(duration.as_micros() as u64, Relaxed);
    }

    /// The statuses that have been sent, with their counts.
    pub fn statuses(&self) -> impl Iterator<Item = (usize, u64)> {
        self.by_status.iter().map(|count| count.load(Relaxed)).enumerate().filter(|&(_, n)| n > 0)
    }

    /// The requests within each bound, then all of them.
    pub fn cumulative_durations(&self) -> impl Iterator<Item = u64> {
        self.by_duration.iter().scan(0, |sum, count| {
            *sum += count.load(Relaxed);
            Some(*sum)
        })
    }

    pub fn total_seconds(&self) -> f64 {
        self.micros.load(Relaxed) as f64 / 1e6
    }
}
