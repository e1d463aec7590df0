//! What the operator has set. It is kept apart from the pools, so it outlasts a backend's or a
//! whole pool's brief absence.

use std::collections::BTreeMap;
use std::time::Duration;

use evenkeel_config::{Address, BackendParams};
use parking_lot::Mutex;
use tokio::time::Instant;

/// After this long an address may well be another machine's.
const EXPIRE_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Override {
    pub weight: Option<u16>,
    pub drain: bool,
    /// The pool's `overrides` drain it.
    #[serde(skip)]
    pub is_shared_drain: bool,
}

impl Override {
    /// With an item of the pool's `overrides`. Either can drain, and this gateway's own weight comes first.
    pub(crate) fn add_shared(&mut self, item: BackendParams) {
        (self.weight, self.drain) =
            (self.weight.or(item.overrides_weight.then_some(item.weight)), self.drain || item.down);
        self.is_shared_drain = item.down;
    }
}

#[derive(Default)]
pub struct Overrides(Mutex<BTreeMap<String, BTreeMap<Address, Entry>>>);

struct Entry {
    value: Override,
    absent_since: Option<Instant>,
}

impl Overrides {
    /// The pool must be woken for the change to take effect.
    pub fn edit(&self, pool: &str, address: Address, edit: impl FnOnce(&mut Override)) {
        let mut pools = self.0.lock();
        let kept = pools.entry(pool.to_owned()).or_default();
        let mut value = kept.remove(&address).map(|kept| kept.value).unwrap_or_default();
        edit(&mut value);
        if value != Override::default() {
            kept.insert(address, Entry { value, absent_since: None });
        }
    }

    /// Takes over another process's, as [`all`](Self::all) gave them.
    pub fn replace(&self, all: Vec<(String, Address, Override)>) {
        let mut pools = self.0.lock();
        pools.clear();
        for (pool, address, value) in all {
            pools.entry(pool).or_default().insert(address, Entry { value, absent_since: None });
        }
    }

    pub fn of_pool(&self, pool: &str) -> BTreeMap<Address, Override> {
        let pools = self.0.lock();
        pools
            .get(pool)
            .into_iter()
            .flatten()
            .map(|(&address, kept)| (address, kept.value))
            .collect()
    }

    pub fn all(&self) -> Vec<(String, Address, Override)> {
        let mut all = Vec::new();
        for (pool, kept) in &*self.0.lock() {
            all.extend(kept.iter().map(|(&address, kept)| (pool.clone(), address, kept.value)));
        }
        all
    }

    /// Drops those whose backend has been absent at every call for 10 minutes. Returns whether
    /// there were any.
    pub fn expire(&self, now: Instant, is_present: impl Fn(&str, Address) -> bool) -> bool {
        let mut any = false;
        self.0.lock().retain(|pool, kept| {
            kept.retain(|&address, kept| {
                kept.absent_since =
                    (!is_present(pool, address)).then(|| kept.absent_since.unwrap_or(now));
                let expires = kept.absent_since.is_some_and(|since| now - since >= EXPIRE_AFTER);
                if expires {
                    tracing::info!(pool, backend = %address, "override lapsed: the backend is gone");
                }
                any |= expires;
                !expires
            });
            !kept.is_empty()
        });
        any
    }
}
