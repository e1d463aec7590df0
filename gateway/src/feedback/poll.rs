//! Asks each backend's machine for its load: `evenkeel agent`, or anything that answers alike.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use evenkeel_config::{Address, PoolConfig};
use evenkeel_policy::LoadReport;
use evenkeel_pool::{Backend, NextProbe, Pool, ProbeScheduler};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::upstream::{self, ProbeRequest, Transport};

const MAX_IN_FLIGHT: usize = 256;
/// A slower response would be stale anyway.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Polls the pool as its settings say, for ever.
pub async fn run(pool: Arc<Pool>) {
    let mut publications = pool.publications();
    let (mut scheduler, mut polls) = (ProbeScheduler::default(), JoinSet::new());
    loop {
        let mut next_probe = None;
        let snapshot = pool.snapshot.load_full();
        while let Some(poll) =
            snapshot.config.ralb.poll.as_ref().filter(|_| polls.len() < MAX_IN_FLIGHT)
        {
            match scheduler.next(&snapshot, poll.interval, poll.max_per_second) {
                NextProbe::Now(backend)
                    if snapshot.member(backend.address).is_some_and(|m| m.is_up()) =>
                {
                    polls.spawn(poll_one(pool.clone(), snapshot.config.clone(), backend));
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
async fn poll_one(pool: Arc<Pool>, config: Arc<PoolConfig>, backend: Arc<Backend>) {
    let Some(poll) = &config.ralb.poll else { return };
    let address = match (backend.address, poll.port) {
        (Address::Unix(_), Some(port)) => Address::Ip(SocketAddr::from(([127, 0, 0, 1], port))),
        (address, port) => address.with_port(port),
    };
    let ask = async {
        let mut request = ProbeRequest::get(address, poll.path.as_str())?;
        if poll.port.is_none() {
            request.transport = Transport::of(&config);
        }
        request.send().await
    };
    let _permit = crate::health::probe_permit().await;
    let cause = match timeout(TIMEOUT, ask).await {
        Ok(Ok(response)) if (200..300).contains(&response.status) => {
            let report = LoadReport::in_fields(&response.fields, config.ralb.header.as_ref());
            return report
                .unwrap_or_else(|| LoadReport::in_body(&response.body))
                .record(&pool, &backend);
        }
        Ok(Ok(response)) => format!("answered {}", response.status),
        Ok(Err(error)) => upstream::describe(&error),
        Err(_) => format!("no answer within {TIMEOUT:?}"),
    };
    if pool.traffic.failed_polls.fetch_add(1, Relaxed) == 0 {
        tracing::warn!(pool = pool.name, %address, "load poll failed: {cause}; further ones are only counted");
    }
}
