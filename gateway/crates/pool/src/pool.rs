//! A pool's inputs, and the snapshot that is published from them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use arc_swap::ArcSwap;
use evenkeel_config::{Address, MAX_BACKENDS, PoolConfig};
use lb_algos::ralb::Basis;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::health::monitored_cpu::MonitoredCpu;
use crate::health::suspects::Suspects;
use crate::members::backend::InitialHealth;
use crate::members::handover::Leaving;
use crate::members::overrides::{Override, Overrides};
use crate::members::passive_health::Fault;
use crate::members::source_state::{DRAINS_ALL, ListedBackend, SourceState};
use crate::select::lease::Lease;
use crate::select::queue::Queue;
use crate::select::retry_budget::RetryBudget;
use crate::select::snapshot::Snapshot;
use crate::stats::journal::Journal;
use crate::stats::recent_traffic::{RecentFigures, RecentTraffic};
use crate::stats::traffic::Traffic;
use crate::wakeup::Wakeup;

/// The pools of one configuration, by name.
pub type Pools = BTreeMap<String, Arc<Pool>>;

pub struct Pool {
    pub name: String,
    pub traffic: Traffic,
    pub recent_traffic: RecentTraffic,
    pub journal: Journal,
    pub queue: Arc<Queue>,
    pub suspects: Suspects,
    /// The time between one backend's health checks, as the limits on probes leave it.
    pub check_interval: Mutex<Option<Duration>>,
    retry_budget: RetryBudget,
    pub snapshot: ArcSwap<Snapshot>,
    /// What RALB's last update had to go on; `None` where it does not run.
    pub ralb_basis: Mutex<Option<Basis>>,
    pub monitored_cpu: MonitoredCpu,
    pub(crate) inputs: Mutex<Inputs>,
    overrides: Arc<Overrides>,
    pub(crate) wakeup: Arc<Wakeup>,
    /// Calls of `wake` so far, and how many of them the snapshot reflects.
    pub(crate) requested: AtomicU64,
    pub(crate) published: watch::Sender<u64>,
    pub(crate) is_serving: AtomicBool,
    pub(crate) is_initialized: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Inputs {
    pub config: Arc<PoolConfig>,
    /// In order of precedence.
    pub sources: Vec<Arc<SourceState>>,
    /// Used once, by the next `reconcile`.
    pub initial_health: InitialHealth,
    /// Likewise, after an upgrade.
    pub inherited_handover: Vec<Leaving>,
}

/// What `published` is set to when the reconciler stops.
pub(crate) const STOPPED: u64 = u64::MAX;

impl Pool {
    pub(crate) fn new(name: &str, overrides: Arc<Overrides>) -> Self {
        Self {
            name: name.to_owned(),
            traffic: Traffic::default(),
            recent_traffic: RecentTraffic::default(),
            journal: Journal::default(),
            queue: Arc::default(),
            suspects: Suspects::default(),
            check_interval: Mutex::default(),
            retry_budget: Default::default(),
            snapshot: ArcSwap::from_pointee(Snapshot::default()),
            ralb_basis: Mutex::default(),
            monitored_cpu: MonitoredCpu::default(),
            inputs: Mutex::default(),
            overrides,
            wakeup: Arc::default(),
            requested: AtomicU64::new(0),
            published: watch::Sender::new(0),
            is_serving: AtomicBool::new(false),
            is_initialized: AtomicBool::new(false),
        }
    }

    /// Replaces the settings and the sources in one step. Backends that stay keep their records.
    pub fn configure(
        &self,
        config: Arc<PoolConfig>,
        sources: Vec<Arc<SourceState>>,
        initial_health: InitialHealth,
    ) {
        *self.inputs.lock() =
            Inputs { config, sources, initial_health, inherited_handover: Vec::new() };
        self.wake();
    }

    /// The rate, the errors and the p99 of the last few seconds.
    pub fn recent(&self) -> RecentFigures {
        self.recent_traffic.figures(tokio::time::Instant::now())
    }

    pub fn sources(&self) -> Vec<Arc<SourceState>> {
        self.inputs.lock().sources.clone()
    }

