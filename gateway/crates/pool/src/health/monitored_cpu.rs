//! CPU figures from node_exporter or Prometheus, which come less often than RALB's windows close.

use std::collections::HashMap;
use std::time::Duration;

use evenkeel_config::Address;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::members::backend::Backend;
use crate::select::snapshot::Snapshot;

#[derive(Default)]
pub struct MonitoredCpu {
    /// Each backend's latest figure, and when it stops counting.
    figures: Mutex<HashMap<Address, (f64, Instant)>>,
    /// What is wrong with the Prometheus query at present.
    pub error: Mutex<Option<String>>,
}

impl MonitoredCpu {
    /// The figure stands until the next is well overdue.
    pub fn record(&self, backend: &Backend, cpu: f64, lag: Duration, interval: Duration) {
        // To a controller, 0 means unknown.
        let cpu = cpu.max(0.001);
        backend.report_cpu(cpu, lag);
        self.figures.lock().insert(backend.address, (cpu, Instant::now() + 3 * interval));
    }

    /// Reports the figures that stand into the present window.
    pub fn repeat(&self, snapshot: &Snapshot, now: Instant) {
        self.figures.lock().retain(|&address, &mut (cpu, until)| {
            let member = snapshot.member(address).filter(|_| now < until);
            member.inspect(|member| member.backend.signals.report_cpu(cpu)).is_some()
        });
    }
}
