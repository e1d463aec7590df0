use super::penalty::{Outcomes, Penalty};
use super::signals::{STALE_AFTER, Signals};

/// The share of an error that one update corrects. It stays under 1 because a report lags the
/// traffic that caused it, and is lower for small errors, which are mostly noise.
const SETTLED_GAIN: f64 = 0.25;
const FULL_GAIN: f64 = 0.6;
/// The share of an error that is corrected in the time by which reports lag. A loop with a pure delay
/// then overshoots by 4%, and swings for ever at three times as much.
const GAIN_OVER_LAG: f64 = 0.5;
/// The relative error from which the gain is full.
const LARGE_ERROR: f64 = 0.1;
/// An error counts as at most a factor of two, so that one wild report cannot do much.
const MAX_ERROR: f64 = std::f64::consts::LN_2;
/// The share of its distance from 1 that a factor loses each update. Without it, noise walks
/// independent gateways apart: any weights whose sum is right look right to each of them.
const PULL: f64 = 0.003;
/// Under this mean CPU, reports say more about background work than about requests.
const IDLE_CPU: f64 = 0.05;
/// The share of its distance from 1 that a stale factor loses each update, as does any in an idle pool.
const FADE: f64 = 0.2;

/// Turns CPU reports and request outcomes into weight factors. An update is O(n).
///
/// JD published RALB's rules but not its formulas, so these are our own. A backend's CPU factor is
/// multiplied by `(pool's mean CPU / its CPU) ^ gain`, with a gain from 0.25 to 0.6, and the factors
/// are rescaled to a weighted mean of 1 within `1 / max_ratio ..= max_ratio`. Its penalty is
/// multiplied by the share of its requests that it served, when that is below the other backends'.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Controller {
    /// How far a CPU factor may move from 1, in either direction. At least 1. Default: 2.5.
    pub max_ratio: f64,
    /// Whether the factors are only looked at, not used. The controller then works out what they
    /// would do, taking CPU to follow traffic; otherwise any lasting imbalance would drive them to
    /// their bounds.
    pub shadow: bool,
    /// How many updates pass before reports show the effect of one, as with figures from a monitoring
    /// system. Steps shrink to match, since larger ones would overshoot and swing. Default: 0.
    pub lag: f64,
}

impl Default for Controller {
    fn default() -> Self {
        Self { max_ratio: 2.5, shadow: false, lag: 0.0 }
    }
}

/// A backend's standing in its pool: what, besides the controller, decides its traffic at present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// Only the controller steers the backend.
    Steered,
    /// A slow start holds the backend back, so its low CPU says nothing. Its CPU factor can only
    /// fall.
    Ramping,
    /// The backend must get exactly its weight, as when an operator has set one. Its factor is 1.
    Pinned,
    /// The backend could serve but gets no traffic, like a backup. Its CPU factor stays.
    Standby,
    /// The backend is out of rotation. It will return at `1 / max_ratio` of its weight, and climb.
    Unavailable,
    /// The backend is out of rotation for failing requests. It will return at 1% of its weight.
    Ejected,
}

/// One backend, as an update sees it.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    signals: &'a Signals,
    weight: f64,
    standing: Standing,
}

impl<'a> Member<'a> {
    /// Describes a backend for one update. `weight` is its weight before any factor.
    pub fn new(signals: &'a Signals, weight: u32, standing: Standing) -> Self {
        Self { signals, weight: weight.into(), standing }
    }
}

/// The evidence on which an update acted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Basis {
    /// Backends have reported their CPU, and the factors follow those reports.
    Reports,
    /// The pool is under 5% CPU, so the CPU factors are 1 or on their way there.
    NearlyIdle,
    /// No backend has reported lately, so the CPU factors are 1 or on their way there.
    NoReports,
}

/// A backend whose CPU factor this update may move.
struct Reading<'a> {
    member: &'a Member<'a>,
    /// The backend's last known CPU use.
    cpu: f64,
    /// Whether `cpu` is from this window.
    is_fresh: bool,
    /// Whether a slow start or a penalty has held the backend's traffic back.
    is_held: bool,
    /// The logarithm of the CPU factor.
    level: f64,
}

