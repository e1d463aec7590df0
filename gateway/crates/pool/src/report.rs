//! What people are told of a pool: its overall state, how much each member should worry them, and
//! what has changed. This folder reads the pool and its snapshots, and affects no request.

pub mod assessment;
pub mod severity;
pub mod snapshot_diff;
