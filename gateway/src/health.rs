//! Active health checks: one task a pool decides whom to probe when.
//!
//! Routine probes follow a [`ProbeScheduler`]. First probes have a queue and a limit of their own, and start
//! at once.

mod grpc;
mod probe;
mod verdict;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::{Address, PoolConfig};
use evenkeel_policy::LoadReport;
use evenkeel_pool::{
    Backend, Health, InitialHealth, Member, NextProbe, Pool, ProbeScheduler, Snapshot,
};
use futures::{StreamExt, stream};
use http::HeaderMap;
use rand::RngExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::probe::Probe;
use self::verdict::Outcome;

/// The most routine probes of one pool in flight, and the most first ones.
const MAX_IN_FLIGHT: usize = 256;

/// Probes the pool as its settings say, for ever.
pub async fn run(pool: Arc<Pool>) {
    let mut publications = pool.publications();
    let mut prober: Option<Prober> = None;
    loop {
        let snapshot = pool.snapshot.load_full();
        let probe = Probe::of(&snapshot.config);
        if prober.as_ref().map(|prober| &*prober.probe) != probe.as_ref() {
            prober = probe.map(Prober::new);
        }
        let Some(prober) = &mut prober else {
            let _ = publications.changed().await;
            continue;
        };
        prober.follow(&snapshot.members);
        let next_probe = prober.launch_due(&snapshot);
        drop(snapshot);
        tokio::select! {
            _ = publications.changed() => {}
            () = sleep_until(next_probe.unwrap_or_else(Instant::now)), if next_probe.is_some() => {}
            Some(Ok(done)) = prober.first.join_next() => prober.judge(&pool, done),
            Some(Ok(done)) = prober.routine.join_next() => prober.judge(&pool, done),
        }
    }
}

/// The results of one check of backends that are in no pool yet: as many as `time_limit` allows.
pub async fn check_once(
    addresses: Vec<Address>,
    config: &PoolConfig,
    time_limit: Duration,
) -> InitialHealth {
    let Some(probe) = &Probe::of(config) else { return InitialHealth::new() };
    let verdict = async |address| {
        (address, verdict::next(&Health::Unprobed, &probe.run(address).await.0, &probe.config))
    };
    let initial_health = stream::iter(addresses).map(verdict).buffer_unordered(MAX_IN_FLIGHT);
    initial_health.take_until(tokio::time::sleep(time_limit)).collect().await
}

type FinishedProbe = (Arc<Backend>, (Outcome, HeaderMap));

struct Prober {
    probe: Arc<Probe>,
    members: Arc<[Member]>,
    newcomers: VecDeque<Arc<Backend>>,
    /// Backends whose probe is queued or in flight, by the address of their record.
    busy: HashSet<usize>,
    first: JoinSet<FinishedProbe>,
    routine: JoinSet<FinishedProbe>,
    scheduler: ProbeScheduler,
}

fn identity(backend: &Arc<Backend>) -> usize {
    Arc::as_ptr(backend).addr()
}

impl Prober {
    fn new(probe: Probe) -> Self {
        Self {
            probe: Arc::new(probe),
            members: Arc::default(),
            newcomers: VecDeque::new(),
            busy: HashSet::new(),
            first: JoinSet::new(),
            routine: JoinSet::new(),
            scheduler: ProbeScheduler::default(),
        }
    }

    fn follow(&mut self, members: &Arc<[Member]>) {
        if Arc::ptr_eq(&self.members, members) {
            return;
        }
        self.members = members.clone();
        for gone_or_requeued in self.newcomers.drain(..) {
            self.busy.remove(&identity(&gone_or_requeued));
        }
        let unprobed = members.iter().map(|member| &member.backend).filter(|b| b.is_unprobed());
        self.newcomers.extend(unprobed.filter(|b| self.busy.insert(identity(b))).cloned());
        // Every gateway learns of the same backends at once; let each begin with different ones.
        self.newcomers.rotate_left(rand::rng().random_range(0..=self.newcomers.len()));
    }

    /// Returns when the next routine probe is due; `None` if that waits for something else.
    fn launch_due(&mut self, snapshot: &Snapshot) -> Option<Instant> {
        let task = |backend: Arc<Backend>| {
            let probe = self.probe.clone();
            async move { (backend.clone(), probe.run(backend.address).await) }
        };
        while self.first.len() < MAX_IN_FLIGHT
            && let Some(backend) = self.newcomers.pop_front()
        {
            self.first.spawn(task(backend));
        }
        while self.routine.len() < MAX_IN_FLIGHT {
            match self.scheduler.next(
                snapshot,
                self.probe.config.interval,
                self.probe.config.max_per_second,
            ) {
                NextProbe::Now(backend) if self.busy.insert(identity(&backend)) => {
                    self.routine.spawn(task(backend));
                }
                NextProbe::Now(_) => {}
                NextProbe::Wait(until) => return until,
            }
        }
        None
    }

    fn judge(&mut self, pool: &Pool, (backend, (outcome, fields)): FinishedProbe) {
        if let Some(report) =
            LoadReport::in_fields(&fields, pool.snapshot.load().config.ralb.header.as_ref())
        {
            report.record(pool, &backend);
        }
        self.busy.remove(&identity(&backend));
        let was_unprobed = backend.is_unprobed();
        if !backend.update_health(|health| verdict::next(health, &outcome, &self.probe.config)) {
            return;
        }
        let (name, address) = (pool.name.as_str(), backend.address);
        match backend.health() {
            Health::Unhealthy { cause, .. } => {
                tracing::warn!(pool = name, backend = %address, "unhealthy: {cause}");
            }
            _ if was_unprobed => tracing::debug!(pool = name, backend = %address, "healthy"),
            _ => tracing::info!(pool = name, backend = %address, "healthy again"),
        }
        // In a large batch of newcomers, the first few to pass would draw all of its traffic.
        if !was_unprobed || self.newcomers.is_empty() {
            pool.wake();
        }
    }
}
