//! Removing stored responses by their URLs.

use std::ops::Bound;

use evenkeel_policy::UrlKey;
use parking_lot::MutexGuard;

use super::Cache;
use super::store::Key;

/// Requests get the lock between two batches of this many keys.
const BATCH_KEYS: usize = 256;

impl Cache {
    /// Removes the responses for `host`, or for any host, whose paths and queries start with `prefix`. Returns their
    /// number. This takes time in proportion to the keys, so keep it off the request threads.
    pub fn purge(&self, host: Option<&str>, prefix: &str) -> u64 {
        let url = UrlKey::new(host.unwrap_or_default(), prefix.as_bytes());
        match host {
            Some(_) => self.remove_matching(url.as_prefix(), |_| true),
            None => self.remove_matching(b"", |key| url.is_path_prefix_of(key)),
        }
    }

    /// Removes the responses for one URL, of all pools and variants.
    pub(super) fn remove_url(&self, url: &UrlKey) {
        self.remove_matching(&url.exactly(), |_| true);
    }

    fn remove_matching(&self, prefix: &[u8], matches: impl Fn(&[u8]) -> bool) -> u64 {
        let mut state = self.state.lock();
        state.fetches.overtake(prefix, &matches);
        let (mut removed, mut last) = (0, None::<Key>);
        loop {
            let start = last.as_deref().map_or(Bound::Included(prefix), Bound::Excluded);
            let keys = state.store.keys_from(start).take_while(|key| key.starts_with(prefix));
            let mut batch: Vec<Key> = keys.take(BATCH_KEYS).cloned().collect();
            for key in batch.iter().filter(|key| matches(key)) {
                removed += state.store.remove(key);
            }
            if batch.len() < BATCH_KEYS {
                return removed;
            }
            last = batch.pop();
            MutexGuard::bump(&mut state);
        }
    }
}
