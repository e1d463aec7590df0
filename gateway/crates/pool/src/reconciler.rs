//! The task that turns a pool's inputs into snapshots. It may use every other part of the crate.

mod backend_set;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use evenkeel_config::PoolConfig;
use lb_algos::adaptive::Baseline;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use self::backend_set::{BackendSet, Newcomers, SourceList};
use crate::health::{ejection, outliers};
use crate::members::backend::{Backend, Health, UNHEALTHY, UNPROBED};
use crate::members::overrides::Overrides;
use crate::members::source_state::{DRAINS_ALL, SourceState};
use crate::pool::{Pool, STOPPED};
use crate::report::snapshot_diff::SnapshotDiff;
use crate::select::selection::{BalancerSpec, Selection};
use crate::select::snapshot::Snapshot;
use crate::select::{tiers, zones};

/// How often counters are sampled, and inputs that woke nobody are picked up.
const TICK: Duration = Duration::from_secs(1);
/// A pool that has had no request and no change for this many ticks is reconciled only once in as many. Thousands
/// of idle pools would otherwise keep a core busy, since each new snapshot wakes all of a pool's tasks.
const IDLE_TICKS: u32 = 10;
/// After this many idle ticks the reconciler is suspended until the next request or change. By then, what
/// `adaptive` and the search for outliers remember has faded.
const TICKS_TO_SUSPEND: u32 = 120;
/// The same for backends that have never had a request. The second tick sees a request that the first missed.
const TICKS_TO_SUSPEND_UNUSED: u32 = 2;
/// The time between the ticks of a suspended reconciler.
const SUSPENDED_TICK: Duration = Duration::from_secs(60);
/// The longest that the reconciler rests after it has published a snapshot.
const MAX_PAUSE: Duration = Duration::from_millis(50);

impl Pool {
    /// Starts an empty pool and its reconciler, which runs until the returned handle is dropped.
    pub fn start(name: &str, overrides: Arc<Overrides>) -> (Arc<Self>, AbortOnDropHandle<()>) {
        let pool = Arc::new(Self::new(name, overrides));
        let reconciler = AbortOnDropHandle::new(tokio::spawn(Reconciler::new(pool.clone()).run()));
        (pool, reconciler)
    }
}

/// The only writer of one pool's snapshot, with the state that it keeps between snapshots.
struct Reconciler {
    pool: Arc<Pool>,
    backend_set: BackendSet,
    snapshot_diff: SnapshotDiff,
    /// The next time at which an ejection or a handover ends.
    next_deadline: Option<Instant>,
    baseline: Arc<Baseline>,
}

impl Drop for Reconciler {
    fn drop(&mut self) {
        self.pool.published.send_replace(STOPPED);
    }
}

impl Reconciler {
    fn new(pool: Arc<Pool>) -> Self {
        Self {
            pool,
            backend_set: BackendSet::default(),
            snapshot_diff: SnapshotDiff::default(),
            next_deadline: None,
            baseline: Arc::default(),
        }
    }

    /// Reconciles after each wake-up, deadline, tick or finished build. A balancer that is slow to
    /// build is built on another thread, while an interim balancer serves.
    async fn run(mut self) {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut builds = JoinSet::new();
        let mut may_build = true;
        let mut idle_ticks = 0_u32;
        let mut suspended_at = None;
        loop {
            let mut built = None;
            let mut is_tick = false;
            let earlier_idle_ticks = std::mem::take(&mut idle_ticks);
            let deadline = self.next_deadline;
            tokio::select! {
                () = self.pool.wakeup.signal.notified() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
                Some(selection) = builds.join_next() => built = selection.ok().map(Arc::new),
                _ = ticks.tick() => is_tick = true,
            }
            if let Some(since) = suspended_at.take() {
                ticks.reset_at(self.resume_sampling(since));
            }
            if is_tick {
                let has_had_requests = self.sample_counters();
                may_build = true;
                if !has_had_requests && self.is_at_rest() {
                    idle_ticks = earlier_idle_ticks.wrapping_add(1);
                    self.pool.wakeup.await_request();
                }
            }
            if self.may_suspend(idle_ticks) {
                suspended_at = Some(Instant::now());
                ticks.reset_after(SUSPENDED_TICK);
            } else if idle_ticks > IDLE_TICKS && !idle_ticks.is_multiple_of(IDLE_TICKS) {
                continue;
            }
            let started = Instant::now();
            let snapshot = self.reconcile(built.as_ref(), started);
            let selections = || snapshot.tiers.iter().map(|(_, selection)| selection);

            // While changes come faster than builds end, the interim balancer serves and one build a tick is tried.
            if built.is_some_and(|built| !selections().any(|used| Arc::ptr_eq(used, &built))) {
                may_build = false;
            }
            if may_build
                && builds.is_empty()
                && let Some(interim) = selections().find(|selection| selection.is_interim)
            {
                let spec = interim.spec.clone();
                builds.spawn_blocking(|| spec.build());
            }
            // Lets a burst of changes coalesce, and keeps this task to a quarter of a core.
            let pause = (3 * started.elapsed()).min(MAX_PAUSE);
            if pause >= Duration::from_millis(1) {
                sleep(pause).await;
            }
        }
    }

