//! Counters, histograms, sliding windows and the journal of changes. They record, and decide
//! nothing. This folder uses no other.

pub mod counters;
pub mod grpc_statuses;
pub mod histogram;
pub mod interruption;
pub mod journal;
pub mod latencies;
pub mod per_thread;
pub mod recent_traffic;
pub mod tcp_traffic;
pub mod traffic;
pub mod window;
