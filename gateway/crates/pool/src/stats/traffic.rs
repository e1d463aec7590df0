use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::stats::grpc_statuses::GrpcStatuses;
use crate::stats::histogram::{Durations, Histogram};
use crate::stats::per_thread::PerThread;
use crate::stats::tcp_traffic::TcpTraffic;

const OK: usize = 200;

/// A pool's or a route's request counters: plain atomics, so that a request looks nothing up.
#[derive(Default)]
pub struct Traffic {
    by_thread: PerThread<Counts>,
    pub retries: AtomicU64,
    pub dropped_mirrors: AtomicU64,
    pub malformed_reports: AtomicU64,
    pub failed_polls: AtomicU64,
    pub grpc_statuses: GrpcStatuses,
    pub tcp: TcpTraffic,
}

/// What every request adds to.
#[derive(Default)]
struct Counts {
    /// The responses with status 200. Many routes have no other, and then need no table.
    ok: AtomicU64,
    /// The other statuses, by the first digit and then by the other two.
    by_status: [OnceLock<Box<[AtomicU64; 100]>>; 10],
    durations: Histogram,
    /// New ones, then reused ones.
    connections: [AtomicU64; 2],
}

impl Traffic {
    pub fn record(&self, status: u16, duration: Duration) {
        let (counts, status) = (self.by_thread.local(), usize::from(status));
        if status == OK {
            counts.ok.fetch_add(1, Relaxed);
        } else if let Some(class) = counts.by_status.get(status / 100) {
            let class = class.get_or_init(|| Box::new([const { AtomicU64::new(0) }; 100]));
            class[status % 100].fetch_add(1, Relaxed);
        }
        counts.durations.record(duration);
    }

    pub fn record_connection(&self, is_reused: bool) {
        self.by_thread.local().connections[usize::from(is_reused)].fetch_add(1, Relaxed);
    }

    /// The statuses that have been sent, in order, with their counts.
    pub fn statuses(&self) -> BTreeMap<usize, u64> {
        let mut statuses = BTreeMap::new();
        if let count @ 1.. = self.sum(|counts| &counts.ok) {
            statuses.insert(OK, count);
        }
        for (digit, class) in self.by_thread.iter().flat_map(|c| c.by_status.iter().enumerate()) {
            let counts = class
                .get()
                .into_iter()
                .flat_map(|class| class.iter())
                .map(|count| count.load(Relaxed));
            for (rest, count) in counts.enumerate().filter(|&(_, count)| count > 0) {
                *statuses.entry(digit * 100 + rest).or_default() += count;
            }
        }
        statuses
    }

    pub fn durations(&self) -> Durations {
        Durations::of(self.by_thread.iter().map(|counts| &counts.durations))
    }

    /// The attempts on reused connections, or those on new ones.
    pub fn connections(&self, are_reused: bool) -> u64 {
        self.sum(|counts| &counts.connections[usize::from(are_reused)])
    }

    fn sum(&self, counter: impl Fn(&Counts) -> &AtomicU64) -> u64 {
        self.by_thread.iter().map(|counts| counter(counts).load(Relaxed)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threads_counts_add_up() {
        let traffic = Traffic::default();
        let record = |status| traffic.record(status, Duration::from_millis(2));
        record(200);
        std::thread::scope(|scope| {
            scope.spawn(|| [200, 999].map(record));
        });
        assert_eq!(traffic.statuses(), [(200, 2), (999, 1)].into());
        assert!(traffic.durations().cumulative.starts_with(&[0, 0, 3, 3]));
        assert_eq!(traffic.durations().total_seconds, 0.006);
    }
}
