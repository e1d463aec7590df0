//! Active health checks: one task a pool decides whom to probe when.
//!
//! Routine probes walk round the pool in address order at an even pace, so they stay spread however
//! membership changes. First probes have a queue and a limit of their own, and start at once.

mod grpc;
mod probe;
mod verdict;

use std::collections::{HashSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::config::HealthCheckConfig;
use crate::pool::{Backend, Health, Member, Pool};
use probe::{Outcome, Probe};

/// The most routine probes of one pool in flight, and the most first ones.
const MAX_IN_FLIGHT: usize = 256;
/// A schedule that has fallen further behind than this slips, rather than catch up in a burst.
const MAX_LAG: Duration = Duration::from_millis(50);

/// Probes the pool as its settings say, for ever.
pub async fn run(pool: Arc<Pool>) {
    let mut publications = pool.publications();
    let mut prober: Option<Prober> = None;
    loop {
        let snapshot = pool.snapshot.load_full();
        let config = snapshot.config.health_check.as_ref();
        if prober.as_ref().map(|prober| &prober.config) != config {
            prober = config.map(Prober::new);
        }
        let Some(prober) = &mut prober else {
            let _ = publications.changed().await;
            continue;
        };
        prober.follow(&snapshot.members);
        drop(snapshot);
        let next_turn = prober.launch_due();
        tokio::select! {
            _ = publications.changed() => {}
            () = sleep_until(next_turn.unwrap_or_else(Instant::now)), if next_turn.is_some() => {}
            Some(Ok(done)) = prober.first.join_next() => prober.judge(&pool, done),
            Some(Ok(done)) = prober.routine.join_next() => prober.judge(&pool, done),
        }
    }
}

type Done = (Arc<Backend>, Outcome);

struct Prober {
    config: HealthCheckConfig,
    probe: Arc<Probe>,
    members: Arc<[Member]>,
    newcomers: VecDeque<Arc<Backend>>,
    /// Backends whose probe is queued or in flight, by the address of their record.
    busy: HashSet<usize>,
    first: JoinSet<Done>,
    routine: JoinSet<Done>,
    last_turn: Instant,
    last_address: Option<SocketAddr>,
}

fn identity(backend: &Arc<Backend>) -> usize {
    Arc::as_ptr(backend).addr()
}

impl Prober {
    fn new(config: &HealthCheckConfig) -> Self {
        Self {
            config: config.clone(),
            probe: Arc::new(Probe::new(config.clone())),
            members: Arc::default(),
            newcomers: VecDeque::new(),
            busy: HashSet::new(),
            first: JoinSet::new(),
            routine: JoinSet::new(),
            last_turn: Instant::now(),
            last_address: None,
        }
    }

    fn follow(&mut self, members: &Arc<[Member]>) {
        if Arc::ptr_eq(&self.members, members) {
            return;
        }
        if self.members.is_empty() {
            self.last_turn = Instant::now();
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
    fn launch_due(&mut self) -> Option<Instant> {
        while self.first.len() < MAX_IN_FLIGHT
            && let Some(backend) = self.newcomers.pop_front()
        {
            self.first.spawn(self.probe.clone().run(backend));
        }
        let count = self.members.len();
        let gap = self.config.real_interval(count).checked_div(count as u32)?;
        let now = Instant::now();
        while self.routine.len() < MAX_IN_FLIGHT {
            let turn = (self.last_turn + gap).max(now.checked_sub(MAX_LAG).unwrap_or(now));
            if turn > now {
                return Some(turn);
            }
            self.last_turn = turn;
            let seat = match self.last_address {
                Some(last) => self.members.partition_point(|m| m.backend.address <= last) % count,
                None => rand::rng().random_range(0..count),
            };
            let backend = &self.members[seat].backend;
            self.last_address = Some(backend.address);
            if self.busy.insert(identity(backend)) {
                self.routine.spawn(self.probe.clone().run(backend.clone()));
            }
        }
        None
    }

    fn judge(&mut self, pool: &Pool, (backend, outcome): Done) {
        self.busy.remove(&identity(&backend));
        let was_unprobed = backend.is_unprobed();
        if !backend.update_health(|health| verdict::next(health, &outcome, &self.config)) {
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
