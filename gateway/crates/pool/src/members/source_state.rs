use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::{Address, BackendParams};
use parking_lot::Mutex;
use tokio::time::Instant;

/// A backend as a source lists it, once names are resolved.
pub type ListedBackend = (Address, BackendParams);

pub(crate) const DRAINS_ALL: &str =
    "the answer would drain the whole pool, and `allow_empty` is not set";

/// One source's part of a pool: its last good answer, and how it is faring.
pub struct SourceState {
    /// The source's type; `backends` for the pool's own list.
    pub kind: &'static str,
    /// Names the source for people, without its secrets.
    pub label: String,
    pub(crate) allow_empty: bool,
    /// Whether the gateway can be ready without an answer from it.
    pub is_optional: bool,
    /// Whether backends that join and leave are logged only at the debug level. A whole cluster's pods would
    /// flood the log.
    pub is_quiet: bool,
    /// Whether its answer cannot change, and so is always current.
    pub is_constant: bool,
    /// `None` until there has been an answer.
    backends: Mutex<Option<Arc<[ListedBackend]>>>,
    status: Mutex<Status>,
}

struct Status {
    error: Option<String>,
    /// Its overrides would drain the whole pool, and so are not in force.
    is_set_aside: bool,
    errors: u64,
    confirmed: Instant,
}

impl SourceState {
    /// The `kind` of a source that lists overrides, and no backends.
    pub const OVERRIDES: &str = "overrides";

    pub fn has_overrides(&self) -> bool {
        self.kind == Self::OVERRIDES
    }

    pub fn new(kind: &'static str, label: String, allow_empty: bool) -> Self {
        let status =
            Status { error: None, is_set_aside: false, errors: 0, confirmed: Instant::now() };
        Self {
            kind,
            label,
            allow_empty,
            is_optional: false,
            is_quiet: false,
            is_constant: false,
            backends: Mutex::default(),
            status: Mutex::new(status),
        }
    }

    /// Whether `overrides`, as this source's answer, would leave none of the backends that `sources` list, although
    /// `allow_empty` is not set.
    pub fn would_drain_all<'a>(
        &self,
        overrides: &[ListedBackend],
        sources: impl IntoIterator<Item = &'a Arc<Self>>,
    ) -> bool {
        let is_out = |address| {
            let at = overrides.binary_search_by_key(address, |(own, _)| *own);
            let item = at.map(|at| overrides[at].1);
            item.is_ok_and(|item| item.down || item.overrides_weight && item.weight == 0)
        };
        let listing = sources.into_iter().filter(|source| !source.has_overrides());
        let lists: Vec<_> = listing.map(|source| source.backends()).collect();
        let listed = lists.iter().flat_map(|list| list.iter());
        let mut usable = listed.filter(|(_, params)| !params.down).peekable();
        !self.allow_empty && usable.peek().is_some() && usable.all(|(address, _)| is_out(address))
    }

    /// Returns whether that is a change.
    pub(crate) fn set_aside(&self, is_set_aside: bool) -> bool {
        std::mem::replace(&mut self.status.lock().is_set_aside, is_set_aside) != is_set_aside
    }

    /// Kubernetes may give a removed pod's address to another pod at once.
    pub(crate) fn allows_handover(&self) -> bool {
        self.kind != "kubernetes"
    }

    pub fn backends(&self) -> Arc<[ListedBackend]> {
        self.backends.lock().clone().unwrap_or_default()
    }

    pub fn has_answered(&self) -> bool {
        self.backends.lock().is_some()
    }

    pub(crate) fn replace(&self, backends: Arc<[ListedBackend]>) {
        *self.backends.lock() = Some(backends);
    }

    /// Does nothing if the source has answered.
    pub(crate) fn seed(&self, backends: Arc<[ListedBackend]>) {
        self.backends.lock().get_or_insert(backends);
    }

    /// The source works and the answer in force is current. Returns whether it had been failing.
    pub fn confirm(&self) -> bool {
        let mut status = self.status.lock();
        status.confirmed = Instant::now();
        status.error.take().is_some()
    }

    /// Returns whether the source had been working, or failing in another way.
    pub fn fail(&self, error: &str) -> bool {
        let mut status = self.status.lock();
        status.errors += 1;
        status.error.replace(error.to_owned()).is_none_or(|last| last != error)
    }

    /// What is wrong at present.
    pub fn error(&self) -> Option<String> {
        let status = self.status.lock();
        status.error.clone().or_else(|| status.is_set_aside.then(|| DRAINS_ALL.into()))
    }

    pub fn errors(&self) -> u64 {
        self.status.lock().errors
    }

    /// The time since the source last worked; since it started, if it never has.
    pub fn age(&self) -> Duration {
        if self.is_constant { Duration::ZERO } else { self.status.lock().confirmed.elapsed() }
    }
}
