//! How much a member should worry whoever is looking after the pool.

use crate::Snapshot;
use crate::backend::Health;
use crate::member::{Member, UnavailableReason};

/// Least first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    None,
    /// Out of rotation on purpose, or awaiting its first check.
    Idle,
    /// In rotation, but full or beginning to fail.
    Degraded,
    Failing,
}

impl Snapshot {
    pub fn severity(&self, member: &Member) -> Severity {
        let backend = &member.backend;
        let is_strained = || {
            member.is_full()
                || backend.passive.failed_in_a_row() > 0
                || self.penalty(member) < 1.0
                || backend.health() != Health::PRESUMED
        };
        match member.unavailable_reason(0) {
            Some(UnavailableReason::Unhealthy | UnavailableReason::Ejected) => Severity::Failing,
            Some(_) => Severity::Idle,
            None if is_strained() => Severity::Degraded,
            None => Severity::None,
        }
    }
}
