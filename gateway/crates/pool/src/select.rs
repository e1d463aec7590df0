//! The request path: the snapshot, its tiers and balancers, and the lease, queue and retry budget
//! that a request takes from it. This folder may use `members` and `stats`.

pub mod lease;
pub mod queue;
pub mod retry_budget;
pub mod selection;
pub mod snapshot;
pub mod tiers;
pub mod zones;