impl Controller {
    /// Closes every member's window and moves its factors. Call it from one timer, about every 3 s:
    /// long enough for a backend's 1 s mean to show the last correction.
    pub fn update(&self, members: &[Member<'_>]) -> Basis {
        let outcomes: Vec<_> = members.iter().map(|m| m.signals.0.lock().close_window()).collect();
        let pool = outcomes.iter().fold(Outcomes::default(), |sum, own| Outcomes {
            served: sum.served + own.served,
            failed: sum.failed + own.failed,
        });
        let mut readings: Vec<Reading<'_>> = (members.iter().zip(outcomes))
            .filter_map(|(member, own)| self.review(member, own, pool))
            .collect();
        if readings.is_empty() {
            return Basis::NoReports;
        }

        // A backend that is held back runs cool, and would make all the others look hot.
        let mut cpus: Vec<f64> = readings.iter().filter(|r| !r.is_held).map(|r| r.cpu).collect();
        if cpus.is_empty() {
            return Basis::Reports;
        } else if cpus.iter().sum::<f64>() < IDLE_CPU * cpus.len() as f64 {
            readings.iter().for_each(|reading| reading.member.signals.0.lock().level *= 1.0 - FADE);
            return Basis::NearlyIdle;
        }
        let mean_cpu = robust_mean(&mut cpus);
        for reading in readings.iter_mut().filter(|reading| reading.is_fresh) {
            let error = (mean_cpu / reading.cpu).ln().clamp(-MAX_ERROR, MAX_ERROR);
            let gain =
                SETTLED_GAIN + (FULL_GAIN - SETTLED_GAIN) * (error.abs() / LARGE_ERROR).min(1.0);
            let pace = (GAIN_OVER_LAG / (gain * self.lag.max(0.0))).min(1.0);
            let step = pace * (gain * error - PULL * reading.level);
            reading.level += if reading.is_held { step.min(0.0) } else { step };
        }
        let (shift, bound) = (self.shift_to_a_mean_of_one(&readings), self.bound());
        for reading in readings.iter().filter(|reading| reading.is_fresh) {
            let level = reading.level + if reading.is_held { 0.0 } else { shift };
            reading.member.signals.0.lock().level = level.clamp(-bound, bound);
        }
        Basis::Reports
    }

    /// Starts a backend that has just entered rotation at `1 / max_ratio` of its weight, from where
    /// updates let it climb.
    pub fn admit(&self, signals: &Signals) {
        signals.0.lock().penalty.hold_at(self.max_ratio.recip());
    }

    fn bound(&self) -> f64 {
        self.max_ratio.max(1.0).ln()
    }

    /// Updates the penalty and fades the stale CPU factor of one member. Returns a reading if the
    /// member's CPU is known and may be steered.
    fn review<'a>(
        &self,
        member: &'a Member<'a>,
        own: Outcomes,
        pool: Outcomes,
    ) -> Option<Reading<'a>> {
        let mut state = member.signals.0.lock();
        match member.standing {
            Standing::Pinned => (state.level, state.penalty) = (0.0, Penalty::default()),
            Standing::Unavailable => state.penalty.hold_at(self.max_ratio.recip()),
            Standing::Ejected => state.penalty.hold_as_broken(),
            _ => state.penalty.update(own, pool, !self.shadow),
        }
        let is_held = member.standing != Standing::Steered || state.penalty.factor() < 1.0;
        let was_held = std::mem::replace(&mut state.was_held, is_held);
        if state.level != 0.0 {
            state.level = state.level.clamp(-self.bound(), self.bound());
        }
        state.grace = state.grace.saturating_sub(1);
        let Some((cpu, ..=STALE_AFTER)) = state.last_cpu else {
            if state.grace == 0 {
                state.level *= 1.0 - FADE;
            }
            return None;
        };
        matches!(member.standing, Standing::Steered | Standing::Ramping).then(|| Reading {
            member,
            cpu: if self.shadow { cpu * state.level.exp() } else { cpu },
            is_fresh: state.cpu.is_some(),
            is_held: is_held || was_held,
            level: state.level,
        })
    }

    /// The amount to add to the levels of the backends that are not held back, so that their
    /// factors, once clamped, average 1.
    fn shift_to_a_mean_of_one(&self, readings: &[Reading<'_>]) -> f64 {
        let free = readings.iter().filter(|reading| !reading.is_held);
        let factors: Vec<_> = free.map(|r| (r.member.weight, r.level.exp())).collect();
        let whole: f64 = factors.iter().map(|&(weight, _)| weight).sum();
        let ceiling = self.bound().exp();
        let mut scale = 1.0;
        for _ in 0..32 {
            let clamped = |&(weight, factor): &(f64, f64)| {
                weight * (factor * scale).clamp(ceiling.recip(), ceiling)
            };
            let correction = whole / factors.iter().map(clamped).sum::<f64>();
            if !correction.is_finite() || (correction - 1.0).abs() < 1e-6 {
                break;
            }
            scale *= correction;
        }
        f64::ln(scale)
    }
}

/// The mean, with each value held within a factor of two of the median. One backend that is far
/// hotter, or reports in the wrong unit, would otherwise make all the others look equally cool.
fn robust_mean(values: &mut [f64]) -> f64 {
    let median = *values.select_nth_unstable_by((values.len() - 1) / 2, f64::total_cmp).1;
    values.iter().map(|value| value.clamp(median / 2.0, median * 2.0)).sum::<f64>()
        / values.len() as f64
}
