//! Finds backends that do far worse than the rest of their pool: those that leave requests unanswered,
//! and with `outliers` those that answer with errors.
//!
//! It works from counters, once a second. What the whole pool shares, such as an outage, a slow route or
//! impatient clients, raises the bar for every backend, and so singles out none.
//!
//! That holds only if chance decides which backend a request meets. A client whose requests repeat in step
//! with the rotation can send all its slow ones to one backend. So a finding is confirmed first, while the
//! pool skips turns at random.

use std::sync::atomic::Ordering::Relaxed;

use evenkeel_config::PoolConfig;

use crate::members::backend::Backend;
use crate::members::member::Member;
use crate::members::passive_health::{Confirmation, Evidence, Fault};
use crate::stats::counters::Gains;

/// The most that chance may explain a finding, in one look at one pool.
const CHANCE: f64 = 1e-6;
/// A pool that leaves more than this share of its attempts waiting says nothing of one backend.
const MAX_UNANSWERED_SHARE: f64 = 0.75;
/// A backend must be silent for this many of its peers' mean response times.
const SILENCE_FACTOR: f64 = 4.0;
/// What is left of a second's errors after the next, so that they count for about ten seconds.
const DECAY: f64 = 0.9;
/// An outlier has at least this share of errors, and twice that of its peers.
const MIN_ERROR_SHARE: f64 = 0.2;
/// An error rate that is not confirmed in this many seconds is dropped.
const CONFIRMATION_SECONDS: u8 = 20;

/// The figures of one backend, or the sum of several.
#[derive(Clone, Copy, Default)]
struct Totals {
    attempts: f64,
    /// Those that got no response, or still await one.
    unanswered: f64,
    responses: f64,
    response_seconds: f64,
    ended: f64,
    errors: f64,
}

impl Totals {
    fn plus(self, factor: f64, other: Self) -> Self {
        Self {
            attempts: self.attempts + factor * other.attempts,
            unanswered: self.unanswered + factor * other.unanswered,
            responses: self.responses + factor * other.responses,
            response_seconds: self.response_seconds + factor * other.response_seconds,
            ended: self.ended + factor * other.ended,
            errors: self.errors + factor * other.errors,
        }
    }
}

/// Marks the suspects, for `ejection::review`. Call it after each sample of the counters. Returns whether a
/// finding awaits confirmation.
pub(crate) fn find(members: &[Member], config: &PoolConfig) -> bool {
    let observed: Vec<_> = members.iter().filter_map(observe).collect();
    let pool = observed.iter().fold(Totals::default(), |sum, (_, own, _)| sum.plus(1.0, *own));
    let test = Test { config, threshold: (members.len() as f64 / CHANCE).ln() };
    let mut is_confirming = false;
    for (backend, own, last_second) in observed {
        let peers = pool.plus(-1.0, own);
        let evidence = &mut *backend.passive.evidence.lock();
        evidence.confirmation = evidence.confirmation.and_then(|c| c.after(last_second));
        evidence.suspicion = if test.is_hung(backend, evidence, last_second, peers) {
            Some(Fault::Unanswered)
        } else {
            test.is_outlier(backend, evidence, own, peers).then_some(Fault::ErrorRate)
        };
        if let Some(fault) = evidence.suspicion
            && evidence.expected_share(fault).is_none()
            && !test.is_keyed()
        {
            evidence.begin_confirmation(fault, own, peers);
        }
        is_confirming |= evidence.confirmation.is_some() && evidence.suspicion.is_none();
    }
    is_confirming
}

impl Confirmation {
    /// A second later; `None` once the backend is cleared.
    fn after(self, last_second: Gains) -> Option<Self> {
        let is_open = match self.fault {
            Fault::Unanswered => last_second.responses == 0.0,
            _ => self.seconds < CONFIRMATION_SECONDS,
        };
        is_open.then_some(Self { seconds: self.seconds.saturating_add(1), ..self })
    }
}

impl Evidence {
    fn begin_confirmation(&mut self, fault: Fault, own: Totals, peers: Totals) {
        let expected_share = if fault == Fault::Unanswered {
            self.unanswered_in_a_row = 0.0;
            self.silent_seconds = 0.0;
            share(own.attempts + peers.unanswered, own.attempts + peers.attempts)
        } else {
            (self.ended, self.errors) = (0.0, 0.0);
            share(own.errors + peers.errors, own.ended + peers.ended)
        };
        self.confirmation = Some(Confirmation { fault, expected_share, seconds: 0 });
        self.suspicion = None;
    }

