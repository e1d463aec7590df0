//! Asks each backend's machine for its load: `evenkeel agent`, anything that answers alike, or node_exporter.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use evenkeel_config::{Address, PollFormat, PollSettings, PoolConfig};
use evenkeel_policy::LoadReport;
use evenkeel_pool::{Backend, NextProbe, Pool, ProbeScheduler};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::node_exporter::{self, Reading};
use crate::upstream::{self, ProbeRequest, Transport};

const MAX_IN_FLIGHT: usize = 256;
/// A slower response would be stale anyway.
const TIMEOUT: Duration = Duration::from_secs(1);

/// The last one of each backend's node_exporter.
type Readings = Arc<Mutex<HashMap<Address, Reading>>>;

/// Polls the pool as its settings say, for ever.
pub async fn run(pool: Arc<Pool>) {
    let mut publications = pool.publications();
    let (mut scheduler, mut polls) = (ProbeScheduler::default(), JoinSet::new());
    let readings = Readings::default();
    loop {
        let mut next_probe = None;
        let snapshot = pool.snapshot.load_full();
        if readings.lock().len() > 2 * snapshot.members.len() {
            readings.lock().retain(|&address, _| snapshot.member(address).is_some());
        }
        while let Some(poll) =
            snapshot.config.ralb.poll.as_ref().filter(|_| polls.len() < MAX_IN_FLIGHT)
        {
            match scheduler.next(&snapshot, poll.interval, poll.max_per_second) {
                NextProbe::Now(backend)
                    if snapshot.member(backend.address).is_some_and(|m| m.is_up()) =>
                {
                    polls.spawn(poll_one(
                        pool.clone(),
                        snapshot.config.clone(),
                        backend,
                        readings.clone(),
                    ));
                }
                NextProbe::Now(_) => {}
                NextProbe::Wait(until) => {
                    next_probe = until;
                    break;
                }
            }
        }
        drop(snapshot);
        tokio::select! {
            _ = publications.changed() => {}
            () = sleep_until(next_probe.unwrap_or_else(Instant::now)), if next_probe.is_some() => {}
            Some(_) = polls.join_next() => {}
        }
    }
}

/// A poll that fails leaves the CPU unknown. It is never held against the backend's health.
async fn poll_one(
    pool: Arc<Pool>,
    config: Arc<PoolConfig>,
    backend: Arc<Backend>,
    readings: Readings,
) {
    let Some(poll) = &config.ralb.poll else { return };
    let address = match (backend.address, poll.port) {
        (Address::Unix(_), Some(port)) => Address::Ip(SocketAddr::from(([127, 0, 0, 1], port))),
        (address, port) => address.with_port(port),
    };
    let _permit = crate::health::probe_permit().await;
    let polled = match poll.format {
        PollFormat::Load => {
            ask(address, poll, &config).await.map(|report| report.record(&pool, &backend))
        }
        PollFormat::NodeExporter => {
            node_exporter::fetch(&format!("http://{address}{}", poll.path)).await.map(|body| {
                let Some(reading) = Reading::parse(&body) else {
                    return LoadReport::Malformed.record(&pool, &backend);
                };
                let mut readings = readings.lock();
                let last = readings.entry(backend.address).or_insert(reading);
                if !reading.is_too_soon_after(*last)
                    && let Some(cpu) = reading.cpu_since(std::mem::replace(last, reading))
                {
                    let interval = poll.interval_among(pool.snapshot.load().members.len());
                    pool.monitored_cpu.record(&backend, cpu, interval, interval);
                }
            })
        }
    };
    if let Err(cause) = polled
        && pool.traffic.failed_polls.fetch_add(1, Relaxed) == 0
    {
        tracing::warn!(pool = pool.name, %address, "load poll failed: {cause}; further ones are only counted");
    }
}

async fn ask(
    address: Address,
    poll: &PollSettings,
    config: &PoolConfig,
) -> anyhow::Result<LoadReport> {
    let send = async {
        let mut request = ProbeRequest::get(address, poll.path.as_str())?;
        if poll.port.is_none() {
            request.transport = Transport::of(config, None);
        }
        request.send().await
    };
    let response =
        timeout(TIMEOUT, send).await.map_err(|_| anyhow!("no answer within {TIMEOUT:?}"))?;
    let response = response.map_err(|error| anyhow!(upstream::describe(&error)))?;
    ensure!((200..300).contains(&response.status), "answered {}", response.status);
    let report = LoadReport::in_fields(&response.fields, config.ralb.header.as_ref());
    Ok(report.unwrap_or_else(|| LoadReport::in_body(&response.body)))
}
