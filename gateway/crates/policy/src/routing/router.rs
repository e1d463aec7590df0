//! The routes in force, and where each leads.

use std::collections::HashMap;
use std::sync::Arc;

use evenkeel_config::{
    Config, ListenerConfig, ListenerId, MAX_LISTENERS, Name, PathMatch, RouteConfig, RouteKey,
};
use evenkeel_pool::{LocalRef, ShardedArc};

use crate::protocol::internal_target::ACCEL_REDIRECT;
use crate::protocol::message::Fields;
use crate::protocol::path;
use crate::protocol::refusal::Refusal;
use crate::routing::challenges::HttpChallenges;
use crate::routing::identity::IdentityHeaders;
use crate::routing::limits::LimitCounts;
use crate::routing::linked_pools::LinkedPools;
use crate::routing::loose_path::LoosePath;
use crate::routing::loose_table::LooseTable;
use crate::routing::matching;
use crate::routing::path_check::PathCheck;
use crate::routing::pool_ref::PoolRef;
use crate::routing::recent_matches::RecentMatches;
use crate::routing::route::{Route, RouteState, goes_by_host_and_path};
use crate::routing::route_groups::RouteGroups;
use crate::routing::route_slots::{Order, RouteSlots, SharedRoute};
use crate::routing::route_table::{Regexes, RouteTable};
use crate::routing::variables::RequestView;
use crate::tokens::key_sources::KeySources;

/// Fewer regexes than this stay in the processor's cache, so their matches are not worth remembering.
const MANY_REGEXES: usize = 100;

pub struct Router {
    pub config: Arc<Config>,
    pub(crate) routes: RouteTable<SharedRoute>,
    loose_routes: LooseTable,
    pub(crate) slots: RouteSlots,
    linked_pools: LinkedPools,
    /// Set if the routes have many regexes.
    recent_matches: Option<RecentMatches>,
    /// The route that gives the file's error pages to requests which match no route.
    pub(crate) unrouted: Option<ShardedArc<Route>>,
    pub groups: RouteGroups,
    /// Empty unless a listener has settings that requests heed.
    listeners: Vec<ListenerConfig>,
    /// The pending ACME challenges, if a listener has `tls.acme`.
    pub challenges: Option<Arc<HttpChallenges>>,
    /// The keys of the routes that have `jwt`.
    pub key_sources: KeySources,
    states: HashMap<RouteKey, RouteState>,
    limit_counts: LimitCounts,
    has_regexes: bool,
    has_guards: bool,
    pub(crate) has_internal_routes: bool,
    pub(crate) has_cors: bool,
    has_https_redirects: bool,
}

/// Where a request goes.
pub(crate) struct Found {
    pub route: LocalRef<Route>,
    /// The target to use in place of the client's, with its slashes merged and its dot segments resolved.
    pub resolved: Option<Vec<u8>>,
    /// The other routes whose guards the request must pass.
    pub guarding: Vec<LocalRef<Route>>,
}

impl From<LocalRef<Route>> for Found {
    fn from(route: LocalRef<Route>) -> Self {
        Self { route, resolved: None, guarding: Vec::new() }
    }
}

impl Router {
    /// Counters, and the state of unchanged limits and splits, carry on from `previous`. So does each whole route
    /// that both configurations share, unless something that it depends on has changed.
    pub fn new(
        config: Arc<Config>,
        pool_refs: &HashMap<&str, Arc<PoolRef>>,
        previous: Option<&Self>,
    ) -> Self {
        let mut router = Self::unfiltered(config, pool_refs, previous);
        if !router.has_regexes {
            return router;
        }
        let before = previous.map(|previous| &previous.routes);
        router.routes.filter_regexes(before, |route| vec![matching::requirement(route)]);
        router.loose_routes.filter_regexes(previous.map(|previous| &previous.loose_routes));
        let regexes = router.config.routes.iter().filter(|route| route.regex.is_some()).count();
        router.recent_matches = (regexes >= MANY_REGEXES).then(RecentMatches::default);
        router
    }

