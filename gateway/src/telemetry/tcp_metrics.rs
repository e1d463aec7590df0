//! The series of TCP connections, for each pool that a listener sends them to.

use std::collections::HashSet;

use evenkeel_config::ListenerConfig;
use prometheus::proto::MetricType::{COUNTER, GAUGE};

use super::families::Families;
use crate::generation::Generation;

pub fn add(out: &mut Families, Generation { config, pools, .. }: &Generation) {
    let named: HashSet<_> = config.listeners.iter().flat_map(ListenerConfig::tcp_pools).collect();
    // A pool that a reload has taken from its listener may still have connections.
    let rows: Vec<_> = pools
        .values()
        .map(|pool| (("pool", &*pool.name), pool.traffic.tcp.totals()))
        .filter(|((_, name), totals)| named.contains(name) || totals.connected > 0)
        .collect();
    out.family("tcp_connections_total", COUNTER, "TCP connections, by whether they got a backend.");
    for &(pool, totals) in &rows {
        out.sample(&[pool, ("result", "connected")], totals.connected as f64);
        out.sample(&[pool, ("result", "failed")], totals.failed as f64);
    }
    out.family("tcp_open_connections", GAUGE, "TCP connections that are being relayed.");
    for &(pool, totals) in &rows {
        out.sample(&[pool], totals.open as f64);
    }
    out.family("tcp_bytes_total", COUNTER, "Bytes of TCP connections, from clients and to them.");
    for &(pool, totals) in &rows {
        out.sample(&[pool, ("direction", "received")], totals.bytes_received as f64);
        out.sample(&[pool, ("direction", "sent")], totals.bytes_sent as f64);
    }
}
