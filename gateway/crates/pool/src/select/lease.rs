use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use evenkeel_config::PoolConfig;
use lb_algos::adaptive;
use lb_algos::ralb::{Outcome, Pending};
use tokio::time::Instant;

use crate::members::backend::Backend;
use crate::members::member::Member;
use crate::members::passive_health::Fault;
use crate::select::queue::Queue;
use crate::stats::interruption::Interruption;

/// One attempt on one backend. It counts as in flight until dropped, so a cancelled request leaks
/// nothing. A lease that is dropped after a response, and with no failure, counts as a success.
pub struct Lease {
    backend: Arc<Backend>,
    /// The pool's queue, which is notified when the attempt ends. It is set only if the backend has
    /// `max_conns`.
    queue: Option<Arc<Queue>>,
    started: Instant,
    has_responded: bool,
    has_failed: bool,
    is_error: bool,
    /// The attempt has already counted as a success for passive health.
    has_succeeded: bool,
    /// One bit that the request's key chooses, or 0 unless the algorithm is keyed. The bits show
    /// whether a backend's errors come from many keys or from a few.
    key_bit: u64,
    /// RALB's mark for the attempt, until its outcome is known.
    ralb: Option<Pending>,
    /// The `adaptive` algorithm's mark for the attempt, until its outcome is known.
    pub(crate) adaptive: Option<adaptive::Request>,
    records_latency: bool,
    /// The attempt's outcome, once it has been recorded in the backend's signals and latency.
    recorded: Option<Outcome>,
    records_for_ralb: bool,
    /// An attempt that is cancelled after this long counts as failed for balancing. Clients' timeouts
    /// are often the shortest in play, so nothing else would show a hung backend.
    overdue_after: Duration,
}

impl Lease {
    /// Counts a new attempt on `member`. Returns `None` if another request has just taken the last
    /// place under `max_conns`.
    pub(crate) fn take(
        member: &Member,
        config: &PoolConfig,
        queue: Option<&Arc<Queue>>,
        now: Instant,
    ) -> Option<Self> {
        let backend = &member.backend;
        let one_more = |in_flight: u32| (in_flight < member.capacity()).then(|| in_flight + 1);
        backend.counters.in_flight.fetch_update(Relaxed, Relaxed, one_more).ok()?;
        backend.counters.requests.fetch_add(1, Relaxed);
        Some(Self {
            backend: backend.clone(),
            queue: queue.filter(|_| member.params.max_conns != 0).cloned(),
            started: now,
            has_responded: false,
            has_failed: false,
            is_error: false,
            has_succeeded: false,
            key_bit: 0,
            ralb: config.runs_ralb().then(|| backend.signals.begin()),
            adaptive: None,
            recorded: None,
            records_for_ralb: config.runs_ralb(),
            records_latency: config.algorithm.definition().needs_latency,
            overdue_after: config.ralb.interval / 10,
        })
    }

    /// Notes the request's key. Requests without a key are spread by weight, so each of them counts
    /// as a different key.
    pub(crate) fn note_key(&mut self, key: Option<&[u8]>) {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        self.key_bit = 1 << (key.map_or_else(rand::random, |key| hasher.hash_one(key)) % 64);
        self.backend.counters.unanswered_keys.fetch_or(self.key_bit, Relaxed);
    }

    pub fn backend(&self) -> &Arc<Backend> {
        &self.backend
    }

    pub fn age(&self, now: Instant) -> Duration {
        now - self.started
    }

    pub fn has_responded(&self) -> bool {
        self.has_responded
    }

    /// Tells `adaptive` that the head of the final response has arrived. Call this before
    /// [`Self::responded`]. `waited` leaves out the time that the client took to upload.
    pub fn record_wait(&mut self, status: u16, waited: Duration, class: u64) {
        if let Some(request) = self.adaptive.take() {
            request.end(
                if is_refusal(status) { Outcome::Failed } else { Outcome::Served },
                waited,
                class,
            );
        }
    }

    /// Records that the head of the final response has arrived.
    pub fn responded(&mut self, status: u16, now: Instant) {
        self.has_responded = true;
        let counters = &self.backend.counters;
        counters.responses.fetch_add(1, Relaxed);
        counters.response_micros.fetch_add((now - self.started).as_micros() as u64, Relaxed);
        if status >= 500 {
            counters.responses_5xx.fetch_add(1, Relaxed);
            self.count_error(status);
        }
        let is_refusal = is_refusal(status);
        self.backend.record_answer(is_refusal, now);
        self.record_outcome(if is_refusal { Outcome::Failed } else { Outcome::Served }, now);
    }