    /// A router that tries every regex.
    pub(crate) fn unfiltered(
        config: Arc<Config>,
        pool_refs: &HashMap<&str, Arc<PoolRef>>,
        previous: Option<&Self>,
    ) -> Self {
        let before = previous.filter(|previous| previous.config.shares_base_with(&config));
        let (slots, built_before) = RouteSlots::new(
            &config.routes,
            before.map(|before| (&before.config.routes[..], &before.slots)),
        );
        let mut router = Self {
            config: config.clone(),
            routes: previous.map(|previous| previous.routes.emptied()).unwrap_or_default(),
            loose_routes: previous
                .map(|previous| previous.loose_routes.emptied())
                .unwrap_or_default(),
            slots,
            linked_pools: LinkedPools::of(&config, pool_refs),
            recent_matches: None,
            unrouted: None,
            groups: RouteGroups::new(&config.routes, previous.map(|previous| &previous.groups)),
            listeners: Vec::new(),
            challenges: None,
            key_sources: KeySources::of(&config, previous.map(|previous| &previous.key_sources)),
            states: HashMap::new(),
            limit_counts: LimitCounts::default(),
            has_regexes: config.routes.iter().any(|route| route.regex.is_some()),
            has_https_redirects: config.routes.iter().any(|route| route.https_redirect.is_some()),
            has_internal_routes: config.routes.iter().any(|route| route.internal),
            has_guards: config.routes.iter().any(|route| route.has_guard()),
            has_cors: config.routes.iter().any(|route| route.cors.is_some()),
        };
        let ranks: Vec<_> = config.routes.iter().map(|route| route.rank()).collect();
        let mut ordered: Vec<_> = config.routes.iter().map(Arc::as_ref).enumerate().collect();
        ordered.sort_by_key(|&(place, _)| &ranks[place]);
        let identity_headers = IdentityHeaders::of(&config);
        let previous_counts = previous.map(|previous| &previous.limit_counts);
        let changed_pools = before.map_or_else(Default::default, |before| {
            router.linked_pools.changed_since(&config, &before.linked_pools, &before.config)
        });
        let is_tie = |one: &(usize, &RouteConfig), next: &(usize, &RouteConfig)| {
            ranks[one.0] == ranks[next.0] && !one.1.reads_whole_path() && !next.1.reads_whole_path()
        };
        for (within_host, equals) in ordered.chunk_by(is_tie).enumerate() {
            for (among_equals, &(place, route)) in equals.iter().enumerate() {
                let order = Order { host: route.host.rank(), within_host, among_equals };
                let follows_redirects =
                    router.has_internal_routes && route.accel_redirect != Some(false);
                let mut withheld = identity_headers.for_route(route);
                // A backend that echoes request headers would let its clients name any internal path.
                withheld.extend(router.has_internal_routes.then(|| ACCEL_REDIRECT.into()));
                let limits = router.limit_counts.limits_of(route, previous_counts);
                let kept = built_before[place].filter(|kept| {
                    kept.follows_redirects == follows_redirects
                        && kept.identity_headers == withheld
                        && route.pools().all(|(_, pool)| !changed_pools.contains(pool))
                });
                if let Some(kept) = kept {
                    if RouteState::is_needed_by(route) {
                        router.states.entry(route.key()).or_insert_with(|| kept.state.clone());
                    }
                    router.push(kept.clone(), order);
                    continue;
                }
                let destinations =
                    route.action.pool_names().flat_map(|pool| config.destinations_of(pool));
                let built = Route {
                    index: router.slots.index_of(place),
                    destinations: destinations.copied().collect(),
                    identity_headers: withheld,
                    follows_redirects,
                    key_source: router.key_sources.of_route(route).cloned(),
                    limits,
                    ..router.build(place, pool_refs, previous)
                };
                router.push(Arc::new(Arc::new(built).into()), order);
            }
        }
        let blank = || {
            Route::new(
                &RouteConfig::default(),
                &config.error_pages,
                pool_refs,
                RouteState::default(),
            )
        };
        router.unrouted = (!config.error_pages.is_empty()).then(|| Arc::new(blank()).into());
        let is_heeded = |l: &&ListenerConfig| {
            l.name.is_some()
                || l.trusted_proxies.is_some()
                || l.client_ip_header.is_some()
                || l.strict_names().is_some()
        };
        router.listeners = config.listeners.iter().filter(is_heeded).cloned().collect();
        // A removed listener's connections are still served for a moment, and must not pass for another's.
        let is_removed =
            |old: &&ListenerConfig| config.listeners.iter().all(|new| new.id() != old.id());
        let before = previous.iter().flat_map(|previous| &previous.listeners);
        router.listeners.extend(before.filter(is_removed).take(MAX_LISTENERS).cloned());
        router
    }

    /// Routes must come in the order in which they are to be tried.
    fn push(&mut self, route: SharedRoute, order: Order) {
        let path = match route.config.path_match() {
            PathMatch::Exact(_) => PathMatch::Exact(&route.prefix),
            PathMatch::Regex => PathMatch::Regex,
            PathMatch::Segments(_) => PathMatch::Segments(&route.prefix),
            PathMatch::StartsWith(_) => PathMatch::StartsWith(&route.prefix),
        };
        self.routes.push(&route.config.host, path, route.config.priority, route.clone());
        self.loose_routes.push(&route);
        self.slots.fill(route, order);
    }

