//! How much a member should worry whoever is looking after the pool.

use crate::Snapshot;
use crate::members::backend::{Health, RecentTrouble};
use crate::members::member::{Member, UnavailableReason};

/// Least first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    None,
    /// Out of rotation on purpose, or awaiting its first check.
    Idle,
    /// In rotation, but full or beginning to fail.
    Degraded,
    /// Out of rotation for its health, or failing many requests.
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
            None if is_strained() => Severity::Degraded,
            None => Severity::None,
        }
    }
}
