//! A scrape. Each figure is read from where it lives, so a pool's or a backend's series go when it
//! does, and a request never looks up a label.
//!
//! What requests count is kept for each thread, and summed here. The `prometheus` crate's counters and
//! histograms would have all threads write the same cache lines.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_policy::{CacheResult, GrpcStatus, Policy, RequestCounters, Router};
use evenkeel_pool::{Snapshot, SourceState, Traffic};
use lb_algos::ralb::Basis;
use prometheus::TextEncoder;
use prometheus::proto::MetricType::{COUNTER, GAUGE, HISTOGRAM};

use super::backend_metrics::{self, Scraped};
use super::families::Families;
use super::process_metrics::ProcessMetrics;
use super::{split_metrics, store_metrics, tcp_metrics};
use crate::buffers::{BufferUsage, Direction};
use crate::cache::Cache;
use crate::certificates::{Acme, TicketFile};
use crate::generation::Generation;
use crate::jwks::KeyFigures;

/// Returns the text in chunks. It takes time in proportion to the backends, so keep it off the request threads.
pub fn render_metrics(
    generation: &Generation,
    acme: &Acme,
    ticket_file: &TicketFile,
    buffers: &BufferUsage,
    cache: &Cache,
    process: &ProcessMetrics,
) -> prometheus::Result<Vec<String>> {
    let Generation { config, pools, policy: Policy { router, counters, .. }, .. } = generation;
    let pools: Vec<Scraped<'_>> =
        pools.values().map(|pool| (&**pool, pool.snapshot.load_full())).collect();
    let mut out = Families::new(backend_metrics::render(&pools, config.metrics.per_backend));
    out.family("config_info", GAUGE, "The hash of the configuration in force.");
    out.sample(&[("hash", &generation.config_hash())], 1.0);
    certificates(&mut out, generation, acme);
    ticket_secret(&mut out, ticket_file);
    key_sets(&mut out, router);
    let mirrors =
        config.routes.iter().flat_map(|route| route.mirrors()).map(|mirror| &*mirror.pool);
    traffic(&mut out, &pools, &counters.unrouted, &mirrors.collect());
    routes(&mut out, router);
    split_metrics::add(&mut out, &router.groups);
    store_metrics::add(&mut out, generation);
    tcp_metrics::add(&mut out, generation);
    request_counters(&mut out, counters);
    buffered_bodies(&mut out, buffers);
    cached_responses(&mut out, cache, counters);
    queues(&mut out, &pools);
    pool_health(&mut out, &pools);
    feedback(&mut out, &pools);
    discovery(&mut out, &pools);
    let mut chunks = out.into_chunks();
    chunks.push(TextEncoder::new().encode_to_string(&process.registry.gather())?);
    Ok(chunks)
}

