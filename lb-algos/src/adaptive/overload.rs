//! How the selector acts in a pool that gets more requests than it can serve.
//!
//! The excess fails wherever it is sent. Evening out the queues then only keeps every queue full,
//! and every request that is served waits for the longest time possible. So requests in flight
//! count for little, and backends fill up and drain in turn. They serve as many requests as before,
//! with shorter queues.

use super::baseline::Baseline;
use super::history::State;

/// A pool is overloaded while its backends have queues, and this share of its requests fail.
const FAILING: f64 = 0.03;
/// How long an overload outlasts its failures, in seconds. Failures pause while drained queues fill.
const HOLD: f64 = 3.0;
/// In an overload every backend fails requests in its turn, so up to this share is no fault.
const MAX_EXCUSED: f64 = 0.5;
/// A backend's turn may have this many times the failures that the median backend has over time.
/// Where most backends fail nothing, no failure is excused, since the others are at fault.
const TURN_FACTOR: f64 = 20.0;
/// The time constant of a backend's lasting share of failures, in seconds. It spans several turns.
const LASTING_SECONDS: f64 = 5.0;

/// What a backend needs to know of its pool's overload. Each backend has a copy, so that the
/// overload outlasts a change of members.
#[derive(Clone, Copy)]
pub(super) struct Overload {
    seconds_left: f64,
    /// The usual number of requests in flight on a backend of this weight.
    usual_load: f64,
    /// Whether the backend served a request between the last two updates. One that did not may be
    /// new or hung, and its requests in flight are all that is known of it.
    is_serving: bool,
    /// The share of a backend's requests that may fail because of the overload.
    pub excused: f64,
}

/// Sums over a pool's backends, for the time since the last update.
#[derive(Default)]
pub(super) struct Survey {
    failures: f64,
    load: f64,
    /// The sum of load squared over weight.
    squares: f64,
    seconds_left: f64,
    /// The lasting share of failures of each backend that has had requests.
    failing: Vec<f64>,
}

impl Survey {
    /// Adds a backend that was sent `begun` requests in the last `seconds`.
    pub fn add(&mut self, state: &mut State, weight: f64, begun: f64, seconds: f64) {
        let (load, kept) = (state.working(), (-seconds / LASTING_SECONDS).exp());
        let failures = f64::from(std::mem::take(&mut state.new_failures));
        state.lasting_failures = state.lasting_failures * kept + failures;
        state.lasting_begun = state.lasting_begun * kept + begun;
        if state.lasting_begun >= 1.0 {
            self.failing.push(state.lasting_failures / state.lasting_begun);
        }
        self.failures += failures;
        self.load += load;
        self.squares += load * load / weight.max(1.0);
        let own = state.overload.map_or(0.0, |overload| overload.seconds_left);
        self.seconds_left = self.seconds_left.max(own);
    }

    /// Returns the pool's overload, if it has one, as for a serving backend of weight 1. `begun`
    /// requests were sent in the last `seconds`.
    pub fn overload(mut self, begun: f64, seconds: f64, baseline: &Baseline) -> Option<Overload> {
        let is_failing = self.failures > FAILING * begun;
        let seconds_left = if is_failing { HOLD } else { self.seconds_left - seconds };
        // The mean is over requests and not over backends, so that idle backends do not lower it.
        let usual_load = self.squares / self.load.max(1.0);
        (seconds_left > 0.0 && baseline.has_queues()).then(|| {
            self.failing.sort_unstable_by(f64::total_cmp);
            let median = self.failing.get(self.failing.len().saturating_sub(1) / 2);
            let excused = median.map_or(0.0, |share| MAX_EXCUSED.min(TURN_FACTOR * share));
            Overload { seconds_left, usual_load, is_serving: true, excused }
        })
    }
}

impl Overload {
    pub fn of_backend(self, weight: f64, is_serving: bool) -> Self {
        Self { usual_load: self.usual_load * weight, is_serving, ..self }
    }

    /// What `load` requests in flight count for. A short queue still attracts requests, so that no
    /// backend runs dry, and a queue of three times the usual length still repels them.
    ///
    /// A backend that has failed twice in a row is full, and gets no discount until it serves a
    /// request. A longer run of failures could get it ejected.
    pub fn discount(self, load: f64, failed_in_a_row: u32) -> f64 {
        if !self.is_serving || failed_in_a_row >= 2 {
            return load;
        }
        let short = 1.0 + load.min(0.6 * self.usual_load) / 16.0;
        short * short - 1.0 + (load - 3.0 * self.usual_load).max(0.0)
    }
}
