//! Compares each snapshot with the last, and writes what differs in the pool's journal. So nothing
//! that causes a change has to report it, and a request never does.

use std::sync::Arc;

use tokio::time::Instant;

use super::journal::{Change, Journal};
use super::member::{Member, Obstacle};
use super::{Listing, Pool, Snapshot};

#[derive(Default)]
pub(super) struct Witness {
    /// Of the last snapshot's members, a byte each. Snapshots read health live, and so forget it.
    obstacles: Vec<Option<Obstacle>>,
    failing: Vec<Arc<Listing>>,
}

impl Witness {
    /// `before` must be the last call's `after`.
    pub fn compare(&mut self, pool: &Pool, before: &Snapshot, after: &Snapshot, now: Instant) {
        let journal = &pool.journal;
        self.compare_sources(pool, now);
        self.compare_members(journal, before, after, now);
        let (old, new) = (before.config.algorithm, after.config.algorithm);
        // A pool has the default settings until it gets its own, with its first backends.
        if old != new && !before.members.is_empty() {
            journal.note(Change::Algorithm, &format!("{} to {}", old.name(), new.name()), now);
        }
        match (before.is_in_panic(), after.is_in_panic()) {
            (false, true) => journal.note(Change::PanicBegan, "", now),
            (true, false) => journal.note(Change::PanicEnded, "", now),
            _ => {}
        }
    }

    fn compare_sources(&mut self, pool: &Pool, now: Instant) {
        let failed = std::mem::take(&mut self.failing);
        for listing in pool.listings() {
            let (label, error) = (&listing.label, listing.error());
            match (failed.iter().any(|other| Arc::ptr_eq(other, &listing)), &error) {
                (false, Some(error)) => {
                    pool.journal.note(Change::SourceFailed, &format!("{label}: {error}"), now);
                }
                (true, None) => pool.journal.note(Change::SourceRecovered, label, now),
                _ => {}
            }
            self.failing.extend(error.map(|_| listing));
        }
    }

    fn compare_members(
        &mut self,
        journal: &Journal,
        before: &Snapshot,
        after: &Snapshot,
        now: Instant,
    ) {
        let note = |change, member: &Member, detail: &dyn Fn() -> String| {
            journal.note_backend(change, member.backend.address, detail, now);
        };
        let obstacles =
            std::mem::replace(&mut self.obstacles, Vec::with_capacity(after.members.len()));
        let mut unmatched = before.members.iter().zip(obstacles).peekable();
        for member in after.members.iter() {
            let (address, obstacle) = (member.backend.address, member.obstacle(0));
            self.obstacles.push(obstacle);
            while let Some((gone, _)) = unmatched.next_if(|(m, _)| m.backend.address < address) {
                note(Change::Left, gone, &String::new);
            }
            let earlier = match unmatched.next_if(|(old, _)| old.backend.address == address) {
                Some((old, earlier)) => {
                    if old.weight() != member.weight() {
                        note(Change::Weight, member, &|| weight_change(old, member));
                    }
                    earlier
                }
                None => {
                    note(Change::Joined, member, &String::new);
                    Some(Obstacle::Unprobed)
                }
            };
            if let Some(change) = change_of_state(earlier, obstacle) {
                note(change, member, &|| after.state(member, now).1.into_owned());
            }
        }
        unmatched.for_each(|(gone, _)| note(Change::Left, gone, &String::new));
    }
}

fn weight_change(old: &Member, new: &Member) -> String {
    let by = if old.overridden.weight == new.overridden.weight {
        "as listed"
    } else {
        "by the operator"
    };
    format!("{} to {}, {by}", old.weight(), new.weight())
}

fn change_of_state(before: Option<Obstacle>, after: Option<Obstacle>) -> Option<Change> {
    match after {
        _ if before == after => None,
        // Awaiting and passing the first check are part of joining.
        Some(Obstacle::Unprobed) => None,
        None if before == Some(Obstacle::Unprobed) => None,
        None => Some(Change::Up),
        Some(Obstacle::Drained | Obstacle::Weightless) => Some(Change::Drained),
        Some(Obstacle::Down) => Some(Change::Down),
        Some(Obstacle::Unhealthy) => Some(Change::Unhealthy),
        Some(Obstacle::Ejected) => Some(Change::Ejected),
    }
}
