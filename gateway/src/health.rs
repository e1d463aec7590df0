//! Active health checks: one task a pool decides whom to probe when.
//!
//! Routine probes follow a [`ProbeScheduler`]. First probes have a queue and a limit of their own, and start
//! at once. Where the interval is stretched, a backend that shows trouble is probed out of turn.

mod budget;
mod grpc;
mod probe;
mod verdict;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::{Address, HealthCheckConfig, PoolConfig};
use evenkeel_policy::LoadReport;
use evenkeel_pool::{
    Backend, Health, InitialHealth, Member, NextProbe, Pool, ProbeScheduler, Snapshot,
};
use futures::{StreamExt, stream};
use http::HeaderMap;
use rand::RngExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::budget::Demand;
pub use self::budget::probe_permit;
use self::probe::Probe;
use self::verdict::ProbeResult;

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
        let next_probe = prober.launch_due(&pool, &snapshot);
        drop(snapshot);
        tokio::select! {
            _ = publications.changed() => {}
            () = pool.suspects.added() => {}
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

type FinishedProbe = (Arc<Backend>, (ProbeResult, HeaderMap));

struct Prober {
    probe: Arc<Probe>,
    members: Arc<[Member]>,
    newcomers: VecDeque<Arc<Backend>>,
    /// Backends whose probe is queued or in flight, by the address of their record.
    busy: HashSet<usize>,
    first: JoinSet<FinishedProbe>,
    routine: JoinSet<FinishedProbe>,
    scheduler: ProbeScheduler,
    demand: Demand,
    is_stretched: bool,
    /// Those to probe out of turn, by when.
    out_of_turn: BTreeMap<(Instant, usize), Arc<Backend>>,
    /// When each was last probed out of turn, for as long as that is within the interval.
    recently_probed: HashMap<usize, Instant>,
}

fn identity(backend: &Arc<Backend>) -> usize {
    Arc::as_ptr(backend).addr()
}

fn probe_task(
    probe: &Arc<Probe>,
    backend: Arc<Backend>,
) -> impl Future<Output = FinishedProbe> + use<> {
    let probe = probe.clone();
    async move { (backend.clone(), probe.run(backend.address).await) }
}

impl Prober {
    fn new(probe: Probe) -> Self {
        Self {
            demand: Demand::new(probe.config.max_per_second),
            is_stretched: false,
            out_of_turn: BTreeMap::new(),
            recently_probed: HashMap::new(),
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

    /// Returns when the next probe is due; `None` if that waits for something else.
    fn launch_due(&mut self, pool: &Pool, snapshot: &Snapshot) -> Option<Instant> {
        let HealthCheckConfig { interval, max_per_second, .. } = self.probe.config;
        let own = ProbeScheduler::period(snapshot, interval, max_per_second);
        let period =
            own.mul_f64(self.demand.stretch(self.members.len() as f64 / own.as_secs_f64()));
        *pool.check_interval.lock() = Some(period);
        self.is_stretched = period > interval;
        while self.first.len() < MAX_IN_FLIGHT
            && let Some(backend) = self.newcomers.pop_front()
        {
            self.first.spawn(probe_task(&self.probe, backend));
        }
        let next_out_of_turn = self.launch_out_of_turn(pool);
        while self.routine.len() < MAX_IN_FLIGHT {
            match self.scheduler.next(snapshot, period, max_per_second) {
                NextProbe::Now(backend) => self.launch(backend),
                NextProbe::Wait(until) => return until.into_iter().chain(next_out_of_turn).min(),
            }
        }
        None
    }

    /// A backend that has failed a request is probed at once, but at most once an interval.
    fn launch_out_of_turn(&mut self, pool: &Pool) -> Option<Instant> {
        let (now, suspects) = (Instant::now(), pool.suspects.take());
        if self.is_stretched && !suspects.is_empty() {
            self.recently_probed.retain(|_, at| now - *at < self.probe.config.interval);
            for backend in suspects {
                if let Entry::Vacant(entry) = self.recently_probed.entry(identity(&backend)) {
                    entry.insert(now);
                    self.out_of_turn.insert((now, identity(&backend)), backend);
                }
            }
        }
        while self.routine.len() < MAX_IN_FLIGHT {
            let entry = self.out_of_turn.first_entry()?;
            if entry.key().0 > now {
                return Some(entry.key().0);
            }
            let backend = entry.remove();
            self.launch(backend);
        }
        None
    }

    fn launch(&mut self, backend: Arc<Backend>) {
        if self.busy.insert(identity(&backend)) {
            self.routine.spawn(probe_task(&self.probe, backend));
        }
    }

    fn judge(&mut self, pool: &Pool, (backend, (result, fields)): FinishedProbe) {
        if let Some(report) =
            LoadReport::in_fields(&fields, pool.snapshot.load().config.ralb.header.as_ref())
        {
            report.record(pool, &backend);
        }
        self.busy.remove(&identity(&backend));
        let was_unprobed = backend.is_unprobed();
        let config = &self.probe.config;
        let has_changed = backend.update_health(|health| verdict::next(health, &result, config));
        match backend.health() {
            // A check of another port says nothing of the connects that failed.
            Health::Healthy { failed_in_a_row: 0 }
                if matches!(result, ProbeResult::Pass)
                    && backend
                        .end_ejection(has_changed && !was_unprobed, config.port.is_none()) =>
            {
                pool.wake()
            }
            // It is on its way to another verdict, which must not wait for the stretched interval.
            Health::Healthy { failed_in_a_row: 1.. }
            | Health::Unhealthy { passed_in_a_row: 1.., .. }
                if self.is_stretched =>
            {
                let due = (Instant::now() + config.interval, identity(&backend));
                self.out_of_turn.insert(due, backend.clone());
            }
            _ => {}
        }
        if !has_changed {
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
