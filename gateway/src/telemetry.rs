//! Metrics and logs.

mod access_log;
mod backend_metrics;
mod exposition;
mod log;
mod metrics;
mod process_metrics;

pub use access_log::AccessLogFile;
pub use log::{accept_failed, connection_refused, init_log};
pub use metrics::render_metrics;
pub use process_metrics::ProcessMetrics;
