use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::Pool;
use super::backend::Backend;
use super::ejection::Fault;
use super::member::Member;
use crate::config::PoolConfig;

/// One attempt on one backend. It counts as in flight until dropped, so a cancelled request leaks
/// nothing. Dropped after a response and with no failure, it is a success.
pub struct Lease {
    backend: Arc<Backend>,
    started: Instant,
    has_responded: bool,
    has_failed: bool,
}

impl Lease {
    /// `None` if another request has just taken the last place under `max_conns`.
    pub(super) fn take(member: &Member, now: Instant) -> Option<Self> {
        let counters = &member.backend.counters;
        let one_more = |in_flight: u32| (in_flight < member.capacity()).then(|| in_flight + 1);
        counters.in_flight.fetch_update(Relaxed, Relaxed, one_more).ok()?;
        counters.requests.fetch_add(1, Relaxed);
        let backend = member.backend.clone();
        Some(Self { backend, started: now, has_responded: false, has_failed: false })
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    pub fn has_responded(&self) -> bool {
        self.has_responded
    }

    /// The head of the final response has arrived.
    pub fn responded(&mut self, now: Instant) {
        self.has_responded = true;
        let counters = &self.backend.counters;
        counters.responses.fetch_add(1, Relaxed);
        counters.response_micros.fetch_add((now - self.started).as_micros() as u64, Relaxed);
    }

    /// Holds `fault` against the backend. An attempt fails at most once.
    pub fn fail(&mut self, fault: Fault, pool: &Pool, config: &PoolConfig) {
        if std::mem::replace(&mut self.has_failed, true) {
            return;
        }
        self.backend.counters.failures.fetch_add(1, Relaxed);
        let began = self.backend.micros_since_created(self.started);
        if self.backend.passive.fail(fault, began) == Some(config.passive_health.max_fails) {
            pool.wake();
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.has_responded && !self.has_failed {
            self.backend.passive.succeed(self.backend.micros_since_created(self.started));
        }
        self.backend.counters.in_flight.fetch_sub(1, Relaxed);
    }
}
