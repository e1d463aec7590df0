//! The JSON of `GET /api/v1/gateway`: what a client meets before any route or pool.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::net::SocketAddr;

use evenkeel_config::{ClientAuth, ListenerConfig};
use evenkeel_pool::{Pools, TcpTotals};
use serde::{Deserialize, Serialize};

use crate::cache::Usage;
use crate::certificates::{CertificateStatus, Validity};
use crate::downstream::ListenerSettings;
use crate::generation::Generation;
use crate::jwks::key_warnings;
use crate::shared_state::{Readiness, SharedState};
use crate::telemetry::RefusalCount;

/// A listener may pass thousands of names through, each to a pool of its own.
const MAX_TCP_POOLS: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct GatewayView {
    /// What is wrong with the gateway as a whole, in sentences for people.
    pub warnings: Vec<String>,
    pub connections: u64,
    pub requests_in_flight: u64,
    /// The listeners for clients, in the order of the file.
    pub listeners: Vec<ListenerView>,
    /// The certificates of all listeners, the admin and metrics listeners too. The worst is first.
    pub certificates: Vec<CertificateStatus>,
    /// The causes that have occurred, with the most frequent of the last minute first.
    pub refusals: Vec<RefusalView>,
    /// `None` unless a route has `cache`.
    pub cache: Option<CacheView>,
}

#[derive(Serialize, Deserialize)]
pub struct ListenerView {
    pub name: Option<String>,
    /// The address in use, which differs from the configured one for port 0.
    pub address: SocketAddr,
    /// `http`, `h2c`, `https`, `tcp`, `tls` (which is `tcp` with TLS ending here) or `passthrough`.
    pub protocol: Cow<'static, str>,
    pub proxy_protocol: bool,
    /// `None` if clients are not asked for a certificate.
    pub client_auth: Option<ClientAuth>,
    /// The busiest pools of `tcp` and `tls.passthrough`.
    pub tcp_pools: Vec<TcpPoolView>,
}

/// A pool, with the TCP connections that it has had from all listeners.
#[derive(Serialize, Deserialize)]
pub struct TcpPoolView {
    pub name: String,
    #[serde(flatten)]
    pub totals: TcpTotals,
}

#[derive(Serialize, Deserialize)]
pub struct RefusalView {
    /// The label of `evenkeel_refusals_total`.
    pub cause: Cow<'static, str>,
    pub description: Cow<'static, str>,
    pub last_minute: u64,
    pub total: u64,
}

#[derive(Serialize, Deserialize)]
pub struct CacheView {
    /// The share of the last minute's requests that a stored response answered, not counting bypasses.
    pub hit_share: Option<f64>,
    pub responses: u64,
    /// The memory that the responses take, and `server.cache.size`.
    pub bytes: u64,
    pub size: u64,
}

impl GatewayView {
    /// Takes time in proportion to the certificates.
    pub fn of(shared: &SharedState, generation: &Generation) -> Self {
        let listeners = generation.config.listeners.iter().zip(&generation.listeners);
        Self {
            warnings: warnings(shared),
            connections: shared.metrics.connections.get().try_into().unwrap_or(0),
            requests_in_flight: shared.counters.in_flight(),
            listeners: listeners
                .map(|(config, own)| ListenerView::of(config, own, &generation.pools))
                .collect(),
            certificates: certificates(shared, generation),
            refusals: refusals(shared),
            cache: shared.cache.is_in_use().then(|| CacheView::of(shared, generation)),
        }
    }
}

impl CacheView {
    fn of(shared: &SharedState, generation: &Generation) -> Self {
        let Usage { bytes, responses } = shared.cache.usage();
        let hit_share = shared.recent_cache_results.hit_share(&shared.counters);
        Self { hit_share, responses, bytes, size: generation.config.server.cache.size }
    }
}

impl ListenerView {
    fn of(config: &ListenerConfig, settings: &ListenerSettings, pools: &Pools) -> Self {
        let protocol = match settings.tls {
            Some(_) if config.tcp.is_some() => "tls",
            None if config.tcp.is_some() => "tcp",
            None if config.tls.is_some() => "passthrough",
            Some(_) => "https",
            None if config.h2c => "h2c",
            None => "http",
        };
        let verifying = config.tls.as_ref().filter(|tls| tls.client_roots.is_some());
        Self {
            name: config.name.as_ref().map(|name| name.0.to_string()),
            address: settings.bound_address.get().copied().unwrap_or(config.address),
            protocol: protocol.into(),
            proxy_protocol: config.proxy_protocol,
            client_auth: verifying.map(|tls| tls.client_auth.unwrap_or(ClientAuth::Required)),
            tcp_pools: tcp_pools(config, pools),
        }
    }
}

fn tcp_pools(listener: &ListenerConfig, pools: &Pools) -> Vec<TcpPoolView> {
    let view = |name: &str| {
        Some(TcpPoolView { name: name.to_owned(), totals: pools.get(name)?.traffic.tcp.totals() })
    };
    let names: BTreeSet<_> = listener.tcp_pools().collect();
    let mut views: Vec<_> = names.into_iter().filter_map(view).collect();
    views.sort_by_key(|view| Reverse(view.totals.open));
    views.truncate(MAX_TCP_POOLS);
    views
}

pub(super) fn warnings(shared: &SharedState) -> Vec<String> {
    let readiness = *shared.readiness.lock();
    let conditions = [
        (
            readiness == Readiness::Starting,
            "The gateway is waiting for first discovery and health checks.",
        ),
        (readiness == Readiness::Draining, "The gateway is draining, and will then exit."),
        (
            shared.metrics.waiting_listeners.get() > 0,
            "The gateway is at max_connections, so new clients wait.",
        ),
        (
            shared.metrics.is_state_file_failing(),
            "The state file is failing, so overrides will not survive a restart.",
        ),
    ];
    let holding = conditions.into_iter().filter(|&(holds, _)| holds);
    let mut warnings: Vec<_> = holding.map(|(_, text)| text.to_owned()).collect();
    if let Some(reason) = &*shared.reload_refusal.lock() {
        warnings
            .push(format!("The last reload was refused, so the file is not in force: {reason}"));
    }
    warnings.extend(shared.certificate_warnings());
    warnings.extend(shared.generation().store.as_ref().and_then(|store| store.status.warning()));
    warnings.extend(key_warnings(&shared.generation().policy.router));
    warnings
}

fn certificates(shared: &SharedState, generation: &Generation) -> Vec<CertificateStatus> {
    let mut seen = HashSet::new();
    let of_files = generation.certificates().flat_map(|(_, own)| own.file_statuses());
    let mut all: Vec<_> = of_files.filter(|status| seen.insert(status.file.clone())).collect();
    all.extend(shared.acme.statuses());
    all.sort_by_cached_key(|status| {
        let is_fine = status.validity == Validity::Valid && status.error.is_none();
        (is_fine, status.validity, status.expires_at.clone())
    });
    all
}

fn refusals(shared: &SharedState) -> Vec<RefusalView> {
    let mut counts = shared.recent_refusals.counts(&shared.counters);
    counts.retain(|count| count.total > 0);
    counts.sort_by_key(|count| Reverse((count.last_minute, count.total)));
    let view = |RefusalCount { cause, description, last_minute, total }| RefusalView {
        cause: cause.into(),
        description: description.into(),
        last_minute,
        total,
    };
    counts.into_iter().map(view).collect()
}
