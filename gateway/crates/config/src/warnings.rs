//! Settings that are valid, but do nothing where they stand or seldom mean what their author thinks.

use evenkeel_algorithms::{MAX_KETAMA_WEIGHT, Ring, Settings, Weights};

use crate::route_options::HeaderEdits;
use crate::{Config, HealthCheckConfig, HostPattern, PoolConfig, ProbeKind, RouteConfig};

impl Config {
    /// Each is a key's path, the warning and the likely fix.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (index, route) in self.routes.iter().enumerate() {
            warnings
                .extend(of_route(route).iter().map(|warning| format!("routes[{index}].{warning}")));
        }
        for (name, pool) in &self.pools {
            warnings.extend(of_pool(pool).iter().map(|warning| format!("pools.{name}.{warning}")));
        }
        let log_name = self.access_log.as_ref().and_then(|log| log.path.as_ref());
        if log_name.is_some_and(|path| {
            path.ends_with("off") || (path.ends_with("stdout") && !path.starts_with("/dev"))
        }) {
            warnings.push(
                "access_log.path: names a file; write \"-\" for standard output, \
                 or leave `access_log` out for no log"
                    .into(),
            );
        }
        warnings
    }
}

fn of_route(route: &RouteConfig) -> Vec<String> {
    let mut warnings = Vec::new();
    if matches!(&route.host, HostPattern::Exact(name) if name == "_") {
        warnings.push("host: `_` matches only that name; leave `host` out to match any".into());
    }
    if route.path.ends_with(['$', ';']) || route.path.contains('{') {
        warnings.push("path: is matched letter for letter; write only the plain prefix".into());
    }
    for (key, HeaderEdits { set, .. }) in
        [("request_headers", &route.request_headers), ("response_headers", &route.response_headers)]
    {
        let with_variable = set.iter().filter(|(_, value)| has_variable(value.0.as_bytes()));
        warnings.extend(with_variable.map(|(name, _)| {
            format!(
                "{key}.set.{}: is sent as written, since variables are not expanded; \
                 Host, X-Forwarded-* and X-Request-Id need no setting",
                name.0
            )
        }));
    }
    if route.action.pool().is_none() {
        let HeaderEdits { set, remove } = &route.request_headers;
        warnings.extend(without_effect([
            ("request_headers", !set.is_empty() || !remove.is_empty(), "without `pool`"),
            ("max_body_size", route.max_body_size != 0, "without `pool`"),
        ]));
    }
    warnings
}

fn of_pool(pool: &PoolConfig) -> Vec<String> {
    let mut weights = pool.backends.iter().map(|entry| entry.params.weight).filter(|&w| w != 0);
    let weights_differ = weights.next().is_some_and(|first| weights.any(|weight| weight != first));
    let mut warnings = without_effect([
        (
            "backends[].weight",
            weights_differ && pool.algorithm.definition().weights == Weights::Equal,
            &format!("with `algorithm: {}`, unlike with `vnswrr` or `swrr`", pool.algorithm.name()),
        ),
        (
            "queue",
            pool.queue.is_some()
                && pool.discovery.is_empty()
                && pool.backends.iter().all(|entry| entry.params.max_conns == 0),
            "unless backends have `max_conns`",
        ),
        (
            "tls.ca",
            pool.tls
                .as_ref()
                .is_some_and(|tls| tls.insecure_skip_verify && tls.loaded.ca.is_some()),
            "with `insecure_skip_verify`",
        ),
    ]);
    let total_weight: u64 = pool.backends.iter().map(|entry| u64::from(entry.params.weight)).sum();
    if pool.algorithm_settings() == Settings::Hash(Ring::Ketama) && total_weight > MAX_KETAMA_WEIGHT
    {
        warnings.push(format!(
            "hash.ring: weights that add up to more than {MAX_KETAMA_WEIGHT} are scaled down, \
             so keys will not land as in nginx; use smaller weights"
        ));
    }
    warnings.extend(pool.health_check.iter().flat_map(of_health_check));
    warnings
}

fn of_health_check(check: &HealthCheckConfig) -> Vec<String> {
    let HealthCheckConfig { kind, path, statuses, host, service, .. } = check;
    let (default, is_http) = (HealthCheckConfig::default(), *kind == ProbeKind::Http);
    without_effect([
        ("health_check.path", !is_http && *path != default.path, "without `type: http`"),
        (
            "health_check.statuses",
            !is_http && *statuses != default.statuses,
            "without `type: http`",
        ),
        ("health_check.host", *kind == ProbeKind::Tcp && host.is_some(), "with `type: tcp`"),
        (
            "health_check.service",
            *kind != ProbeKind::Grpc && !service.is_empty(),
            "without `type: grpc`",
        ),
    ])
}

/// Each row is a key, whether it has no effect, and what makes it so.
fn without_effect<const N: usize>(rows: [(&str, bool, &str); N]) -> Vec<String> {
    let ineffective = rows.into_iter().filter(|&(_, has_no_effect, _)| has_no_effect);
    ineffective
        .map(|(key, _, cause)| {
            format!("{key}: has no effect {cause}; change that, or leave it out")
        })
        .collect()
}

fn has_variable(value: &[u8]) -> bool {
    matches!(value, [b'$', b'a'..=b'z', ..]) || value.windows(2).any(|pair| pair == b"${")
}
