//! The fetches that are under way. One fetch of each key leads, and other requests for that key wait for it.
//!
//! The lock of `pingora-cache` is not used. It keeps the entry of a writer that has outlasted its time limit, and
//! it cannot tell a writer that a purge has overtaken it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use evenkeel_policy::{CacheRequest, Requester};
use pingora_cache::predictor::{CacheablePredictor, Predictor};
use pingora_cache::{CacheKey, NoCacheReason};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::Cache;
use super::store::{Key, Slot};
use super::stored::Stored;
use super::variance::Vary;

/// No request waits longer than this for others' fetches, and none waits for a fetch that is older.
pub const MAX_WAIT: Duration = Duration::from_secs(5);

const UNSHARED_SHARDS: usize = 16;
const UNSHARED_KEYS_PER_SHARD: usize = 2_048;

pub(super) type Unshared = Predictor<UNSHARED_SHARDS>;

#[derive(Default)]
pub(super) struct Fetches {
    /// The fetches that may still store their responses, each with a number of its own.
    may_store: BTreeSet<(Key, u64)>,
    next_number: u64,
    /// Each kind of requester has its own leader, since a user's private answer says nothing of a stranger's.
    leaders: HashMap<(Key, Requester), Waiter>,
}

/// A request's place behind a leading fetch.
#[derive(Clone)]
pub struct Waiter {
    deadline: Instant,
    has_failed: watch::Receiver<bool>,
}

/// One fetch's right to store its response. Dropping it releases the requests that wait for the fetch.
pub(super) struct Permit {
    pub cache: Arc<Cache>,
    key: Key,
    number: u64,
    requester: Requester,
    /// Set if the fetch leads.
    has_failed: Option<watch::Sender<bool>>,
}

impl Fetches {
    pub fn leader(&self, key: &Key, requester: Requester) -> Option<Waiter> {
        self.leaders.get(&(key.clone(), requester)).cloned()
    }

    /// Registers a fetch, which leads from `leads_from` if that is given. Only a key without a leader may get one.
    /// The permit must not be dropped while the cache is locked.
    pub fn begin(
        &mut self,
        cache: &Arc<Cache>,
        key: Key,
        requester: Requester,
        leads_from: Option<Instant>,
    ) -> Permit {
        let number = self.next_number;
        self.next_number += 1;
        self.may_store.insert((key.clone(), number));
        let has_failed = leads_from.map(|now| {
            let (sender, has_failed) = watch::channel(false);
            let waiter = Waiter { deadline: now + MAX_WAIT, has_failed };
            self.leaders.insert((key.clone(), requester), waiter);
            sender
        });
        Permit { cache: cache.clone(), key, number, requester, has_failed }
    }

    /// Keeps fetches from storing responses that may be older than a purge: those whose keys start with `prefix`
    /// and match.
    pub fn overtake(&mut self, prefix: &[u8], matches: impl Fn(&[u8]) -> bool) {
        let from_prefix = self.may_store.range((Key::from(prefix), 0)..);
        let under_prefix = from_prefix.take_while(|(key, _)| key.starts_with(prefix));
        let overtaken: Vec<_> = under_prefix.filter(|(key, _)| matches(key)).cloned().collect();
        for fetch in overtaken {
            self.may_store.remove(&fetch);
        }
    }
}

impl Waiter {
    /// Waits for the leader until `limit` at most. Returns false if its backend has failed or is too slow, and true if
    /// the cache is worth another look.
    pub async fn wait(mut self, limit: Instant) -> bool {
        let has_ended = timeout_at(self.deadline.min(limit), self.has_failed.changed()).await;
        has_ended.is_ok() && !*self.has_failed.borrow()
    }
}

impl Permit {
    pub fn leads(&self) -> bool {
        self.has_failed.is_some()
    }

    /// Stores the response to `request`, unless a purge has overtaken it.
    pub fn store(self, request: &CacheRequest, stored: Arc<Stored>, now: Instant) {
        self.set_shared(stored.head.freshness.is_usable_at_once(&request.settings, now));
        let variant = Vary::of(&stored.head.fields).map(|vary| (vary.key_for(request), vary));
        let mut state = self.cache.state.lock();
        if !state.fetches.may_store.contains(&(self.key.clone(), self.number)) {
            return;
        }
        let size = self.cache.size.load(Relaxed);
        match variant {
            Some((key, vary)) => {
                state.store.insert(&request.key, Slot::Variants(vary), size);
                state.store.insert(&key, Slot::Response(stored), size);
            }
            None => state.store.insert(&request.key, Slot::Response(stored), size),
        }
    }

    /// Removes the response that the fetch was to replace, unless another fetch has replaced it.
    pub fn remove(&self, outdated: &Arc<Stored>) {
        let store = &mut self.cache.state.lock().store;
        if store.still_has(&self.key, Some(outdated)) {
            store.remove(&self.key);
        }
    }

    /// Notes whether a response for this key can answer the requests that come while it is fetched.
    pub fn set_shared(&self, is_shared: bool) {
        let (unshared, key) = (self.cache.unshared(), prediction_key(&self.key, self.requester));
        if is_shared {
            unshared.mark_cacheable(&key);
        } else {
            unshared.mark_uncacheable(&key, NoCacheReason::OriginNotCache);
        }
    }

    /// Tells the waiters that the backend has failed, so that they do not line up behind another leader.
    pub fn fail(self) {
        if let Some(has_failed) = &self.has_failed {
            has_failed.send_replace(true);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let fetches = &mut self.cache.state.lock().fetches;
        fetches.may_store.remove(&(self.key.clone(), self.number));
        if self.leads() {
            fetches.leaders.remove(&(self.key.clone(), self.requester));
        }
    }
}

impl Cache {
    /// Whether the response for `key` is likely to answer other requests too, so that they should wait for it.
    pub(super) fn is_likely_shared(&self, key: &[u8], requester: Requester) -> bool {
        self.unshared().cacheable_prediction(&prediction_key(key, requester))
    }

    fn unshared(&self) -> &Unshared {
        self.unshared.get_or_init(|| Predictor::new(UNSHARED_KEYS_PER_SHARD, None))
    }
}

fn prediction_key(key: &[u8], requester: Requester) -> CacheKey {
    CacheKey::new([key, &[requester as u8]].concat(), "")
}
