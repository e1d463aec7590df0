//! What the selector knows of one backend.

use std::time::Duration;

use parking_lot::Mutex;

use super::baseline::Baseline;
use super::number::Number;

/// A backend is judged by about its last 16 answers.
pub(super) const KEPT: f64 = 15.0 / 16.0;
/// Slowness past this value, about twice the usual latency, is a fault and not a difference in
/// speed.
pub(super) const FAULTY: f64 = 0.7;

/// The record of one backend's requests and CPU reports. Keep it for as long as the backend exists.
#[derive(Default)]
pub struct History {
    pub(super) state: Mutex<State>,
    /// Copies of `State::load` and `State::factor`, which picks read without the lock.
    pub(super) load: Number,
    pub(super) factor: Number,
}

#[derive(Default)]
pub(super) struct State {
    /// The fading sum of ln(latency / the usual latency of the request's class).
    pub(super) deviations: f64,
    /// Fading counts of the requests that were served, that failed, and of both together.
    pub(super) served: f64,
    pub(super) failed: f64,
    pub(super) ended: f64,
    /// The integral of the backend's CPU's distance from the pool's mean.
    pub(super) bias: f64,
    pub(super) report: Option<Report>,
    pub(super) updates: u32,
    pub(super) begun: u32,
    /// Unanswered requests by age: begun since the last update, since the one before, and earlier.
    pub(super) awaiting: [u32; 3],
    /// How many of the oldest requests do not count as load, since long polls wait without working. It is
    /// about twice the backend's share of the pool's oldest requests.
    pub(super) excused: f64,
    /// A fading count of the requests that have grown old since the backend last served one. It
    /// tells a hung backend from one that holds long polls.
    pub(super) stuck: f64,
    pub(super) served_at_update: u32,
}

/// A backend's latest CPU report. `age` and `lag` are in seconds.
#[derive(Clone, Copy)]
pub(super) struct Report {
    pub(super) cpu: f64,
    pub(super) age: f64,
    pub(super) lag: f64,
}

impl History {
    /// Takes a report of CPU use, where 1 is all of it; 0 means unknown. `lag` is how long a change
    /// in traffic takes to show in such reports, or zero for about a second. A lag slows the
    /// steering to match.
    pub fn report_cpu(&self, utilization: f64, lag: Duration) {
        if utilization > 0.0 && utilization.is_finite() {
            let (cpu, lag) = (utilization.min(2.0), lag.as_secs_f64());
            self.state.lock().report = Some(Report { cpu, age: 0.0, lag });
        }
    }

    /// Notes that a request that had ended as served failed after all, in its body or trailers.
    pub fn retract(&self) {
        let mut state = self.state.lock();
        state.failed = (state.failed + 1.0).min(state.ended);
    }
}

impl State {
    pub(super) fn load(&self) -> f64 {
        let old = f64::from(self.awaiting[2]);
        f64::from(self.awaiting[0] + self.awaiting[1])
            + (old - self.excused).max(self.stuck.min(old))
    }

    /// How much slower than usual the backend answers, as a logarithm. The more that latencies
    /// vary, the more answers it takes to judge a backend.
    pub(super) fn slowness(&self, baseline: &Baseline) -> f64 {
        let mean = self.deviations / (self.served + (6.0 * baseline.variance.get()).max(2.0));
        mean + 2.0 * (mean - FAULTY).max(0.0)
    }

    /// The share of the backend's requests that fail, beyond what is usual in the pool. In an
    /// overload all backends fail a little, and chasing that only fills the slowest one's queue.
    pub(super) fn errors(&self, baseline: &Baseline) -> f64 {
        (self.failed / (self.ended + 0.5) - (2.0 * baseline.failing.get()).min(0.3)).max(0.0)
    }

    pub(super) fn factor(&self, baseline: &Baseline) -> f64 {
        (1.3 * self.slowness(baseline) + 6.0 * self.errors(baseline) + self.bias).exp()
    }

    pub(super) fn steer(&mut self, mean_cpu: Option<f64>, seconds: f64) {
        let pace = seconds / self.report.map_or(1.0, |report| 1.0 + report.lag);
        self.bias *= 1.0 - pace / 60.0;
        if let Some((report, mean)) = self.report.as_mut().zip(mean_cpu) {
            // With CPU to spare there is little to even out, and weights count for more.
            let bound = (5.0 * (mean - 0.15)).clamp(0.2, 1.0);
            let step = 0.3 * pace * report.trust() * (report.cpu / mean - 1.0);
            self.bias = (self.bias + step).clamp(-bound, bound);
            report.age += seconds;
        }
        // A machine that is slow and idle waits for something else, and must not be sent more.
        if self.deviations / (self.served + 0.3) > 1.0 {
            self.bias = self.bias.max(0.0);
        }
    }
}

impl Report {
    pub(super) fn trust(self) -> f64 {
        (-self.age / (2.0 + self.lag)).exp()
    }
}
