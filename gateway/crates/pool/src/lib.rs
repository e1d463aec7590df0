//! Backends, their state and the published snapshot.
//!
//! Discovery, health checks, feedback, the operator and reloads each write their own input and call
//! [`Pool::wake`]. One task, the reconciler, turns the inputs into a new [`Snapshot`]. Requests read
//! the snapshot and never wait for the reconciler.

#![allow(missing_docs, reason = "only the gateway uses this crate")]

mod assessment;
mod backend;
mod backend_set;
mod counters;
mod ejection;
mod handover;
mod histogram;
mod journal;
mod lease;
mod member;
mod monitored_cpu;
mod outliers;
mod overrides;
mod passive_health;
mod per_thread;
mod pool;
mod pool_state;
mod probe_scheduler;
mod queue;
mod reconciler;
mod retry_budget;
mod selection;
mod severity;
mod snapshot;
mod snapshot_diff;
mod source_state;
mod suspects;
#[cfg(test)]
mod tests;
mod tiers;
mod traffic;
mod window;
mod zones;

pub use self::assessment::{Assessment, PoolHealth};
pub use self::backend::{Backend, Health, InitialHealth};
pub use self::histogram::{DURATION_BOUNDS, Durations};
pub use self::journal::{Change, Example, Journal, Line};
pub use self::lease::Lease;
pub use self::member::Member;
pub use self::overrides::{Override, Overrides};
pub use self::passive_health::Fault;
pub use self::per_thread::{LocalRef, PerThread, ShardedArc};
pub use self::pool::{Pool, Pools};
pub use self::pool_state::PoolState;
pub use self::probe_scheduler::{NextProbe, ProbeScheduler};
pub use self::queue::QueueError;
pub use self::severity::Severity;
pub use self::snapshot::Snapshot;
pub use self::source_state::{ListedBackend, SourceState};
pub use self::traffic::Traffic;
