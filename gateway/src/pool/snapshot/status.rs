//! A member's state, for people and metrics.

use std::borrow::Cow;

use tokio::time::Instant;

use super::Snapshot;
use crate::pool::backend::Health;
use crate::pool::member::{Member, Obstacle};

impl Snapshot {
    /// Weight times ramp times RALB's factor; 0 while the member is out of rotation.
    pub fn effective_weight(&self, member: &Member, now: Instant) -> f64 {
        if !member.is_up() && !self.is_serving(member) {
            return 0.0;
        }
        member.dealt_weight(&self.config) * self.ramp(member, now)
    }

    /// The member's state as the admin API names it, and the reason.
    pub fn state(&self, member: &Member, now: Instant) -> (&'static str, Cow<'static, str>) {
        let backend = &member.backend;
        let (state, reason): (_, Cow<'_, str>) = match member.obstacle(0) {
            None => return ("up", self.reason_while_up(member, now)),
            Some(Obstacle::Drained) => ("drain", "drained by the operator".into()),
            Some(Obstacle::Down) => ("down", "listed as down".into()),
            Some(Obstacle::Weightless) if member.overridden.weight.is_some() => {
                ("drain", "the operator set its weight to 0".into())
            }
            Some(Obstacle::Weightless) => ("drain", "listed with weight 0".into()),
            Some(Obstacle::Unprobed | Obstacle::Unhealthy) => match backend.health() {
                Health::Unhealthy { cause, .. } => {
                    ("unhealthy", format!("failed its health check: {cause}").into())
                }
                _ => ("unhealthy", "waiting for its first health check".into()),
            },
            Some(Obstacle::Ejected) => {
                let reason = backend.passive.last_ejection().map(|ejection| {
                    let seconds = (ejection.until - now).as_secs_f64().ceil();
                    format!("failed requests in a row ({}); back in {seconds}s", ejection.cause)
                });
                ("ejected", reason.unwrap_or_default().into())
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
        let ramp = self.ramp(member, now);
        let is_steered = self.config.is_steered() && member.overridden.weight.is_none();
        let penalty = if is_steered { member.backend.signals.penalty() } else { 1.0 };
        if member.is_full() {
            "at max_conns".into()
        } else if ramp < 1.0 {
            format!("in slow start, at {:.0}%", ramp * 100.0).into()
        } else if member.terms.rank > 0 {
            "a backup: serves when no primary may".into()
        } else if penalty < 1.0 {
            format!(
                "held to {:.0}% by RALB, after failures or an absence",
                (penalty * 100.0).floor()
            )
            .into()
        } else if let Health::Healthy { failed_in_a_row: failed @ 1.. } = member.backend.health() {
            format!("failed its last {failed} health checks, which is fewer than `fall`").into()
        } else if self.config.health_check.is_some() {
            "passing its health checks".into()
        } else {
            "in rotation; no health check is set".into()
        }
    }
}
