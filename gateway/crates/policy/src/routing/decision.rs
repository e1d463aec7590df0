//! Where a request would go, and which driver may take it. Finding that out counts nothing.

use std::sync::Arc;

use evenkeel_config::{ClientTimeouts, PoolConfig};
use evenkeel_pool::LocalRef;
use smallvec::SmallVec;

use crate::diversion::internal_redirect::Redirected;
use crate::protocol::affinity::{self, ConnectionAffinity};
use crate::protocol::cors::CorsFields;
use crate::protocol::message::{Fields, RequestHead};
use crate::protocol::path;
use crate::protocol::refusal::Refusal;
use crate::protocol::validation;
use crate::record::pingora_reason::PingoraReason;
use crate::routing::client::{ClientInfo, DownstreamPeer};
use crate::routing::cors;
use crate::routing::fast_path::{self, HeadKind};
use crate::routing::route_match::RouteMatch;
use crate::routing::router::{Found, Router};
use crate::routing::variables::{RequestView, Variables};

/// The result of routing one request: its route and guards, its driver, or why it is refused.
pub struct RoutingDecision {
    pub(crate) routed: RoutedRequest,
    pub(crate) destination: PoolChoices,
    pub(crate) refusal: Option<Refusal>,
    /// Why the fast path may not serve the request; `None` if it may.
    pub pingora_reason: Option<PingoraReason>,
    /// The request is refused, and nothing that follows it on an HTTP/1 connection can be trusted.
    pub is_malformed: bool,
    pub client_timeouts: ClientTimeouts,
}

/// What admission needs to choose among the pools of a route.
#[derive(Default)]
pub struct PoolChoices {
    /// The settings of the route's pools when the request came.
    pub(crate) pools: SmallVec<[LocalRef<PoolConfig>; 1]>,
    pub(crate) affinity: Option<Arc<ConnectionAffinity>>,
}

/// What routing has found out about a request, kept until the request ends.
pub(crate) struct RoutedRequest {
    pub client: ClientInfo,
    pub route: Option<RouteMatch>,
    /// The other routes whose guards the request must pass.
    pub guarding: Vec<RouteMatch>,
    /// The target that replaces the client's: resolved, and from admission on also rewritten.
    pub target: Option<Vec<u8>>,
    /// What the route's `cors` adds to the answer.
    pub cors: Option<Box<CorsFields>>,
    /// Set once a backend has sent the request on to an internal route, which is then in `route`.
    pub redirected: Option<Box<Redirected>>,
    /// The head is [ordinary](HeadKind::Ordinary), so its rarer fields need not be looked for.
    pub is_ordinary: bool,
}

impl RoutedRequest {
    #[inline]
    pub fn variables(&self) -> Variables<'_> {
        self.route.as_ref().map(RouteMatch::variables).unwrap_or_default()
    }

    /// The routes whose guards the request must pass: its own, and then the others.
    #[inline]
    pub fn guards(&self) -> impl Iterator<Item = &RouteMatch> {
        self.route.iter().chain(&self.guarding)
    }

    pub fn guards_mut(&mut self) -> impl Iterator<Item = &mut RouteMatch> {
        self.route.iter_mut().chain(&mut self.guarding)
    }

    /// For a preflight that the gateway answers: whether it is allowed, or else why not.
    #[inline]
    pub fn preflight(&self) -> Option<Result<(), &'static str>> {
        self.cors.as_ref()?.preflight
    }

    /// Whether a body of this size exceeds the `max_body_size` of the request's own route.
    pub fn is_too_large(&self, body_bytes: u64) -> bool {
        self.route.as_ref().is_some_and(|own| (1..body_bytes).contains(&own.config.max_body_size))
    }
}

impl RoutingDecision {
    /// Whether the head is known to have none of `Transfer-Encoding`, `Expect` and `Upgrade`.
    pub fn is_ordinary(&self) -> bool {
        self.routed.is_ordinary
    }

