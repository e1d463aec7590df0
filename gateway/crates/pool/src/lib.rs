//! Backends, their state and the published snapshot.
//!
//! Discovery, health checks, feedback, the operator and reloads each write their own input and call
//! [`Pool::wake`]. One task, the reconciler, turns the inputs into a new [`Snapshot`]. Requests read
//! the snapshot and never wait for the reconciler.

#![allow(missing_docs, reason = "only the gateway uses this crate")]

mod health;
mod members;
mod pool;
mod pool_state;
mod reconciler;
mod report;
mod select;
mod stats;
#[cfg(test)]
mod tests;
mod wakeup;

pub use self::health::probe_scheduler::{NextProbe, ProbeScheduler};
pub use self::members::backend::{Backend, Health, InitialHealth};
pub use self::members::member::Member;
pub use self::members::overrides::{Override, Overrides};
pub use self::members::passive_health::Fault;
pub use self::members::source_state::{ListedBackend, SourceState};
pub use self::pool::{Pool, Pools};
pub use self::pool_state::PoolState;
pub use self::report::assessment::{Assessment, DEGRADED_SHARE, FAILING_SHARE, PoolHealth};
pub use self::report::severity::Severity;
pub use self::select::lease::Lease;
pub use self::select::queue::QueueError;
pub use self::select::snapshot::Snapshot;
pub use self::stats::histogram::{DURATION_BOUNDS, Durations};
pub use self::stats::interruption::Interruption;
pub use self::stats::journal::{Change, Example, Journal, Line};
pub use self::stats::latencies::Latencies;
pub use self::stats::per_thread::{LocalRef, PerThread, ShardedArc};
pub use self::stats::recent_traffic::{ClientResult, RecentFigures, RecentTraffic};
pub use self::stats::tcp_traffic::TcpTotals;
pub use self::stats::traffic::Traffic;
