//! The long-lived record of one backend.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use evenkeel_config::Address;
use lb_algos::PeakEwma;
use lb_algos::adaptive::History;
use lb_algos::ralb::Signals;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::members::passive_health::{Fault, PassiveHealth};
use crate::stats::counters::{Counters, Gains, RecentCounts};

/// Why a backend may not serve, as bits, so that a pick reads them all in one load.
pub(crate) type Conditions = u8;
pub(crate) const DRAINED: Conditions = 1;
pub(crate) const UNPROBED: Conditions = 2;
pub(crate) const UNHEALTHY: Conditions = 4;
pub(crate) const EJECTED: Conditions = 8;
/// This one does not keep it from serving: it joined a running pool and has yet to pass a check.
pub(crate) const NEVER_HEALTHY: Conditions = 16;

const NO_RAMP: i64 = i64::MAX;

/// What outlives snapshots, weights, algorithms and reloads.
pub struct Backend {
    pub address: Address,
    pub signals: Signals,
    pub counters: Counters,
    pub(crate) latency: PeakEwma,
    /// Set once `adaptive` has balanced over it.
    pub(crate) history: OnceLock<Arc<History>>,
    conditions: AtomicU8,
    health: Mutex<Health>,
    pub(crate) passive: PassiveHealth,
    pub(crate) recent: Mutex<RecentCounts>,
    created: Instant,
    /// Microseconds after `created`; negative if it began in the process before an upgrade.
    ramp_start: AtomicI64,
    was_usable: AtomicBool,
    /// While its latest answer is an error or a 429, when that came, in microseconds after `created`.
    /// Otherwise 0.
    refused_at: AtomicU64,
}

/// A backend's attempts of the last few seconds that failed, got a 5xx or were abandoned.
pub(crate) struct RecentTrouble {
    pub count: f64,
    pub share: f64,
    pub cause: String,
}

/// The verdict of the active check.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Health {
    /// New, and waiting for its first check.
    Unprobed,
    /// Also the state of every backend in a pool without checks.
    Healthy {
        failed_in_a_row: u32,
    },
    Unhealthy {
        passed_in_a_row: u32,
        cause: String,
    },
}

/// The results of the first checks of backends that are about to join.
pub type InitialHealth = HashMap<Address, Health>;

impl Health {
    pub const PRESUMED: Self = Self::Healthy { failed_in_a_row: 0 };
}

impl Backend {
    pub(crate) fn new(address: Address, now: Instant) -> Self {
        Self {
            address,
            signals: Signals::default(),
            counters: Counters::default(),
            latency: PeakEwma::default(),
            history: OnceLock::new(),
            conditions: AtomicU8::new(0),
            health: Mutex::new(Health::PRESUMED),
            passive: PassiveHealth::default(),
            recent: Mutex::new(RecentCounts::new(now)),
            created: now,
            ramp_start: AtomicI64::new(NO_RAMP),
            was_usable: AtomicBool::new(false),
            refused_at: AtomicU64::new(0),
        }
    }

    /// 1 is all of its CPU. `lag` is how long a change in traffic takes to show in such reports.
    pub fn report_cpu(&self, utilization: f64, lag: Duration) {
        self.signals.report_cpu(utilization);
        self.history.get().into_iter().for_each(|history| history.report_cpu(utilization, lag));
    }

    pub(crate) fn conditions(&self) -> Conditions {
        self.conditions.load(Relaxed)
    }

    pub(crate) fn set_condition(&self, condition: Conditions, holds: bool) {
        self.replace_conditions(condition, if holds { condition } else { 0 });
    }

    /// Returns whether anything changed.
    fn replace_conditions(&self, among: Conditions, new: Conditions) -> bool {
        let replace = |old: Conditions| (old & among != new).then_some(old & !among | new);
        self.conditions.fetch_update(Relaxed, Relaxed, replace).is_ok()
    }

    pub fn is_unprobed(&self) -> bool {
        self.conditions() & UNPROBED != 0
    }

    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    /// Returns whether the backend passed from one kind of verdict to another.
    pub fn update_health(&self, next: impl FnOnce(&Health) -> Health) -> bool {
        let mut health = self.health.lock();
        *health = next(&health);
        let conditions = match *health {
            Health::Unprobed => UNPROBED,
            Health::Healthy { .. } => 0,
            Health::Unhealthy { .. } => UNHEALTHY,
        };
        if conditions == 0 {
            self.set_condition(NEVER_HEALTHY, false);
        }
        self.replace_conditions(UNPROBED | UNHEALTHY, conditions)
    }

