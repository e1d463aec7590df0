//! The shared cache of backends' responses, in memory (RFC 9111).
//!
//! ```text
//! lookup        what a request does next: take a stored response, wait for another's fetch, or fetch
//! fetch         one request to a backend, whose response is stored while it passes
//! observer      what the cache sees of any forwarded response; `invalidation` is for unsafe methods
//! permit        the fetches under way: which one the others wait for, and which a purge has overtaken
//! store         responses by key, within the size; `purge` removes them by URL
//! stored        one response; `body` counts its memory, and `answer` applies conditions and ranges to it
//! freshness     how long a response may be used; `sharing` says whether it may be stored at all
//! ```
//!
//! Nothing here touches a socket. The pipeline makes the attempts, and applies the route's edits to each answer.

mod answer;
mod body;
mod fetch;
mod freshness;
mod invalidation;
mod lookup;
mod observer;
mod permit;
mod purge;
mod sharing;
mod status;
mod store;
mod stored;
mod variance;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use evenkeel_config::Config;
use parking_lot::Mutex;

pub use self::answer::Answer;
pub use self::fetch::{Fetch, FetchEnd};
pub use self::invalidation::Invalidation;
pub use self::lookup::Step;
pub use self::observer::{BackendHead, Observer, Verdict};
use self::permit::{Fetches, Unshared};
pub use self::permit::{MAX_WAIT, Waiter};
pub use self::status::{Forwarded, Source, with_status};
use self::store::Store;
pub use self::stored::Stored;

/// The process's one cache. It outlives reloads, and holds no memory until a route has `cache`.
#[derive(Default)]
pub struct Cache {
    /// One lock covers both, so that a response is stored and its waiters are released in one step.
    state: Mutex<State>,
    /// The keys whose last response could not answer other requests, so that none waits for another.
    unshared: OnceLock<Unshared>,
    is_in_use: AtomicBool,
    size: AtomicU64,
    max_object: AtomicU64,
    /// The bytes of all bodies, those that are still arriving or have been evicted but are still being sent too.
    body_bytes: Arc<AtomicU64>,
}

#[derive(Default)]
struct State {
    store: Store,
    fetches: Fetches,
}

/// How full the cache is.
#[derive(Clone, Copy)]
pub struct Usage {
    pub bytes: u64,
    pub responses: u64,
}

impl Cache {
    /// Takes up the limits of `config`, and evicts what no longer fits. Without a route that has `cache`, nothing fits.
    pub fn configure(&self, config: &Config) {
        let is_in_use = config.routes.iter().any(|route| route.cache.is_some());
        let size = if is_in_use { config.server.cache.size } else { 0 };
        self.is_in_use.store(is_in_use, Relaxed);
        self.size.store(size, Relaxed);
        self.max_object.store(config.server.cache.max_object.min(size), Relaxed);
        while self.state.lock().store.evict_one_over(size) {}
    }

    /// Whether any route has `cache`.
    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.is_in_use.load(Relaxed)
    }

    pub fn usage(&self) -> Usage {
        self.state.lock().store.usage()
    }
}