    pub(crate) fn of(
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        router: &Router,
    ) -> Self {
        let server = &router.config.server;
        if request.size() as u64 > server.max_header_size {
            return Self::malformed(request, peer, router, Refusal::HeadTooLarge);
        }
        let kind = fast_path::kind_of_head(request);
        let is_ordinary = kind == HeadKind::Ordinary;
        if !is_ordinary && let Err(refusal) = validation::check(request) {
            return Self::malformed(request, peer, router, refusal);
        }
        let listener = router.listener(&peer.listener);
        let client = ClientInfo::of(request.fields, peer, server, listener);
        let (authority, sent) = path::destination(request).unwrap_or_default();
        let view = RequestView { head: request, peer, client: &client, authority, target: &sent };
        let is_misdirected = listener.is_some_and(|own| peer.is_misdirected(own, authority));
        let listener = listener.and_then(|listener| listener.name.as_ref());
        let mut found =
            if is_misdirected { Err(Refusal::Misdirected) } else { router.find(&view, listener) };
        let is_internal =
            router.has_internal_routes && router.is_for_internal_route(&view, listener, &found);
        let cors = if router.has_cors && !is_internal {
            cors::decide(router, &view, listener, &mut found).map(Box::new)
        } else {
            None
        };
        let with_values = |route| RouteMatch::new(route, &view);
        let (route, target, guarding, refusal) = match found {
            Ok(Found { route, resolved, guarding }) => (
                Some(with_values(route)),
                resolved,
                guarding.into_iter().map(with_values).collect(),
                None,
            ),
            Err(refusal) => {
                let route = router.unrouted.as_ref().map(|route| with_values(route.local_ref()));
                (route, None, Vec::new(), Some(refusal))
            }
        };
        let refusal = is_internal.then_some(Refusal::InternalRoute).or(refusal);
        let pool_refs =
            route.as_ref().filter(|_| !is_internal).map_or(&[][..], |route| &route.pools);
        let mut pools = SmallVec::new();
        for pool_ref in pool_refs {
            pools.push(pool_ref.settings());
        }
        let was_bound = |affinity: &Arc<ConnectionAffinity>| {
            pool_refs.iter().any(|pool_ref| affinity.backend_in(&pool_ref.pool.name).is_some())
        };
        let is_bound = (!is_ordinary && affinity::authenticates_connection(request.fields))
            || peer.affinity.get().is_some_and(was_bound);
        let unusual = match kind {
            HeadKind::Unusual(reason) => Some(reason),
            HeadKind::Ordinary | HeadKind::SpecialUpload => None,
        };
        let pingora_reason = (!server.fast_path)
            .then_some(PingoraReason::Disabled)
            .or(unusual)
            .or(is_bound.then_some(PingoraReason::ConnectionAuth));
        let affinity = is_bound.then(|| peer.affinity.get_or_init(ConnectionAffinity::new).clone());
        Self {
            routed: RoutedRequest {
                client,
                route,
                guarding,
                target,
                cors,
                redirected: None,
                is_ordinary,
            },
            destination: PoolChoices { pools, affinity },
            refusal,
            pingora_reason,
            is_malformed: false,
            client_timeouts: server.client_timeouts,
        }
    }

    pub(crate) fn malformed(
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        router: &Router,
        refusal: Refusal,
    ) -> Self {
        let client = ClientInfo::of(
            request.fields,
            peer,
            &router.config.server,
            router.listener(&peer.listener),
        );
        let view = RequestView { head: request, peer, client: &client, authority: "", target: b"" };
        let route = router.unrouted.as_ref().map(|route| RouteMatch::new(route.local_ref(), &view));
        Self {
            routed: RoutedRequest {
                client,
                route,
                guarding: Vec::new(),
                target: None,
                cors: None,
                redirected: None,
                is_ordinary: false,
            },
            destination: PoolChoices::default(),
            refusal: Some(refusal),
            pingora_reason: None,
            is_malformed: true,
            client_timeouts: router.config.server.client_timeouts,
        }
    }
}
