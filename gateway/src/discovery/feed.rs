//! What every kind of source implements, and how each paces itself.

use std::time::Duration;

use async_trait::async_trait;
use evenkeel_config::Entry;
use rand::RngExt;

/// A source's lists, one after another.
#[async_trait]
pub(super) trait Feed: Send {
    /// The first call answers as soon as it can; later ones wait for a change or the next poll.
    /// `None` means that the source works and the last list stands. A feed paces its own retries.
    async fn next(&mut self) -> anyhow::Result<Option<Vec<Entry>>>;
}

/// A list that never changes.
pub(super) struct Fixed(pub Option<Vec<Entry>>);

#[async_trait]
impl Feed for Fixed {
    async fn next(&mut self) -> anyhow::Result<Option<Vec<Entry>>> {
        if self.0.is_none() {
            tokio::time::sleep(Duration::from_secs(10)).await;
        }
        Ok(self.0.take())
    }
}

/// Up to a fifth less than `period`, so that gateways that started together drift apart.
pub(super) fn jittered(period: Duration) -> Duration {
    period.mul_f64(rand::rng().random_range(0.8..=1.0))
}

/// The pause before a registry is tried again: 0.25 s, doubling to 4 s.
pub(super) fn backoff(failures_in_a_row: u32) -> Duration {
    jittered(Duration::from_millis(125) * (1 << failures_in_a_row.min(5)))
}
