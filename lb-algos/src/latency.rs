use std::time::Duration;

use parking_lot::Mutex;
use rand::RngExt;

use crate::shares::Shares;
use crate::{Pick, Selector};

/// The least part of its share that a backend keeps, however slow it is.
const MIN_KEPT: f64 = 0.1;
/// The time constant with which a peak is forgotten, as in Finagle and linkerd.
const DECAY: Duration = Duration::from_secs(10);
/// The weight of each request in the running share of successes.
const OUTCOME_WEIGHT: f64 = 0.1;
/// The floor of that share, which keeps an estimate finite.
const MIN_SUCCESS: f64 = 0.001;

/// Latency-aware choice between two backends drawn by weight. A pick is O(1).
///
/// A backend's cost is its [latency](crate::Fleet::latency), times one more than its requests in
/// flight for each unit of weight, as in Finagle's peak EWMA. In Finagle the cheaper of the two
/// always wins, which in a small or lightly loaded pool piles everything on one machine. Here the
/// first drawn keeps the request with the chance `other's cost / its own`, and at least one time in
/// ten. So equal costs leave the weights in force, and no backend starves.
pub struct Latency {
    shares: Shares,
    weights: Box<[u32]>,
}

impl Latency {
    /// Builds the selector in O(n).
    pub fn new(weights: &[u32]) -> Self {
        Self { shares: Shares::new(weights), weights: weights.into() }
    }
}

impl Selector for Latency {
    fn weighted(&self) -> &[u32] {
        self.shares.weighted()
    }

    fn propose(&self, pick: &mut Pick<'_>) -> Option<usize> {
        let (first, second) = self.shares.draw_two(pick.rng)?;
        let lighter = f64::from(self.weights[first].min(self.weights[second]));
        let queue = |index| {
            1.0 + f64::from(pick.fleet.in_flight(index)) * lighter / f64::from(self.weights[index])
        };
        // A backend that has not been measured is taken to be as quick as its rival.
        let slowness = match (pick.fleet.latency(first), pick.fleet.latency(second)) {
            (Some(own), Some(other)) if !other.is_zero() => own.div_duration_f64(other),
            _ => 1.0,
        };
        let kept = (queue(second) / queue(first) / slowness).max(MIN_KEPT);
        Some(if pick.rng.random::<f64>() < kept { first } else { second })
    }
}

/// One backend's latency, for [`Latency`]. The estimate jumps up to a slow response, and eases down
/// to quick ones.
#[derive(Debug, Default)]
pub struct PeakEwma(Mutex<Option<Estimate>>);

#[derive(Clone, Copy, Debug)]
struct Estimate {
    seconds: f64,
    at: Duration,
    success: f64,
}

impl PeakEwma {
    /// Takes one request's `latency`. `now` is the time since any fixed moment.
    pub fn observe(&self, now: Duration, latency: Duration, succeeded: bool) {
        let sample = latency.as_secs_f64();
        let mut estimate = self.0.lock();
        let last = estimate.get_or_insert(Estimate { seconds: sample, at: now, success: 1.0 });
        // A quick failure must not make a backend look quick.
        if succeeded || sample > last.seconds {
            let kept = (-now.saturating_sub(last.at).div_duration_f64(DECAY)).exp();
            last.seconds = sample.max(last.seconds * kept + sample * (1.0 - kept));
            last.at = now.max(last.at);
        }
        last.success += OUTCOME_WEIGHT * (f64::from(succeeded) - last.success);
    }

    /// The time that a success takes: the latency over the share of requests that succeed.
    pub fn estimate(&self) -> Option<Duration> {
        let Estimate { seconds, success, .. } = (*self.0.lock())?;
        Some(
            Duration::try_from_secs_f64(seconds / success.max(MIN_SUCCESS))
                .unwrap_or(Duration::MAX),
        )
    }
}
