//! Where a request would go, and which driver may take it. Finding that out counts nothing.

use std::sync::Arc;

use evenkeel_config::{ClientTimeouts, PoolConfig};
use evenkeel_pool::LocalRef;

use crate::affinity::{self, ConnectionAffinity};
use crate::client::{Client, DownstreamPeer};
use crate::message::{Fields, RequestHead};
use crate::pingora_reason::PingoraReason;
use crate::refusal::Refusal;
use crate::route::Route;
use crate::router::Router;
use crate::{fast_path, path, validation};

pub struct Routing {
    pub(crate) routed: Routed,
    pub(crate) refusal: Option<Refusal>,
    /// The settings of the route's pool.
    pub(crate) pool: Option<LocalRef<PoolConfig>>,
    pub(crate) affinity: Option<Arc<ConnectionAffinity>>,
    /// Why the fast path may not serve the request; `None` if it may.
    pub pingora_reason: Option<PingoraReason>,
    /// It is refused, and nothing that follows it on an HTTP/1 connection can be trusted.
    pub is_malformed: bool,
    pub client_timeouts: ClientTimeouts,
}

/// The part of it that lasts as long as the request.
pub(crate) struct Routed {
    pub client: Client,
    pub route: Option<LocalRef<Route>>,
    /// In place of a target with `//` or dot segments.
    pub resolved_target: Option<Vec<u8>>,
    /// The head has none of what the fast path declines.
    pub is_ordinary: bool,
}

impl Routing {
    pub(crate) fn of(
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        router: &Router,
    ) -> Self {
        let server = &router.config.server;
        if request.size() as u64 > server.max_header_size {
            return Self::malformed(request, peer, router, Refusal::HeadTooLarge);
        }
        let unusual = fast_path::reason_in_head(request);
        if let Some(Err(refusal)) = unusual.map(|_| validation::check(request)) {
            return Self::malformed(request, peer, router, refusal);
        }
        let client = Client::of(request.fields, peer, server);
        let (authority, target) = path::destination(request).unwrap_or_default();
        let (route, resolved_target, refusal) =
            match router.find(client.is_secure, authority, &target) {
                Ok((route, resolved_target)) => (Some(route), resolved_target, None),
                Err(refusal) => (None, None, Some(refusal)),
            };
        let pool_ref = route.as_ref().and_then(|route| route.pool_ref.as_ref());
        let pool =
            pool_ref.map(|pool_ref| pool_ref.with_snapshot(|snapshot| snapshot.config.local_ref()));
        let was_bound = || peer.affinity.get()?.backend_in(&pool_ref?.pool.name);
        let is_bound = (unusual.is_some() && affinity::authenticates_connection(request.fields))
            || was_bound().is_some();
        let pingora_reason = (!server.fast_path)
            .then_some(PingoraReason::Disabled)
            .or(unusual)
            .or(is_bound.then_some(PingoraReason::ConnectionAuth))
            .or_else(|| fast_path::reason_in_route(&route.as_ref()?.config, pool.as_deref()));
        Self {
            routed: Routed { client, route, resolved_target, is_ordinary: unusual.is_none() },
            refusal,
            pool,
            affinity: is_bound.then(|| peer.affinity.get_or_init(ConnectionAffinity::new).clone()),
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
        let client = Client::of(request.fields, peer, &router.config.server);
        Self {
            routed: Routed { client, route: None, resolved_target: None, is_ordinary: false },
            refusal: Some(refusal),
            pool: None,
            affinity: None,
            pingora_reason: None,
            is_malformed: true,
            client_timeouts: router.config.server.client_timeouts,
        }
    }
}
