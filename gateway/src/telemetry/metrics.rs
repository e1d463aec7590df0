//! Every metric, read from where it lives at the time of a scrape. So a backend's series go when
//! the backend does, and a request never looks up a label.

use std::sync::atomic::Ordering::Relaxed;

use evenkeel_config::Config;
use evenkeel_policy::RequestCounters;
use evenkeel_pool::{DURATION_BOUNDS, Pools, ProbeScheduler, Snapshot, SourceState, Traffic};
use lb_algos::ralb::Basis;

use super::backend_metrics::{self, Scraped};
use super::exposition::{COUNTER, Exposition, GAUGE, count};
use super::process_metrics::ProcessMetrics;

/// Takes time in proportion to the backends, so keep it off the request threads.
pub fn render_metrics(
    config: &Config,
    pools: &Pools,
    counters: &RequestCounters,
    telemetry: &ProcessMetrics,
) -> String {
    let pools: Vec<Scraped<'_>> = (pools.values())
        .map(|pool| (&**pool, pool.snapshot.load_full(), format!("pool=\"{}\"", pool.name)))
        .collect();
    let mut out = Exposition::default();
    certificates(&mut out, config);
    backend_metrics::write(&mut out, &pools, config.metrics.per_backend);
    requests(&mut out, &pools, &counters.unrouted);
    request_counters(&mut out, counters);
    pool_health(&mut out, &pools);
    feedback(&mut out, &pools);
    discovery(&mut out, &pools);
    process(&mut out, telemetry);
    out.text
}

