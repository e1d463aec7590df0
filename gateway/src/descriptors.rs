//! The budget of file descriptors for traffic: clients' connections, connections to backends, and files.
//!
//! The rest of the process's limit is kept for control, so that health checks, discovery, reloads and
//! the admin API work under any load. The count changes only when a descriptor is opened or closed.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, OnceLock};

use evenkeel_config::Config;
use nix::sys::resource::{Resource, getrlimit};

/// For the standard streams, logs, the control runtime, and a few admin calls beside a reload.
const FOR_CONTROL: usize = 32;
/// A request thread's runtime holds this many.
const FOR_A_THREAD: usize = 4;
/// The socket, its copy for an upgrade, and a client that waits for room.
const FOR_A_LISTENER: usize = 3;

static BUDGET: OnceLock<Budget> = OnceLock::new();
static OPEN: AtomicUsize = AtomicUsize::new(0);

struct Budget {
    size: usize,
    close_idle: Box<dyn Fn() -> bool + Send + Sync>,
}

/// One descriptor's place in the budget, until dropped.
#[derive(Debug)]
pub struct Descriptor(());

/// The process's limit on open files. The first call must come after the limit has been raised.
pub fn limit() -> usize {
    static LIMIT: LazyLock<usize> = LazyLock::new(|| {
        let soft = getrlimit(Resource::RLIMIT_NOFILE).map_or(1_024, |(soft, _)| soft);
        usize::try_from(soft).unwrap_or(usize::MAX)
    });
    *LIMIT
}

/// How many health checks and load polls may be in flight together.
pub fn for_probes() -> usize {
    (limit() / 8).clamp(16, 1_024)
}

/// How many descriptors traffic may hold. It gets a quarter of the limit however much control needs.
pub fn for_traffic(config: &Config, threads: usize) -> usize {
    let sources: usize = config.pools.values().map(|pool| pool.discovery.len()).sum();
    // A reload may add listeners and sources, and runs new sources beside the old ones.
    let for_reloads = (limit() / 32).min(4_096);
    let kept = FOR_CONTROL
        + FOR_A_THREAD * threads
        + FOR_A_LISTENER * config.listeners.len()
        + sources
        + for_probes()
        + for_reloads;
    limit().saturating_sub(kept).max(limit() / 4)
}

/// Puts a budget of `size` in force. When it is spent, `close_idle` is asked to close some idle
/// connections, and says whether it found any.
pub fn set_budget(size: usize, close_idle: impl Fn() -> bool + Send + Sync + 'static) {
    BUDGET.get_or_init(|| Budget { size, close_idle: Box::new(close_idle) });
}

/// The most client connections that a budget allows. The rest lets them reach backends.
pub fn max_clients(budget: usize) -> usize {
    budget - budget / 4
}

impl Descriptor {
    /// Takes a descriptor for a client's connection. `None` if the budget is spent.
    pub fn for_client() -> Option<Self> {
        Self::take(|size| size)
    }

    /// Takes a descriptor for a backend's connection or a file. `None` once only a sixteenth of the budget is left,
    /// which lets new clients in to be answered.
    pub fn for_request() -> Option<Self> {
        Self::take(|size| size - size / 16)
    }

    /// Takes a descriptor for a buffered body's file. `None` once only an eighth of the budget is left, since a
    /// body can be streamed, and its request will need a backend's connection.
    pub fn for_buffer() -> Option<Self> {
        Self::take(|size| size - size / 8)
    }

    /// Counts a descriptor that is open already.
    pub fn regardless_of_budget() -> Self {
        OPEN.fetch_add(1, Relaxed);
        Self(())
    }

    fn take(ceiling: fn(usize) -> usize) -> Option<Self> {
        let Some(budget) = BUDGET.get() else { return Some(Self::regardless_of_budget()) };
        let one_more = |open| (open < ceiling(budget.size)).then_some(open + 1);
        while OPEN.fetch_update(Relaxed, Relaxed, one_more).is_err() {
            if !(budget.close_idle)() {
                return None;
            }
        }
        Some(Self(()))
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}
