//! Moving a request to the internal route that a backend has named, and back for its record.
//!
//! The request is logged and counted once, for the route and the pool that the client asked for. An internal
//! route and its pool count it among their own too, as a pool counts a subrequest.

use std::sync::Arc;

use evenkeel_config::Variable;
use http::Method;
use tokio::time::Instant;

use super::carried::CarriedFields;
use crate::caching::result::CacheResult;
use crate::edits::reply::Reply;
use crate::edits::response_edits::ResponseEdits;
use crate::forward::attempts::Attempts;
use crate::policy::record_in_split;
use crate::protocol::message::{
    Fields, NoEdits, OwnedFields, OwnedHead, RequestHead, edited, is_among,
};
use crate::protocol::{internal_target, path};
use crate::record::ending::Ending;
use crate::record::failure_log::may_log_failure;
use crate::request::{Outcome, RequestState};
use crate::routing::client::DownstreamPeer;
use crate::routing::decision::{PoolChoices, RoutedRequest};
use crate::routing::loose_path::LoosePath;
use crate::routing::route_match::RouteMatch;
use crate::routing::router::{Router, leaves_root};
use crate::routing::variables::RequestView;

/// nginx's limit.
const MAX_REDIRECTS: usize = 10;
/// The most of a mistaken `X-Accel-Redirect` that the log shows.
const MAX_LOGGED_BYTES: usize = 200;
/// The redirected request has no body and opens no tunnel.
const DROPPED_FROM_REQUEST: [&str; 4] =
    ["content-length", "expect", "transfer-encoding", "upgrade"];

/// A backend's response that has `X-Accel-Redirect`.
pub struct Redirect {
    value: Vec<u8>,
    status: u16,
    fields: OwnedFields,
    carried: CarriedFields,
}

/// A redirect whose internal route has been found.
pub struct RoutedRedirect {
    redirect: Redirect,
    head: OwnedHead,
    route: RouteMatch,
}

/// What a redirected request keeps of its past.
pub(crate) struct Redirected {
    pub carried: CarriedFields,
    first: FirstRoute,
    count: usize,
    /// When the latest redirect was followed.
    since: Instant,
}

/// The route that the client asked for, and what it did.
struct FirstRoute {
    route: Option<RouteMatch>,
    guarding: Vec<RouteMatch>,
    attempts: Attempts,
    cache_result: Option<CacheResult>,
}

impl Redirect {
    /// As in nginx, the redirecting route's `rewrite_cookies` applies, and its `response_headers` do not.
    pub(super) fn new(
        value: &[u8],
        status: u16,
        fields: &(impl Fields + ?Sized),
        edits: ResponseEdits<'_>,
    ) -> Self {
        let carried = CarriedFields::of(fields, &edits.without_route_edits());
        Self { value: value.into(), status, fields: edited(fields, &NoEdits), carried }
    }
}

impl RoutedRedirect {
    pub fn may_forward(&self) -> bool {
        !self.route.pools.is_empty()
    }
}

impl RoutedRequest {
    /// The fields of the response that has redirected the request, if one has.
    #[inline]
    pub fn carried(&self) -> Option<&CarriedFields> {
        self.redirected.as_ref().map(|redirected| &redirected.carried)
    }
}

impl RequestState {
    /// Finds the internal route of a redirect. `original` is the client's head. The error is the client's answer.
    pub fn route_redirect(
        &mut self,
        redirect: Redirect,
        original: &OwnedHead,
        peer: &DownstreamPeer,
        router: &Router,
    ) -> Result<RoutedRedirect, Box<Reply>> {
        let (status, cause) = match self.find_route(&redirect, &original.view(), peer, router) {
            Ok((head, route)) => return Ok(RoutedRedirect { redirect, head, route }),
            Err(fault) => fault,
        };
        if may_log_failure() {
            // The query may hold a signature.
            let path = path::without_query(&redirect.value);
            tracing::warn!(path = %path[..path.len().min(MAX_LOGGED_BYTES)].escape_ascii(), "{cause}");
        }
        self.cause = Some(cause.into());
        Err(Box::new(Reply::status(status).finish(&self.routed)))
    }

