//! A floating-point number that needs no lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// An `f64` that threads share. Of two changes at once one may be lost, which a running mean can bear.
#[derive(Default)]
pub(super) struct Number(AtomicU64);

impl Number {
    pub fn new(value: f64) -> Self {
        Self(value.to_bits().into())
    }

    pub fn get(&self) -> f64 {
        f64::from_bits(self.0.load(Relaxed))
    }

    pub fn set(&self, value: f64) {
        self.0.store(value.to_bits(), Relaxed);
    }

    /// Adds `sample` to a running mean of `memory` samples, and returns the new mean.
    pub fn approach(&self, sample: f64, memory: f64) -> f64 {
        let mean = self.get() + (sample - self.get()) / memory;
        self.set(mean);
        mean
    }
}