    /// Call it when a check has passed. An ejection ends early if the backend has failed its checks since,
    /// and so has been away, or if it was for failed connects and the check made the same connect. Returns
    /// whether one did.
    pub fn end_ejection(&self, has_recovered: bool, is_same_address: bool) -> bool {
        let ends = |cause: Fault| has_recovered || (is_same_address && cause.is_conclusive());
        self.conditions() & EJECTED != 0 && self.passive.end_ejection_if(ends, Instant::now())
    }

    /// `None` if every attempt of the last few seconds was served.
    pub(crate) fn recent_trouble(&self) -> Option<RecentTrouble> {
        let Gains { attempts, errors, abandoned, interrupted, .. } = self.recent.lock().in_window();
        let count = Some(errors + abandoned).filter(|&count| count > 0.0)?;
        let interruption = self.counters.last_interruption.lock().filter(|_| interrupted > errors);
        let status = self.counters.last_error_status.load(Relaxed);
        let cause = match (interruption, status, self.passive.last_fault()) {
            _ if abandoned - interrupted > errors.max(interrupted) => {
                "its clients gave up waiting".into()
            }
            (Some(interruption), ..) => interruption.to_string(),
            (None, 0, Some(fault)) => fault.to_string(),
            (None, 0, None) => "answered with a gRPC failure".into(),
            (None, status, _) => Fault::Status(status).to_string(),
        };
        Some(RecentTrouble { count, share: count / attempts.max(count), cause })
    }

    /// Whether an ejection has run out, and it has served no request since.
    pub(crate) fn is_on_trial(&self) -> bool {
        let ended = self.passive.last_ejection().map(|last| self.micros_since_created(last.until));
        ended.is_some_and(|ended| !self.passive.has_succeeded_since(ended))
    }

    /// Requests a second over the last few seconds.
    pub fn qps(&self) -> f64 {
        self.recent.lock().qps()
    }

    /// The mean time until a response's head over the last few seconds, if a response came.
    pub fn latency_seconds(&self) -> Option<f64> {
        let Gains { responses, response_seconds, .. } = self.recent.lock().in_window();
        (responses > 0.0).then(|| response_seconds / responses)
    }

    pub(crate) fn record_answer(&self, is_refusal: bool, now: Instant) {
        if is_refusal {
            self.refused_at.store(self.micros_since_created(now).max(1), Relaxed);
        } else if self.refused_at.load(Relaxed) != 0 {
            self.refused_at.store(0, Relaxed);
        }
    }

    /// Its requests in flight, for balancing. One that fails at once would look idle, so for a second
    /// after a refusal, or until it serves a request, it looks full.
    pub(crate) fn load(&self, now: Instant) -> u32 {
        let refused_at = self.refused_at.load(Relaxed);
        if refused_at != 0 && self.micros_since_created(now) < refused_at + 1_000_000 {
            return u16::MAX.into();
        }
        self.counters.in_flight.load(Relaxed)
    }

    pub(crate) fn age(&self, now: Instant) -> Duration {
        now - self.created
    }

    pub(crate) fn micros_since_created(&self, time: Instant) -> u64 {
        (time - self.created).as_micros() as u64
    }

    /// The share of its turns that slow start leaves the backend.
    pub fn ramp(&self, window: Duration, now: Instant) -> f64 {
        self.ramp_age(now).map_or(1.0, |age| lb_algos::ramp(age, window))
    }

    /// How long it has been in slow start, if it is.
    pub(crate) fn ramp_age(&self, now: Instant) -> Option<Duration> {
        let start = Some(self.ramp_start.load(Relaxed)).filter(|&start| start != NO_RAMP)?;
        Some(Duration::from_micros(self.micros_since_created(now).saturating_sub_signed(start)))
    }

    pub(crate) fn start_ramp(&self, age: Duration, now: Instant) {
        let start = self.micros_since_created(now) as i64 - age.as_micros() as i64;
        self.ramp_start.store(start, Relaxed);
    }

    /// Forgets a ramp that is over. Returns whether the backend has just turned usable.
    pub(crate) fn track_ramp(&self, is_usable: bool, window: Duration, now: Instant) -> bool {
        if !is_usable || self.ramp(window, now) >= 1.0 {
            self.ramp_start.store(NO_RAMP, Relaxed);
        }
        !self.was_usable.swap(is_usable, Relaxed) && is_usable
    }
}
