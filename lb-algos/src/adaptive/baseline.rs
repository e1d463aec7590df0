//! What the selector knows of a pool as a whole.

use std::time::Duration;

use super::number::Number;

pub(super) const CLASSES: usize = 64;
/// A pool is judged by about its last 256 answers.
pub(super) const POOL_MEMORY: f64 = 256.0;
/// Added to each latency, so that differences far below a millisecond count for little.
const LATENCY_FLOOR: f64 = 0.001;
/// One answer counts as at most e^2 times slower or quicker than is usual.
pub(super) const MAX_DEVIATION: f64 = 2.0;
/// The lowest usual latency rises by a factor of e in this many seconds, so that a pool that has
/// become slower for good is not taken to have queues for ever.
const LOWEST_SECONDS: f64 = 1000.0;
/// The usual latency means little until the pool has had about this many answers.
const ENOUGH_ANSWERS: f64 = 64.0;

/// A pool's usual latencies and failure rate, against which each backend is judged. Keep it for as
/// long as the pool exists.
pub struct Baseline {
    /// For each class of request, the mean logarithm of its latency, and the number of samples.
    pub(super) classes: [(Number, Number); CLASSES],
    pub(super) variance: Number,
    pub(super) failing: Number,
    /// The mean logarithm of all latencies.
    pub(super) usual: Number,
    /// The lowest that `usual` has lately been.
    pub(super) lowest: Number,
    /// The mean difference between a backend's successive deviations, and the number of samples.
    pub(super) jitter: Number,
    pub(super) jitter_count: Number,
}

impl Default for Baseline {
    fn default() -> Self {
        let classes = std::array::from_fn(|_| Default::default());
        Self {
            classes,
            variance: Number::default(),
            failing: Number::default(),
            usual: Number::default(),
            lowest: Number::new(f64::INFINITY),
            jitter: Number::default(),
            jitter_count: Number::default(),
        }
    }
}

impl Baseline {
    pub(super) fn deviation(&self, class: u8, latency: Duration) -> f64 {
        let (sample, (mean, count)) =
            ((latency.as_secs_f64() + LATENCY_FLOOR).ln(), &self.classes[usize::from(class)]);
        let memory = (count.get() + 1.0).min(POOL_MEMORY);
        count.set(memory);
        self.usual.approach(sample, memory.max(16.0));
        let deviation = sample - mean.approach(sample, memory);
        self.variance.approach(deviation * deviation, POOL_MEMORY);
        deviation.clamp(-MAX_DEVIATION, MAX_DEVIATION)
    }

    pub(super) fn track_lowest(&self, seconds: f64) {
        if self.jitter_count.get() >= ENOUGH_ANSWERS {
            self.lowest.set((self.lowest.get() + seconds / LOWEST_SECONDS).min(self.usual.get()));
        }
    }

    /// Whether the usual latency is over e times its lowest, so that requests mostly wait in queues.
    pub(super) fn has_queues(&self) -> bool {
        self.usual.get() - self.lowest.get() > 1.0
    }

    pub(super) fn note_jitter(&self, jitter: f64) {
        let memory = (self.jitter_count.get() + 1.0).min(POOL_MEMORY);
        self.jitter_count.set(memory);
        self.jitter.approach(jitter, memory);
    }
}