    fn expected_share(&self, fault: Fault) -> Option<f64> {
        Some(self.confirmation.filter(|open| open.fault == fault)?.expected_share)
    }
}

/// `None` for a backend that is out of rotation. It starts afresh when it returns.
fn observe(member: &Member) -> Option<(&Backend, Totals, Gains)> {
    let backend = &*member.backend;
    let (recent, mut evidence) = (backend.recent.lock(), backend.passive.evidence.lock());
    if !member.is_up() {
        *evidence = Evidence::default();
        return None;
    }
    let (window, last_second) = (recent.in_window(), recent.in_last_second());
    let ended = last_second.responses + last_second.unanswered - last_second.abandoned;
    evidence.ended = evidence.ended * DECAY + ended;
    evidence.errors = evidence.errors * DECAY + last_second.errors;
    if evidence.errors < 0.5 {
        backend.counters.error_keys.store(0, Relaxed);
    }
    let totals = Totals {
        attempts: window.attempts,
        unanswered: window.unanswered + backend.counters.awaiting() as f64,
        responses: window.responses,
        response_seconds: window.response_seconds,
        ended: evidence.ended,
        errors: evidence.errors,
    };
    Some((backend, totals, last_second))
}

struct Test<'a> {
    config: &'a PoolConfig,
    /// The least `surprise` that counts.
    threshold: f64,
}

impl Test<'_> {
    fn is_hung(
        &self,
        backend: &Backend,
        evidence: &mut Evidence,
        last_second: Gains,
        peers: Totals,
    ) -> bool {
        let peers_share = share(peers.unanswered, peers.attempts);
        if last_second.responses > 0.0 || peers_share > MAX_UNANSWERED_SHARE {
            (evidence.unanswered_in_a_row, evidence.silent_seconds) = (0.0, 0.0);
            backend.counters.unanswered_keys.store(0, Relaxed);
            return false;
        }
        // The last second's attempts have not had their time yet.
        let (count, silence) = (evidence.unanswered_in_a_row, evidence.silent_seconds);
        evidence.unanswered_in_a_row += last_second.attempts;
        evidence.silent_seconds += evidence.unanswered_in_a_row.min(1.0);
        let expected = evidence.expected_share(Fault::Unanswered).unwrap_or(0.0).max(peers_share);
        peers.responses > 0.0
            && silence >= SILENCE_FACTOR * peers.response_seconds / peers.responses
            && self.is_enough(count, backend.counters.unanswered_keys.load(Relaxed))
            && surprise(count, 1.0, expected) > self.threshold
    }

    fn is_outlier(
        &self,
        backend: &Backend,
        evidence: &Evidence,
        own: Totals,
        peers: Totals,
    ) -> bool {
        let (own_share, peers_share) =
            ((own.errors / own.ended).min(1.0), share(peers.errors, peers.ended));
        let expected = evidence.expected_share(Fault::ErrorRate).unwrap_or(0.0).max(peers_share);
        self.config.passive_health.outliers
            && self.is_enough(own.errors, backend.counters.error_keys.load(Relaxed))
            && own_share >= MIN_ERROR_SHARE.max(2.0 * peers_share).max(expected)
            && surprise(own.ended, own_share, expected) > self.threshold
    }

    /// A keyed algorithm sends all of one client's bad requests to one backend, so they must have had
    /// several keys.
    fn is_enough(&self, count: f64, keys: u64) -> bool {
        let least = self.config.passive_health.max_fails;
        least > 0
            && count >= least.into()
            && (!self.is_keyed() || keys.count_ones() >= least.min(16))
    }

    fn is_keyed(&self) -> bool {
        self.config.algorithm.definition().needs_key
    }
}

/// Laplace's estimate, which is never 0 and is one half for no data.
fn share(some: f64, all: f64) -> f64 {
    (some + 1.0) / (all + 2.0)
}

/// By the Chernoff bound, the chance that `count` draws at `expected` give `found` or more is at most e to
/// the minus this.
fn surprise(count: f64, found: f64, expected: f64) -> f64 {
    let term =
        |found: f64, expected: f64| if found > 0.0 { found * (found / expected).ln() } else { 0.0 };
    count * (term(found, expected) + term(1.0 - found, 1.0 - expected))
}
