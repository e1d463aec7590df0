//! A member's state, for people and metrics.

use std::borrow::Cow;

use tokio::time::Instant;

use super::Snapshot;
use crate::members::backend::Health;
use crate::members::member::{Member, UnavailableReason};
use crate::members::passive_health::Fault;

impl Member {
    /// The member's state, as the admin API names it.
    pub fn state(&self) -> &'static str {
        self.state_name(self.unavailable_reason(0))
    }

    fn state_name(&self, unavailable_reason: Option<UnavailableReason>) -> &'static str {
        match unavailable_reason {
            None if self.handover.is_some() => "handover",
            None => "up",
            Some(UnavailableReason::Drained | UnavailableReason::Weightless) => "drain",
            Some(UnavailableReason::Down) => "down",
            Some(UnavailableReason::Unprobed | UnavailableReason::Unhealthy) => "unhealthy",
            Some(UnavailableReason::Ejected) => "ejected",
        }
    }
}

impl Snapshot {
    /// The member's weight, times its ramp, times RALB's factor. The result is 0 while the member
    /// is out of rotation.
    pub fn effective_weight(&self, member: &Member, now: Instant) -> f64 {
        if !member.is_up() && !self.is_serving(member) {
            return 0.0;
        }
        member.selection_weight(&self.config) * self.ramp(member, now)
    }

    /// Each member's share of the effective weight of the tiers that get the traffic. A member
    /// outside those tiers has 0.
    pub fn intended_shares(&self, now: Instant) -> Vec<f64> {
        let mut shares = vec![0.0; self.members.len()];
        let kept = self.kept_in_zone.unwrap_or(1.0);
        for ((tier, _), part) in self.serving_tiers().iter().zip([kept, 1.0 - kept]) {
            let usable = || {
                let members = tier
                    .indices
                    .iter()
                    .map(|&index| (index as usize, &self.members[index as usize]));
                let usable = members
                    .filter(|(_, member)| member.unavailable_reason(tier.tolerated).is_none());
                usable.map(|(index, member)| {
                    (index, member.selection_weight(&self.config) * self.ramp(member, now))
                })
            };
            let total = usable().map(|(_, weight)| weight).sum::<f64>().max(f64::MIN_POSITIVE);
            usable().for_each(|(index, weight)| shares[index] = part * weight / total);
        }
        shares
    }

    /// The share of requests that leave the gateway's zone; `None` without `prefer_zone`.
    pub fn zone_spill(&self) -> Option<f64> {
        let zone = self.config.prefer_zone.and(self.config.inherited.zone);
        let (tier, _) = self.serving_tiers().first().filter(|_| zone.is_some())?;
        let is_remote = |index: &&u32| self.members[**index as usize].params.zone != zone;
        let unsplit =
            || tier.indices.iter().filter(is_remote).count() as f64 / tier.indices.len() as f64;
        Some(self.kept_in_zone.map_or_else(unsplit, |kept| 1.0 - kept))
    }

    /// The part of its traffic that RALB leaves the member after failures or an absence.
    pub fn penalty(&self, member: &Member) -> f64 {
        let is_steered = self.config.is_steered() && member.overridden.weight.is_none();
        if is_steered { member.backend.signals.penalty() } else { 1.0 }
    }

    /// The member's state as the admin API names it, and the reason.
    pub fn state(&self, member: &Member, now: Instant) -> (&'static str, Cow<'static, str>) {
        let (backend, unavailable_reason) = (&member.backend, member.unavailable_reason(0));
        let state = member.state_name(unavailable_reason);
        let reason: Cow<'_, str> = match unavailable_reason {
            None => return (state, self.reason_while_up(member, now)),
            Some(UnavailableReason::Drained) if member.overridden.is_shared_drain => {
                "drained by the pool's `overrides`".into()
            }
            Some(UnavailableReason::Drained) => "drained by the operator".into(),
            Some(UnavailableReason::Down) => "listed as down".into(),
            Some(UnavailableReason::Weightless) if member.overridden.weight.is_some() => {
                "the operator set its weight to 0".into()
            }
            Some(UnavailableReason::Weightless) => "listed with weight 0".into(),
            Some(UnavailableReason::Unprobed | UnavailableReason::Unhealthy) => {
                match backend.health() {
                    Health::Unhealthy { cause, .. } => {
                        format!("failed its health check: {cause}").into()
                    }
                    _ => "waiting for its first health check".into(),
                }
            }
            Some(UnavailableReason::Ejected) => {
                let reason = backend.passive.last_ejection().map(|ejection| {
                    let seconds = (ejection.until - now).as_secs_f64().ceil();
                    match ejection.cause {
                        cause @ (Fault::Unanswered | Fault::ErrorRate) => {
                            format!("{cause}; back in {seconds}s")
                        }
                        cause => format!("failed requests in a row ({cause}); back in {seconds}s"),
                    }
                });
                reason.unwrap_or_default().into()
            }
        };
        if self.is_serving(member) {
            return (
                state,
                format!("{reason}; serving all the same, for want of healthy ones").into(),
            );
        }
        (state, reason)
    }

    fn reason_while_up(&self, member: &Member, now: Instant) -> Cow<'static, str> {
        let (ramp, penalty) = (self.ramp(member, now), self.penalty(member));
        if let Some(trouble) = self.failing_requests(member) {
            format!(
                "{:.0}% of its recent requests failed: {}",
                trouble.share * 100.0,
                trouble.cause
            )
            .into()
        } else if member.handover.is_some() {
            "no longer listed; serves until a new backend passes its health check".into()
        } else if member.is_full() {
            "at max_conns".into()
        } else if member.backend.is_on_trial() {
            "being tried again after an ejection".into()
        } else if ramp < 1.0 {
            format!("in slow start, at {:.0}%", ramp * 100.0).into()
        } else if member.params.rank > 0 {
            "a backup: serves when no primary may".into()
        } else if self.takes_spill(member) {
            "outside this gateway's zone: takes what spills over".into()
        } else if penalty < 1.0 {
            format!(
                "held to {:.0}% by RALB, after failures or an absence",
                (penalty * 100.0).floor()
            )
            .into()
        } else if let Health::Healthy { failed_in_a_row: failed @ 1.. } = member.backend.health() {
            format!("failed its last {failed} health checks, which is fewer than `fall`").into()
        } else if let failed @ 1.. = member.backend.passive.failed_in_a_row() {
            format!("failed its last {failed} request{}", if failed > 1 { "s" } else { "" }).into()
        } else if self.config.health_check.is_some() {
            "passing its health checks".into()
        } else {
            "in rotation; no health check is set".into()
        }
    }
}
