//! The snapshot: what requests see of a pool, and how they get a backend from it.

mod status;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use evenkeel_algorithms::Attempt;
use evenkeel_config::{Address, PoolConfig};
use lb_algos::{Admission, Fleet};
use rand::RngExt;
use tokio::time::Instant;

use crate::members::backend::UNPROBED;
use crate::members::handover::Leaving;
use crate::members::member::Member;
use crate::select::lease::Lease;
use crate::select::queue::Queue;
use crate::select::selection::Selection;
use crate::select::tiers::Tier;
use crate::select::zones;
use crate::stats::per_thread::ShardedArc;
use crate::wakeup::Wakeup;

/// A pool's settings, members and balancers at one moment. Health and drains are read live from the
/// backends' records, so a snapshot skips a backend from the instant that the backend is found
/// dead.
#[derive(Default)]
pub struct Snapshot {
    pub config: ShardedArc<PoolConfig>,
    /// The members, in address order. Snapshots share this slice for as long as no list, override
    /// or handover changes.
    pub members: Arc<[Member]>,
    /// The backends that are no longer listed, but may still have requests in flight.
    pub departed: Vec<Member>,
    /// The members that their source has removed, and that serve on in a handover.
    pub(crate) leaving: Vec<Leaving>,
    /// The pool's queue, if the pool's settings have `queue`.
    pub(crate) queue: Option<Arc<Queue>>,
    /// The groups of members in the order in which they are offered a request, each with its
    /// balancer.
    pub(crate) tiers: Vec<(Tier, Arc<Selection>)>,
    /// The share of requests that the first tier gets, if `prefer_zone` has split the first two
    /// tiers.
    pub kept_in_zone: Option<f64>,
    /// The member that each sticky cookie stands for. The map is empty unless the pool has
    /// `sticky`.
    pub(crate) sticky_tokens: Arc<StickyTokens>,
    /// Set once the reconciler has begun to make the next snapshot.
    pub(crate) is_outdated: AtomicBool,
    /// Set while `outliers` confirms a finding. Half of all picks are then thrown away at random.
    pub(crate) skips_turns: AtomicBool,
    pub(crate) wakeup: Arc<Wakeup>,
}

/// A map from a sticky cookie's token to an index into `members`.
type StickyTokens = HashMap<u64, u32>;

/// The selection that chose a member, and the member's index in that selection.
type Chosen<'a> = Option<(&'a Selection, usize)>;

impl Snapshot {
    /// Returns the sticky tokens for the next snapshot. They are this snapshot's tokens, unless the
    /// members or the `sticky` settings have changed.
    pub(crate) fn next_sticky_tokens(
        &self,
        members: &Arc<[Member]>,
        config: &PoolConfig,
    ) -> Arc<StickyTokens> {
        if Arc::ptr_eq(members, &self.members) && config.sticky == self.config.sticky {
            return self.sticky_tokens.clone();
        }
        let tokens = config
            .sticky
            .iter()
            .flat_map(|sticky| members.iter().map(|m| sticky.token(m.backend.address)));
        Arc::new(tokens.zip(0..).collect())
    }

    /// The backend that a sticky cookie stands for, if that backend may serve.
    pub fn sticky_backend(&self, token: u64) -> Option<Address> {
        let member = &self.members[*self.sticky_tokens.get(&token)? as usize];
        self.is_serving(member).then_some(member.backend.address)
    }

    pub(crate) fn mark_outdated(&self) {
        self.is_outdated.store(true, Relaxed);
    }

    pub fn member(&self, address: Address) -> Option<&Member> {
        let index = self.members.binary_search_by_key(&address, |m| m.backend.address).ok()?;
        Some(&self.members[index])
    }

    /// Whether the pool is in a panic: it ignores health, because too few backends are healthy.
    pub fn is_in_panic(&self) -> bool {
        self.tiers.iter().any(|(tier, _)| tier.is_panic())
    }

    /// Whether some backend is fit to serve, and would not only be tried in a panic.
    pub fn has_usable_backend(&self) -> bool {
        self.tiers.iter().any(|(tier, _)| !tier.has_only_failing)
    }

    /// The share of a member's turns that slow start leaves it. In a panic no member ramps: only
    /// the healthy members would, which would send more traffic to the unhealthy ones.
    pub fn ramp(&self, member: &Member, now: Instant) -> f64 {
        let ramp = member.backend.ramp(self.config.slow_start, now);
        if ramp < 1.0 && self.is_in_panic() { 1.0 } else { ramp }
    }

    /// How many removed backends serve on, and when the last of them must leave.
    pub fn handover(&self) -> Option<(usize, Instant)> {
        Some((self.leaving.len(), self.leaving.iter().map(|leaving| leaving.until).max()?))
    }

    /// The tiers that get first attempts: one, or with `prefer_zone` the gateway's zone and then the others.
    pub(crate) fn serving_tiers(&self) -> &[(Tier, Arc<Selection>)] {
        match self.tiers.first() {
            Some((tier, _)) if !tier.is_for_retries_only() => {
                &self.tiers[..1 + usize::from(self.kept_in_zone.is_some())]
            }
            _ => &[],
        }
    }

