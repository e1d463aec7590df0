use parking_lot::Mutex;

/// Above any real report, which may pass 1 when a backend bursts over its quota.
const MAX_UTILIZATION: f64 = 1_000.0;

/// What one backend has reported, and what the controller has learned from it.
///
/// Keep one for as long as the backend exists, across rebuilds of the selector. Each method holds
/// this backend's own lock for a few instructions.
#[derive(Debug, Default)]
pub struct Signals(pub(super) Mutex<State>);

#[derive(Debug)]
pub(super) struct State {
    cpu_sum: f64,
    cpu_reports: u32,
    /// The mean of the last closed window.
    pub(super) cpu: Option<f64>,
    pub(super) cpu_factor: f64,
    pub(super) was_unavailable: bool,
}

impl Default for State {
    fn default() -> Self {
        Self { cpu_sum: 0.0, cpu_reports: 0, cpu: None, cpu_factor: 1.0, was_unavailable: false }
    }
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

    /// Ends the window of reports without steering. [`Controller::update`](super::Controller::update)
    /// does this itself.
    pub fn close_window(&self) {
        self.0.lock().close_window();
    }

    /// The mean CPU use in the last window; `None` if that held no report.
    pub fn cpu(&self) -> Option<f64> {
        self.0.lock().cpu
    }

    /// What to multiply the backend's weight by. Always above 0.
    pub fn factor(&self) -> f64 {
        self.0.lock().cpu_factor
    }
}

impl State {
    pub(super) fn close_window(&mut self) {
        self.cpu = (self.cpu_reports > 0).then(|| self.cpu_sum / f64::from(self.cpu_reports));
        (self.cpu_sum, self.cpu_reports) = (0.0, 0);
    }
}
