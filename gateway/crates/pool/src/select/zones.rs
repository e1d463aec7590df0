//! `prefer_zone`: how much of the traffic stays in the gateway's own zone.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use evenkeel_config::PoolConfig;
use rand::{Rng, RngExt};
use tokio::time::Instant;

use crate::members::backend::UNPROBED;
use crate::members::member::Member;
use crate::select::tiers::Tier;

/// Splits the first tier into the gateway's zone and the others, and returns the share of requests for the
/// former. `None` if there is nothing to split, or health is being ignored.
pub(crate) fn split(
    tiers: &mut Vec<Tier>,
    members: &[Member],
    config: &PoolConfig,
    now: Instant,
) -> Option<f64> {
    let (preference, zone) = config.prefer_zone.zip(config.inherited.zone)?;
    let first = tiers.first_mut().filter(|tier| tier.tolerated == 0 || tier.is_panic())?;
    let member = |index: &u32| &members[*index as usize];
    let (local, remote): (Vec<_>, Vec<_>) = first
        .indices
        .iter()
        .partition(|index| member(index).params.zone == Some(zone) && member(index).is_up());
    let rank = member(local.first().filter(|_| !remote.is_empty())?).params.rank;

    // A zone that comes back in slow start must get its traffic back as slowly.
    let capacity = |indices: &[u32]| -> f64 {
        let of = |member: &Member| {
            f64::from(member.weight()) * member.backend.ramp(config.slow_start, now)
        };
        indices.iter().map(member).map(of).sum()
    };
    // Those that hand over to newcomers would count a place twice.
    let is_expected = |member: &&Member| {
        (member.params.zone, member.params.rank, member.handover) == (Some(zone), rank, None)
            && member.backend.conditions() & UNPROBED == 0
    };
    let expected: f64 =
        members.iter().filter(is_expected).map(|member| f64::from(member.params.weight)).sum();
    let needed = expected * f64::from(preference.min_healthy_percent) / 100.0;
    let (here, elsewhere) = (capacity(&local), capacity(&remote));
    // However few are left, they take no less than they would without zones.
    let kept = if here >= needed { 1.0 } else { (here / needed).max(here / (here + elsewhere)) };

    // A panic elsewhere is no reason to leave a healthy zone.
    if first.is_panic() && kept < 1.0 {
        return None;
    }
    first.indices = remote;
    tiers.insert(0, Tier { indices: local, tolerated: 0, has_only_failing: false });
    Some(kept)
}

/// A number in `0.0..1.0`. It is fixed for a key, so that under `hash` the same keys spill each time.
pub(crate) fn roll(key: Option<&[u8]>, rng: &mut dyn Rng) -> f64 {
    let of = |key| BuildHasherDefault::<DefaultHasher>::default().hash_one(key) as u32;
    f64::from(key.map_or_else(|| rng.random(), of)) / (f64::from(u32::MAX) + 1.0)
}
