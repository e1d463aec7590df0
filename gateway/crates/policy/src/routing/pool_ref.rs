use std::sync::{Arc, OnceLock};

use evenkeel_config::PoolConfig;
use evenkeel_pool::{LocalRef, Pool, Snapshot};

/// A route's reference to a pool. A reload that gives the pool other sources makes a new one, and may
/// pin the old one to the old backends.
pub struct PoolRef {
    pub pool: Arc<Pool>,
    pinned: OnceLock<Arc<Snapshot>>,
}

impl PoolRef {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self { pool, pinned: OnceLock::new() }
    }

    /// Keeps every request that has been or will be routed here to the pool's present backends.
    pub fn pin(&self) {
        self.pinned.get_or_init(|| self.pool.snapshot.load_full());
    }

    /// The settings that go with the pool's present backends.
    #[inline]
    pub(crate) fn settings(&self) -> LocalRef<PoolConfig> {
        self.with_snapshot(|snapshot| snapshot.config.local_ref())
    }

    pub(crate) fn with_snapshot<T>(&self, read: impl FnOnce(&Snapshot) -> T) -> T {
        // In this order: a snapshot with the new sources is published only after the pin is set.
        let live = self.pool.snapshot.load();
        read(self.pinned.get().unwrap_or(&live))
    }
}
