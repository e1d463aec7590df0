use parking_lot::Mutex;

use super::penalty::{Outcomes, Penalty};

/// The largest report that is believed. Real ones may pass 1 when a backend bursts over its quota.
const MAX_UTILIZATION: f64 = 1_000.0;
/// After this many windows without a report, 3 minutes by default, what was learned fades.
pub(super) const STALE_AFTER: u32 = 60;

/// One backend's record: its CPU reports, its requests' outcomes, and the factors that the
/// controller has learned from them.
///
/// Keep one for as long as the backend exists, across rebuilds of the selector. Each method holds
/// this backend's own lock for a few instructions.
#[derive(Debug, Default)]
pub struct Signals(pub(super) Mutex<State>);

/// A request that awaits its answer. Hand it back to [`Signals::end`], or it will count as overdue.
#[derive(Debug)]
#[must_use]
pub struct Pending {
    window: u32,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The backend dealt with the request.
    Served,
    /// The backend failed the request, throttled it or timed out.
    Failed,
    /// The request ended for a reason that says nothing about the backend.
    Abandoned,
}

#[derive(Debug, Default)]
pub(super) struct State {
    window: u32,
    cpu_sum: f64,
    cpu_reports: u32,
    outcomes: Outcomes,
    /// Unanswered requests that began in this window, and in the one before.
    pending: [u32; 2],
    /// The mean CPU use in the last closed window.
    pub(super) cpu: Option<f64>,
    /// The last known mean, and how many windows have closed without one since.
    pub(super) last_cpu: Option<(f64, u32)>,
    /// The logarithm of the CPU factor.
    pub(super) level: f64,
    /// Updates for which a restored factor stays without a report.
    pub(super) grace: u32,
    pub(super) penalty: Penalty,
    /// Whether something else held the backend's traffic back when the present window began.
    pub(super) was_held: bool,
}

impl Signals {
    /// Takes a report of CPU use, where 1 is all of it. 0 means unknown and is left out, as is
    /// anything that is not a plausible number.
    pub fn report_cpu(&self, utilization: f64) {
        if utilization > 0.0 && utilization <= MAX_UTILIZATION {
            let mut state = self.0.lock();
            state.cpu_sum += utilization;
            state.cpu_reports = state.cpu_reports.saturating_add(1);
        }
    }

    /// Notes a request sent to the backend. One that goes unanswered for a whole window counts as
    /// failed then, so a hung backend is penalised long before any timeout.
    pub fn begin(&self) -> Pending {
        let mut state = self.0.lock();
        state.pending[0] = state.pending[0].saturating_add(1);
        Pending { window: state.window }
    }

    /// Notes the answer. An answer that comes after the request was counted as overdue is ignored,
    /// so old timeouts do not keep a healed backend down.
    pub fn end(&self, request: Pending, outcome: Outcome) {
        let mut state = self.0.lock();
        let age = state.window.wrapping_sub(request.window) as usize;
        let Some(pending) = state.pending.get_mut(age) else { return };
        *pending = pending.saturating_sub(1);
        match outcome {
            Outcome::Served => state.outcomes.served += 1.0,
            Outcome::Failed => state.outcomes.failed += 1.0,
            Outcome::Abandoned => {}
        }
    }

    /// Notes that a request that had ended as served failed after all, in its body or trailers.
    pub fn retract(&self) {
        let outcomes = &mut self.0.lock().outcomes;
        (outcomes.served, outcomes.failed) =
            ((outcomes.served - 1.0).max(0.0), outcomes.failed + 1.0);
    }

    /// Ends the window without steering. [`Controller::update`](super::Controller::update) does
    /// this itself.
    pub fn close_window(&self) {
        self.0.lock().close_window();
    }

    /// Starts from what another process had learned.
    pub fn restore(&self, cpu_factor: f64, penalty: f64) {
        let mut state = self.0.lock();
        if cpu_factor.is_normal() && cpu_factor > 0.0 {
            (state.level, state.grace) = (cpu_factor.ln(), STALE_AFTER);
        }
        state.penalty.hold_at(penalty);
    }

    /// The mean CPU use in the last window; `None` if that held no report.
    pub fn cpu(&self) -> Option<f64> {
        self.0.lock().cpu
    }

    /// The part of [`factor`](Self::factor) that comes from CPU reports.
    pub fn cpu_factor(&self) -> f64 {
        self.0.lock().level.exp()
    }

    /// The part of [`factor`](Self::factor) that comes from failures and absences: 0.01 to 1.
    pub fn penalty(&self) -> f64 {
        self.0.lock().penalty.factor()
    }

    /// The number to multiply the backend's weight by. Always above 0.
    pub fn factor(&self) -> f64 {
        let state = self.0.lock();
        state.level.exp() * state.penalty.factor()
    }
}

impl State {
    pub(super) fn close_window(&mut self) -> Outcomes {
        self.cpu = (self.cpu_reports > 0).then(|| self.cpu_sum / f64::from(self.cpu_reports));
        (self.cpu_sum, self.cpu_reports) = (0.0, 0);
        self.last_cpu = match self.cpu {
            Some(cpu) => Some((cpu, 0)),
            None => self.last_cpu.map(|(cpu, age)| (cpu, age.saturating_add(1))),
        };
        self.outcomes.failed += f64::from(self.pending[1]);
        self.pending = [0, self.pending[0]];
        self.window = self.window.wrapping_add(1);
        std::mem::take(&mut self.outcomes)
    }
}
