//! What is counted, logged and traced.

pub mod access_record;
pub mod connection_record;
pub mod counters;
pub mod ending;
pub mod failure_log;
pub mod log_values;
pub mod pingora_reason;
pub mod trace;
pub mod traced_request;
