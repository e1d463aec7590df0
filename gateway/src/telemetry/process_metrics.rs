use prometheus::process_collector::ProcessCollector;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry};

/// The process's own figures. Those of requests, pools and backends live with them.
pub struct ProcessMetrics {
    pub connections: IntGauge,
    pub waiting_listeners: IntGauge,
    pub shed_connections: IntCounter,
    pub dropped_log_lines: IntCounter,
    pub exported_spans: IntCounter,
    pub dropped_spans: IntCounter,
    pub queued_spans: IntGauge,
    pub state_file_failing: IntGauge,
    reloads: IntCounterVec,
    last_reload_failed: IntGauge,
    pub registry: Registry,
}

impl ProcessMetrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("evenkeel");
        let gauge = |opts| prometheus::register_int_gauge_with_registry!(opts, registry);
        let counter = |opts| prometheus::register_int_counter_with_registry!(opts, registry);
        registry.register(Box::new(ProcessCollector::for_self()))?;
        let version = env!("CARGO_PKG_VERSION");
        gauge(opts("build_info", "The version.").const_label("version", version))?.set(1);
        let reloads = IntCounterVec::new(opts("reloads_total", "Reloads by result."), &["result"])?;
        registry.register(Box::new(reloads.clone()))?;
        // Both series exist from the start, so that `increase` sees the first reload.
        for result in ["success", "failure"] {
            reloads.with_label_values(&[result]);
        }
        Ok(Self {
            connections: gauge(opts("connections", "Open client connections."))?,
            waiting_listeners: gauge(opts(
                "waiting_listeners",
                "Listeners whose new clients wait at max_connections.",
            ))?,
            shed_connections: counter(opts(
                "shed_connections_total",
                "Silent or slow connections closed at max_connections.",
            ))?,
            dropped_log_lines: counter(opts(
                "access_log_dropped_lines_total",
                "Lines lost to a slow or failing log.",
            ))?,
            exported_spans: counter(opts(
                "spans_exported_total",
                "Spans that the collector took.",
            ))?,
            dropped_spans: counter(opts(
                "spans_dropped_total",
                "Spans lost to a slow or failing collector.",
            ))?,
            queued_spans: gauge(opts("spans_queued", "Spans on their way to the collector."))?,
            state_file_failing: gauge(opts(
                "state_file_failing",
                "1 while overrides cannot be kept in state_file.",
            ))?,
            last_reload_failed: gauge(opts(
                "last_reload_failed",
                "1 if the last reload was refused.",
            ))?,
            reloads,
            registry,
        })
    }

    pub fn record_reload(&self, succeeded: bool) {
        self.reloads.with_label_values(&[if succeeded { "success" } else { "failure" }]).inc();
        self.last_reload_failed.set((!succeeded).into());
    }

    pub fn is_state_file_failing(&self) -> bool {
        self.state_file_failing.get() != 0
    }
}