fn requests(out: &mut Exposition, pools: &[Scraped<'_>], unrouted: &Traffic) {
    let routed = || pools.iter().map(|(pool, _, label)| (&pool.traffic, label.as_str()));
    out.family("requests_total", COUNTER, "Requests by status; with no pool, those with no route.");
    for (traffic, pool) in routed().chain([(unrouted, "pool=\"\"")]) {
        for (status, count) in traffic.statuses() {
            out.sample(format!("{pool},code=\"{status}\""), count as f64);
        }
    }
    out.family("request_duration_seconds", "histogram", "Time from a request's head to its end.");
    for (traffic, pool) in routed() {
        let counts: Vec<f64> = traffic.cumulative_durations().map(|count| count as f64).collect();
        for (bound, &count) in DURATION_BOUNDS.iter().zip(&counts) {
            out.part("_bucket", format!("{pool},le=\"{bound}\""), count);
        }
        let all = counts[DURATION_BOUNDS.len()];
        out.part("_bucket", format!("{pool},le=\"+Inf\""), all);
        out.part("_sum", pool, traffic.total_seconds());
        out.part("_count", pool, all);
    }
    out.family("retries_total", COUNTER, "Attempts after a request's first.");
    routed().for_each(|(traffic, pool)| out.sample(pool, count(&traffic.retries)));
    out.family("upstream_connections_total", COUNTER, "Attempts by the connection that they used.");
    for (traffic, pool) in routed() {
        out.sample(format!("{pool},reused=\"true\""), traffic.connections(true) as f64);
        out.sample(format!("{pool},reused=\"false\""), traffic.connections(false) as f64);
    }
}

fn request_counters(out: &mut Exposition, counters: &RequestCounters) {
    out.family("requests_in_flight", GAUGE, "Requests under way.")
        .sample("", counters.in_flight() as f64);
    let help = "Requests by driver; for Pingora, by why they did not take the fast path.";
    out.family("driver_requests_total", COUNTER, help);
    out.sample("driver=\"fast\",reason=\"\"", counters.drivers.fast_total() as f64);
    for (reason, total) in counters.drivers.fallback_totals() {
        out.sample(format!("driver=\"pingora\",reason=\"{reason}\""), total as f64);
    }
    out.family("refusals_total", COUNTER, "Requests and connections turned away, by cause.");
    for (cause, total) in counters.refusals.totals() {
        out.sample(format!("cause=\"{cause}\""), total as f64);
    }
}

fn pool_health(out: &mut Exposition, pools: &[Scraped<'_>]) {
    out.family("pool_info", GAUGE, "The pool's algorithm.");
    for (_, snapshot, pool) in pools {
        out.sample(format!("{pool},algorithm=\"{}\"", snapshot.config.algorithm.name()), 1.0);
    }
    let mut each = |name, help, value: fn(&Snapshot) -> Option<f64>| {
        out.family(name, GAUGE, help);
        for (_, snapshot, pool) in pools {
            value(snapshot).into_iter().for_each(|value| out.sample(pool, value));
        }
    };
    each("pool_backends", "Backends in the pool.", |s| Some(s.members.len() as f64));
    each("pool_backends_up", "Backends whose state is up.", |s| {
        Some(s.members.iter().filter(|member| member.is_up()).count() as f64)
    });
    each("pool_panic", "1 while health is ignored.", |s| Some(s.is_in_panic().into()));
    each("health_check_interval_seconds", "The interval as max_per_second leaves it.", |s| {
        let check = s.config.health_check.as_ref()?;
        Some(ProbeScheduler::period(s, check.interval, check.max_per_second).as_secs_f64())
    });
}

fn feedback(out: &mut Exposition, pools: &[Scraped<'_>]) {
    out.family("ralb_has_reports", GAUGE, "0 while RALB has no CPU reports to go on.");
    for (pool, _, label) in pools {
        let basis = *pool.ralb_basis.lock();
        basis.into_iter().for_each(|basis| out.sample(label, (basis != Basis::NoReports).into()));
    }
    out.family("malformed_load_reports_total", COUNTER, "Load reports that were ignored.");
    pools
        .iter()
        .for_each(|(pool, _, label)| out.sample(label, count(&pool.traffic.malformed_reports)));
    out.family(
        "failed_load_polls_total",
        COUNTER,
        "Polls for load that got no answer, or an error.",
    );
    pools.iter().for_each(|(pool, _, label)| out.sample(label, count(&pool.traffic.failed_polls)));
}

fn discovery(out: &mut Exposition, pools: &[Scraped<'_>]) {
    let mut rows = Vec::new();
    for (pool, _, label) in pools {
        let (own, sources): (Vec<_>, Vec<_>) =
            pool.sources().into_iter().partition(|source| source.kind == "backends");
        let own = own.into_iter().map(|source| (source, "backends".to_owned()));
        let sources = sources.into_iter().enumerate().map(|(i, l)| (l, format!("discovery[{i}]")));
        rows.extend(own.chain(sources).map(|(source, key)| {
            (format!("{label},source=\"{key}\",type=\"{}\"", source.kind), source)
        }));
    }
    let mut each = |name, kind, help, value: fn(&SourceState) -> f64| {
        out.family(name, kind, help);
        rows.iter().for_each(|(labels, source)| out.sample(labels, value(source)));
    };
    each("discovery_up", GAUGE, "1 unless the source is failing.", |l| l.error().is_none().into());
    each("discovery_errors_total", COUNTER, "Failed or held-back answers.", |l| l.errors() as f64);
    each("discovery_age_seconds", GAUGE, "Time since the source last worked.", |l| {
        l.age().as_secs_f64()
    });
    each("discovery_backends", GAUGE, "Backends in the answer in force.", |l| {
        l.backends().len() as f64
    });
}

fn certificates(out: &mut Exposition, config: &Config) {
    out.family(
        "certificate_expiry_timestamp_seconds",
        GAUGE,
        "When a listener's certificate expires.",
    );
    for (listener, tls) in
        config.listeners.iter().enumerate().filter_map(|(i, l)| Some((i, l.tls.as_ref()?)))
    {
        for (index, certificate) in tls.loaded.iter().enumerate() {
            let name = certificate.names.first().map_or("", String::as_str);
            let name = name.replace(|c: char| !c.is_ascii_graphic() || "\"\\".contains(c), "?");
            let labels = format!("listener=\"{listener}\",certificate=\"{index}\",name=\"{name}\"");
            out.sample(labels, certificate.expires as f64);
        }
    }
}

fn process(out: &mut Exposition, telemetry: &ProcessMetrics) {
    out.family("build_info", GAUGE, "The version.")
        .sample(concat!("version=\"", env!("CARGO_PKG_VERSION"), "\""), 1.0);
    out.family("connections", GAUGE, "Open client connections.")
        .sample("", count(&telemetry.connections));
    out.family(
        "shed_connections_total",
        COUNTER,
        "Connections closed or refused at max_connections.",
    )
    .sample("", count(&telemetry.shed_connections));
    out.family("access_log_dropped_lines_total", COUNTER, "Lines lost to a slow or failing log.")
        .sample("", count(&telemetry.dropped_log_lines));
    out.family("reloads_total", COUNTER, "Reloads by result.");
    out.sample("result=\"success\"", count(&telemetry.good_reloads));
    out.sample("result=\"failure\"", count(&telemetry.failed_reloads));
    out.family("last_reload_failed", GAUGE, "1 if the last reload was refused.")
        .sample("", telemetry.last_reload_failed.load(Relaxed).into());
    out.family("state_file_failing", GAUGE, "1 while overrides cannot be kept in state_file.")
        .sample("", telemetry.state_file_failing.load(Relaxed).into());
    #[cfg(target_os = "linux")]
    {
        use prometheus::core::Collector;
        use prometheus::process_collector::ProcessCollector;
        let families = ProcessCollector::for_self().collect();
        let _ = prometheus::TextEncoder::new().encode_utf8(&families, &mut out.text);
    }
}
