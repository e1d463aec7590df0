use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// The process's own figures. Those of requests, pools and backends live with them.
#[derive(Default)]
pub struct ProcessMetrics {
    pub dropped_log_lines: Arc<AtomicU64>,
    pub connections: AtomicU64,
    pub shed_connections: AtomicU64,
    pub state_file_failing: AtomicBool,
    pub(super) good_reloads: AtomicU64,
    pub(super) failed_reloads: AtomicU64,
    pub(super) last_reload_failed: AtomicBool,
}

impl ProcessMetrics {
    pub fn record_reload(&self, succeeded: bool) {
        if succeeded { &self.good_reloads } else { &self.failed_reloads }.fetch_add(1, Relaxed);
        self.last_reload_failed.store(!succeeded, Relaxed);
    }
}
