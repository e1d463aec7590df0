//! Metrics and logs.

mod access_log;
mod access_record;
mod backend_metrics;
mod drivers;
mod exposition;
mod log;
mod metrics;
mod refusals;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwapOption;

use crate::config::Config;
use crate::pool::{PerThread, Traffic};
pub use access_log::AccessLog;
pub use access_record::{AccessRecord, Attempt, LoggedRequest};
pub use drivers::Fallback;
pub use log::{accept_failed, connection_refused, init_log, request_failed};
pub use metrics::render_metrics;
pub use refusals::Refusal;

/// The process's own figures. Those of pools and backends live with them.
#[derive(Default)]
pub struct Telemetry {
    /// Requests that matched no route.
    pub unrouted: Traffic,
    /// The configuration in force.
    pub config: ArcSwapOption<Config>,
    pub access_log: ArcSwapOption<AccessLog>,
    pub dropped_log_lines: Arc<AtomicU64>,
    pub drivers: drivers::DriverRequests,
    pub refusals: refusals::Refusals,
    pub connections: AtomicU64,
    pub shed_connections: AtomicU64,
    pub state_file_failing: AtomicBool,
    /// A request holds a reference to its thread's.
    in_flight: PerThread<Arc<()>>,
    good_reloads: AtomicU64,
    failed_reloads: AtomicU64,
    last_reload_failed: AtomicBool,
}

/// Counts as one request in flight until dropped.
pub struct InFlight {
    _counted: Arc<()>,
}

impl Telemetry {
    pub fn begin_request(&self) -> InFlight {
        InFlight { _counted: self.in_flight.local().clone() }
    }

    pub fn in_flight(&self) -> u64 {
        self.in_flight.iter().map(|own| Arc::strong_count(own) as u64 - 1).sum()
    }

    pub fn record_reload(&self, succeeded: bool) {
        if succeeded { &self.good_reloads } else { &self.failed_reloads }.fetch_add(1, Relaxed);
        self.last_reload_failed.store(!succeeded, Relaxed);
    }
}
