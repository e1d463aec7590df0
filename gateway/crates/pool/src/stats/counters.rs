//! How a backend's attempts have gone: in all, and lately.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::stats::interruption::Interruption;
use crate::stats::window::Window;

#[derive(Default)]
pub struct Counters {
    pub in_flight: AtomicU32,
    pub requests: AtomicU64,
    pub failures: AtomicU64,
    pub responses: AtomicU64,
    /// Summed time from the pick to the response's head.
    pub response_micros: AtomicU64,
    pub responses_5xx: AtomicU64,
    /// Responses that were errors by their gRPC status alone.
    pub grpc_failures: AtomicU64,
    /// Attempts that failed, or whose answer was a 5xx or a gRPC failure.
    pub(crate) errors: AtomicU64,
    /// Attempts that ended with no response.
    pub(crate) unanswered: AtomicU64,
    /// Those of them that were not the backend's failure, as when the client gave up.
    pub(crate) abandoned: AtomicU64,
    /// The abandoned attempts that ended by an [`Interruption`], and not because their clients left.
    pub(crate) interrupted: AtomicU64,
    pub(crate) last_interruption: Mutex<Option<Interruption>>,
    /// The status of the latest error; 0 if it had none.
    pub(crate) last_error_status: AtomicU16,
    /// Under a keyed algorithm, a bit for the key of each attempt since the last response was seen.
    pub(crate) unanswered_keys: AtomicU64,
    /// Likewise, for each recent error.
    pub(crate) error_keys: AtomicU64,
}

impl Counters {
    /// The attempts that still await a response's head.
    pub(crate) fn awaiting(&self) -> u64 {
        let ended = self.responses.load(Relaxed) + self.unanswered.load(Relaxed);
        self.requests.load(Relaxed).saturating_sub(ended)
    }
}

/// Six samples, so five seconds.
pub(crate) struct RecentCounts(Window<6, 7>);

/// What the counters gained in some time.
#[derive(Clone, Copy)]
pub(crate) struct Gains {
    pub attempts: f64,
    pub responses: f64,
    pub response_seconds: f64,
    pub errors: f64,
    pub unanswered: f64,
    pub abandoned: f64,
    pub interrupted: f64,
}

impl From<[u32; 7]> for Gains {
    fn from(gains: [u32; 7]) -> Self {
        let [attempts, responses, millis, errors, unanswered, abandoned, interrupted] =
            gains.map(f64::from);
        Self {
            attempts,
            responses,
            response_seconds: millis / 1e3,
            errors,
            unanswered,
            abandoned,
            interrupted,
        }
    }
}

impl RecentCounts {
    pub fn new(now: Instant) -> Self {
        Self(Window::new(now))
    }

    pub fn sample(&mut self, counters: &Counters, now: Instant) {
        let Counters {
            requests,
            responses,
            response_micros,
            errors,
            unanswered,
            abandoned,
            interrupted,
            ..
        } = counters;
        let mut counts =
            [requests, responses, response_micros, errors, unanswered, abandoned, interrupted]
                .map(|n| n.load(Relaxed));
        counts[2] /= 1_000;
        self.0.sample(now, counts);
    }

    /// Carries on after a time in which nothing was sampled, and nothing was counted.
    pub fn skip_to(&mut self, now: Instant) {
        self.0.skip_to(now);
    }

    pub fn in_window(&self) -> Gains {
        self.0.gains().into()
    }

    pub fn in_last_second(&self) -> Gains {
        self.0.latest_gains().into()
    }

    pub fn qps(&self) -> f64 {
        self.in_window().attempts / self.0.seconds()
    }
}
