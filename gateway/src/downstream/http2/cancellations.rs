//! Tells a flood of cancelled streams (CVE-2023-44487) from a browser that leaves a page, or a gRPC
//! client whose deadlines pass. `h2` sees only a flood that is faster than the connection's task.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

/// This many cancellations within `PERIOD` are a flood, if most streams of that period were cancelled.
const MAX_CANCELLED: usize = 2_000;
const PERIOD: Duration = Duration::from_secs(1);

/// The streams that one connection has opened since `since`.
pub struct CancellationRate {
    since: Instant,
    opened: usize,
}

impl CancellationRate {
    pub fn new() -> Self {
        Self { since: Instant::now(), opened: 0 }
    }

    /// Counts a new stream, and returns whether the client is flooding. Each time that `cancelled`
    /// reaches the limit, it is judged and cleared.
    pub fn is_flood_after_new_stream(&mut self, cancelled: &AtomicUsize) -> bool {
        self.opened += 1;
        if cancelled.load(Relaxed) < MAX_CANCELLED {
            return false;
        }
        let ended = std::mem::replace(self, Self::new());
        2 * cancelled.swap(0, Relaxed) > ended.opened && ended.since.elapsed() < PERIOD
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_fast_cancellation_of_most_streams_is_a_flood() {
        // Of the streams that are opened every 30 ms, the number that are cancelled.
        for (opened, cancels, is_flood) in [(30, 30, false), (100, 100, true), (900, 300, false)] {
            let (mut rate, cancelled) = (CancellationRate::new(), AtomicUsize::new(0));
            let mut has_flooded = false;
            tokio::time::advance(Duration::from_secs(60)).await;
            for _ in 0..200 {
                for _ in 0..opened {
                    has_flooded |= rate.is_flood_after_new_stream(&cancelled);
                }
                cancelled.fetch_add(cancels, Relaxed);
                tokio::time::advance(Duration::from_millis(30)).await;
            }
            assert_eq!(has_flooded, is_flood, "{cancels} of {opened}");
        }
    }
}
