//! What the selector knows of one backend.

use std::time::Duration;

use parking_lot::Mutex;

use super::baseline::{Baseline, MAX_DEVIATION};
use super::number::Number;
use super::overload::Overload;

/// A backend is judged by about its last 16 answers.
const KEPT: f64 = 15.0 / 16.0;
/// Slowness past this value, about twice the usual latency, is a fault and not a difference in
/// speed.
pub(super) const FAULTY: f64 = 0.7;
/// The tail bias approaches this multiple of a backend's tail slowness.
const TAIL_GAIN: f64 = 3.0;
/// Chance alone gives a backend in a quiet pool a tail bias of up to about this size.
const TAIL_NOISE: f64 = 0.35;
/// The time constant of the tail bias, in seconds. A shorter one swings when many gateways each see
/// few answers.
const TAIL_SECONDS: f64 = 12.5;
/// The tail bias fades while more than this share of the pool's requests fail without queues.
const MAX_FAILING: f64 = 0.005;
/// A backend's jitter must be below this part of the pool's to count as steady and not as chance.
const STEADY: f64 = 0.75;
/// Steadiness excuses a mean latency of at most e^1.8, or 6, times the usual.
const MAX_STEADINESS: f64 = 1.8;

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
    /// The deviation of the latest answer.
    last_deviation: Option<f64>,
    /// The fading sum and count of the differences between successive deviations. They fade only
    /// with answers, since jitter is a lasting trait and takes many answers to measure.
    pub(super) jitters: f64,
    pub(super) jitter_count: f64,
    /// The integral of the backend's CPU's distance from the pool's mean.
    pub(super) cpu_bias: f64,
    /// A slow mean of the backend's tail slowness, in a pool without CPU reports.
    pub(super) tail_bias: f64,
    pub(super) report: Option<Report>,
    pub(super) updates: u32,
    /// The requests that have begun, and that have failed, since the last update.
    pub(super) begun: u32,
    pub(super) new_failures: u32,
    /// The same two counts, fading over several seconds.
    pub(super) lasting_begun: f64,
    pub(super) lasting_failures: f64,
    failed_in_a_row: u32,
    pub(super) overload: Option<Overload>,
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
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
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
    /// What the backend's requests in flight count for in its cost.
    pub(super) fn load(&self) -> f64 {
        let working = self.working();
        self.overload.map_or(working, |overload| overload.discount(working, self.failed_in_a_row))
    }

    /// The requests that await an answer, less those that seem to be long polls.
    pub(super) fn working(&self) -> f64 {
        let old = f64::from(self.awaiting[2]);
        f64::from(self.awaiting[0] + self.awaiting[1])
            + (old - self.excused).max(self.stuck.min(old))
    }

    /// Whether the backend has served a request since the update before the last.
    pub(super) fn has_just_served(&self) -> bool {
        self.served > 0.0 && self.updates.wrapping_sub(self.served_at_update) <= 1
    }

    pub(super) fn note_ended(&mut self, is_served: bool) {
        self.failed = self.failed * KEPT + f64::from(!is_served);
        self.ended = self.ended * KEPT + 1.0;
        self.new_failures = self.new_failures.saturating_add(u32::from(!is_served));
        self.failed_in_a_row = if is_served { 0 } else { self.failed_in_a_row.saturating_add(1) };
    }

    pub(super) fn note_served(&mut self, deviation: f64, baseline: &Baseline) {
        self.deviations = self.deviations * KEPT + deviation;
        self.served = self.served * KEPT + 1.0;
        (self.stuck, self.served_at_update) = (0.0, self.updates);
        if let Some(last) = self.last_deviation.replace(deviation) {
            // Deviations that are cut off at the limit look alike, however much they differ.
            let is_cut_off = deviation.abs() >= MAX_DEVIATION && deviation == last;
            let jitter = if is_cut_off { baseline.jitter.get() } else { (deviation - last).abs() };
            self.jitters = self.jitters * KEPT + jitter;
            self.jitter_count = self.jitter_count * KEPT + 1.0;
            baseline.note_jitter(jitter);
        }
    }

    /// The mean of `sum` over the backend's recent answers, drawn towards zero while they are few.
    /// The more that latencies vary, the more answers it takes to judge a backend.
    fn mean(&self, sum: f64, baseline: &Baseline) -> f64 {
        sum / (self.served + (6.0 * baseline.variance.get()).max(2.0))
    }

    /// How much slower than usual the backend answers, as a logarithm. The part that is a fault
    /// counts three times.
    pub(super) fn slowness(&self, baseline: &Baseline) -> f64 {
        let mean = self.mean(self.deviations, baseline);
        mean + 2.0 * (mean - FAULTY).max(0.0)
    }

    /// How much slower the backend's slowest answers are than the pool's, as a logarithm.
    ///
    /// A queue multiplies every latency, so it stretches the tail as much as the mean. A fixed wait
    /// adds the same time to each, so such a backend is steady and its tail is close to its mean.
    fn tail_slowness(&self, baseline: &Baseline) -> f64 {
        let expected = STEADY * baseline.jitter.get() * self.jitter_count;
        let steadiness = 6.0 * (expected - self.jitters) / (self.jitter_count + 1.0);
        self.mean(self.deviations - self.served * steadiness.clamp(0.0, MAX_STEADINESS), baseline)
    }

    /// The share of the backend's requests that fail, beyond what is usual in the pool. In an
    /// overload all backends fail a little, and chasing that only fills the slowest one's queue.
    pub(super) fn errors(&self, baseline: &Baseline) -> f64 {
        let usual = (2.0 * baseline.failing.get()).min(0.3);
        let excused = self.overload.map_or(usual, |overload| overload.excused.max(usual));
        (self.failed / (self.ended + 0.5) - excused).max(0.0)
    }

    pub(super) fn factor(&self, baseline: &Baseline) -> f64 {
        (1.3 * self.slowness(baseline) + 6.0 * self.errors(baseline) + self.bias()).exp()
    }

    pub(super) fn bias(&self) -> f64 {
        // Acting on chance would take a quiet pool far from its weights. A queue is evidence.
        let noise = TAIL_NOISE / (1.0 + self.working());
        self.cpu_bias + self.tail_bias - self.tail_bias.clamp(-noise, noise)
    }

    /// Moves the tail bias towards what `baseline` calls for, or towards zero without one.
    ///
    /// Requests in flight mislead when backends differ in cores or in fixed waits, and 16 answers
    /// are too few to correct that. A mean over many seconds is precise enough to count for more.
    pub(super) fn steer_by_tail(&mut self, baseline: Option<&Baseline>, seconds: f64) {
        // Backends that throttle fail requests instead of queueing them, so their latency does not
        // show that they are full.
        let baseline =
            baseline.filter(|pool| pool.failing.get() < MAX_FAILING || pool.has_queues());
        let slowness = baseline.map_or(0.0, |baseline| self.tail_slowness(baseline));
        // A backend that is e times slower than usual is avoided already, and a bias against it
        // would only delay its return.
        let most = if self.deviations > self.served { 0.0 } else { FAULTY };
        let target = TAIL_GAIN * slowness.clamp(-FAULTY, most);
        self.tail_bias += (target - self.tail_bias) * seconds / TAIL_SECONDS;
    }

    pub(super) fn steer_by_cpu(&mut self, mean_cpu: Option<f64>, seconds: f64) {
        let pace = seconds / self.report.map_or(1.0, |report| 1.0 + report.lag);
        self.cpu_bias *= 1.0 - pace / 60.0;
        if let Some((report, mean)) = self.report.as_mut().zip(mean_cpu) {
            // With CPU to spare there is little to even out, and weights count for more.
            let bound = (5.0 * (mean - 0.15)).clamp(0.2, 1.0);
            let step = 0.3 * pace * report.trust() * (report.cpu / mean - 1.0);
            self.cpu_bias = (self.cpu_bias + step).clamp(-bound, bound);
            report.age += seconds;
        }
        // A machine that is slow and idle waits for something else, and must not be sent more.
        if self.deviations / (self.served + 0.3) > 1.0 {
            self.cpu_bias = self.cpu_bias.max(0.0);
        }
    }
}

impl Report {
    pub(super) fn trust(self) -> f64 {
        (-self.age / (2.0 + self.lag)).exp()
    }
}
