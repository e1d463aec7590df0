//! Compares each snapshot with the last, and writes what differs in the pool's journal. So nothing
//! that causes a change has to report it, and a request never does.

use std::sync::Arc;

use tokio::time::Instant;

use crate::members::member::{Member, UnavailableReason};
use crate::stats::journal::{Change, Journal};
use crate::{Pool, Snapshot, SourceState};

/// How many of a backend's changes of weight one line of the journal shows.
const MAX_WEIGHT_CHANGES: usize = 5;

#[derive(Default)]
pub(crate) struct SnapshotDiff {
    /// Of the last snapshot's members, a byte each. Snapshots read health live, and so forget it.
    reasons: Vec<Option<UnavailableReason>>,
    failing: Vec<Arc<SourceState>>,
}

impl SnapshotDiff {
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
        for source in pool.sources() {
            let (label, error) = (&source.label, source.error());
            match (failed.iter().any(|other| Arc::ptr_eq(other, &source)), &error) {
                (false, Some(error)) => {
                    pool.journal.note(Change::SourceFailed, &format!("{label}: {error}"), now);
                }
                (true, None) => pool.journal.note(Change::SourceRecovered, label, now),
                _ => {}
            }
            self.failing.extend(error.map(|_| source));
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
            journal.note_backend(change, member.backend.address, |_| detail(), now);
        };
        let reasons = std::mem::replace(&mut self.reasons, Vec::with_capacity(after.members.len()));
        let mut unmatched = before.members.iter().zip(reasons).peekable();
        for member in after.members.iter() {
            let (address, unavailable_reason) =
                (member.backend.address, member.unavailable_reason(0));
            self.reasons.push(unavailable_reason);
            while let Some((gone, _)) = unmatched.next_if(|(m, _)| m.backend.address < address) {
                note(Change::Left, gone, &String::new);
            }
            let earlier = match unmatched.next_if(|(old, _)| old.backend.address == address) {
                Some((old, earlier)) => {
                    if old.weight() != member.weight() {
                        let detail = |earlier: Option<&str>| weight_change(earlier, old, member);
                        journal.note_backend(Change::Weight, address, detail, now);
                    }
                    if old.handover.is_none() && member.handover.is_some() {
                        note(Change::Handover, member, &String::new);
                    }
                    earlier
                }
                None => {
                    note(Change::Joined, member, &String::new);
                    // An override that it comes with was made earlier.
                    let is_overridden = member.overridden != Default::default();
                    if is_overridden {
                        unavailable_reason
                    } else {
                        Some(UnavailableReason::Unprobed)
                    }
                }
            };
            if let Some(change) = change_of_state(earlier, unavailable_reason) {
                note(change, member, &|| after.state(member, now).1.into_owned());
            }
        }
        unmatched.for_each(|(gone, _)| note(Change::Left, gone, &String::new));
    }
}

/// Adds a change of weight to the `earlier` ones of the same backend on the same line, and keeps the last few.
fn weight_change(earlier: Option<&str>, old: &Member, new: &Member) -> String {
    let by = match new.overridden.weight {
        weight if weight == old.overridden.weight => "as listed",
        Some(_) => "by the operator",
        None => "by the operator's reset",
    };
    let latest = format!("{} to {}, {by}", old.weight(), new.weight());
    let mut changes: Vec<_> = earlier.into_iter().flat_map(|text| text.split("; ")).collect();
    changes.push(&latest);
    changes[changes.len().saturating_sub(MAX_WEIGHT_CHANGES)..].join("; ")
}

fn change_of_state(
    before: Option<UnavailableReason>,
    after: Option<UnavailableReason>,
) -> Option<Change> {
    match after {
        _ if before == after => None,
        // Awaiting and passing the first check are part of joining.
        Some(UnavailableReason::Unprobed) => None,
        None if before == Some(UnavailableReason::Unprobed) => None,
        None if before == Some(UnavailableReason::Ejected) => Some(Change::TriedAgain),
        None => Some(Change::Up),
        Some(UnavailableReason::Drained | UnavailableReason::Weightless) => Some(Change::Drained),
        Some(UnavailableReason::Down) => Some(Change::Down),
        Some(UnavailableReason::Unhealthy) => Some(Change::Unhealthy),
        Some(UnavailableReason::Ejected) => Some(Change::Ejected),
    }
}
