//! How much a member should worry whoever is looking after the pool.

use super::Snapshot;
use super::backend::Health;
use super::member::{Member, Obstacle};

/// Least first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Concern {
    None,
    /// Out of rotation on purpose, or awaiting its first check.
    Idle,
    /// In rotation, but full or beginning to fail.
    Strained,
    Failing,
}

impl Snapshot {
    pub fn concern(&self, member: &Member) -> Concern {
        let backend = &member.backend;
        let is_strained = || {
            member.is_full()
                || backend.passive.failed_in_a_row() > 0
                || self.penalty(member) < 1.0
                || backend.health() != Health::PRESUMED
        };
        match member.obstacle(0) {
            Some(Obstacle::Unhealthy | Obstacle::Ejected) => Concern::Failing,
            Some(_) => Concern::Idle,
            None if is_strained() => Concern::Strained,
            None => Concern::None,
        }
    }
}
