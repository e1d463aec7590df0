//! Backends, their state and the published snapshot.
//!
//! Discovery, health checks, feedback, the operator and reloads each write their own input and call
//! [`Pool::wake`]. One task, the reconciler, turns the inputs into a new [`Snapshot`]. Requests read
//! the snapshot and never wait for the reconciler.

mod backend;
mod backend_set;
mod ejection;
mod journal;
mod lease;
mod member;
mod overrides;
mod per_thread;
mod pool_state;
mod probe_scheduler;
mod rate;
mod reconciler;
mod retry_budget;
mod selection;
mod severity;
mod snapshot;
mod snapshot_diff;
mod source_state;
#[cfg(test)]
mod tests;
mod tiers;
mod traffic;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwap;
use lb_algos::ralb::Basis;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Address, MAX_BACKENDS, PoolConfig};
pub use backend::{Backend, Health};
pub use ejection::Fault;
pub use journal::{Change, Example, Journal, Line};
pub use lease::Lease;
pub use member::Member;
pub use overrides::{Override, Overrides};
pub use per_thread::{Handle, PerThread, Shared};
pub use pool_state::PoolState;
pub use probe_scheduler::{NextProbe, ProbeScheduler};
use reconciler::Reconciler;
pub use severity::Severity;
pub use snapshot::Snapshot;
pub use source_state::{ListedBackend, SourceState};
pub use traffic::{DURATION_BOUNDS, Traffic};

/// The pools of the configuration in force, by name.
pub type Pools = ArcSwap<BTreeMap<String, Arc<Pool>>>;

pub struct Pool {
    pub name: String,
    pub traffic: Traffic,
    pub journal: Journal,
    retry_budget: retry_budget::RetryBudget,
    pub snapshot: ArcSwap<Snapshot>,
    /// What RALB's last update had to go on; `None` where it does not run.
    pub ralb_basis: Mutex<Option<Basis>>,
    inputs: Mutex<Inputs>,
    overrides: Arc<Overrides>,
    changed: Notify,
    /// Calls of `wake` so far, and how many of them the snapshot reflects.
    requested: AtomicU64,
    published: watch::Sender<u64>,
    is_open: AtomicBool,
    is_warm: AtomicBool,
}

/// The results of the first checks of backends that are about to join.
pub type InitialHealth = HashMap<Address, Health>;

#[derive(Default)]
struct Inputs {
    config: Arc<PoolConfig>,
    /// In order of precedence.
    sources: Vec<Arc<SourceState>>,
    /// Used once, by the next `reconcile`.
    initial_health: InitialHealth,
}

/// What `published` is set to when the reconciler stops.
const STOPPED: u64 = u64::MAX;

impl Pool {
    /// An empty pool and its reconciler, which runs until the handle is dropped.
    pub fn start(name: &str, overrides: Arc<Overrides>) -> (Arc<Self>, AbortOnDropHandle<()>) {
        let pool = Arc::new(Self {
            name: name.to_owned(),
            traffic: Traffic::default(),
            journal: Journal::default(),
            retry_budget: Default::default(),
            snapshot: ArcSwap::from_pointee(Snapshot::default()),
            ralb_basis: Mutex::default(),
            inputs: Mutex::default(),
            overrides,
            changed: Notify::new(),
            requested: AtomicU64::new(0),
            published: watch::Sender::new(0),
            is_open: AtomicBool::new(false),
            is_warm: AtomicBool::new(false),
        });
        let reconciler = AbortOnDropHandle::new(tokio::spawn(Reconciler::new(pool.clone()).run()));
        (pool, reconciler)
    }

    /// Replaces the settings and the sources in one step. Backends that stay keep their records.
    pub fn configure(
        &self,
        config: Arc<PoolConfig>,
        sources: Vec<Arc<SourceState>>,
        initial_health: InitialHealth,
    ) {
        *self.inputs.lock() = Inputs { config, sources, initial_health };
        self.wake();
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
            .filter(|other| is_attached && !Arc::ptr_eq(other, source))
            .map(|other| other.backends())
            .collect();
        let mut others = elsewhere.iter().flat_map(|list| list.iter());
        if answer.is_empty() && !source.allow_empty && others.all(|(_, params)| params.down) {
            return Err("the answer would empty the pool, and `allow_empty` is not set".into());
        }
        let current = source.backends();
        if *current == *answer {
            source.replace(current);
            return Ok(());
        }
        let total = answer.len() + elsewhere.iter().map(|list| list.len()).sum::<usize>();
        if answer.len() > current.len() && total > MAX_BACKENDS {
            return Err(format!("the pool would pass the limit of {MAX_BACKENDS} backends"));
        }
        source.replace(answer);
        self.wake();
        Ok(())
    }

    /// Tells the reconciler that an input has changed. Never blocks.
    pub fn wake(&self) {
        self.snapshot.load().mark_outdated();
        self.requested.fetch_add(1, SeqCst);
        self.changed.notify_one();
    }

    /// Returns once every input written before the call is in force, or the pool has stopped.
    pub async fn settled(&self) {
        self.wake();
        let requested = self.requested.load(SeqCst);
        // The sender is in `self`, so waiting cannot fail.
        let _ = self.published.subscribe().wait_for(|&published| published >= requested).await;
    }

    /// Takes one retry from the budget, if there is one left.
    pub fn spend_retry(&self, config: &PoolConfig) -> bool {
        let requests = self.traffic.cumulative_durations().last().unwrap_or(0);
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
    pub fn open(&self) {
        self.is_open.store(true, Relaxed);
    }

    /// First discovery and the first health pass have ended: backends that join now are new.
    pub fn mark_warm(&self) {
        self.is_warm.store(true, Relaxed);
    }
}
