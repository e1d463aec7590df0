//! The order in which groups of members are offered a request.

use std::collections::BTreeMap;

use super::backend::{Conditions, EJECTED, UNHEALTHY, UNPROBED};
use super::member::{Member, Obstacle};

const ALL_HEALTH: Conditions = UNPROBED | UNHEALTHY | EJECTED;

/// Members that share requests by weight. A tier serves only when none before it can.
pub(super) struct Tier {
    /// Indexes of members, ascending.
    pub seats: Vec<u32>,
    pub tolerated: Conditions,
}

impl Tier {
    pub fn is_panic(&self) -> bool {
        self.tolerated == ALL_HEALTH
    }
}

#[derive(Default)]
struct Rank {
    verified: Vec<u32>,
    unprobed: Vec<u32>,
    failing: Vec<u32>,
}

/// Rank by rank, the verified members and then the unprobed ones.
///
/// Panic applies to the rank that would serve: the first with a usable member, or else the first.
/// So healthy backups are preferred to primaries that have all failed.
pub(super) fn plan(members: &[Member], panic_threshold_percent: u32) -> Vec<Tier> {
    let mut ranks: BTreeMap<u8, Rank> = BTreeMap::new();
    for (seat, member) in (0..).zip(members) {
        let group: fn(&mut Rank) -> &mut Vec<u32> = match member.obstacle(0) {
            None => |rank| &mut rank.verified,
            Some(Obstacle::Unprobed) => |rank| &mut rank.unprobed,
            Some(Obstacle::Unhealthy | Obstacle::Ejected) => |rank| &mut rank.failing,
            Some(Obstacle::Drained | Obstacle::Down | Obstacle::Weightless) => continue,
        };
        group(ranks.entry(member.terms.rank).or_default()).push(seat);
    }
    let is_usable = |rank: &Rank| !rank.verified.is_empty() || !rank.unprobed.is_empty();
    let serving = ranks.values().position(is_usable).unwrap_or(0);

    let mut tiers = Vec::new();
    for (position, Rank { verified, unprobed, failing }) in ranks.into_values().enumerate() {
        let judged = verified.len() + failing.len();
        if position == serving && verified.len() * 100 < judged * panic_threshold_percent as usize {
            let mut seats = [verified, unprobed, failing].concat();
            seats.sort_unstable();
            tiers.push(Tier { seats, tolerated: ALL_HEALTH });
        } else {
            tiers.push(Tier { seats: verified, tolerated: 0 });
            tiers.push(Tier { seats: unprobed, tolerated: UNPROBED });
        }
    }
    tiers.retain(|tier| !tier.seats.is_empty());
    tiers
}
