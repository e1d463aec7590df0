use tokio::time::Instant;

/// The last few samples of `N` counters, taken once a second. Reading changes nothing, so any number of
/// scrapers agree.
///
/// Times and counts are kept in 32 bits that wrap, since there is a window for each backend.
pub(crate) struct Window<const SAMPLES: usize, const N: usize> {
    start: Instant,
    /// Oldest first, each with its milliseconds after `start`.
    samples: [(u32, [u32; N]); SAMPLES],
}

impl<const SAMPLES: usize, const N: usize> Window<SAMPLES, N> {
    pub fn new(start: Instant) -> Self {
        Self { start, samples: [(0, [0; N]); SAMPLES] }
    }

    pub fn sample(&mut self, now: Instant, counts: [u64; N]) {
        self.samples.rotate_left(1);
        self.samples[SAMPLES - 1] =
            ((now - self.start).as_millis() as u32, counts.map(|n| n as u32));
    }

    /// Redates the samples as if they had been taken once a second up to `now`. Call it after a time without
    /// samples, before which the counters had stood still for a whole window.
    pub fn skip_to(&mut self, now: Instant) {
        let millis = (now - self.start).as_millis() as u32;
        for ((time, _), age) in self.samples.iter_mut().rev().zip(0..) {
            *time = millis.wrapping_sub(age * 1_000);
        }
    }

    /// What each counter has gained over the whole window.
    pub fn gains(&self) -> [u32; N] {
        self.gains_since(0)
    }

    /// What each has gained between the last two samples.
    pub fn latest_gains(&self) -> [u32; N] {
        self.gains_since(SAMPLES - 2)
    }

    fn gains_since(&self, sample: usize) -> [u32; N] {
        let (first, last) = (self.samples[sample].1, self.samples[SAMPLES - 1].1);
        std::array::from_fn(|index| last[index].wrapping_sub(first[index]))
    }

    /// A backend's first sample can come a moment after its first request, so this is at least 0.5.
    pub fn seconds(&self) -> f64 {
        (f64::from(self.samples[SAMPLES - 1].0.wrapping_sub(self.samples[0].0)) / 1e3).max(0.5)
    }
}
