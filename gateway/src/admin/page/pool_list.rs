//! Each pool in a few figures.

use evenkeel_config::Weights;
use evenkeel_pool::{Assessment, Pool, PoolHealth};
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
    pub health: PoolHealth,
    #[serde(skip)]
    pub bad_share: f64,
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
