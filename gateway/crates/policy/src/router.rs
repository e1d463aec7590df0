//! The routes in force, and where each leads.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use evenkeel_config::{
    Config, ListenerConfig, ListenerId, MAX_LISTENERS, Name, PathMatch, RouteConfig,
};
use evenkeel_pool::{LocalRef, ShardedArc, Traffic};

use crate::challenges::HttpChallenges;
use crate::message::Fields;
use crate::pool_ref::PoolRef;
use crate::refusal::Refusal;
use crate::route::{Route, RouteState};
use crate::route_table::RouteTable;
use crate::variables::RequestView;
use crate::{matching, path};

pub struct Router {
    pub config: Arc<Config>,
    pub(crate) routes: RouteTable<ShardedArc<Route>>,
    /// It gives the file's error pages to requests that have no route.
    pub(crate) unrouted: Option<ShardedArc<Route>>,
    /// The counters of named routes.
    pub traffic: BTreeMap<Name, Arc<Traffic>>,
    /// Empty unless a listener has settings that requests heed.
    listeners: Vec<ListenerConfig>,
    /// Set if a listener has `tls.acme`.
    pub challenges: Option<Arc<HttpChallenges>>,
    states: HashMap<(String, bool), RouteState>,
    has_regexes: bool,
}

impl Router {
    /// Counters, and the state of unchanged rate limits and splits, carry on from `previous`.
    pub fn new(
        config: Arc<Config>,
        pool_refs: &HashMap<&str, Arc<PoolRef>>,
        previous: Option<&Self>,
    ) -> Self {
        let mut router = Self {
            config: config.clone(),
            routes: RouteTable::default(),
            unrouted: None,
            traffic: Default::default(),
            listeners: Vec::new(),
            challenges: None,
            states: HashMap::new(),
            has_regexes: false,
        };
        let mut ordered: Vec<_> = config.routes.iter().collect();
        ordered.sort_by_cached_key(|route| route.rank());
        for route in ordered {
            let built = router.build(route, pool_refs, previous);
            let prefix = built.prefix.clone();
            let path = match route.path_match() {
                PathMatch::Exact(_) => PathMatch::Exact(&prefix),
                PathMatch::Regex => PathMatch::Regex,
                PathMatch::Segments(_) => PathMatch::Segments(&prefix),
                PathMatch::StartsWith(_) => PathMatch::StartsWith(&prefix),
            };
            router.has_regexes |= route.regex.is_some();
            router.routes.push(&route.host, path, route.priority, built);
        }
        router.unrouted = (!config.error_pages.is_empty())
            .then(|| router.build(&RouteConfig::default(), pool_refs, None));
        let is_heeded = |l: &&ListenerConfig| {
            l.name.is_some() || l.trusted_proxies.is_some() || l.client_ip_header.is_some()
        };
        router.listeners = config.listeners.iter().filter(is_heeded).cloned().collect();
        // A removed listener's connections are still served for a moment, and must not pass for another's.
        let is_removed =
            |old: &&ListenerConfig| config.listeners.iter().all(|new| new.id() != old.id());
        let before = previous.iter().flat_map(|previous| &previous.listeners);
        router.listeners.extend(before.filter(is_removed).take(MAX_LISTENERS).cloned());
        router
    }

    fn build(
        &mut self,
        config: &RouteConfig,
        pool_refs: &HashMap<&str, Arc<PoolRef>>,
        previous: Option<&Self>,
    ) -> ShardedArc<Route> {
        let mut state = RouteState::default();
        if RouteState::is_needed_by(config) {
            let key = (config.identity(), config.action.is_only_for_plain());
            state =
                RouteState::new(config, previous.and_then(|previous| previous.states.get(&key)));
            self.states.entry(key).or_insert(state.clone());
        }
        let traffic = config.name.as_ref().map(|name| {
            let kept = || previous.and_then(|previous| previous.traffic.get(name)).cloned();
            self.traffic.entry(name.clone()).or_insert_with(|| kept().unwrap_or_default()).clone()
        });
        Arc::new(Route::new(config, &self.config.error_pages, pool_refs, state, traffic)).into()
    }

    /// `None` for one that has the default settings.
    #[inline]
    pub(crate) fn listener(&self, id: &ListenerId) -> Option<&ListenerConfig> {
        self.listeners.iter().find(|listener| listener.id() == *id)
    }

    /// A target is served only in a form that no backend could read as leaving the route: as it is, or
    /// else resolved, and then that is returned.
    pub(crate) fn find(
        &self,
        request: &RequestView<'_, impl Fields + ?Sized>,
        listener: Option<&Name>,
    ) -> Result<(LocalRef<Route>, Option<Vec<u8>>), Refusal> {
        let find = |path: &str| {
            self.routes.find(request.authority, path, |route| {
                route.is_unconditional || matching::check(route, request, listener, path).is_ok()
            })
        };
        let target = request.target;
        if let Some(route) = self.challenges.as_ref().and_then(|pending| pending.route(target)) {
            return Ok((route, None));
        }
        let path = path::canonical(path::without_query(target));
        if path::has_one_reading(&path) {
            return Ok((find(&path).ok_or(Refusal::NoRoute)?.local_ref(), None));
        }
        if path.contains("%00") {
            return Err(Refusal::Target);
        }
        // Regex engines differ over whether `.` and `$` match at a line feed.
        if self.has_regexes && path.contains("%0A") {
            return Err(Refusal::AmbiguousPath);
        }
        let as_sent = sole_route(target, find);
        if let Some(route) = as_sent.ok().filter(|route| !route.needs_resolved_path) {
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
    find: impl Fn(&str) -> Option<&'a ShardedArc<Route>>,
) -> Result<&'a ShardedArc<Route>, Refusal> {
    let path = path::canonical(path::without_query(target));
    let route = find(&path).ok_or(Refusal::NoRoute)?;
    // A route's own path may hold `%2F`, `;` or `//`. Without them it leads nowhere, which is safe.
    let stays = |reading: String| {
        find(&reading).map_or(!path.contains(".."), |other| std::ptr::eq(route, other))
    };
    let stays_inside =
        |stripped: Vec<u8>| !path::may_name_host(&stripped) && path::readings(&stripped).is_some();
    let is_sole = path::readings(target).is_some_and(|all| all.into_iter().all(stays))
        && route.stripped(target).is_none_or(stays_inside);
    is_sole.then_some(route).ok_or(Refusal::AmbiguousPath)
}
