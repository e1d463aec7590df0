//! ORCA load reports, as Envoy and Google Cloud's load balancers read them.

use http::HeaderName;

pub const HEADER: HeaderName = HeaderName::from_static("endpoint-load-metrics");

/// `cpu_utilization` from a report such as `TEXT cpu_utilization=0.42, eps=1`.
pub fn cpu_utilization(report: &[u8]) -> Option<f64> {
    let pairs = std::str::from_utf8(report).ok()?.strip_prefix("TEXT ")?;
    let mut pairs = pairs.split(',').filter_map(|pair| pair.split_once(['=', ':']));
    pairs.find(|(key, _)| key.trim() == "cpu_utilization")?.1.trim().parse().ok()
}
