//! How backends are judged: which to probe next, which to eject, and what CPU use each reports.
//! This folder may use `select`, `members` and `stats`, and does no I/O.

pub mod ejection;
pub mod monitored_cpu;
pub mod outliers;
pub mod probe_scheduler;
pub mod suspects;
