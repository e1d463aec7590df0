//! One route, ready to serve.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use evenkeel_config::{
    DestinationId, ErrorPages, PathMatch, RedirectRewrites, RouteConfig, Variable,
};
use evenkeel_pool::ShardedArc;

use crate::protocol::path;
use crate::routing::limits::Limit;
use crate::routing::loose_prefix::LoosePrefix;
use crate::routing::pool_ref::PoolRef;
use crate::routing::render::Place;
use crate::routing::route_groups::RouteTraffic;
use crate::routing::variables::Variables;
use crate::split::rollback::watch::RollbackWatch;
use crate::split::shares::Split;
use crate::split::turns::Turns;
use crate::tokens::key_source::KeySource;

pub struct Route {
    /// The route's settings, with the file's error pages added to its own.
    pub config: RouteConfig,
    /// The route's `exact`, `starts_with` or `path`, in canonical form.
    pub prefix: String,
    pub loose: LoosePrefix,
    /// The route's index in the slots of each router that has it.
    pub index: usize,
    /// The route's pools, in the order in which its action names them.
    pub pools: Vec<ShardedArc<PoolRef>>,
    /// Where those pools lead.
    pub destinations: Vec<DestinationId>,
    pub auth_pool: Option<ShardedArc<PoolRef>>,
    /// The pool of each of the route's mirrors, in their order.
    pub mirror_pools: Vec<ShardedArc<PoolRef>>,
    /// The keys of the route's `jwt`.
    pub key_source: Option<Arc<KeySource>>,
    /// The headers that no client may send to its pools, since they say who the user is, or name an internal route.
    pub identity_headers: Vec<String>,
    pub limits: Vec<Limit>,
    /// The route's backends may send a request on to an internal route.
    pub follows_redirects: bool,
    pub state: RouteState,
    /// The counters of the route's group. A route that the gateway has made up has none.
    pub traffic: Option<Arc<RouteTraffic>>,
    pub rollback: Option<Arc<RollbackWatch>>,
    /// The template variables that this route reads from a request.
    pub variables: Vec<Variable>,
    /// The route has no condition besides its host and path.
    pub is_unconditional: bool,
    /// The route has a regex or a condition on the path, so a path's first segments do not say whether it matches.
    pub reads_whole_path: bool,
    /// The route takes a path apart, so dot segments must be gone by then.
    pub needs_resolved_path: bool,
}

/// What outlives a reload that leaves the route's conditions alone.
#[derive(Clone, Default)]
pub struct RouteState {
    pub turns: Option<Arc<Turns>>,
    /// The requests that could have been mirrored.
    pub mirror_turns: Option<Arc<AtomicU64>>,
}

impl RouteState {
    pub fn is_needed_by(config: &RouteConfig) -> bool {
        config.action.is_split() || !config.mirrors().is_empty()
    }

    pub fn new(config: &RouteConfig, split: Option<&Arc<Split>>, previous: Option<&Self>) -> Self {
        let previous = previous.cloned().unwrap_or_default();
        let turns = split.map(|split| {
            let kept = previous.turns.filter(|kept| Arc::ptr_eq(&kept.split, split));
            kept.unwrap_or_else(|| Arc::new(Turns::new(split.clone())))
        });
        let mirror_turns =
            config.mirrors().first().map(|_| previous.mirror_turns.unwrap_or_default());
        Self { turns, mirror_turns }
    }
}

impl Route {
    pub fn new(
        config: &RouteConfig,
        error_pages: &ErrorPages,
        pool_refs: &HashMap<&str, Arc<PoolRef>>,
        state: RouteState,
    ) -> Self {
        let mut config = config.clone();
        for (status, page) in error_pages {
            config.error_pages.entry(*status).or_insert_with(|| page.clone());
        }
        let pool = |name: &str| pool_refs.get(name).cloned().map(ShardedArc::from);
        let variables = variables_of(&config);
        Self {
            prefix: path::canonical(config.prefix().as_bytes()).into(),
            loose: LoosePrefix::of(&config),
            identity_headers: Vec::new(),
            destinations: Vec::new(),
            limits: Vec::new(),
            reads_whole_path: config.reads_whole_path(),
            pools: config.action.pools().iter().filter_map(|(name, _)| pool(name)).collect(),
            auth_pool: config.auth.as_ref().and_then(|auth| pool(&auth.pool)),
            mirror_pools: config.mirrors().iter().filter_map(|mirror| pool(&mirror.pool)).collect(),
            key_source: None,
            follows_redirects: false,
            index: 0,
            is_unconditional: config.regex.is_none() && goes_by_host_and_path(&config),
            needs_resolved_path: config.rewrite.is_some()
                || variables.iter().any(|variable| matches!(variable, Variable::Group(_))),
            variables,
            config,
            state,
            traffic: None,
            rollback: None,
        }
    }