    /// Takes a source's answer, or says why the last one stays.
    pub fn offer(
        &self,
        source: &Arc<SourceState>,
        answer: Arc<[ListedBackend]>,
    ) -> Result<(), String> {
        let inputs = self.inputs.lock();
        let is_attached = inputs.sources.iter().any(|other| Arc::ptr_eq(other, source));
        let elsewhere: Vec<_> = (inputs.sources.iter())
            .filter(|other| is_attached && !Arc::ptr_eq(other, source) && !other.has_overrides())
            .map(|other| other.backends())
            .collect();
        let mut others = elsewhere.iter().flat_map(|list| list.iter());
        if source.has_overrides() {
            // A first answer has no last one to give way to. The reconciler sets it aside.
            let is_change = source.has_answered() && *source.backends() != *answer;
            if is_attached && is_change && source.would_drain_all(&answer, &inputs.sources) {
                return Err(DRAINS_ALL.into());
            }
        } else if answer.is_empty() && !source.allow_empty && others.all(|(_, params)| params.down)
        {
            return Err("the answer would empty the pool, and `allow_empty` is not set".into());
        }
        let current = source.backends();
        if *current == *answer {
            source.replace(current);
            return Ok(());
        }
        let total = answer.len() + elsewhere.iter().map(|list| list.len()).sum::<usize>();
        if answer.len() > current.len() && total > MAX_BACKENDS {
            return Err(format!("the pool would exceed the limit of {MAX_BACKENDS} backends"));
        }
        source.replace(answer);
        self.wake();
        Ok(())
    }

    /// A source that has never answered, and without which the pool cannot serve as it is meant to: its
    /// list of overrides, or any source while none lists a backend. Optional sources do not count.
    pub fn awaited_source(&self) -> Option<Arc<SourceState>> {
        let sources = self.sources();
        let has_backends =
            sources.iter().any(|source| !source.has_overrides() && !source.backends().is_empty());
        sources.into_iter().find(|source| {
            !source.is_optional
                && !source.has_answered()
                && (source.has_overrides() || !has_backends)
        })
    }

    /// Tells the reconciler that an input has changed. Never blocks.
    pub fn wake(&self) {
        self.snapshot.load().mark_outdated();
        self.requested.fetch_add(1, SeqCst);
        self.wakeup.signal.notify_one();
    }

    /// Returns once every input written before the call is in force, or the pool has stopped.
    pub async fn settled(&self) {
        self.wake();
        let requested = self.requested.load(SeqCst);
        // The sender is in `self`, so waiting cannot fail.
        let _ = self.published.subscribe().wait_for(|&published| published >= requested).await;
    }

    /// Holds `fault` against the leased backend, and has the reconciler eject it if that is due.
    pub fn record_failure(&self, lease: &mut Lease, fault: Fault, config: &PoolConfig) {
        let failed_in_a_row = lease.fail(fault);
        if failed_in_a_row == Some(1) && config.health_check.is_some() {
            self.suspects.add(lease.backend());
        }
        if failed_in_a_row == Some(config.passive_health.max_fails) {
            self.wake();
        }
    }

    /// Takes one retry from the budget, if there is one left.
    pub fn spend_retry(&self, config: &PoolConfig) -> bool {
        let requests = self.traffic.durations().count();
        self.retry_budget.spend(
            config.retries.budget_percent,
            requests,
            tokio::time::Instant::now(),
        )
    }

    /// Whether a reload has removed the pool. Its last snapshot still serves requests in flight.
    pub fn has_stopped(&self) -> bool {
        *self.published.borrow() == STOPPED
    }

    /// The operator's overrides, also those of backends that are absent.
    pub fn overrides(&self) -> BTreeMap<Address, Override> {
        self.overrides.of_pool(&self.name)
    }

    /// Marks a change each time that a snapshot is published.
    pub fn publications(&self) -> watch::Receiver<u64> {
        self.published.subscribe()
    }

    /// From now on the pool may get requests, so SWRR no longer starts at the head of its cycle.
    pub fn mark_serving(&self) {
        self.is_serving.store(true, Relaxed);
    }

    /// First discovery and the first health pass have ended: backends that join now get a slow start.
    pub fn mark_initialized(&self) {
        self.is_initialized.store(true, Relaxed);
    }
}
