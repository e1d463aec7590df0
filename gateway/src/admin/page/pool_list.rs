//! Each pool in a few figures.

use std::cmp::Reverse;

use evenkeel_config::Weights;
use evenkeel_pool::{Assessment, Pool, PoolHealth, Pools};
use serde::Serialize;

use crate::admin::views::warnings;

const MAX_POOLS: usize = 12;
const MAX_WARNINGS: usize = 5;

#[derive(Serialize)]
pub(super) struct PoolList {
    total: usize,
    healthy: usize,
    /// The worst of all pools, whether or not it matches the search.
    worst: Option<Summary>,
    matches: usize,
    /// The worst few that match.
    cards: Vec<Summary>,
}

#[derive(Clone, Serialize)]
pub(super) struct Summary {
    name: String,
    algorithm: &'static str,
    health: PoolHealth,
    #[serde(skip)]
    bad_share: f64,
    trouble: Option<String>,
    /// Whether the algorithm goes by weights other than 0.
    is_weighted: bool,
    backends: usize,
    states: States,
    qps: f64,
    error_share: Option<f64>,
    p99_seconds: Option<f64>,
    warnings: Vec<String>,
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

impl PoolList {
    pub fn of(pools: &Pools, search: &str) -> Self {
        let mut cards: Vec<_> = pools.values().map(|pool| Summary::of(pool)).collect();
        // In steps of a tenth, so that noise does not shuffle the cards.
        cards.sort_by_key(|pool| (pool.health, Reverse((pool.bad_share * 10.0).ceil() as u8)));
        let healthy = cards.iter().filter(|pool| pool.health == PoolHealth::Healthy).count();
        let worst = cards.first().cloned();
        let search = search.trim().to_lowercase();
        cards.retain(|pool| pool.name.to_lowercase().contains(&search));
        let matches = cards.len();
        cards.truncate(MAX_POOLS);
        Self { total: pools.len(), healthy, worst, matches, cards }
    }
}

impl Summary {
    pub fn of(pool: &Pool) -> Self {
        let snapshot = pool.snapshot.load_full();
        let (mut states, mut qps) = (States::default(), 0.0);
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
        }
        let Assessment { recent, health, bad_share, trouble } = Assessment::of(pool, &snapshot);
        let mut warnings = warnings(pool, &snapshot);
        if warnings.len() > MAX_WARNINGS {
            let more = warnings.drain(MAX_WARNINGS..).count();
            warnings.push(format!("and {more} more, which `evenkeel status` lists"));
        }
        Self {
            name: pool.name.clone(),
            algorithm: snapshot.config.algorithm.name(),
            health,
            bad_share,
            trouble,
            is_weighted: snapshot.config.algorithm.definition().weights != Weights::Equal,
            backends: snapshot.members.len(),
            states,
            qps,
            error_share: recent.error_share(),
            p99_seconds: recent.p99_seconds,
            warnings,
        }
    }
}
