//! The JSON of `/api/v1/routes`, which the commands and the status page read back.

use evenkeel_config::{Action, RouteConfig};
use evenkeel_policy::{RouteGroup, Split};
use evenkeel_pool::RecentTraffic;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::generation::Generation;

/// The routes of one name, or a route that has none.
#[derive(Clone, Serialize, Deserialize)]
pub struct RouteView {
    pub name: Option<String>,
    /// What each of the routes matches, as `evenkeel check` shows it.
    pub matches: Vec<String>,
    /// What the routes do with a request. Where that is a split, `split` has the shares in force.
    pub action: String,
    pub traffic: TrafficView,
    pub split: Option<SplitView>,
    /// In the answer to a change: what the operator should know, such as that the change was not saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// The last few seconds' requests, as their clients met them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TrafficView {
    pub qps: f64,
    /// The requests of the last 10 s, which the two shares are of.
    pub requests: u32,
    pub error_share: Option<f64>,
    /// The share of requests whose clients left before an answer.
    pub abandoned_share: f64,
    pub p99_seconds: Option<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SplitView {
    /// Whether an operator has set the shares. A rollback shows on its pool.
    pub is_overridden: bool,
    pub rollback_to: Option<String>,
    pub pools: Vec<SplitPoolView>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SplitPoolView {
    pub name: String,
    /// The share in force.
    pub share: u32,
    /// The file's share.
    pub listed_share: u32,
    /// Whether the pool has a backend that may serve.
    pub is_usable: bool,
    /// The pool's requests from this route alone.
    pub traffic: TrafficView,
    pub rolled_back: Option<RollbackView>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RollbackView {
    /// A sentence with the figures that decided the rollback.
    pub reason: String,
    /// The time of the rollback, in RFC 3339.
    pub at: String,
}

impl RouteView {
    /// Every route, in the order of the file.
    pub fn all(generation: &Generation) -> Vec<Self> {
        let (groups, now) = (generation.policy.router.groups.iter(), Instant::now());
        groups.map(|group| Self::of(generation, group, now)).collect()
    }

    pub fn of(generation: &Generation, group: &RouteGroup, now: Instant) -> Self {
        let routes = || group.routes.iter().map(|&index| &generation.config.routes[index]);
        let mut actions: Vec<_> = routes().map(|route| action_of(route, group)).collect();
        actions.sort();
        actions.dedup();
        Self {
            name: group.name.as_ref().map(|name| name.0.to_string()),
            matches: routes().map(ToString::to_string).collect(),
            action: actions.join("; "),
            traffic: TrafficView::of(&group.traffic.recent, now),
            split: match &group.splits[..] {
                [split] => Some(SplitView::of(generation, split, group, now)),
                _ => None,
            },
            warning: None,
        }
    }
}

/// What a route does, in words that any reader may see. Paths on disk, the targets of redirects and the
/// bodies of pages are left to `/api/v1/config`, which needs the token.
fn action_of(route: &RouteConfig, group: &RouteGroup) -> String {
    let action = match &route.action {
        Action::Proxy(_) if route.action.is_split() && group.splits.len() == 1 => "split".into(),
        Action::Redirect(_) if !route.action.is_only_for_plain() => "redirect".into(),
        Action::Respond(_) if route.files.is_some() => return "files".into(),
        action => action.to_string(),
    };
    if route.files.is_some() { format!("files, or else {action}") } else { action }
}

impl TrafficView {
    /// The share of requests that had an error or were abandoned, by which a pool is judged too.
    pub fn bad_share(&self) -> f64 {
        self.error_share.unwrap_or(0.0) + self.abandoned_share
    }

    fn of(traffic: &RecentTraffic, now: Instant) -> Self {
        let figures = traffic.figures(now);
        Self {
            qps: figures.qps,
            requests: figures.requests,
            error_share: figures.error_share(),
            abandoned_share: f64::from(figures.abandoned) / f64::from(figures.requests.max(1)),
            p99_seconds: figures.p99_seconds,
        }
    }
}

impl SplitView {
    fn of(generation: &Generation, split: &Split, group: &RouteGroup, now: Instant) -> Self {
        let shares = split.shares();
        let pools =
            split.listed.iter().enumerate().map(|(index, (name, listed_share))| SplitPoolView {
                name: name.clone(),
                share: shares.weights[index],
                listed_share: *listed_share,
                is_usable: generation.has_usable_backend(name),
                traffic: TrafficView::of(&split.traffic[index], now),
                rolled_back: (shares.rollback_of(name))
                    .map(|own| RollbackView { reason: own.to_string(), at: own.at.clone() }),
            });
        Self {
            is_overridden: shares.overridden.is_some(),
            rollback_to: group.rollback.as_ref().map(|own| own.settings.to.clone()),
            pools: pools.collect(),
        }
    }
}
