//! The latest samples of running totals, from which a recent count is a difference.

use std::collections::VecDeque;

use parking_lot::Mutex;

/// The last `LENGTH` samples, oldest first.
#[derive(Default)]
pub struct SampleWindow<T, const LENGTH: usize>(Mutex<VecDeque<T>>);

impl<T: Clone, const LENGTH: usize> SampleWindow<T, LENGTH> {
    pub fn push(&self, sample: T) {
        let mut samples = self.0.lock();
        if samples.len() == LENGTH {
            samples.pop_front();
        }
        samples.push_back(sample);
    }

    /// The sample at the window's start. There is none until the window is full, because until then everything
    /// that the process has counted is recent.
    pub fn start(&self) -> Option<T> {
        let samples = self.0.lock();
        samples.front().filter(|_| samples.len() == LENGTH).cloned()
    }
}
