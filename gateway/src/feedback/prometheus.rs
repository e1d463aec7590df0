//! A whole pool's CPU use, from one query: <https://prometheus.io/docs/prometheus/latest/querying/api/>.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, bail};
use evenkeel_config::{Address, Endpoint, PrometheusSettings};
use evenkeel_pool::Pool;
use serde::Deserialize;
use tokio::time::sleep;

use crate::discovery::Hosts;
use crate::upstream::fetch::{Fetch, TIMEOUT};

const MAX_BYTES: usize = 64 << 20;
/// A container may burst over its quota. A larger figure is most likely a percentage.
const MAX_CPU: f64 = 2.0;

#[derive(Deserialize)]
struct Answer {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: HashMap<String, String>,
    value: (f64, String),
}

/// By a backend's address, or without a port by its machine's.
type Figures = HashMap<(IpAddr, Option<u16>), Vec<f64>>;

/// Queries as the pool's settings say, for ever.
pub async fn run(pool: Arc<Pool>) {
    let mut publications = pool.publications();
    loop {
        let config = pool.snapshot.load().config.clone();
        let changed = async {
            let is_same = || {
                let now = &pool.snapshot.load().config;
                (&now.ralb.prometheus, &now.inherited)
                    == (&config.ralb.prometheus, &config.inherited)
            };
            while is_same() {
                let _ = publications.changed().await;
            }
        };
        let follow = async {
            let Some(settings) = &config.ralb.prometheus else {
                return std::future::pending().await;
            };
            let mut hosts = Hosts::new(&config.inherited.dns_servers);
            loop {
                note(&pool, query(&pool, settings, &mut hosts).await.err());
                tokio::select! {
                    () = sleep(settings.interval) => {}
                    () = hosts.refresh() => {}
                }
            }
        };
        tokio::select! {
            () = changed => *pool.monitored_cpu.error.lock() = None,
            () = follow => {}
        }
    }
}

/// Logs a fault when it starts or changes, and when it ends.
fn note(pool: &Pool, error: Option<anyhow::Error>) {
    let error = error.map(|error| format!("{error:#}"));
    match (std::mem::replace(&mut *pool.monitored_cpu.error.lock(), error.clone()), error) {
        (before, now) if before == now => {}
        (_, Some(error)) => tracing::warn!(pool = pool.name, "CPU from Prometheus: {error}"),
        _ => tracing::info!(pool = pool.name, "CPU from Prometheus works again"),
    }
}

/// Records the figures that are sound, even if it returns an error about others.
async fn query(
    pool: &Pool,
    settings: &PrometheusSettings,
    hosts: &mut Hosts,
) -> anyhow::Result<()> {
    let mut url = settings.url.with_path(&["api", "v1", "query"]);
    url.query_pairs_mut().append_pair("query", &settings.query);
    let token_file = settings.token_file.as_deref();
    let fetch = Fetch {
        url,
        headers: Default::default(),
        token_file,
        timeout: TIMEOUT,
        max_bytes: MAX_BYTES,
    };
    let count_failure = |_: &_| {
        pool.traffic.failed_polls.fetch_add(1, Relaxed);
    };
    let (_, body) = fetch.run().await.inspect_err(count_failure).context("the query failed")?;
    let label = settings.label.clone();
    let parsed = tokio::task::spawn_blocking(move || parse(&body, &label)).await?;
    pool.traffic.malformed_reports.fetch_add(parsed.is_err().into(), Relaxed);
    let (figures, unsound) = parsed?;

    hosts.track(figures.iter().map(|(endpoint, _)| endpoint.clone())).await;
    let (mut by_place, snapshot) = (Figures::new(), pool.snapshot.load_full());
    for (endpoint, cpu) in figures {
        let (ips, port) = match endpoint {
            Endpoint::Ip(address) => (vec![address.ip()], address.port()),
            Endpoint::Name(name, port) => (hosts.addresses(&name), port),
            Endpoint::Unix(_) => continue,
        };
        for ip in ips {
            // One backend's series says nothing of another on the same machine.
            let place = SocketAddr::new(ip.to_canonical(), port);
            let is_backend = snapshot.member(Address::Ip(place)).is_some();
            by_place.entry((place.ip(), is_backend.then_some(port))).or_default().push(cpu);
        }
    }
    // Where series are by backend, one at another port is another program's, not the machine's.
    let by_backend: Vec<_> =
        by_place.keys().filter(|(_, port)| port.is_some()).map(|&(ip, _)| ip).collect();
    by_backend.into_iter().for_each(|ip| _ = by_place.remove(&(ip, None)));
    let mut missing = None;
    for member in snapshot.members.iter() {
        match cpu_of(member.backend.address, &by_place) {
            Some(cpu) => {
                let lag = snapshot.config.cpu_lag(snapshot.members.len());
                pool.monitored_cpu.record(&member.backend, cpu, lag, settings.interval);
            }
            None => missing = missing.or(member.is_up().then_some(member.backend.address)),
        }
    }
    // A query often covers more machines than the pool's, whose faults do not matter here.
    let (Some(first), label) = (missing, &settings.label) else { return Ok(()) };
    pool.traffic.malformed_reports.fetch_add(unsound, Relaxed);
    let unsound = (unsound > 0).then(|| {
        format!("some series have no host in `{label}`, or a figure that is not from 0 to 1")
    });
    let causes: String =
        unsound.into_iter().chain(hosts.error()).map(|cause| format!("; {cause}")).collect();
    bail!("some backends, such as {first}, are in no series' `{label}`{causes}")
}

/// The sound figures, and how many others there are.
fn parse(body: &[u8], label: &str) -> anyhow::Result<(Vec<(Endpoint, f64)>, u64)> {
    let answer: Answer =
        serde_json::from_slice(body).ok().context("the answer is not an instant vector")?;
    let figure = |series: &Series| {
        let cpu = series.value.1.parse().ok().filter(|cpu| (-0.1..=MAX_CPU).contains(cpu))?;
        let place = series.metric.get(label)?;
        // No backend listens on port 1, which stands for none.
        Some((Endpoint::parse(place).or_else(|_| Endpoint::new(place, 1)).ok()?, cpu))
    };
    let figures: Vec<_> = answer.data.result.iter().filter_map(figure).collect();
    let unsound = answer.data.result.len() - figures.len();
    Ok((figures, unsound as u64))
}

/// The mean of the series at its very address, or else of its machine's.
fn cpu_of(backend: Address, figures: &Figures) -> Option<f64> {
    let Address::Ip(address) = backend else { return None };
    let own = [Some(address.port()), None]
        .into_iter()
        .find_map(|port| figures.get(&(address.ip(), port)))?;
    Some(own.iter().sum::<f64>() / own.len() as f64)
}
