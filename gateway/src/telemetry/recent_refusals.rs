//! How many requests and connections the gateway has turned away in the last minute.

use std::time::Duration;

use evenkeel_policy::RequestCounters;

use super::sample_window::SampleWindow;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SAMPLES: usize = 60;

/// A minute's samples of each cause's total, oldest first.
#[derive(Default)]
pub struct RecentRefusals(SampleWindow<Vec<u64>, MAX_SAMPLES>);

/// The refusals that had one cause.
pub struct RefusalCount {
    pub cause: &'static str,
    pub description: &'static str,
    pub last_minute: u64,
    pub total: u64,
}

impl RecentRefusals {
    /// Samples the totals once a second. This task never ends.
    pub async fn follow(&self, counters: &RequestCounters) {
        loop {
            tokio::time::sleep(SAMPLE_INTERVAL).await;
            self.sample(counters);
        }
    }

    fn sample(&self, counters: &RequestCounters) {
        self.0.push(counters.refusals.totals().map(|(_, total)| total).collect());
    }

    /// The counts of every cause, up to this moment.
    pub fn counts(&self, counters: &RequestCounters) -> Vec<RefusalCount> {
        let minute_ago = self.0.start();
        let causes = counters.refusals.totals().zip(counters.refusals.descriptions());
        let count = |(index, ((cause, total), description)): (usize, ((_, u64), _))| {
            let last_minute =
                total.saturating_sub(minute_ago.as_ref().map_or(0, |totals| totals[index]));
            RefusalCount { cause, description, last_minute, total }
        };
        causes.enumerate().map(count).collect()
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_policy::Refusal;

    use super::*;

    #[test]
    fn a_refusal_is_recent_for_a_minute() {
        let (recent, counters) = (RecentRefusals::default(), RequestCounters::default());
        let after = |seconds| {
            (0..seconds).for_each(|_| recent.sample(&counters));
            let count = recent.counts(&counters).into_iter().find(|one| one.cause == "no_route");
            count.map(|count| (count.last_minute, count.total)).unwrap()
        };
        counters.refusals.count(Refusal::NoRoute);
        assert_eq!(after(30), (1, 1));
        counters.refusals.count(Refusal::NoRoute);
        assert_eq!(after(29), (2, 2));
        assert_eq!(after(1), (1, 2));
        assert_eq!(after(30), (0, 2));
    }
}
