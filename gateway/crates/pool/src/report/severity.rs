//! How much a member should worry whoever is looking after the pool.

use crate::Snapshot;
use crate::members::backend::{Health, RecentTrouble};
use crate::members::member::{Member, UnavailableReason};
use crate::members::passive_health::Fault;

/// Least first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    None,
    /// Out of rotation on purpose, or awaiting its first check.
    Idle,
    /// In rotation, but full or beginning to fail.
    Degraded,
    /// Out of rotation for its health, failing many requests, or yet to answer after it was found failing.
    Failing,
}

impl Snapshot {
    /// Its trouble, if that hits a fifth of its requests.
    pub(crate) fn failing_requests(&self, member: &Member) -> Option<RecentTrouble> {
        member
            .backend
            .recent_trouble()
            .filter(|trouble| trouble.share >= 0.2 && trouble.count >= 2.0)
    }

    /// Why the member was found failing, if it has answered nothing since. An ejection that runs out proves
    /// nothing, and with few requests the backend's next failure may be long in coming.
    pub(crate) fn unrefuted_fault(&self, member: &Member) -> Option<Fault> {
        let (backend, passive) = (&member.backend, &member.backend.passive);
        let ejection = passive.last_ejection().filter(|last| {
            let began = backend
                .micros_since_created(last.until)
                .saturating_sub(last.length.as_micros() as u64);
            !last.is_lifted && !passive.has_succeeded_since(began.max(1))
        });
        // A health check would tell by itself whether a backend can be reached again.
        let is_unchecked = self.config.health_check.is_none() && passive.failed_in_a_row() > 0;
        let unreachable =
            || passive.last_fault().filter(|fault| is_unchecked && fault.is_conclusive());
        ejection.map(|last| last.cause).or_else(unreachable)
    }

    pub fn severity(&self, member: &Member) -> Severity {
        let backend = &member.backend;
        let is_strained = || {
            member.is_full()
                || backend.passive.failed_in_a_row() > 0
                || backend.is_on_trial()
                || self.penalty(member) < 1.0
                || backend.health() != Health::PRESUMED
        };
        match member.unavailable_reason(0) {
            Some(UnavailableReason::Unhealthy | UnavailableReason::Ejected) => Severity::Failing,
            Some(_) => Severity::Idle,
            None if self.failing_requests(member).is_some() => Severity::Failing,
            None if self.unrefuted_fault(member).is_some() => Severity::Failing,
            None if is_strained() => Severity::Degraded,
            None => Severity::None,
        }
    }
}
