//! The admission of a request that has a `shared` rate limit.
//!
//! The request is first charged to the gateway's own counts, like any other. The store is asked only if they all
//! admit it, and is asked once for all the shared limits on the same side of the guards.

use std::time::Duration;

use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

use crate::admission::limits::{Charge, Excess, charges_after_guards, charges_of};
use crate::admission::services::{Services, StoreCharge};
use crate::edits::reply::Reply;
use crate::request::RequestState;
use crate::routing::decision::RoutedRequest;
use crate::routing::limits::Counts;
use crate::routing::limits::key::StoreKey;
use crate::routing::limits::shared::{Account, Plan, SharedCounts};

/// What has paid for a charge, besides the gateway's own count.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Payer {
    Nothing,
    Reserve,
    Store,
}

/// The payer of each of a list of charges, in their order.
pub(super) type Payers = SmallVec<[Payer; 8]>;

impl RequestState {
    /// Whether one of the request's rate limits is `shared`.
    #[inline]
    pub fn may_wait_for_store(&self) -> bool {
        let mut limits = self.routed.guards().flat_map(|guard| &guard.limits);
        limits.any(|limit| matches!(limit.counts, Counts::SharedRate(_)))
    }

    /// As [`Self::charge_limits_before_guards`], and then in the store.
    pub(super) async fn charge_shared_limits_before_guards(
        &mut self,
        services: &impl Services,
    ) -> Result<Payers, Reply> {
        self.charge_limits_before_guards(self.started)?;
        let paid = pay_shared(&charges_of(&self.routed, false), &self.routed, services).await;
        paid.map_err(|excess| {
            self.slots.clear();
            excess.into()
        })
    }

    /// As [`Self::charge_limits_after_guards`], and then in the store. `earlier_payers` are those of the charges
    /// before the guards.
    pub(super) async fn charge_shared_limits_after_guards(
        &mut self,
        earlier_payers: Payers,
        now: Instant,
        services: &impl Services,
    ) -> Result<(), Reply> {
        let refusal = match self.charge_limits_after_guards(now) {
            Err(refusal) => refusal,
            Ok(()) => {
                let charges = charges_after_guards(&self.routed);
                let Err(excess) = pay_shared(&charges, &self.routed, services).await else {
                    return Ok(());
                };
                charges_of(&self.routed, false).iter().for_each(Charge::refund);
                excess.into()
            }
        };
        self.slots.clear();
        refund_payers(&charges_of(&self.routed, false), &earlier_payers, &self.routed, services);
        Err(refusal)
    }
}

/// Pays for the shared ones among `charges`, all of which the gateway's own counts have admitted. If one is refused,
/// all of `charges` are taken back. If the store does not answer, the verdict of the gateway's own counts stands.
async fn pay_shared(
    charges: &[Charge<'_>],
    routed: &RoutedRequest,
    services: &impl Services,
) -> Result<Payers, Excess> {
    let mut payers: Payers = smallvec![Payer::Nothing; charges.len()];
    if charges.is_empty() {
        return Ok(payers);
    }
    let now = Instant::now();
    let take_back = |payers: &Payers| {
        charges.iter().for_each(Charge::refund);
        refund_payers(charges, payers, routed, services);
    };
    let (mut asked, mut question) = (Vec::new(), Vec::new());
    for (index, charge) in charges.iter().enumerate() {
        let Some((counts, account)) = charge.shared() else { continue };
        match counts.plan(account, now) {
            Plan::Reserved => payers[index] = Payer::Reserve,
            Plan::Paused(wait) => {
                take_back(&payers);
                return Err(Excess::of_rate(wait));
            }
            Plan::Ask { wanted, is_new_key } => {
                asked.push((index, counts, account, wanted));
                question.push(StoreCharge {
                    wanted,
                    is_new_key,
                    ..charge.for_store(counts, routed)
                });
            }
        }
    }
    if question.is_empty() {
        return Ok(payers);
    }
    let Some(answers) = services.charge_store(question).await else { return Ok(payers) };
    let is_refused = answers.iter().any(|answer| answer.granted == 0);
    if is_refused {
        take_back(&payers);
    }
    let mut longest_wait = Duration::from_nanos(1);
    for ((index, counts, account, wanted), answer) in asked.into_iter().zip(answers) {
        counts.learn(account, wanted, answer, now);
        longest_wait = longest_wait.max(counts.wait(account, answer));
        payers[index] = Payer::Store;
    }
    if is_refused { Err(Excess::of_rate(longest_wait)) } else { Ok(payers) }
}

/// Takes back what reserves and the store have paid for `charges`.
fn refund_payers(
    charges: &[Charge<'_>],
    payers: &[Payer],
    routed: &RoutedRequest,
    services: &impl Services,
) {
    for (charge, &payer) in charges.iter().zip(payers) {
        if let Some((counts, account)) = charge.shared().filter(|_| payer != Payer::Nothing)
            && counts.refund(account, payer == Payer::Store)
        {
            services.refund_store(charge.for_store(counts, routed));
        }
    }
}

impl<'a> Charge<'a> {
    fn shared(&self) -> Option<(&'a SharedCounts, Account)> {
        let Counts::SharedRate(counts) = &self.limit.counts else { return None };
        Some((counts, Account { key: self.key, burst: self.allowance }))
    }

    /// This charge as the store takes it, for one request.
    fn for_store(&self, counts: &SharedCounts, routed: &RoutedRequest) -> StoreCharge {
        let variables = self.guard.variables();
        StoreCharge {
            key: StoreKey::of(&counts.name, &self.limit.key, variables, routed.client.ip),
            interval: counts.local.interval(),
            burst: self.allowance,
            wanted: 1,
            is_new_key: false,
        }
    }
}
