//! What a selector has learned, in a form that another process can take over.
//!
//! Later releases must read these types: add fields only, with defaults.

use serde::{Deserialize, Serialize};

use super::baseline::Baseline;
use super::history::{History, Report};

/// A copy of a [`History`]. It leaves out the requests in flight, which stay with their process.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedHistory {
    deviations: f64,
    served: f64,
    failed: f64,
    ended: f64,
    jitters: f64,
    jitter_count: f64,
    cpu_bias: f64,
    tail_bias: f64,
    report: Option<Report>,
}

/// A copy of a [`Baseline`].
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedBaseline {
    /// The index, the mean and the number of samples of each class that has had a request.
    classes: Vec<(usize, f64, f64)>,
    variance: f64,
    failing: f64,
    usual: f64,
    lowest: Option<f64>,
    jitter: f64,
    jitter_count: f64,
}

impl History {
    /// Copies what is known of the backend.
    pub fn save(&self) -> SavedHistory {
        let state = self.state.lock();
        SavedHistory {
            deviations: state.deviations,
            served: state.served,
            failed: state.failed,
            ended: state.ended,
            jitters: state.jitters,
            jitter_count: state.jitter_count,
            cpu_bias: state.cpu_bias,
            tail_bias: state.tail_bias,
            report: state.report,
        }
    }

    /// Replaces what is known of the backend, but keeps a CPU report that this history already has.
    /// Picks take account of it from the next [`update`](super::Adaptive::update).
    pub fn restore(&self, saved: &SavedHistory) {
        let mut state = self.state.lock();
        state.deviations = saved.deviations;
        state.served = saved.served;
        state.failed = saved.failed;
        state.ended = saved.ended;
        state.jitters = saved.jitters;
        state.jitter_count = saved.jitter_count;
        state.cpu_bias = saved.cpu_bias;
        state.tail_bias = saved.tail_bias;
        state.report = state.report.or(saved.report);
    }
}

impl Baseline {
    /// Copies what is known of the pool.
    pub fn save(&self) -> SavedBaseline {
        let classes = self.classes.iter().enumerate();
        let classes = classes.map(|(index, (mean, count))| (index, mean.get(), count.get()));
        SavedBaseline {
            classes: classes.filter(|&(_, _, count)| count > 0.0).collect(),
            variance: self.variance.get(),
            failing: self.failing.get(),
            usual: self.usual.get(),
            lowest: Some(self.lowest.get()).filter(|lowest| lowest.is_finite()),
            jitter: self.jitter.get(),
            jitter_count: self.jitter_count.get(),
        }
    }

    /// Replaces what is known of the pool.
    pub fn restore(&self, saved: &SavedBaseline) {
        for &(index, saved_mean, saved_count) in &saved.classes {
            if let Some((mean, count)) = self.classes.get(index) {
                mean.set(saved_mean);
                count.set(saved_count);
            }
        }
        self.variance.set(saved.variance);
        self.failing.set(saved.failing);
        self.usual.set(saved.usual);
        self.lowest.set(saved.lowest.unwrap_or(f64::INFINITY));
        self.jitter.set(saved.jitter);
        self.jitter_count.set(saved.jitter_count);
    }
}
