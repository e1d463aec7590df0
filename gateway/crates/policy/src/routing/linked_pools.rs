//! The pools that one router's routes were built with. A route that names none of those that have since changed
//! need not be built again.

use std::collections::HashMap;
use std::sync::Arc;

use evenkeel_config::Config;
use foldhash::HashSet;

use crate::routing::pool_ref::PoolRef;

/// The reference to each pool of a configuration, in the order of their names, if the pool is running.
pub struct LinkedPools(Vec<Option<Arc<PoolRef>>>);

impl LinkedPools {
    pub fn of(config: &Config, pool_refs: &HashMap<&str, Arc<PoolRef>>) -> Self {
        Self(config.pools.keys().map(|name| pool_refs.get(name.as_str()).cloned()).collect())
    }

    /// The pools of `config` that are new, have another reference, or lead somewhere else than in `old_config`.
    pub fn changed_since<'a>(
        &self,
        config: &'a Config,
        old: &Self,
        old_config: &Config,
    ) -> HashSet<&'a str> {
        let mut changed = HashSet::default();
        let mut before = old_config.pools.iter().zip(&old.0).peekable();
        for ((name, pool), pool_ref) in config.pools.iter().zip(&self.0) {
            while before.next_if(|((old_name, _), _)| *old_name < name).is_some() {}
            let same_name = before.next_if(|((old_name, _), _)| *old_name == name);
            let is_same = same_name.is_some_and(|((_, old_pool), old_ref)| {
                old_ref.as_ref().map(Arc::as_ptr) == pool_ref.as_ref().map(Arc::as_ptr)
                    && (Arc::ptr_eq(old_pool, pool) || old_pool.destinations == pool.destinations)
            });
            if !is_same {
                changed.insert(name.as_str());
            }
        }
        changed
    }
}