    /// Whether no backend is on its way into the pool or out of it.
    fn is_at_rest(&self) -> bool {
        let BackendSet { members, departed, .. } = &self.backend_set;
        self.next_deadline.is_none()
            && departed.is_empty()
            && !members.iter().any(|member| member.backend.is_unprobed())
    }

    /// Whether ticks have nothing left to do: no request is in flight, no backend is in slow start, and
    /// earlier requests are forgotten.
    fn may_suspend(&self, idle_ticks: u32) -> bool {
        let is_done = |backend: &Backend| {
            let counters = &backend.counters;
            (idle_ticks >= TICKS_TO_SUSPEND || counters.requests.load(Relaxed) == 0)
                && counters.in_flight.load(Relaxed) == 0
                && backend.ramp_age(Instant::now()).is_none()
        };
        idle_ticks >= TICKS_TO_SUSPEND_UNUSED
            && self.backend_set.members.iter().all(|member| is_done(&member.backend))
    }

    /// Keeps the time of a suspension out of the backends' rates. Returns the time of the next tick, which
    /// is when it would have come without the suspension.
    fn resume_sampling(&self, suspended_at: Instant) -> Instant {
        let last_tick = suspended_at + Duration::from_secs(suspended_at.elapsed().as_secs());
        for member in self.backend_set.members.iter() {
            member.backend.recent.lock().skip_to(last_tick);
        }
        last_tick + TICK
    }

    /// Does the work of each tick: samples the counters, looks for outliers, and lets `adaptive`
    /// update its weights. Returns whether any backend has had a request in the last few seconds.
    fn sample_counters(&self) -> bool {
        let now = Instant::now();
        let mut has_had_requests = false;
        for member in self.backend_set.members.iter() {
            let mut recent = member.backend.recent.lock();
            recent.sample(&member.backend.counters, now);
            has_had_requests |= recent.in_window().attempts > 0.0;
        }
        let snapshot = self.pool.snapshot.load();
        let is_confirming = outliers::find(&self.backend_set.members, &snapshot.config);
        snapshot.skips_turns.store(is_confirming, Relaxed);
        // In a panic the ejected backends are in two tiers, and must be updated only once.
        let tiers = snapshot.tiers.iter().filter(|(tier, _)| !tier.is_for_retries_only());
        tiers
            .filter_map(|(_, selection)| selection.adaptive())
            .for_each(|own| own.update(TICK, &mut rand::rng()));
        has_had_requests
    }

    /// Publishes a snapshot of the inputs as they are now. `built` is a balancer whose build has just
    /// ended in the background.
    fn reconcile(&mut self, built: Option<&Arc<Selection>>, now: Instant) -> Arc<Snapshot> {
        // Read before the inputs, so that the snapshot reflects at least this many wake-ups.
        let requested = self.pool.requested.load(SeqCst);
        let previous = self.pool.snapshot.load_full();
        previous.mark_outdated();
        let (config, is_initialized) = self.update_members(now);
        let BackendSet { members, handover, .. } = &self.backend_set;
        let readmission = ejection::review(&self.pool.name, members, &config, now);
        self.next_deadline = readmission.into_iter().chain(handover.next_deadline()).min();
        self.admit_members(&config, is_initialized, now);
        let snapshot = Arc::new(self.build_snapshot(config, &previous, built, now));
        log_transitions(&self.pool.name, &previous, &snapshot, now);
        self.pool.snapshot.store(snapshot.clone());
        self.pool.queue.notify_of_room();
        self.snapshot_diff.compare(&self.pool, &previous, &snapshot, now);
        self.pool.published.send_replace(requested);
        snapshot
    }

    /// Brings the members into line with the sources and the overrides. Returns the settings that were
    /// read together with the sources, and whether the pool is past its start.
    fn update_members(&mut self, now: Instant) -> (Arc<PoolConfig>, bool) {
        let pool = &*self.pool;
        let mut inputs = pool.inputs.lock();
        let all = inputs.sources.iter().map(|source| (source.clone(), source.backends()));
        let (mut shared, lists): (Vec<_>, _) = all.partition(|(source, _)| source.has_overrides());
        shared.retain(|list| is_in_force(&pool.name, list, &inputs.sources));
        let config = inputs.config.clone();
        let is_quiet = inputs.sources.iter().any(|source| source.is_quiet);
        let initial_health = std::mem::take(&mut inputs.initial_health);
        self.backend_set.resume_handover(std::mem::take(&mut inputs.inherited_handover));
        drop(inputs);

        let is_checked = config.health_check.is_some();
        let is_initialized = pool.is_initialized.load(Relaxed);
        let handover = if is_checked { config.handover } else { Duration::ZERO };
        let newcomers =
            Newcomers { is_checked, are_late: is_initialized, initial_health, handover };
        let mut overrides = pool.overrides();
        for &(address, item) in shared.iter().flat_map(|(_, list)| list.iter()) {
            overrides.entry(address).or_default().add_shared(item);
        }
        let (joined, left) = self.backend_set.update(lists, overrides, &newcomers, now);
        if joined + left > 0 {
            let backends = self.backend_set.members.len();
            if is_quiet {
                tracing::debug!(pool = pool.name, joined, left, backends, "backends changed");
            } else {
                tracing::info!(pool = pool.name, joined, left, backends, "backends changed");
            }
        }
        (config, is_initialized)
    }

