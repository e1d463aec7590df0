//! Whether one pool's requests have gone worse than the baseline's, and how well chance explains that.

use std::time::Duration;

use evenkeel_pool::Latencies;

use super::finding::{Figure, Finding, Measure, Unit};

/// A pool is clearly worse with this many times the baseline's share of errors,
const ERROR_FACTOR: f64 = 2.0;
/// provided that its share is also this much higher.
const ERROR_MARGIN: f64 = 0.01;
/// A smaller difference in latency is no reason for a rollback, whatever the ratio.
const LATENCY_MARGIN: Duration = Duration::from_millis(5);
const QUANTILES: [(Measure, f64); 2] = [(Measure::MedianSeconds, 0.5), (Measure::P95Seconds, 0.95)];

/// What one pool and the baseline have done in the same span of time.
#[derive(Default)]
pub struct Comparison {
    pub pool: Tally,
    pub baseline: Tally,
}

/// One pool's requests, or its sticky clients.
#[derive(Default)]
pub struct Tally {
    pub begun: u64,
    pub ended: u64,
    pub errors: u64,
    /// How long the backends took over the requests that they served.
    pub latencies: Latencies,
}

/// How strong the evidence against a pool must be.
#[derive(Clone, Copy)]
pub struct Threshold {
    /// The fewest errors, or slow answers.
    pub bad: u64,
    /// The least [`surprise`].
    pub surprise: f64,
}

impl Tally {
    fn error_share(&self) -> f64 {
        self.errors as f64 / self.begun.max(1) as f64
    }

    fn waiting_share(&self) -> f64 {
        self.begun.saturating_sub(self.ended) as f64 / self.begun.max(1) as f64
    }

    /// The share of errors if all the requests fail that wait here in excess of those at `other`. A pool
    /// whose requests hang until a timeout has not done better than a pool whose requests fail at once.
    fn worst_error_share(&self, other: &Self) -> f64 {
        self.error_share() + (self.waiting_share() - other.waiting_share()).max(0.0)
    }
}

impl Comparison {
    pub fn side(&mut self, is_baseline: bool) -> &mut Tally {
        if is_baseline { &mut self.baseline } else { &mut self.pool }
    }

    /// The first measure in which the pool is clearly worse, with evidence that meets `threshold`.
    pub fn find(
        &self,
        threshold: Threshold,
        max_ratio: Option<f64>,
        unit: Unit,
    ) -> Option<Finding> {
        let (measure, pool, baseline) =
            self.find_errors(threshold).or_else(|| self.find_latency(threshold, max_ratio?))?;
        Some(Finding { measure, unit, pool, baseline })
    }

    /// Whether more of the same would show the pool to be worse.
    pub fn may_be_worse(&self, max_ratio: Option<f64>) -> bool {
        let any = Threshold { bad: 1, surprise: 0.0 };
        has_more_errors(self.pool.worst_error_share(&self.baseline), self.baseline.error_share())
            || max_ratio.is_some_and(|ratio| self.find_latency(any, ratio).is_some())
    }

    fn find_errors(&self, threshold: Threshold) -> Option<(Measure, Figure, Figure)> {
        let Self { pool, baseline } = self;
        let (own, expected) = (pool.error_share(), baseline.worst_error_share(pool));
        let figure = |tally: &Tally| Figure { value: tally.error_share(), count: tally.begun };
        let is_worse = pool.errors >= threshold.bad
            && has_more_errors(own, expected)
            && surprise((pool.begun, own), (baseline.begun, expected)) > threshold.surprise;
        is_worse.then(|| (Measure::ErrorRatio, figure(pool), figure(baseline)))
    }

    /// A quantile of the pool exceeds a limit exactly if too many of its answers do. So this compares two
    /// shares, as the test of errors does.
    fn find_latency(
        &self,
        threshold: Threshold,
        max_ratio: f64,
    ) -> Option<(Measure, Figure, Figure)> {
        let (pool, baseline) = (&self.pool.latencies, &self.baseline.latencies);
        QUANTILES.into_iter().find_map(|(measure, quantile)| {
            let (own, usual) = (pool.quantile(quantile)?, baseline.quantile(quantile)?);
            let slow = pool.count_above(usual.mul_f64(max_ratio).max(usual + LATENCY_MARGIN));
            let (share, expected) = (slow as f64 / pool.count() as f64, 1.0 - quantile);
            let is_worse = slow >= threshold.bad
                && share > expected
                && surprise((pool.count(), share), (baseline.count(), expected))
                    > threshold.surprise;
            let figure = |value: Duration, count| Figure { value: value.as_secs_f64(), count };
            is_worse.then(|| (measure, figure(own, pool.count()), figure(usual, baseline.count())))
        })
    }
}

fn has_more_errors(share: f64, baseline: f64) -> bool {
    share >= (ERROR_FACTOR * baseline).max(baseline + ERROR_MARGIN)
}

/// The log-likelihood ratio of the G-test for two samples, each a count and its share of bad cases. Two
/// equal pools differ by this much with a chance of about e to the minus this.
fn surprise(one: (u64, f64), other: (u64, f64)) -> f64 {
    let samples = [one, other].map(|(count, share)| (count as f64, share.min(1.0)));
    let total: f64 = samples.iter().map(|(count, _)| count).sum();
    let pooled = samples.iter().map(|(count, share)| count * share).sum::<f64>() / total;
    let term = |cases: f64, share: f64, pooled: f64| {
        if cases > 0.0 { cases * (share / pooled).ln() } else { 0.0 }
    };
    let of_sample = |(count, share): (f64, f64)| {
        term(count * share, share, pooled) + term(count * (1.0 - share), 1.0 - share, 1.0 - pooled)
    };
    samples.into_iter().map(of_sample).sum()
}
