//! Backends, their state and the published snapshot.
//!
//! Discovery, health checks, feedback, the operator and reloads each write their own input and call
//! [`Pool::wake`]. One task, the reconciler, turns the inputs into a new [`Snapshot`]. Requests read
//! the snapshot and never wait for the reconciler.

mod backend;
mod backend_set;
mod ejection;
mod journal;
mod lease;
mod member;
mod overrides;
mod passive_health;
mod per_thread;
#[allow(clippy::module_inception)]
mod pool;
mod pool_state;
mod probe_scheduler;
mod rate;
mod reconciler;
mod retry_budget;
mod selection;
mod severity;
mod snapshot;
mod snapshot_diff;
mod source_state;
#[cfg(test)]
mod tests;
mod tiers;
mod traffic;

pub use backend::{Backend, Health, InitialHealth};
pub use journal::{Change, Example, Journal, Line};
pub use lease::Lease;
pub use member::Member;
pub use overrides::{Override, Overrides};
pub use passive_health::Fault;
pub use per_thread::{Handle, PerThread, Shared};
pub use pool::{Pool, Pools};
pub use pool_state::PoolState;
pub use probe_scheduler::{NextProbe, ProbeScheduler};
pub use severity::Severity;
pub use snapshot::Snapshot;
pub use source_state::{ListedBackend, SourceState};
pub use traffic::{DURATION_BOUNDS, Traffic};
