//! Backends that a source has replaced serve on, in the place of new ones that have yet to pass a check.
//!
//! They leave one by one as the new ones pass, so the pool keeps its size and no new backend is overrun.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::Address;
use tokio::time::Instant;

use crate::members::backend::NEVER_HEALTHY;
use crate::members::member::{Member, UnavailableReason};
use crate::members::overrides::Override;
use crate::members::source_state::SourceState;

/// A removed backend that may still be needed.
#[derive(Clone)]
pub(crate) struct Leaving {
    pub member: Member,
    pub source: Arc<SourceState>,
    pub until: Instant,
    /// Of all that were up in its rank when it was removed.
    pub former_total_weight: f64,
}

#[derive(Default)]
pub(crate) struct Handover {
    pub leaving: BTreeMap<Address, Leaving>,
}

/// The backends of one rank.
#[derive(Default)]
struct Capacity {
    up_weight: f64,
    /// New, and yet to pass a check.
    pending: usize,
    pending_weight: f64,
    kept: usize,
    kept_weight: f64,
}

impl Handover {
    /// Drops those that are no longer needed or able, and sets the weights of the rest. Returns whether
    /// anything changed.
    pub fn review(
        &mut self,
        listed: &[Member],
        overrides: &BTreeMap<Address, Override>,
        window: Duration,
        now: Instant,
    ) -> bool {
        let Some(deadline) = self.next_deadline() else { return false };
        let began = deadline.checked_sub(window).unwrap_or(now);
        // One that has been failing for long replaces nothing, unless the pool has no other.
        let is_any_up = listed.iter().any(Member::is_up);
        let is_new = |member: &Member| !is_any_up || member.backend.age(began) < window;
        let mut ranks: BTreeMap<u8, Capacity> = BTreeMap::new();
        for member in listed {
            let (rank, weight) = (ranks.entry(member.params.rank).or_default(), member.weight());
            if member.is_up() {
                rank.up_weight += f64::from(weight);
            } else if is_pending(member) && is_new(member) {
                rank.pending += 1;
                rank.pending_weight += f64::from(weight);
            }
        }
        let count_before = self.leaving.len();
        self.leaving.retain(|address, Leaving { member, until, .. }| {
            let rank = ranks.entry(member.params.rank).or_default();
            // By number and by weight, since the new backends' weights may be on another scale.
            let is_needed = rank.kept < rank.pending || rank.kept_weight < rank.pending_weight;
            let is_kept = is_needed
                && now < *until
                && member.is_up()
                && overrides.get(address).copied().unwrap_or_default() == member.overridden;
            if is_kept {
                rank.kept += 1;
                rank.kept_weight += f64::from(member.weight());
            }
            is_kept
        });
        let mut has_changed = self.leaving.len() != count_before;
        for Leaving { member, former_total_weight, .. } in self.leaving.values_mut() {
            let factor = Some(ranks[&member.params.rank].weight_factor(*former_total_weight));
            has_changed |= std::mem::replace(&mut member.handover, factor) != factor;
        }
        has_changed
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.leaving.values().map(|leaving| leaving.until).min()
    }
}

impl Capacity {
    /// Where few old backends stand for many new ones, this gives them the weight of those, so that a new
    /// one starts at its final share. It never gives an old one more than its former share.
    fn weight_factor(&self, former_total_weight: f64) -> f64 {
        let others = former_total_weight - self.kept_weight;
        let most = if others > 0.0 { self.up_weight / others } else { f64::INFINITY };
        (self.pending_weight / self.kept_weight).min(most).max(1.0)
    }
}

fn is_pending(member: &Member) -> bool {
    use UnavailableReason::{Unhealthy, Unprobed};
    matches!(member.unavailable_reason(0), Some(Unprobed | Unhealthy))
        && member.backend.conditions() & NEVER_HEALTHY != 0
}
