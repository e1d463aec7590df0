//! Settings that do nothing because connections are passed on without being read as HTTP.

use super::without_effect;
use crate::values::Statuses;
use crate::{Config, HashKey, ListenerConfig, PoolConfig, Protocol};

pub fn warnings(config: &Config) -> Vec<String> {
    let mut warnings = Vec::new();
    if !config.routes.is_empty() && !config.listeners.iter().any(ListenerConfig::serves_http) {
        warnings.extend(without_effect([("routes", true, "while no listener serves HTTP")]));
    }
    for (index, listener) in config.listeners.iter().enumerate() {
        let is_unused = listener.strict_names().is_some() && !listener.serves_http();
        let key = format!("listeners[{index}].tls.strict_sni");
        warnings.extend(without_effect([(&*key, is_unused, "on a listener that serves no HTTP")]));
    }
    for name in config.tcp_only_pools() {
        let is_opened =
            config.listeners.iter().flat_map(|listener| &listener.tcp).any(|tcp| tcp.pool == name);
        let of_pool = of_pool(&config.pools[name], is_opened);
        warnings.extend(of_pool.iter().map(|warning| format!("pools.{name}.{warning}")));
    }
    warnings
}

/// The warnings for a pool that no route uses. `has_tcp_listener` is false if only `passthrough` names it.
fn of_pool(pool: &PoolConfig, has_tcp_listener: bool) -> Vec<String> {
    const CAUSE: &str = "on TCP connections";
    let default = PoolConfig::default();
    let (timeouts, usual) = (pool.timeouts, default.timeouts);
    let is_probed = pool.health_check.is_some() || pool.ralb.poll.is_some();
    let hashes_request = pool.algorithm.definition().needs_key
        && !matches!(pool.hash.key, HashKey::ClientIp | HashKey::BinaryClientIp);
    let for_silence = "on TCP connections, whose silence `timeouts.tunnel` limits";
    without_effect([
        ("sticky", pool.sticky.is_some(), "on TCP connections, unlike `algorithm: hash`"),
        ("hash.key", hashes_request, "on TCP connections, which go by the client's address"),
        ("protocol", pool.protocol == Protocol::Http2 && !is_probed, CAUSE),
        ("keepalive", !pool.keepalive, CAUSE),
        ("unavailable_status", pool.unavailable_status.is_some() && !pool.has_no_sources(), CAUSE),
        ("timeouts.read", timeouts.read != usual.read, for_silence),
        ("timeouts.write", timeouts.write != usual.write, for_silence),
        ("timeouts.upstream_idle", timeouts.upstream_idle != usual.upstream_idle, for_silence),
        ("timeouts.total", timeouts.total.is_some(), CAUSE),
        ("retries.statuses", pool.retries.statuses != Statuses::default(), CAUSE),
        ("passive_health.statuses", pool.passive_health.statuses != Statuses::default(), CAUSE),
        (
            "tls",
            pool.tls.is_some() && !has_tcp_listener && !is_probed,
            "on `passthrough`, which passes the client's own TLS on",
        ),
    ])
}