    /// Whether both routes lead to the same pools and the same `files` root. A route that only answers by
    /// itself is a destination of its own.
    pub(crate) fn has_destination_of(&self, other: &Self) -> bool {
        let (own, other) = (&self.config, &other.config);
        own.has_destination()
            && own.files_root() == other.files_root()
            && own.action.pool_names().eq(other.action.pool_names())
    }

    /// Whether the two routes have backends or files in common.
    pub(crate) fn shares_destination_with(&self, other: &Self) -> bool {
        let files = self.config.files.as_ref().zip(other.config.files.as_ref());
        self.destinations.iter().any(|own| other.destinations.contains(own))
            || files.is_some_and(|(own, other)| own.shares_root_with(other))
    }

    /// Whether this route protects the destination of `other` with a guard that `other` lacks.
    pub(crate) fn adds_guards_to(&self, other: &Self) -> bool {
        let own = &self.config;
        if !own.has_guard() {
            return false;
        }
        let is_wider_host = own.host.rank() > other.config.host.rank();
        // A route that lets nobody in has no need of a pool, so it stands for all of them. With `files`,
        // it protects only its root on more exact hosts.
        let closes_path = own.admits_nobody()
            && !(is_wider_host && own.files.is_some())
            && other.config.has_destination();
        (closes_path || self.shares_destination_with(other))
            && (own.has_limits() || own.checks_more_than(&other.config))
    }

    pub(crate) fn has_identity_header(&self, name: &str) -> bool {
        self.identity_headers.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// Whether a template of the route uses a group of a regex.
    pub(crate) fn reads_groups(&self) -> bool {
        self.variables.iter().any(|variable| matches!(variable, Variable::Group(_)))
    }

    /// `None` without `strip_prefix`.
    #[inline]
    pub(crate) fn stripped(&self, target: &[u8]) -> Option<Vec<u8>> {
        self.config.strip_prefix.then(|| match self.config.path_match() {
            PathMatch::Segments(prefix) => {
                path::strip_segments(target, prefix.matches('/').count())
            }
            _ => {
                let rest = &target[self.prefix_end(target)..];
                [b"/", rest.strip_prefix(b"/").unwrap_or(rest)].concat()
            }
        })
    }

    /// `None` without `rewrite` or `replace_path`. One with a `?` gives the whole query, and any other keeps the request's.
    pub(crate) fn rewritten(&self, target: &[u8], variables: Variables<'_>) -> Option<Vec<u8>> {
        let template = &self.config.rewrite.as_ref()?.0;
        let new = variables.render(template, Place::Url);
        let (old_path, mut start) = (path::without_query(target), path::without_query(&new));
        let query = match template.gives_query() {
            true => Some(&new[start.len()..]).filter(|query| *query != b"?").unwrap_or_default(),
            false => &target[old_path.len()..],
        };
        let rest = match self.config.path_match() {
            PathMatch::Exact(_) | PathMatch::Regex => &[][..],
            _ if self.config.replaces_path => &[],
            _ if template.variables().any(|v| matches!(v, Variable::Path | Variable::Uri)) => &[],
            _ => &old_path[self.prefix_end(old_path)..],
        };
        if matches!(self.config.path_match(), PathMatch::Segments(_)) && !rest.is_empty() {
            start = start.strip_suffix(b"/").unwrap_or(start);
        }
        let root: &[u8] = if start.first().or(rest.first()) == Some(&b'/') { b"" } else { b"/" };
        Some([root, start, rest, query].concat())
    }

    /// Where the route's prefix ends in a target that it has matched.
    fn prefix_end(&self, target: &[u8]) -> usize {
        let decoded_bytes = self.prefix.len() - 2 * self.prefix.matches('%').count();
        path::offset_of(target, decoded_bytes)
    }
}

fn variables_of(config: &RouteConfig) -> Vec<Variable> {
    let mut variables = Vec::new();
    if matches!(config.rewrite_redirects, RedirectRewrites::Inverse) {
        variables = vec![Variable::Scheme, Variable::Header(http::header::HOST)];
    }
    for variable in config.templates().into_iter().flat_map(|own| own.template.variables()) {
        if !variables.contains(variable) {
            variables.push(variable.clone());
        }
    }
    variables
}

/// Whether nothing but a request's host and path decides if the route matches.
pub fn goes_by_host_and_path(config: &RouteConfig) -> bool {
    config.listeners.is_none()
        && config.methods.is_none()
        && config.conditions.is_empty()
        && !config.action.is_only_for_plain()
}
