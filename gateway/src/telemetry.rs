//! Metrics and logs.

mod access_log;
mod backend_metrics;
mod collector;
mod exposition;
mod families;
mod line_file;
mod log;
mod metrics;
mod process_metrics;
mod recent_cache_results;
mod recent_refusals;
mod sample_window;
mod span_exporter;
mod spans;
mod split_metrics;
mod store_metrics;
mod tcp_metrics;

pub use self::access_log::AccessLogFile;
pub use self::log::{accept_failed, at_max_connections, connection_refused, init_log};
pub use self::metrics::render_metrics;
pub use self::process_metrics::ProcessMetrics;
pub use self::recent_cache_results::RecentCacheResults;
pub use self::recent_refusals::{RecentRefusals, RefusalCount};
pub use self::span_exporter::SpanExporter;
