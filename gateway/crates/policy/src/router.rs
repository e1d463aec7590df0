//! The routes in force, and where each leads.

use std::collections::HashMap;
use std::sync::Arc;

use evenkeel_config::{Config, HostPattern};
use evenkeel_pool::{LocalRef, ShardedArc};

use crate::path;
use crate::pool_ref::PoolRef;
use crate::rate_limit::RateLimiter;
use crate::refusal::Refusal;
use crate::route::Route;
use crate::route_table::RouteTable;

pub struct Router {
    pub config: Arc<Config>,
    plain: RouteTable<Arc<ShardedArc<Route>>>,
    /// Without the routes that only redirect to HTTPS, which would loop.
    secure: RouteTable<Arc<ShardedArc<Route>>>,
    limiters: HashMap<(HostPattern, String, Option<String>), Arc<RateLimiter>>,
}

impl Router {
    /// An unchanged rate limit carries on from `previous`.
    pub fn new(
        config: Arc<Config>,
        pool_refs: &HashMap<&str, Arc<PoolRef>>,
        previous: Option<&Self>,
    ) -> Self {
        let (mut plain, mut secure, mut limiters) =
            (RouteTable::default(), RouteTable::default(), HashMap::new());
        // Redirects come last, to replace a pool's route for the same place among the plain ones.
        let (redirects, others): (Vec<_>, Vec<_>) =
            config.routes.iter().partition(|route| route.action.is_only_for_plain());
        for route in others.into_iter().chain(redirects) {
            let limiter = route.rate_limit.map(|settings| {
                let key = (
                    route.host.clone(),
                    route.path.clone(),
                    route.action.pool().map(str::to_owned),
                );
                let kept = previous
                    .and_then(|p| p.limiters.get(&key))
                    .filter(|kept| kept.settings == settings);
                let limiter = kept.cloned().unwrap_or_else(|| Arc::new(RateLimiter::new(settings)));
                limiters.insert(key, limiter.clone());
                limiter
            });
            let pool_ref = route.action.pool().and_then(|pool| pool_refs.get(pool)).cloned();
            let built =
                Route { config: route.clone(), pool_ref: pool_ref.map(ShardedArc::from), limiter };
            let built = Arc::new(ShardedArc::from(Arc::new(built)));
            let prefix = path::canonical(route.path.as_bytes());
            if !route.action.is_only_for_plain() {
                secure.insert(&route.host, &prefix, built.clone());
            }
            plain.insert(&route.host, &prefix, built);
        }
        Self { config, plain, secure, limiters }
    }

    /// `target` is the path and query as the client sent them. It is served only in a form that no
    /// backend could read as leaving the route: as it is, or else resolved, and then that is returned.
    pub fn find(
        &self,
        is_secure: bool,
        authority: &str,
        target: &[u8],
    ) -> Result<(LocalRef<Route>, Option<Vec<u8>>), Refusal> {
        let routes = if is_secure { &self.secure } else { &self.plain };
        let path = path::canonical(path::without_query(target));
        if path::has_one_reading(&path) {
            return Ok((routes.find(authority, &path).ok_or(Refusal::NoRoute)?.local_ref(), None));
        }
        if path.contains("%00") {
            return Err(Refusal::Target);
        }
        let find = |path: &str| routes.find(authority, path);
        let as_sent = sole_route(target, find);
        if let Ok(route) = as_sent {
            return Ok((route.local_ref(), None));
        }
        let resolved = path::resolved(target).ok_or(Refusal::AmbiguousPath)?;
        let route = if resolved == target { as_sent } else { sole_route(&resolved, find) };
        Ok((route?.local_ref(), Some(resolved)))
    }
}

/// The route of `target`, if every reading has that one and none climbs out of a stripped prefix.
fn sole_route<'a>(
    target: &[u8],
    find: impl Fn(&str) -> Option<&'a Arc<ShardedArc<Route>>>,
) -> Result<&'a ShardedArc<Route>, Refusal> {
    let path = path::canonical(path::without_query(target));
    let route = find(&path).ok_or(Refusal::NoRoute)?;
    // A route's own path may hold `%2F`, `;` or `//`. Without them it leads nowhere, which is safe.
    let stays = |reading: String| {
        find(&reading).map_or(!path.contains(".."), |other| Arc::ptr_eq(route, other))
    };
    let stays_inside = |stripped: Vec<u8>| {
        let stripped = path::canonical(path::without_query(&stripped));
        path::readings(&stripped).all(|reading| reading.is_some())
    };
    let is_sole = path::readings(&path).all(|reading| reading.is_some_and(stays))
        && route.rewritten(target).is_none_or(stays_inside);
    is_sole.then_some(&**route).ok_or(Refusal::AmbiguousPath)
}
