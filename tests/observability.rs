//! What an operator sees: the access log, metrics, traces and the status page. These tests use the
//! harness, and `lifecycle::upgrade` for fixed ports.

mod access_log;
mod config_in_force;
pub mod grpc;
mod log_fields;
mod metrics;
mod overview;
mod pool_reports;
mod refusals;
mod status_page;
mod traces;