    /// The error has the client's status and the log's text.
    fn find_route(
        &self,
        redirect: &Redirect,
        original: &RequestHead<'_, OwnedFields>,
        peer: &DownstreamPeer,
        router: &Router,
    ) -> Result<(OwnedHead, RouteMatch), (u16, &'static str)> {
        const UNSAFE: (u16, &str) = (404, "X-Accel-Redirect has an unsafe path");
        const NO_ROUTE: (u16, &str) = (502, "X-Accel-Redirect names no internal route");
        if self.routed.redirected.as_ref().is_some_and(|past| past.count == MAX_REDIRECTS) {
            return Err((500, "X-Accel-Redirect has redirected too many times"));
        }
        if !redirect.value.starts_with(b"/") {
            return Err(NO_ROUTE);
        }
        let target = internal_target::parse(&redirect.value);
        let target = target.filter(|target| !LoosePath::of(target).climbs).ok_or(UNSAFE)?;
        let (authority, asked_for) = path::destination(original).unwrap_or_default();
        let fields = redirected_fields(original, authority);
        let method = if self.is_head() { &Method::HEAD } else { &Method::GET };
        let head = RequestHead { method, target: &target, fields: &fields, ..*original };
        let client = &self.routed.client;
        let view = RequestView { head: &head, peer, client, authority, target: &target };
        let listener = router.listener(&peer.listener).and_then(|own| own.name.as_ref());
        let route = router.find_internal(&view, listener).ok_or(NO_ROUTE)?;
        if route.stripped(&target).is_some_and(|stripped| leaves_root(&stripped)) {
            return Err(UNSAFE);
        }
        let mut route = RouteMatch::new(route, &view);
        route.learn(|variable| match variable {
            Variable::Response(name) => redirect.fields.joined(name.as_str(), ", ").map(Vec::from),
            Variable::Uri => Some(asked_for.to_vec()),
            _ => None,
        });
        Ok((OwnedHead::of(&head), route))
    }

    /// Moves the request to its internal route. `attempts` are those that the redirect came from. Gives what the
    /// request is to be [admitted](Self::admit) with.
    pub fn follow_redirect(
        &mut self,
        RoutedRedirect { redirect, head, route }: RoutedRedirect,
        mut attempts: Attempts,
        now: Instant,
    ) -> (OwnedHead, PoolChoices) {
        attempts.release_backend();
        let (first, count) = match self.routed.redirected.take() {
            Some(mut past) => {
                let ending = Ending::of_subrequest(redirect.status, &attempts);
                self.count_internal_route(&mut past, &ending, Some(attempts), now);
                (past.first, past.count + 1)
            }
            None => {
                let route = self.routed.route.take();
                let guarding = std::mem::take(&mut self.routed.guarding);
                (FirstRoute { route, guarding, attempts, cache_result: self.cache_result }, 1)
            }
        };
        let pools = route.pools.iter().map(|pool_ref| pool_ref.settings()).collect();
        self.routed.redirected =
            Some(Box::new(Redirected { carried: redirect.carried, first, count, since: now }));
        self.routed.route = Some(route);
        self.routed.target = None;
        self.auth = None;
        (head, PoolChoices { pools, affinity: None })
    }

    #[inline]
    pub fn is_redirected(&self) -> bool {
        self.routed.redirected.is_some()
    }

    /// Moves a request that has ended back to its first route. `attempts` are those of its last route. Gives the
    /// attempts that it is to be recorded with.
    pub fn end_redirects(
        &mut self,
        outcome: Outcome,
        attempts: Option<Attempts>,
        now: Instant,
    ) -> Option<Attempts> {
        let Some(mut past) = self.routed.redirected.take() else { return attempts };
        let ending = Ending::of(self, outcome, attempts.as_ref());
        self.count_internal_route(&mut past, &ending, attempts, now);
        self.routed.route = past.first.route;
        self.routed.guarding = past.first.guarding;
        self.cache_result = past.first.cache_result;
        Some(past.first.attempts)
    }

    /// Counts the request for the internal route that it is leaving, and for the pool of that route's attempts.
    fn count_internal_route(
        &self,
        past: &mut Redirected,
        ending: &Ending,
        attempts: Option<Attempts>,
        now: Instant,
    ) {
        let duration = now - past.since;
        let traffic = self.routed.route.as_ref().and_then(|route| route.traffic.as_ref());
        let first_traffic = past.first.route.as_ref().and_then(|route| route.traffic.as_ref());
        // Routes that share a name share their counters.
        if let Some(traffic) =
            traffic.filter(|own| first_traffic.is_none_or(|first| !Arc::ptr_eq(own, first)))
        {
            traffic.recent.record(ending.result(), duration, now);
            if let Some(totals) = &traffic.totals {
                totals.record(ending.status, duration);
            }
        }
        let Some(mut attempts) = attempts else { return };
        ending.count_for(&attempts.pool_ref.pool, duration, now);
        if let Some(route) = &self.routed.route {
            record_in_split(route, &attempts, ending.result(), duration, now);
        }
        if let Some(history) = &mut past.first.attempts.history {
            history.extend(attempts.history.take().into_iter().flatten());
        }
    }
}

/// The client's fields, for a request with a new target. `authority` may have been in the old target.
fn redirected_fields(original: &RequestHead<'_, OwnedFields>, authority: &str) -> OwnedFields {
    let moves_host = !original.target.starts_with(b"/") && !authority.is_empty();
    let mut fields = OwnedFields::new();
    if moves_host {
        fields.add("Host", authority.as_bytes());
    }
    for (name, value) in original.fields.lines() {
        let is_dropped =
            is_among(name, &DROPPED_FROM_REQUEST) || (moves_host && is_among(name, &["host"]));
        if !is_dropped {
            fields.add(name, value);
        }
    }
    fields
}