    /// Records that a TCP connection has reached the backend. That counts as a good response, and as a success
    /// at once: the connection may end days later, and perhaps because the backend has died.
    pub fn connected(&mut self, now: Instant) {
        self.responded(200, now);
        self.has_succeeded = true;
        self.backend.passive.succeed(self.backend.micros_since_created(self.started));
    }

    /// Holds `fault` against the backend. An attempt fails at most once. Returns the number of the
    /// backend's failures in a row, if this failure counts toward them.
    pub(crate) fn fail(&mut self, fault: Fault) -> Option<u32> {
        if std::mem::replace(&mut self.has_failed, true) {
            return None;
        }
        let now = Instant::now();
        self.count_error(0);
        self.backend.record_answer(true, now);
        self.record_outcome(Outcome::Failed, now);
        self.backend.counters.failures.fetch_add(1, Relaxed);
        let began = self.backend.micros_since_created(self.started);
        self.backend.passive.fail(fault, began)
    }

    /// Notes why the attempt ends with no response, so that reports do not blame its client. This is not held
    /// against the backend. Call it at most once.
    pub fn record_interruption(&self, cause: Interruption) {
        if !self.has_responded && !self.has_failed {
            *self.backend.counters.last_interruption.lock() = Some(cause);
            self.backend.counters.interrupted.fetch_add(1, Relaxed);
        }
    }

    /// Records that the response's gRPC status says that the backend could not do the work.
    pub fn record_grpc_failure(&mut self, now: Instant) {
        self.backend.counters.grpc_failures.fetch_add((!self.is_error).into(), Relaxed);
        self.count_error(0);
        self.backend.record_answer(true, now);
        self.record_outcome(Outcome::Failed, now);
    }

    fn count_error(&mut self, status: u16) {
        if !std::mem::replace(&mut self.is_error, true) {
            let counters = &self.backend.counters;
            counters.errors.fetch_add(1, Relaxed);
            counters.last_error_status.store(status, Relaxed);
            counters.error_keys.fetch_or(self.key_bit, Relaxed);
        }
    }

    /// Tells the algorithms how the attempt went. A recorded failure is final, and a failure can
    /// overturn a recorded success.
    fn record_outcome(&mut self, outcome: Outcome, now: Instant) {
        if self.recorded == Some(Outcome::Failed) {
            return;
        }
        let was_served = self.recorded.replace(outcome).is_some();
        match (self.adaptive.take(), self.backend.history.get()) {
            (Some(request), _) => request.end(outcome, now - self.started, 0),
            (None, Some(history)) if was_served && outcome == Outcome::Failed => history.retract(),
            _ => {}
        }
        match self.ralb.take() {
            Some(pending) => self.backend.signals.end(pending, outcome),
            None if self.records_for_ralb && outcome == Outcome::Failed => {
                self.backend.signals.retract()
            }
            None => {}
        }
        if self.records_latency && outcome != Outcome::Abandoned {
            let clock = Duration::from_micros(self.backend.micros_since_created(now));
            self.backend.latency.observe(clock, now - self.started, outcome == Outcome::Served);
        }
    }
}

fn is_refusal(status: u16) -> bool {
    status == 429 || status >= 500
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.recorded.is_none()
            && (self.records_for_ralb || self.records_latency || self.adaptive.is_some())
        {
            let now = Instant::now();
            let was_overdue = now - self.started >= self.overdue_after;
            self.record_outcome(
                if was_overdue { Outcome::Failed } else { Outcome::Abandoned },
                now,
            );
        }
        if !self.has_responded {
            self.backend.counters.unanswered.fetch_add(1, Relaxed);
            self.backend.counters.abandoned.fetch_add((!self.has_failed).into(), Relaxed);
        } else if !self.has_failed && !self.has_succeeded {
            self.backend.passive.succeed(self.backend.micros_since_created(self.started));
        }
        self.backend.counters.in_flight.fetch_sub(1, Relaxed);
        self.queue.iter().for_each(|queue| queue.notify_of_room());
    }
}
