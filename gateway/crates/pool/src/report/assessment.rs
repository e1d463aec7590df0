//! How a pool is doing: by what its clients get, and then by the states of its backends.

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::members::member::Member;
use crate::pool::Pool;
use crate::report::severity::Severity;
use crate::select::snapshot::Snapshot;
use crate::stats::recent_traffic::RecentFigures;

/// The shares of bad requests at which the shipped alerts fire, too.
pub const FAILING_SHARE: f64 = 0.05;
pub const DEGRADED_SHARE: f64 = 0.01;

/// Worst first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PoolHealth {
    /// No backend is up. A pool that is empty on purpose is judged by its requests alone.
    Down,
    /// Many clients get errors, or give up.
    Failing,
    Panic,
    /// Some clients do, or a backend or a source is failing. What is out of rotation on purpose does not
    /// count.
    Degraded,
    #[default]
    Healthy,
}

pub struct Assessment {
    /// The figures that the assessment went by. A second reading could disagree with `trouble`.
    pub recent: RecentFigures,
    pub health: PoolHealth,
    /// Of the last ten seconds' requests, those that failed or whose client left first.
    pub bad_share: f64,
    /// What clients get, the backend most to blame and the cause. While clients are well served, it
    /// names a failing backend, or is `None` if there is none.
    pub trouble: Option<String>,
}

impl Assessment {
    /// O(n) in the backends.
    pub fn of(pool: &Pool, snapshot: &Snapshot) -> Self {
        let recent = pool.recent();
        let RecentFigures { requests, errors, abandoned, .. } = recent;
        let share = |count: u32| f64::from(count) / f64::from(requests.max(1));
        let bad_share = share(errors + abandoned);
        let is_failing = |member| snapshot.severity(member) == Severity::Failing;
        let is_down = !snapshot.is_in_panic() && !snapshot.members.iter().any(Member::is_up);
        let health = if is_down && !snapshot.config.has_no_sources() {
            PoolHealth::Down
        } else if bad_share >= FAILING_SHARE {
            PoolHealth::Failing
        } else if snapshot.is_in_panic() {
            PoolHealth::Panic
        } else if bad_share >= DEGRADED_SHARE
            || snapshot.members.iter().any(is_failing)
            || pool.sources().iter().any(|source| source.error().is_some())
        {
            PoolHealth::Degraded
        } else {
            PoolHealth::Healthy
        };
        let trouble = (bad_share >= DEGRADED_SHARE).then(|| {
            let outcomes = [(errors, "failed"), (abandoned, "were abandoned by their clients")];
            let outcomes = outcomes.into_iter().filter(|&(count, _)| count > 0);
            let outcomes: Vec<_> = outcomes
                .map(|(count, what)| {
                    format!("{:.0}% of requests {what}", (100.0 * share(count)).ceil())
                })
                .collect();
            format!("in the last 10 s, {}{}", outcomes.join(" and "), blame(pool, snapshot))
        });
        let trouble = trouble.or_else(|| failing_backends(snapshot));
        Self { recent, health, bad_share, trouble }
    }
}

/// Names the first backend that is failing, with the cause, and counts the others.
fn failing_backends(snapshot: &Snapshot) -> Option<String> {
    let mut failing =
        snapshot.members.iter().filter(|member| snapshot.severity(member) == Severity::Failing);
    let first = failing.next()?;
    let (state, reason) = snapshot.state(first, Instant::now());
    let what = match snapshot.unrefuted_fault(first) {
        _ if !first.is_up() => format!("is {state}: {reason}"),
        Some(fault) => format!("has not answered since it failed: {fault}"),
        None => format!("is failing: {reason}"),
    };
    let others = match failing.count() {
        0 => String::new(),
        1 => "; 1 other backend is failing too".into(),
        count => format!("; {count} other backends are failing too"),
    };
    Some(format!("backend {} {what}{others}", first.backend.address))
}

fn blame(pool: &Pool, snapshot: &Snapshot) -> String {
    let troubles = snapshot.members.iter().filter_map(|m| Some((m, m.backend.recent_trouble()?)));
    match troubles.max_by(|(_, a), (_, b)| a.count.total_cmp(&b.count)) {
        Some((member, trouble)) => {
            format!("; the worst is {}: {}", member.backend.address, trouble.cause)
        }
        None if !snapshot.members.iter().any(Member::is_up) => "; no backend is up".into(),
        None if pool.queue.length() > 0 || snapshot.members.iter().any(Member::is_full) => {
            "; backends are at max_conns".into()
        }
        None => String::new(),
    }
}
