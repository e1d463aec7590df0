//! Each pool in a few figures.

use evenkeel_pool::{Pool, Severity};
use serde::Serialize;

use crate::admin::views::warnings;

const MAX_POOLS: usize = 12;
const MAX_WARNINGS: usize = 5;

#[derive(Serialize)]
pub(super) struct Overview {
    total: usize,
    matches: usize,
    /// The first few that match.
    pools: Vec<Summary>,
}

#[derive(Clone, Serialize)]
pub(super) struct Summary {
    pub name: String,
    algorithm: &'static str,
    pub health: Health,
    backends: usize,
    states: States,
    qps: f64,
    warnings: Vec<String>,
}

/// Worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Health {
    /// No backend is up.
    Down,
    Panic,
    /// A backend or a source is failing. What is out of rotation on purpose does not count.
    Degraded,
    Healthy,
}

#[derive(Clone, Default, Serialize)]
struct States {
    up: usize,
    handover: usize,
    unhealthy: usize,
    ejected: usize,
    drain: usize,
    down: usize,
}

impl Overview {
    pub fn of(mut pools: Vec<Summary>, search: &str) -> Self {
        let (total, search) = (pools.len(), search.trim().to_lowercase());
        pools.retain(|pool| pool.name.to_lowercase().contains(&search));
        let matches = pools.len();
        pools.truncate(MAX_POOLS);
        Self { total, matches, pools }
    }
}

impl Summary {
    pub fn of(pool: &Pool) -> Self {
        let snapshot = pool.snapshot.load_full();
        let (mut states, mut qps) = (States::default(), 0.0);
        let mut is_failing = pool.sources().iter().any(|source| source.error().is_some());
        for member in snapshot.members.iter() {
            qps += member.backend.qps();
            *match member.state() {
                "up" => &mut states.up,
                "handover" => &mut states.handover,
                "ejected" => &mut states.ejected,
                "drain" => &mut states.drain,
                "down" => &mut states.down,
                _ => &mut states.unhealthy,
            } += 1;
            is_failing =
                is_failing || !member.is_up() && snapshot.severity(member) == Severity::Failing;
        }
        let health = if snapshot.is_in_panic() {
            Health::Panic
        } else if states.up + states.handover == 0 {
            Health::Down
        } else if is_failing {
            Health::Degraded
        } else {
            Health::Healthy
        };
        let mut warnings = warnings(pool, &snapshot);
        if warnings.len() > MAX_WARNINGS {
            let more = warnings.drain(MAX_WARNINGS..).count();
            warnings.push(format!("and {more} more, which `evenkeel status` lists"));
        }
        Self {
            name: pool.name.clone(),
            algorithm: snapshot.config.algorithm.name(),
            health,
            backends: snapshot.members.len(),
            states,
            qps,
            warnings,
        }
    }
}
