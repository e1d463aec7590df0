//! The last few seconds of a pool's or a route's requests, as their clients met them.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::stats::latencies::Latencies;
use crate::stats::per_thread::PerThread;

/// The rate and the p99 cover this many whole seconds, as a backend's QPS does.
const RATE_SECONDS: u32 = 5;
/// Errors are rarer, so their share covers longer.
const ERROR_SECONDS: u32 = 10;
/// Fewer clients than this may have left for reasons of their own.
const MIN_ABANDONED: u32 = 5;
const SLOTS: usize = ERROR_SECONDS as usize + 1;

/// Requests by the second in which they ended. No task has to sample it, so thousands of idle routes cost
/// no time, and next to no memory.
pub struct RecentTraffic {
    start: Instant,
    /// Only a reader ever contends for a thread's lock.
    by_thread: PerThread<Mutex<[Second; SLOTS]>>,
}

/// How a request ended for its client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClientResult {
    Served,
    /// A 5xx, a gRPC server fault, or a response that its backend cut off.
    Error,
    /// The client left before its answer.
    Abandoned,
}

/// The figures of a [`RecentTraffic`] at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RecentFigures {
    /// The requests a second, over the last 5 s.
    pub qps: f64,
    /// The p99 of the last 5 s, if any request ended in them.
    pub p99_seconds: Option<f64>,
    /// The requests of the last 10 s. `errors` and `abandoned` are among them.
    pub requests: u32,
    pub errors: u32,
    /// This is 0 unless enough clients have left for that to mean something.
    pub abandoned: u32,
}

#[derive(Default)]
struct Second {
    /// The whole seconds since the start.
    number: u32,
    errors: u32,
    abandoned: u32,
    latencies: Latencies,
}

impl Default for RecentTraffic {
    fn default() -> Self {
        Self { start: Instant::now(), by_thread: PerThread::default() }
    }
}

impl RecentTraffic {
    pub fn record(&self, result: ClientResult, duration: Duration, now: Instant) {
        let number = self.second_of(now);
        let mut seconds = self.by_thread.local().lock();
        let second = &mut seconds[number as usize % SLOTS];
        if second.number != number {
            *second = Second { number, ..Second::default() };
        }
        second.errors += u32::from(result == ClientResult::Error);
        second.abandoned += u32::from(result == ClientResult::Abandoned);
        second.latencies.record(duration);
    }

    /// The present second counts for all but the rate, so that a request shows as soon as it has ended.
    pub fn figures(&self, now: Instant) -> RecentFigures {
        let present = self.second_of(now);
        let (mut figures, mut latencies) = (RecentFigures::default(), Latencies::default());
        for own in self.by_thread.iter() {
            for second in own.lock().iter() {
                let age = present.saturating_sub(second.number);
                let requests = second.latencies.count() as u32;
                if age <= ERROR_SECONDS {
                    figures.requests += requests;
                    figures.errors += second.errors;
                    figures.abandoned += second.abandoned;
                }
                if age <= RATE_SECONDS {
                    latencies.merge(&second.latencies);
                }
                if (1..=RATE_SECONDS).contains(&age) {
                    figures.qps += f64::from(requests);
                }
            }
        }
        if figures.abandoned < MIN_ABANDONED {
            figures.abandoned = 0;
        }
        figures.qps /= f64::from(present.clamp(1, RATE_SECONDS));
        figures.p99_seconds = latencies.quantile(0.99).map(|p99| p99.as_secs_f64());
        figures
    }

    #[inline]
    fn second_of(&self, now: Instant) -> u32 {
        (now - self.start).as_secs() as u32
    }
}

impl RecentFigures {
    /// The share of errors among the requests, if there were any requests.
    pub fn error_share(&self) -> Option<f64> {
        (self.requests > 0).then(|| f64::from(self.errors) / f64::from(self.requests))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_cover_all_threads_and_forget_what_is_old() {
        let traffic = RecentTraffic::default();
        let at = |second: u64| traffic.start + Duration::from_millis(second * 1_000 + 500);
        let record = |result, millis, seconds: std::ops::Range<u64>| {
            for second in seconds {
                traffic.record(result, Duration::from_millis(millis), at(second));
            }
        };
        record(ClientResult::Error, 9_000, 0..24);
        std::thread::scope(|scope| {
            scope.spawn(|| [(); 3].map(|()| record(ClientResult::Served, 121, 25..30)));
        });
        let figures = traffic.figures(at(30));
        assert_eq!((figures.qps, figures.requests, figures.errors), (3.0, 19, 4));
        assert!((figures.p99_seconds.unwrap() - 0.121).abs() < 0.004);
        assert_eq!(traffic.figures(at(41)), RecentFigures::default());
    }
}
