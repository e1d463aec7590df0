//! Backends, their state and the published snapshot.
//!
//! Discovery, health checks, feedback, the operator and reloads each write their own input and call
//! [`Pool::wake`]. One task, the keeper, folds the inputs into a new [`Snapshot`]. Requests read
//! the snapshot and never wait for the keeper.

mod backend;
mod ejection;
mod keeper;
mod lease;
mod listing;
mod member;
mod overrides;
mod rate;
mod roster;
mod selection;
mod snapshot;
#[cfg(test)]
mod tests;
mod tiers;
mod traffic;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::config::{MAX_BACKENDS, PoolConfig};
pub use backend::{Backend, Health};
pub use ejection::Fault;
pub use lease::Lease;
pub use listing::{Listed, Listing};
pub use member::Member;
pub use overrides::{Override, Overrides};
pub use snapshot::Snapshot;
pub use traffic::{DURATION_BOUNDS, Traffic};

/// The pools of the configuration in force, by name.
pub type Pools = ArcSwap<BTreeMap<String, Arc<Pool>>>;

pub struct Pool {
    pub name: String,
    pub traffic: Traffic,
    pub snapshot: ArcSwap<Snapshot>,
    inputs: Mutex<Inputs>,
    overrides: Arc<Overrides>,
    changed: Notify,
    /// Calls of `wake` so far, and how many of them the snapshot reflects.
    requested: AtomicU64,
    published: watch::Sender<u64>,
    is_open: AtomicBool,
    is_warm: AtomicBool,
}

#[derive(Clone)]
struct Inputs {
    config: Arc<PoolConfig>,
    /// In order of precedence.
    listings: Vec<Arc<Listing>>,
}

impl Pool {
    /// An empty pool and its keeper, which runs until the handle is dropped.
    pub fn start(name: &str, overrides: Arc<Overrides>) -> (Arc<Self>, AbortOnDropHandle<()>) {
        let config = Arc::<PoolConfig>::default();
        let pool = Arc::new(Self {
            name: name.to_owned(),
            traffic: Traffic::default(),
            snapshot: ArcSwap::from_pointee(Snapshot::empty(config.clone())),
            inputs: Mutex::new(Inputs { config, listings: Vec::new() }),
            overrides,
            changed: Notify::new(),
            requested: AtomicU64::new(0),
            published: watch::Sender::new(0),
            is_open: AtomicBool::new(false),
            is_warm: AtomicBool::new(false),
        });
        let keeper = AbortOnDropHandle::new(tokio::spawn(keeper::run(pool.clone())));
        (pool, keeper)
    }

    /// Replaces the settings and the sources in one step. Backends that stay keep their records.
    pub fn configure(&self, config: Arc<PoolConfig>, listings: Vec<Arc<Listing>>) {
        *self.inputs.lock() = Inputs { config, listings };
        self.wake();
    }

    pub fn listings(&self) -> Vec<Arc<Listing>> {
        self.inputs.lock().listings.clone()
    }

    /// Takes a source's answer, or says why the last one stays.
    pub fn offer(&self, listing: &Arc<Listing>, answer: Arc<[Listed]>) -> Result<(), String> {
        let inputs = self.inputs.lock();
        let current = listing.backends();
        if *current == *answer {
            return Ok(());
        }
        let is_attached = inputs.listings.iter().any(|other| Arc::ptr_eq(other, listing));
        let elsewhere: usize = (inputs.listings.iter())
            .filter(|other| is_attached && !Arc::ptr_eq(other, listing))
            .map(|other| other.backends().len())
            .sum();
        if answer.is_empty() && elsewhere == 0 && !listing.allow_empty {
            return Err("the answer would empty the pool, and `allow_empty` is not set".into());
        }
        if answer.len() > current.len() && answer.len() + elsewhere > MAX_BACKENDS {
            return Err(format!("the pool would pass the limit of {MAX_BACKENDS} backends"));
        }
        listing.replace(answer);
        self.wake();
        Ok(())
    }

    /// Tells the keeper that an input has changed. Never blocks.
    pub fn wake(&self) {
        self.snapshot.load().mark_outdated();
        self.requested.fetch_add(1, SeqCst);
        self.changed.notify_one();
    }

    /// Returns once every input written before the call is in force.
    pub async fn settled(&self) {
        self.wake();
        let requested = self.requested.load(SeqCst);
        // The sender is in `self`, so waiting cannot fail.
        let _ = self.published.subscribe().wait_for(|&published| published >= requested).await;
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
