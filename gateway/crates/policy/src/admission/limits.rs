//! `rate_limit` and `concurrency_limit`: a request is charged to all its limits, or to none.

use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use crate::edits::reply::Reply;
use crate::protocol::refusal::Refusal;
use crate::request::RequestState;
use crate::routing::decision::RoutedRequest;
use crate::routing::limits::concurrency::Slot;
use crate::routing::limits::key::KeyDigest;
use crate::routing::limits::{Counts, Limit};
use crate::routing::route_match::RouteMatch;

/// Nobody knows when a slot will be free, so the client is told the shortest wait that `Retry-After` can say.
const NO_SLOT: Excess = Excess { refusal: Refusal::ConcurrencyLimit, wait: Duration::from_secs(1) };

/// One count that a request is charged to.
pub(super) struct Charge<'a> {
    /// The first of the request's limits that has this count, and that limit's route.
    pub limit: &'a Limit,
    pub guard: &'a RouteMatch,
    pub key: KeyDigest,
    /// The lowest `burst` or `max` of the request's limits that share this count.
    pub allowance: u32,
}

type Charges<'a> = SmallVec<[Charge<'a>; 4]>;

/// Why a limit refuses a request, and for how long it will.
pub(super) struct Excess {
    refusal: Refusal,
    wait: Duration,
}

impl RequestState {
    #[inline]
    pub(crate) fn has_limits(&self) -> bool {
        self.routed.guards().any(|guard| !guard.limits.is_empty())
    }

    /// The slots of an admitted request, which are to be held until its response or its tunnel ends.
    #[inline]
    pub fn take_slots(&mut self) -> Vec<Slot> {
        std::mem::take(&mut self.slots)
    }

    /// Charges the request to the limits whose keys need no guard.
    pub(crate) fn charge_limits_before_guards(&mut self, now: Instant) -> Result<(), Reply> {
        self.slots = pay_all(&charges_of(&self.routed, false), now)?;
        Ok(())
    }

    /// Charges the request to its other limits. If one of them refuses, the earlier charges are taken back.
    pub(crate) fn charge_limits_after_guards(&mut self, now: Instant) -> Result<(), Reply> {
        let charges = charges_after_guards(&self.routed);
        if charges.is_empty() {
            return Ok(());
        }
        match pay_all(&charges, now) {
            Ok(slots) => self.slots.extend(slots),
            Err(excess) => {
                charges_of(&self.routed, false).iter().for_each(Charge::refund);
                self.slots.clear();
                return Err(excess.into());
            }
        }
        Ok(())
    }
}

/// The charges of the limits that run before the guards, or of those that run after them. A count that several
/// of the request's routes share is listed once.
pub(super) fn charges_of(routed: &RoutedRequest, is_after_guards: bool) -> Charges<'_> {
    let mut charges = Charges::new();
    for guard in routed.guards() {
        for limit in guard.limits.iter().filter(|limit| limit.is_after_guards == is_after_guards) {
            let key = KeyDigest::of(&limit.key, guard.variables(), routed.client.ip);
            let (counts, allowance) = (&limit.counts, limit.allowance);
            match charges.iter_mut().find(|charge| charge.is_to(counts, key)) {
                Some(same) => same.allowance = same.allowance.min(allowance),
                None => charges.push(Charge { limit, guard, key, allowance }),
            }
        }
    }
    charges
}

/// The charges after the guards, without the counts that the request was charged to before them.
pub(super) fn charges_after_guards(routed: &RoutedRequest) -> Charges<'_> {
    let mut charges = charges_of(routed, true);
    if !charges.is_empty() {
        let earlier = charges_of(routed, false);
        charges.retain(|own| !earlier.iter().any(|paid| paid.is_to(&own.limit.counts, own.key)));
    }
    charges
}

/// Pays all the charges or none, and returns the slots that they have taken.
fn pay_all(charges: &[Charge<'_>], now: Instant) -> Result<Vec<Slot>, Excess> {
    // Looking first finds the longest wait, and keeps a refused request from taking another's room for a moment.
    if charges.len() > 1 {
        let excesses = charges.iter().filter_map(|charge| charge.check(now).err());
        excesses.max_by_key(|excess| excess.wait).map_or(Ok(()), Err)?;
    }
    let mut slots = Vec::new();
    for (index, charge) in charges.iter().enumerate() {
        let paid =
            charge.pay(now).inspect_err(|_| charges[..index].iter().for_each(Charge::refund));
        slots.extend(paid?);
    }
    Ok(slots)
}

impl Charge<'_> {
    fn is_to(&self, counts: &Counts, key: KeyDigest) -> bool {
        self.key == key && self.limit.counts.is_same_as(counts)
    }

    fn check(&self, now: Instant) -> Result<(), Excess> {
        let Self { limit, key, allowance, .. } = *self;
        match &limit.counts {
            Counts::SharedRate(counts) => {
                counts.local.check(key, allowance, now).map_err(Excess::of_rate)
            }
            Counts::Rate(counts) => counts.check(key, allowance, now).map_err(Excess::of_rate),
            Counts::Concurrency(counts) => {
                counts.has_room(key, allowance).then_some(()).ok_or(NO_SLOT)
            }
        }
    }

    fn pay(&self, now: Instant) -> Result<Option<Slot>, Excess> {
        let Self { limit, key, allowance, .. } = *self;
        match &limit.counts {
            Counts::SharedRate(counts) => {
                counts.local.spend(key, allowance, now).map(|()| None).map_err(Excess::of_rate)
            }
            Counts::Rate(counts) => {
                counts.spend(key, allowance, now).map(|()| None).map_err(Excess::of_rate)
            }
            Counts::Concurrency(counts) => counts.take(key, allowance).map(Some).ok_or(NO_SLOT),
        }
    }

    /// Takes back a payment to a rate limit. A slot is given back by dropping it.
    pub fn refund(&self) {
        match &self.limit.counts {
            Counts::Rate(counts) => counts.refund(self.key),
            Counts::SharedRate(counts) => counts.local.refund(self.key),
            Counts::Concurrency(_) => {}
        }
    }
}

impl Excess {
    pub fn of_rate(wait: Duration) -> Self {
        Self { refusal: Refusal::RateLimit, wait }
    }
}

impl From<Excess> for Reply {
    fn from(Excess { refusal, wait }: Excess) -> Self {
        Self::from(refusal).with("Retry-After", wait.as_secs_f64().ceil().to_string())
    }
}
