use tokio::time::Instant;

/// One sample a second, so the rate spans five seconds.
const SAMPLES: usize = 6;

/// The recent rate of a counter. Reading it changes nothing, so any number of scrapers agree.
pub(crate) struct Rate([(Instant, u64); SAMPLES]);

impl Rate {
    pub fn new(now: Instant) -> Self {
        Self([(now, 0); SAMPLES])
    }

    pub fn sample(&mut self, now: Instant, count: u64) {
        self.0.rotate_left(1);
        self.0[SAMPLES - 1] = (now, count);
    }

    pub fn per_second(&self) -> f64 {
        let [(first_time, first_count), .., (last_time, last_count)] = self.0;
        // A backend's first sample can come a moment after its first request.
        let seconds = (last_time - first_time).as_secs_f64().max(0.5);
        (last_count - first_count) as f64 / seconds
    }
}