    /// Returns the position of the serving tier that has `member`, and the member's index in that
    /// tier, if the member may serve.
    fn position(&self, member: &Member) -> Option<(usize, usize)> {
        let address_of = |&index: &u32| self.members[index as usize].backend.address;
        self.serving_tiers().iter().enumerate().find_map(|(position, (tier, _))| {
            let index = tier.indices.binary_search_by_key(&member.backend.address, address_of).ok();
            Some((position, index.filter(|_| member.unavailable_reason(tier.tolerated).is_none())?))
        })
    }

    /// Whether `member` is in a tier that gets the traffic, or would for a sticky cookie.
    pub fn is_serving(&self, member: &Member) -> bool {
        self.position(member).is_some()
    }

    /// Whether `member` gets only what spills from the gateway's zone.
    pub fn takes_spill(&self, member: &Member) -> bool {
        self.position(member).is_some_and(|(position, _)| position == 1)
    }

    /// Picks and leases a backend for a request that has already been to the backends in `tried`.
    /// Returns `None` if no backend may serve. `key` is the request's key for `hash`.
    pub fn lease(&self, tried: &[Address], key: Option<&[u8]>, now: Instant) -> Option<Lease> {
        // A round is lost when its turn is skipped, or another request wins a place under `max_conns`.
        loop {
            let (member, chosen) = self.pick(tried, key, now)?;
            if self.skips_turns.load(Relaxed) && rand::random() {
                continue;
            }
            if let Some(mut lease) = self.take(member, chosen, now) {
                if self.config.algorithm.definition().needs_key {
                    lease.note_key(key);
                }
                return Some(lease);
            }
        }
    }

    /// Picks a backend for a client to be bound to, and sends it no request.
    pub fn choose(&self, key: Option<&[u8]>, now: Instant) -> Option<Address> {
        Some(self.pick(&[], key, now)?.0.backend.address)
    }

    /// Leases the backend at `address`, if that backend may serve.
    pub fn lease_of(&self, address: Address, now: Instant) -> Option<Lease> {
        let member = self.member(address)?;
        let (position, index) = self.position(member)?;
        self.take(member, Some((&self.tiers[position].1, index)), now)
    }

    pub(crate) fn take(&self, member: &Member, chosen: Chosen<'_>, now: Instant) -> Option<Lease> {
        let mut lease = Lease::take(member, &self.config, self.queue.as_ref(), now)?;
        self.wakeup.note_request();
        if self.config.algorithm.definition().learns {
            lease.adaptive =
                chosen.and_then(|(selection, index)| selection.adaptive()?.begin(index));
        }
        Some(lease)
    }

    /// Whether a request that got no lease is kept out only by `max_conns`.
    pub fn is_worth_waiting_for(&self, tried: &[Address]) -> bool {
        let mut tiers = self.tiers.iter().filter(|(tier, _)| !tier.is_for_retries_only());
        tiers.any(|(tier, _)| {
            tier.indices.iter().map(|&index| &self.members[index as usize]).any(|member| {
                member.unavailable_reason(tier.tolerated).is_none()
                    && !tried.contains(&member.backend.address)
            })
        })
    }

    /// Offers the request to each tier in turn, until a balancer chooses a member. This function is
    /// kept out of line, so that a profile shows what selection costs.
    #[inline(never)]
    fn pick(
        &self,
        tried: &[Address],
        key: Option<&[u8]>,
        now: Instant,
    ) -> Option<(&Member, Chosen<'_>)> {
        let (attempt, rng) = (Attempt { is_retry: !tried.is_empty(), key }, &mut rand::rng());
        let spills =
            self.kept_in_zone.is_some_and(|kept| kept < 1.0 && zones::roll(key, rng) >= kept);
        for position in 0..self.tiers.len() {
            let (tier, selection) =
                &self.tiers[if spills && position < 2 { 1 - position } else { position }];
            if tier.is_for_retries_only() && tried.is_empty() {
                break;
            }
            let fleet = TierView { snapshot: self, tier, tried, now };
            if let Some(index) = selection.balancer.choose(&fleet, attempt, rng) {
                return Some((fleet.member(index), Some((selection, index))));
            }
        }
        // A backend outside the tiers may have come back just as the last backend in them failed.
        if self.is_outdated.load(Relaxed) {
            let (before, after) = self.members.split_at(rng.random_range(0..=self.members.len()));
            return Some((
                after.iter().chain(before).find(|member| member.may_serve(UNPROBED, tried))?,
                None,
            ));
        }
        None
    }
}

/// One tier, as one attempt's balancer sees it.
struct TierView<'a, 'b> {
    snapshot: &'a Snapshot,
    tier: &'a Tier,
    tried: &'b [Address],
    now: Instant,
}

impl<'a> TierView<'a, '_> {
    fn member(&self, index: usize) -> &'a Member {
        &self.snapshot.members[self.tier.indices[index] as usize]
    }
}

impl Fleet for TierView<'_, '_> {
    fn admission(&self, index: usize) -> Admission {
        let member = self.member(index);
        if !member.may_serve(self.tier.tolerated, self.tried) {
            return Admission::Refused;
        }
        match self.snapshot.ramp(member, self.now) {
            1.0.. => Admission::Full,
            share => Admission::Share(share),
        }
    }

    fn in_flight(&self, index: usize) -> u32 {
        self.member(index).backend.load(self.now)
    }

    fn latency(&self, index: usize) -> Option<Duration> {
        self.member(index).backend.latency.estimate()
    }
}
