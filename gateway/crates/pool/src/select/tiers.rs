//! The order in which groups of members are offered a request.

use std::collections::BTreeMap;

use crate::members::backend::{Conditions, EJECTED, NEVER_HEALTHY, UNHEALTHY, UNPROBED};
use crate::members::member::{Member, UnavailableReason};

const ILL_HEALTH: Conditions = UNHEALTHY | EJECTED;

/// Members that share requests by weight. A tier serves only when none before it can.
pub(crate) struct Tier {
    /// Indexes of members, ascending.
    pub indices: Vec<u32>,
    pub tolerated: Conditions,
    /// Every member is failing its checks or is ejected.
    pub has_only_failing: bool,
}

impl Tier {
    pub fn is_panic(&self) -> bool {
        self.tolerated == ILL_HEALTH
    }

    /// Ejection is a guess, so a request that every other backend has failed may still try these.
    pub fn is_for_retries_only(&self) -> bool {
        self.tolerated == EJECTED
    }
}

#[derive(Default)]
struct Rank {
    verified: Vec<u32>,
    unprobed: Vec<u32>,
    failing: Vec<u32>,
    /// Newcomers that have failed every check so far, as when they are still booting.
    never_healthy: Vec<u32>,
}

/// Rank by rank, the verified members and then the unprobed ones; last, the ejected.
///
/// Panic applies to the rank that would serve: the first with a usable member, or else the first.
/// So healthy backups are preferred to primaries that have all failed.
pub(crate) fn plan(members: &[Member], panic_threshold_percent: u32) -> Vec<Tier> {
    let mut ranks: BTreeMap<u8, Rank> = BTreeMap::new();
    let mut ejected = Vec::new();
    for (index, member) in (0..).zip(members) {
        let unavailable_reason = member.unavailable_reason(0);
        let group: fn(&mut Rank) -> &mut Vec<u32> = match unavailable_reason {
            None => |rank| &mut rank.verified,
            Some(UnavailableReason::Unprobed) => |rank| &mut rank.unprobed,
            Some(UnavailableReason::Unhealthy)
                if member.backend.conditions() & NEVER_HEALTHY != 0 =>
            {
                |rank| &mut rank.never_healthy
            }
            Some(UnavailableReason::Unhealthy | UnavailableReason::Ejected) => {
                |rank| &mut rank.failing
            }
            Some(
                UnavailableReason::Drained
                | UnavailableReason::Down
                | UnavailableReason::Weightless,
            ) => continue,
        };
        group(ranks.entry(member.params.rank).or_default()).push(index);
        ejected.extend((unavailable_reason == Some(UnavailableReason::Ejected)).then_some(index));
    }
    let is_usable = |rank: &Rank| !rank.verified.is_empty() || !rank.unprobed.is_empty();
    let serving = ranks.values().position(is_usable).unwrap_or(0);

    let mut tiers = Vec::new();
    for (position, Rank { verified, unprobed, failing, never_healthy }) in
        ranks.into_values().enumerate()
    {
        // Scaling up must not cause a panic, so the never_healthy count only if there are no others.
        let failing =
            if verified.is_empty() && failing.is_empty() { never_healthy } else { failing };
        let judged = verified.len() + failing.len();
        if position == serving && verified.len() * 100 < judged * panic_threshold_percent as usize {
            let has_only_failing = verified.is_empty();
            let mut indices = [verified, failing].concat();
            indices.sort_unstable();
            tiers.push(Tier { indices, tolerated: ILL_HEALTH, has_only_failing });
        } else {
            tiers.push(Tier { indices: verified, tolerated: 0, has_only_failing: false });
        }
        tiers.push(Tier { indices: unprobed, tolerated: UNPROBED, has_only_failing: false });
    }
    tiers.push(Tier { indices: ejected, tolerated: EJECTED, has_only_failing: true });
    tiers.retain(|tier| !tier.indices.is_empty());
    tiers
}
