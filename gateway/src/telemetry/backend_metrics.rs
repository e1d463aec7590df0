//! The series that each backend has: nearly all of a large fleet's scrape.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_config::PerBackend;
use evenkeel_pool::{Member, Pool, Snapshot};
use tokio::time::Instant;

use super::exposition::{COUNTER, Exposition, GAUGE, count};

/// A pool, and the one snapshot of it that a scrape reads.
pub(super) type Scraped<'a> = (&'a Pool, Arc<Snapshot>);

/// A name, a kind, a help text, and the way to read a backend's sample if it has one.
type Family =
    (&'static str, &'static str, &'static str, fn(&Member, &Snapshot, Instant) -> Option<f64>);

const FAMILIES: [Family; 12] = [
    ("backend_requests_total", COUNTER, "Attempts sent to the backend.", |m, _, _| {
        Some(count(&m.backend.counters.requests))
    }),
    ("backend_qps", GAUGE, "Attempts a second over the last 5 seconds.", |m, _, _| {
        Some(m.backend.qps())
    }),
    ("backend_up", GAUGE, "1 if the backend's state is up.", |m, _, _| Some(m.is_up().into())),
    ("backend_failures_total", COUNTER, "Attempts that the backend failed.", |m, _, _| {
        Some(count(&m.backend.counters.failures))
    }),
    ("backend_responses_5xx_total", COUNTER, "Its answers with a 5xx status.", |m, _, _| {
        Some(count(&m.backend.counters.responses_5xx))
    }),
    (
        "backend_grpc_failures_total",
        COUNTER,
        "Its answers with a failing gRPC status.",
        |m, _, _| Some(count(&m.backend.counters.grpc_failures)).filter(|&count| count > 0.0),
    ),
    ("backend_in_flight", GAUGE, "Attempts under way.", |m, _, _| {
        Some(m.backend.counters.in_flight.load(Relaxed).into())
    }),
    ("backend_weight", GAUGE, "The operator's weight, else the listed one.", |m, _, _| {
        Some(m.weight().into())
    }),
    ("backend_effective_weight", GAUGE, "The weight after slow start and RALB.", |m, s, now| {
        Some(s.effective_weight(m, now))
    }),
    ("backend_cpu_utilization", GAUGE, "Reported CPU use; 1 is all of it.", |m, _, _| {
        m.backend.signals.cpu()
    }),
    (
        "backend_ralb_weight",
        GAUGE,
        "The weight that RALB gives, or in shadow mode would.",
        |m, s, _| s.config.runs_ralb().then(|| m.ralb_weight()),
    ),
    (
        "backend_ralb_penalty",
        GAUGE,
        "The part of that weight's factor due to failures; 1 is none.",
        |m, s, _| s.config.runs_ralb().then(|| m.backend.signals.penalty()),
    ),
];
/// So many of the first are those of `per_backend: basic`.
const BASIC: usize = 3;

/// The text goes family by family, but a large fleet's records do not fit the cache. So each is read
/// once, into a row.
struct Row {
    /// Pool names and addresses cannot hold a character that needs an escape.
    labels: String,
    samples: [Option<f64>; FAMILIES.len()],
    response_seconds: f64,
    responses: f64,
}

pub(super) fn render(pools: &[Scraped<'_>], detail: PerBackend) -> Exposition {
    if detail == PerBackend::None {
        return Exposition::default();
    }
    let mut out = Exposition::default();
    let is_basic = detail == PerBackend::Basic;
    let (families, now) = (if is_basic { &FAMILIES[..BASIC] } else { &FAMILIES }, Instant::now());
    let mut rows = Vec::new();
    for (pool, snapshot) in pools {
        rows.extend(snapshot.members.iter().map(|member| Row {
            labels: format!("pool=\"{}\",backend=\"{}\"", pool.name, member.backend.address),
            samples: std::array::from_fn(|index| families.get(index)?.3(member, snapshot, now)),
            response_seconds: count(&member.backend.counters.response_micros) / 1e6,
            responses: count(&member.backend.counters.responses),
        }));
    }
    for (index, &(name, kind, help, _)) in families.iter().enumerate() {
        out.family(name, kind, help);
        for row in &rows {
            row.samples[index].into_iter().for_each(|value| out.sample(&row.labels, value));
        }
    }
    if !is_basic {
        let help = "Time from the pick to the response's head.";
        out.family("backend_response_seconds", "summary", help);
        for row in &rows {
            out.part("_sum", &row.labels, row.response_seconds);
            out.part("_count", &row.labels, row.responses);
        }
    }
    out
}
