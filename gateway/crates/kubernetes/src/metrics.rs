//! The controller's own series. A gateway that serves a file has none of them.

use prometheus::{
    IntGauge, IntGaugeVec, Registry, register_int_gauge_vec_with_registry,
    register_int_gauge_with_registry,
};

pub struct Metrics {
    /// By kind.
    pub(crate) watch_failing: IntGaugeVec,
    pub(crate) leader: IntGauge,
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self {
            watch_failing: register_int_gauge_vec_with_registry!(
                "evenkeel_kubernetes_watch_failing",
                "1 while changes to this kind of object cannot be followed.",
                &["kind"],
                registry
            )?,
            leader: register_int_gauge_with_registry!(
                "evenkeel_kubernetes_leader",
                "1 on the replica that writes status.",
                registry
            )?,
        })
    }
}