fn traffic(out: &mut Families, pools: &[Scraped<'_>], unrouted: &Traffic, mirrors: &HashSet<&str>) {
    let routed = || pools.iter().map(|(pool, _)| (&pool.traffic, ("pool", &*pool.name)));
    out.family("requests_total", COUNTER, "Requests by status; with no pool, those with no route.");
    for (traffic, pool) in routed().chain([(unrouted, ("pool", ""))]) {
        for (status, count) in traffic.statuses() {
            out.sample(&[pool, ("code", &status.to_string())], count as f64);
        }
    }
    out.family("grpc_responses_total", COUNTER, "gRPC calls by the status that they ended with.");
    for (traffic, pool) in routed().chain([(unrouted, ("pool", ""))]) {
        for (status, name) in GrpcStatus::ALL {
            if let count @ 1.. = traffic.grpc_statuses.total(status.code()) {
                out.sample(&[pool, ("status", name)], count as f64);
            }
        }
    }
    out.family("request_duration_seconds", HISTOGRAM, "Time from a request's head to its end.");
    for (traffic, pool) in routed() {
        out.histogram(&[pool], &traffic.durations());
    }
    out.family("retries_total", COUNTER, "Attempts after a request's first.");
    routed().for_each(|(traffic, pool)| out.sample(&[pool], traffic.retries.load(Relaxed) as f64));
    out.family("mirror_dropped_total", COUNTER, "Copies that were too large, or too many at once.");
    for (traffic, pool) in routed().filter(|(_, (_, name))| mirrors.contains(name)) {
        out.sample(&[pool], traffic.dropped_mirrors.load(Relaxed) as f64);
    }
    out.family("upstream_connections_total", COUNTER, "Attempts by the connection that they used.");
    for (traffic, pool) in routed() {
        out.sample(&[pool, ("reused", "true")], traffic.connections(true) as f64);
        out.sample(&[pool, ("reused", "false")], traffic.connections(false) as f64);
    }
}

fn routes(out: &mut Families, router: &Router) {
    let named = || {
        let groups = router.groups.iter();
        groups.filter_map(|own| {
            Some((own.traffic.totals.as_ref()?, ("route", &*own.name.as_ref()?.0)))
        })
    };
    out.family("route_requests_total", COUNTER, "Requests of named routes, by status.");
    for (traffic, route) in named() {
        for (status, count) in traffic.statuses() {
            out.sample(&[route, ("code", &status.to_string())], count as f64);
        }
    }
    out.family(
        "route_request_duration_seconds",
        HISTOGRAM,
        "Time from a request's head to its end.",
    );
    named().for_each(|(traffic, route)| out.histogram(&[route], &traffic.durations()));
}

fn request_counters(out: &mut Families, counters: &RequestCounters) {
    out.family("requests_in_flight", GAUGE, "Requests under way.");
    out.sample(&[], counters.in_flight() as f64);
    let help = "Requests by driver; for Pingora, by why they did not take the fast path.";
    out.family("driver_requests_total", COUNTER, help);
    out.sample(&[("driver", "fast"), ("reason", "")], counters.drivers.fast_total() as f64);
    for (reason, total) in counters.drivers.pingora_totals() {
        out.sample(&[("driver", "pingora"), ("reason", reason)], total as f64);
    }
    out.family("refusals_total", COUNTER, "Requests and connections turned away, by cause.");
    for (cause, total) in counters.refusals.totals() {
        out.sample(&[("cause", cause)], total as f64);
    }
}

fn buffered_bodies(out: &mut Families, buffers: &BufferUsage) {
    out.family("buffered_bytes", GAUGE, "Bytes of bodies that are held for slow clients.");
    out.sample(&[("place", "memory")], buffers.memory.get() as f64);
    out.sample(&[("place", "disk")], buffers.disk.get() as f64);
    out.family("buffer_overflows_total", COUNTER, "Bodies that were streamed for lack of room.");
    for (name, direction) in [("request", Direction::Request), ("response", Direction::Response)] {
        out.sample(&[("direction", name)], buffers.overflows(direction) as f64);
    }
}

fn cached_responses(out: &mut Families, cache: &Cache, counters: &RequestCounters) {
    if !cache.is_in_use() {
        return;
    }
    out.family("cache_requests_total", COUNTER, "Requests of routes with `cache`, by result.");
    for result in CacheResult::ALL {
        out.sample(&[("result", result.name())], counters.cache.total(result) as f64);
    }
    let usage = cache.usage();
    out.family("cache_bytes", GAUGE, "Memory that stored responses take.");
    out.sample(&[], usage.bytes as f64);
    out.family("cache_responses", GAUGE, "Stored responses.");
    out.sample(&[], usage.responses as f64);
}

fn queues(out: &mut Families, pools: &[Scraped<'_>]) {
    let with_queue = pools.iter().filter(|(_, snapshot)| snapshot.config.queue.is_some());
    let queues = with_queue.map(|(pool, _)| (&pool.queue, [("pool", &*pool.name)]));
    out.family("queue_length", GAUGE, "Requests that wait for a backend to have room.");
    queues.clone().for_each(|(queue, labels)| out.sample(&labels, queue.length().into()));
    out.family("queue_wait_seconds", HISTOGRAM, "Time spent in the queue, however it ended.");
    queues.for_each(|(queue, labels)| out.histogram(&labels, &queue.waits()));
}

fn pool_health(out: &mut Families, pools: &[Scraped<'_>]) {
    out.family("pool_info", GAUGE, "The pool's algorithm.");
    for (pool, snapshot) in pools {
        out.sample(&[("pool", &pool.name), ("algorithm", snapshot.config.algorithm.name())], 1.0);
    }
    let mut each = |name, help, value: fn(&Snapshot) -> Option<f64>| {
        out.family(name, GAUGE, help);
        for (pool, snapshot) in pools {
            value(snapshot)
                .into_iter()
                .for_each(|value| out.sample(&[("pool", &pool.name)], value));
        }
    };
    each("pool_backends", "Backends in the pool.", |s| Some(s.members.len() as f64));
    each("pool_backends_up", "Backends whose state is up.", |s| {
        // A pool that is empty on purpose must not raise the alert for one that has lost its backends.
        let up = s.members.iter().filter(|member| member.is_up());
        (!s.config.has_no_sources()).then(|| up.count() as f64)
    });
    each("pool_panic", "1 while health is ignored.", |s| Some(s.is_in_panic().into()));
    each(
        "zone_spill_ratio",
        "The share of requests that `prefer_zone` sends to other zones.",
        Snapshot::zone_spill,
    );
    out.family("health_check_interval_seconds", GAUGE, "The interval as the limits leave it.");
    for (pool, _) in pools.iter().filter(|(_, snapshot)| snapshot.config.health_check.is_some()) {
        let interval = pool.check_interval.lock().map(|interval| interval.as_secs_f64());
        interval.into_iter().for_each(|seconds| out.sample(&[("pool", &pool.name)], seconds));
    }
}

fn feedback(out: &mut Families, pools: &[Scraped<'_>]) {
    let labelled = || pools.iter().map(|(pool, _)| (pool, [("pool", &*pool.name)]));
    out.family("ralb_has_reports", GAUGE, "0 while RALB has no CPU reports to go on.");
    for (pool, labels) in labelled() {
        let basis = *pool.ralb_basis.lock();
        basis.into_iter().for_each(|basis| out.sample(&labels, (basis != Basis::NoReports).into()));
    }
    out.family("backends_with_cpu", GAUGE, "Backends whose CPU use is known at present.");
    for (pool, snapshot) in pools {
        let known = snapshot.members.iter().filter(|member| member.backend.signals.cpu().is_some());
        out.sample(&[("pool", &pool.name)], known.count() as f64);
    }
    out.family("malformed_load_reports_total", COUNTER, "Load reports that were ignored.");
    for (pool, labels) in labelled() {
        out.sample(&labels, pool.traffic.malformed_reports.load(Relaxed) as f64);
    }
    let help = "Polls and queries for load that got no answer, or an error.";
    out.family("failed_load_polls_total", COUNTER, help);
    for (pool, labels) in labelled() {
        out.sample(&labels, pool.traffic.failed_polls.load(Relaxed) as f64);
    }
}

fn discovery(out: &mut Families, pools: &[Scraped<'_>]) {
    let mut rows = Vec::new();
    for (pool, _) in pools {
        let is_single = |kind| ["backends", SourceState::OVERRIDES].contains(&kind);
        let (own, others): (Vec<_>, Vec<_>) =
            pool.sources().into_iter().partition(|source| is_single(source.kind));
        rows.extend(own.into_iter().map(|source| (&pool.name, source.kind.to_owned(), source)));
        let others = others.into_iter().enumerate();
        rows.extend(others.map(|(i, source)| (&pool.name, format!("discovery[{i}]"), source)));
    }
    let mut each = |name, kind, help, value: fn(&SourceState) -> f64| {
        out.family(name, kind, help);
        for (pool, key, source) in &rows {
            out.sample(&[("pool", pool), ("source", key), ("type", source.kind)], value(source));
        }
    };
    each("discovery_up", GAUGE, "1 unless the source is failing.", |s| s.error().is_none().into());
    each("discovery_errors_total", COUNTER, "Failed or held-back answers.", |s| s.errors() as f64);
    each("discovery_age_seconds", GAUGE, "Time since the source last worked.", |s| {
        s.age().as_secs_f64()
    });
    each("discovery_backends", GAUGE, "Backends in the answer in force.", |s| {
        s.backends().len() as f64
    });
}

fn key_sets(out: &mut Families, router: &Router) {
    let sources = KeyFigures::by_name(router);
    out.family("jwks_failing", GAUGE, "Key sets whose last read failed, or gave no usable key.");
    for (name, figures) in &sources {
        out.sample(&[("source", name)], figures.failing_sets as f64);
    }
    out.family("jwks_keys", GAUGE, "Keys with which tokens can be verified.");
    for (name, figures) in &sources {
        out.sample(&[("source", name)], figures.usable_keys as f64);
    }
}

fn ticket_secret(out: &mut Families, file: &TicketFile) {
    out.family("ticket_secret_failing", GAUGE, "1 while ticket_secret_file cannot be used.");
    if file.keys().is_some() {
        out.sample(&[], u8::from(file.error().is_some()).into());
    }
}

fn certificates(out: &mut Families, generation: &Generation, acme: &Acme) {
    let help = "When a listener's certificate expires.";
    out.family("certificate_expiry_timestamp_seconds", GAUGE, help);
    for (listener, own) in generation.certificates() {
        let of_files = own
            .loaded()
            .into_iter()
            .zip(0..)
            .map(|(certificate, index)| (certificate, index.to_string()));
        let issued = own
            .acme_names
            .iter()
            .filter_map(|name| Some((acme.certificate(name)?, "acme".to_owned())));
        for (certificate, index) in of_files.chain(issued) {
            let name = certificate.names.first().map_or("", String::as_str);
            out.sample(
                &[("listener", &*listener), ("certificate", &index), ("name", name)],
                certificate.expires as f64,
            );
        }
    }
    out.family(
        "certificate_files_failing",
        GAUGE,
        "Files that have changed and cannot be used, and expired revocation lists.",
    );
    generation.certificates().for_each(|(listener, own)| {
        out.sample(&[("listener", &*listener)], own.errors().len() as f64)
    });
    out.family("crl_expiry_timestamp_seconds", GAUGE, "When the first revocation list expires.");
    for (listener, own) in generation.certificates() {
        if let Some(revocations) = &own.revocations {
            out.sample(&[("listener", &*listener)], revocations.lists().expires as f64);
        }
    }
    out.family("acme_failing", GAUGE, "1 while the last order for a name has failed.");
    for name in generation.config.acme_names().into_iter().map(ToString::to_string) {
        out.sample(&[("name", &*name)], acme.is_failing(&name).into());
    }
}
