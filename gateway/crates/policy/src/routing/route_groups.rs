//! Routes as an operator sees them: those that share a name are one, with one set of figures and one split.

use std::sync::Arc;

use evenkeel_config::{Name, RouteConfig, RouteKey};
use evenkeel_pool::{RecentTraffic, Traffic};
use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

use crate::split::rollback::watch::{RollbackNotices, RollbackWatch};
use crate::split::shares::{Split, SplitOverride};

/// The groups of one configuration. Each takes over the state of the previous configuration's group with the
/// same name or, if it has no name, with the same conditions.
#[derive(Default)]
pub struct RouteGroups {
    /// In the order of the file.
    groups: Vec<RouteGroup>,
    by_key: HashMap<Key, usize>,
    /// The index of each route's group, in the order of the file.
    of_routes: Vec<usize>,
    pub notices: Arc<RollbackNotices>,
}

/// The routes of one name, or a route that has none.
pub struct RouteGroup {
    pub name: Option<Name>,
    /// The routes' indexes in the configuration.
    pub routes: SmallVec<[usize; 2]>,
    pub traffic: Arc<RouteTraffic>,
    /// The different splits of the routes. A group with more than one cannot be moved.
    pub splits: Vec<Arc<Split>>,
    pub rollback: Option<Arc<RollbackWatch>>,
}

/// What is counted of a group's requests.
pub struct RouteTraffic {
    pub recent: RecentTraffic,
    /// The counters for Prometheus, if the group has a name to label them with.
    pub totals: Option<Traffic>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Named(Name),
    Unnamed(RouteKey),
}

impl RouteGroups {
    pub(crate) fn new(routes: &[Arc<RouteConfig>], previous: Option<&Self>) -> Self {
        let notices = previous.map(|previous| previous.notices.clone()).unwrap_or_default();
        let mut own = Self {
            groups: Vec::with_capacity(routes.len()),
            by_key: HashMap::with_capacity(routes.len()),
            of_routes: Vec::with_capacity(routes.len()),
            notices,
        };
        for (index, route) in routes.iter().enumerate() {
            let key = match &route.name {
                Some(name) => Key::Named(name.clone()),
                None => Key::Unnamed(route.key()),
            };
            let before = previous.and_then(|previous| previous.find(&key));
            let place = *own.by_key.entry(key).or_insert_with(|| {
                own.groups.push(RouteGroup::new(route.name.clone(), before));
                own.groups.len() - 1
            });
            own.of_routes.push(place);
            own.groups[place].add(index, route, before, &own.notices);
        }
        own
    }

    pub fn iter(&self) -> impl Iterator<Item = &RouteGroup> {
        self.groups.iter()
    }

    pub fn named(&self, name: &str) -> Option<&RouteGroup> {
        self.find(&Key::Named(Name(name.into())))
    }

    /// The group of the route with this index in the configuration.
    pub(crate) fn of_route(&self, index: usize) -> &RouteGroup {
        &self.groups[self.of_routes[index]]
    }

    /// The overrides and rollbacks in force.
    pub fn overrides(&self) -> Vec<SplitOverride> {
        self.splits().filter_map(|split| split.stored()).collect()
    }

    /// Takes over the overrides of the process that this one replaces, in place of its own.
    pub fn replace_overrides(&self, overrides: Vec<SplitOverride>) {
        for split in self.splits().filter(|split| split.shares().is_moved()) {
            let name = split.route.as_ref().map(|name| &*name.0);
            if overrides.iter().all(|stored| Some(&*stored.route) != name) {
                split.reset();
            }
        }
        overrides.into_iter().for_each(|stored| self.restore(stored));
    }

    /// Takes up stored overrides, except for the splits that have been moved since this process started.
    pub fn add_missing_overrides(&self, overrides: Vec<SplitOverride>) {
        for stored in overrides {
            let mut splits = self.named(&stored.route).into_iter().flat_map(|group| &group.splits);
            if !splits.any(|split| split.shares().is_moved()) {
                self.restore(stored);
            }
        }
    }

    /// The pools that `route` sends requests to, with the override or rollback of its split. The route may be
    /// one of a configuration that is about to replace this one.
    pub fn serving_pools<'a>(&self, route: &'a RouteConfig) -> Vec<&'a str> {
        let group = route.name.as_ref().and_then(|name| self.named(&name.0));
        let Some(split) = group.and_then(|group| group.split_of(route)) else {
            return route.action.serving_pools().collect();
        };
        let shares = split.shares();
        let pools = route.action.pool_names().zip(&shares.weights);
        pools.filter(|&(_, &share)| share > 0).map(|(pool, _)| pool).collect()
    }

    fn restore(&self, stored: SplitOverride) {
        let route = stored.route.clone();
        let mut restored = Err("the route no longer has a split".to_owned());
        for split in self.named(&route).into_iter().flat_map(|group| &group.splits) {
            restored = restored.or_else(|_| split.restore(stored.clone()));
        }
        if let Err(why) = restored {
            tracing::warn!(route, "the override of a split has lapsed: {why}");
        }
    }

    fn splits(&self) -> impl Iterator<Item = &Arc<Split>> {
        self.groups.iter().flat_map(|group| &group.splits)
    }

    fn find(&self, key: &Key) -> Option<&RouteGroup> {
        self.groups.get(*self.by_key.get(key)?)
    }
}

impl RouteGroup {
    fn new(name: Option<Name>, before: Option<&Self>) -> Self {
        let traffic = before.map(|before| before.traffic.clone()).unwrap_or_else(|| {
            let totals = name.is_some().then(Traffic::default);
            Arc::new(RouteTraffic { recent: RecentTraffic::default(), totals })
        });
        Self { name, routes: SmallVec::new(), traffic, splits: Vec::new(), rollback: None }
    }

    fn add(
        &mut self,
        index: usize,
        route: &RouteConfig,
        before: Option<&Self>,
        notices: &Arc<RollbackNotices>,
    ) {
        self.routes.push(index);
        if !route.action.is_split() || self.split_of(route).is_some() {
            return;
        }
        let kept = before.and_then(|before| before.split_of(route)).cloned();
        let split =
            kept.unwrap_or_else(|| Arc::new(Split::new(self.name.clone(), route.action.pools())));
        if let Some(settings) = &route.rollback {
            let kept = before.and_then(|before| before.rollback.clone());
            let kept =
                kept.filter(|kept| kept.settings == *settings && Arc::ptr_eq(&kept.split, &split));
            let new = || RollbackWatch::new(settings, split.clone(), notices.clone()).map(Arc::new);
            self.rollback = kept.or_else(new);
        }
        self.splits.push(split);
    }

    pub(crate) fn split_of(&self, route: &RouteConfig) -> Option<&Arc<Split>> {
        self.splits.iter().find(|split| split.listed == route.action.pools())
    }
}
