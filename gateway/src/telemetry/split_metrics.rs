//! The metrics of named routes' splits and rollbacks.

use evenkeel_policy::RouteGroups;
use prometheus::proto::MetricType::GAUGE;

use super::families::Families;

pub fn add(out: &mut Families, groups: &RouteGroups) {
    let (mut pools, mut rollbacks) = (Vec::new(), Vec::new());
    for group in groups.iter() {
        let (Some(route), [split]) = (&group.name, &group.splits[..]) else { continue };
        let shares = split.shares();
        let total: u32 = shares.weights.iter().sum();
        for ((pool, _), &share) in split.listed.iter().zip(&shares.weights) {
            let labels = [("route", &*route.0), ("pool", &**pool)];
            let rollback = shares.rollback_of(pool);
            let is_watched = group.rollback.as_ref().is_some_and(|own| own.settings.to != *pool);
            let state = (is_watched || rollback.is_some()).then_some(rollback.is_some());
            pools.push((labels, f64::from(share) / f64::from(total), state));
            rollbacks.extend(rollback.map(|rollback| (labels, rollback.finding)));
        }
    }
    out.family(
        "route_split_ratio",
        GAUGE,
        "The share of a route's requests that is meant for a pool.",
    );
    for (labels, ratio, _) in &pools {
        out.sample(labels, *ratio);
    }
    out.family(
        "route_rolled_back",
        GAUGE,
        "1 while a rollback keeps a pool out of a route's split.",
    );
    for (labels, _, state) in &pools {
        if let Some(is_rolled_back) = *state {
            out.sample(labels, is_rolled_back.into());
        }
    }
    out.family("route_rollback_value", GAUGE, "The figure for which a pool was rolled back.");
    for &([route, pool], finding) in &rollbacks {
        out.sample(&[route, pool, ("measure", finding.measure.label())], finding.pool.value);
    }
    out.family("route_rollback_baseline", GAUGE, "The same figure for the pool of `rollback.to`.");
    for &([route, pool], finding) in &rollbacks {
        out.sample(&[route, pool, ("measure", finding.measure.label())], finding.baseline.value);
    }
}
