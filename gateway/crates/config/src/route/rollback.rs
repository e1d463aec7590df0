//! A route's `rollback`, and the rule for routes that share a name and so are rolled back together.

use std::collections::HashMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::RouteConfig;
use crate::diagnostics::advice;
use crate::diagnostics::error::ConfigError;

/// Takes a pool out of a `split` when it does clearly worse than another.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Rollback {
    /// The pool of `split` that the others are compared with, and that takes over their shares.
    #[schemars(example = &"stable")]
    pub to: String,
    /// Also roll back a pool whose median or p95 is more than this many times as long. Default: errors alone.
    #[serde(default, deserialize_with = "ratio")]
    #[schemars(with = "f64", range(min = 1.1, max = 1000))]
    pub max_latency_ratio: Option<f64>,
}

fn ratio<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    match f64::deserialize(deserializer)? {
        ratio @ 1.1..=1000.0 => Ok(Some(ratio)),
        other => Err(D::Error::custom(format!(
            "expected a number from 1.1 to 1000, such as 2 for twice as slow, found {other:?}"
        ))),
    }
}

impl Rollback {
    pub(crate) fn check(&self, route: &RouteConfig) -> Result<(), ConfigError> {
        let pools: Vec<_> = route.action.pool_names().collect();
        if pools.len() < 2 {
            return Err(ConfigError::new("needs a `split` of two pools or more"));
        }
        if !pools.contains(&&*self.to) {
            return Err(advice::unknown("pool of `split`", &self.to, &pools).under("to"));
        }
        match route.name {
            Some(_) => Ok(()),
            None => Err(ConfigError::new(
                "needs the route's `name`, by which `evenkeel split` ends a rollback",
            )),
        }
    }
}

/// Fails on a route with a `split` that differs from an earlier one of its name, if either has `rollback`.
pub(crate) fn check_shared_names(
    routes: &[Arc<RouteConfig>],
) -> Result<(), (&RouteConfig, ConfigError)> {
    let mut first_by_name = HashMap::new();
    for route in routes.iter().map(Arc::as_ref).filter(|route| route.action.is_split()) {
        let Some(name) = &route.name else { continue };
        let first: &RouteConfig = first_by_name.entry(name).or_insert(route);
        let is_same =
            first.rollback == route.rollback && first.action.pools() == route.action.pools();
        if !is_same && (first.rollback.is_some() || route.rollback.is_some()) {
            let message = format!(
                "{} has this name too, and routes of one name are rolled back together; \
                 give both the same `split` and `rollback`, or give each a name of its own",
                first.position()
            );
            return Err((route, ConfigError::new(message).under("name")));
        }
    }
    Ok(())
}