    /// Presumes every member healthy if the pool has no health check. If the pool is past its start,
    /// a member that has just become usable begins its slow start, and is admitted to RALB.
    fn admit_members(&self, config: &PoolConfig, is_initialized: bool, now: Instant) {
        for member in self.backend_set.members.iter() {
            let backend = &member.backend;
            if config.health_check.is_none() && backend.conditions() & (UNPROBED | UNHEALTHY) != 0 {
                backend.update_health(|_| Health::PRESUMED);
            }
            if backend.track_ramp(member.is_up(), config.slow_start, now) && is_initialized {
                if !config.slow_start.is_zero() {
                    backend.start_ramp(Duration::ZERO, now);
                }
                if let Some(controller) = config.ralb_controller() {
                    controller.admit(&backend.signals);
                }
            }
        }
    }

    /// Divides the members into tiers, and gives each tier a balancer. A tier takes `built` or a
    /// balancer of `previous` if one fits, so an unchanged tier keeps its place in its cycle.
    fn build_snapshot(
        &self,
        config: Arc<PoolConfig>,
        previous: &Snapshot,
        built: Option<&Arc<Selection>>,
        now: Instant,
    ) -> Snapshot {
        let (pool, members) = (&self.pool, &self.backend_set.members);
        let known: Vec<_> =
            built.into_iter().chain(previous.tiers.iter().map(|(_, old)| old)).collect();
        let mut tiers = tiers::plan(members, config.panic_threshold_percent);
        let kept_in_zone = zones::split(&mut tiers, members, &config, now);
        let tiers = tiers.into_iter().map(|tier| {
            let in_tier: Vec<_> =
                tier.indices.iter().map(|&index| &members[index as usize]).collect();
            let history =
                |index: usize| in_tier[index].backend.history.get_or_init(Arc::default).clone();
            let spec = BalancerSpec::new(&config, &in_tier);
            (tier, spec.select(&known, (&history, &self.baseline), !pool.is_serving.load(Relaxed)))
        });
        Snapshot {
            tiers: tiers.collect(),
            kept_in_zone,
            queue: config.queue.map(|_| pool.queue.clone()),
            sticky_tokens: previous.next_sticky_tokens(members, &config),
            config: config.into(),
            members: members.clone(),
            departed: self.backend_set.departed.values().cloned().collect(),
            leaving: self.backend_set.handover.leaving.values().cloned().collect(),
            is_outdated: AtomicBool::new(false),
            skips_turns: previous.skips_turns.load(Relaxed).into(),
            wakeup: pool.wakeup.clone(),
        }
    }
}

/// Whether a list of overrides applies. The list is set aside while it would drain the whole pool,
/// which can happen because the backends may have changed since the list was accepted.
fn is_in_force(pool: &str, (source, list): &SourceList, sources: &[Arc<SourceState>]) -> bool {
    let drains_all = source.would_drain_all(list, sources);
    if source.set_aside(drains_all) && drains_all {
        tracing::warn!(pool, source = source.label, "not in force: {DRAINS_ALL}");
    }
    !drains_all
}

/// Logs the beginning and the end of a handover, a panic and a spill to other zones.
fn log_transitions(pool: &str, previous: &Snapshot, next: &Snapshot, now: Instant) {
    match (previous.leaving.len(), next.leaving.len()) {
        (0, backends @ 1..) => tracing::info!(
            pool,
            backends,
            "handover began: removed backends serve until the new ones pass a check"
        ),
        (1.., 0) if previous.leaving.iter().any(|leaving| leaving.until <= now) => {
            tracing::warn!(pool, "handover timed out: new backends have not passed a check")
        }
        (1.., 0) => tracing::info!(pool, "handover ended"),
        _ => {}
    }
    match (previous.is_in_panic(), next.is_in_panic()) {
        (false, true) => tracing::warn!(pool, "too few healthy backends: ignoring health"),
        (true, false) => tracing::info!(pool, "enough healthy backends: heeding health"),
        _ => {}
    }
    let spills = |snapshot: &Snapshot| snapshot.kept_in_zone.is_some_and(|kept| kept < 1.0);
    if !spills(previous) && spills(next) {
        tracing::warn!(pool, "too few healthy backends in this zone: spilling to others");
    } else if spills(previous) && !spills(next) && next.kept_in_zone.is_some() {
        tracing::info!(pool, "requests stay in this zone again");
    }
}