    /// Builds the route that has this place in the configuration.
    fn build(
        &mut self,
        place: usize,
        pool_refs: &HashMap<&str, Arc<PoolRef>>,
        previous: Option<&Self>,
    ) -> Route {
        let (config, group) = (&self.config.routes[place], self.groups.of_route(place));
        let split = group.split_of(config);
        let mut state = RouteState::default();
        if RouteState::is_needed_by(config) {
            let key = config.key();
            state = RouteState::new(
                config,
                split,
                previous.and_then(|previous| previous.states.get(&key)),
            );
            self.states.entry(key).or_insert(state.clone());
        }
        Route {
            traffic: Some(group.traffic.clone()),
            rollback: split.and(group.rollback.clone()),
            ..Route::new(config, &self.config.error_pages, pool_refs, state)
        }
    }

    /// `None` for one that has the default settings.
    #[inline]
    pub(crate) fn listener(&self, id: &ListenerId) -> Option<&ListenerConfig> {
        self.listeners.iter().find(|listener| listener.id() == *id)
    }

    /// The first route for this host and path that `takes` the request.
    #[inline]
    fn first_match(
        &self,
        authority: &str,
        path: &str,
        takes: impl Fn(&Route) -> bool,
    ) -> Option<&SharedRoute> {
        let recent = self.recent_matches.as_ref();
        if let Some(index) = recent.and_then(|recent| recent.get(authority, path)) {
            return self.slots.get(index);
        }
        // A match holds for other requests only if no route that was tried has looked at anything else.
        let mut may_remember = recent.is_some();
        let route = self.routes.find(authority, path, Regexes::ForPath, |route| {
            may_remember = may_remember && goes_by_host_and_path(&route.config);
            takes(route)
        })?;
        if let Some(recent) = recent.filter(|_| may_remember) {
            recent.remember(authority, path, route.index);
        }
        Some(route)
    }

    /// The route is that of the resolved path. The backend gets the client's own spelling if that is safe,
    /// and else the resolved one. If neither is safe, the request is refused.
    pub(crate) fn find(
        &self,
        request: &RequestView<'_, impl Fields + ?Sized>,
        listener: Option<&Name>,
    ) -> Result<Found, Refusal> {
        let target = request.target;
        if let Some(route) = self.challenges.as_ref().and_then(|pending| pending.route(target)) {
            return Ok(route.into());
        }
        let sent = path::canonical(path::without_query(target));
        let is_ambiguous = !path::has_one_reading(&sent);
        let resolved = if is_ambiguous { self.resolve(target, &sent)? } else { None };
        let plain = resolved.as_deref().map(|target| path::canonical(path::without_query(target)));
        let plain = plain.as_deref().unwrap_or(&sent);
        let takes = |route: &Route| {
            route.is_unconditional || matching::check(route, request, listener, plain).is_ok()
        };
        let route = self.first_match(request.authority, plain, takes).ok_or(Refusal::NoRoute)?;
        let found = |target: &[u8], path: &str, is_ambiguous: bool| {
            if route.stripped(target).is_some_and(|stripped| leaves_root(&stripped)) {
                return Err(Refusal::AmbiguousPath);
            }
            let needs_https =
                self.has_https_redirects && !request.client.is_secure && route.config.needs_https();
            if !is_ambiguous && !self.has_guards && !needs_https {
                return Ok(route.local_ref().into());
            }
            let Self { routes, loose_routes, slots, .. } = self;
            let loose = LoosePath::of(path.as_bytes());
            let check = PathCheck {
                routes,
                loose_routes,
                slots,
                request,
                listener,
                path,
                loose,
                is_ambiguous,
            };
            if needs_https && let Some(redirect) = check.https_redirect() {
                return Ok(redirect.local_ref().into());
            }
            let guarding =
                check.other_guards(route)?.into_iter().map(ShardedArc::local_ref).collect();
            Ok(Found { guarding, ..route.local_ref().into() })
        };
        let Some(resolved) = &resolved else { return found(target, &sent, is_ambiguous) };
        if !route.needs_resolved_path
            && let Ok(found) = found(target, &sent, true)
        {
            return Ok(found);
        }
        let found = found(resolved, plain, !path::has_one_reading(plain))?;
        Ok(Found { resolved: Some(resolved.clone()), ..found })
    }

    /// The resolved target, if that differs. `path` is the target's path in canonical form.
    fn resolve(&self, target: &[u8], path: &str) -> Result<Option<Vec<u8>>, Refusal> {
        if path.contains("%00") {
            return Err(Refusal::Target);
        }
        // Regex engines differ over whether `.` and `$` match at a line feed.
        let has_line_feed = self.has_regexes && path.contains("%0A");
        // As in nginx, no path may climb above the root, even where `%2F` is its slash.
        if has_line_feed || (path.contains("..") && path::decoded(target).is_none()) {
            return Err(Refusal::AmbiguousPath);
        }
        let resolved = path::resolved(target).ok_or(Refusal::AmbiguousPath)?;
        Ok((resolved != target).then_some(resolved))
    }
}

/// Whether a backend could read a target from which a prefix was stripped as naming another path or host.
pub(crate) fn leaves_root(stripped: &[u8]) -> bool {
    let loose = LoosePath::of(stripped);
    loose.leaves_root || loose.names_host
}
