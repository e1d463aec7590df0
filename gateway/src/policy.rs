//! Every decision about a request, made once for all drivers: its route, whether it is admitted, its
//! next backend, the edits to its heads, whether a failure is retried, and what is counted and logged.
//!
//! Nothing here touches a socket or names a type of Pingora's, and the time is always passed in.

mod attempts;
mod client;
mod compression;
mod failure;
mod fast_path;
mod framing;
mod hash_key;
mod path;
mod rate_limit;
mod reply;
mod request;
mod request_edits;
mod response_edits;
mod retry;
mod router;
mod routes;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::time::Instant;

use crate::config::{ClientTimeouts, PoolConfig};
use crate::message::{Fields, RequestHead};
use crate::pool::Handle;
use crate::telemetry::{Fallback, LoggedRequest, Telemetry};
pub use attempts::Attempts;
use client::Client;
pub use client::Peer;
pub use compression::Compressor;
pub use failure::{Failure, FailureKind};
pub use framing::Framing;
use reply::Refusal;
pub use reply::Reply;
pub use request::{Outcome, RequestState};
pub use request_edits::{RequestEdits, asks_for_tunnel, expects_continue};
pub use retry::Stage;
use router::Route;
pub use router::{Router, Target};

pub struct Policy {
    pub router: Arc<ArcSwap<Router>>,
    pub telemetry: Arc<Telemetry>,
}

/// Where a request would go. Finding that out counts and changes nothing.
pub struct Routing {
    client: Client,
    route: Result<Handle<Route>, Refusal>,
    /// The settings of the route's pool.
    pool: Option<Handle<PoolConfig>>,
    pub client_timeouts: ClientTimeouts,
}

impl Routing {
    /// Why the fast path may not serve the request; `None` if it may. `has_body` is what the framing
    /// of HTTP/2 says, which needs no header for it.
    pub fn fallback(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        has_body: bool,
    ) -> Option<Fallback> {
        let route = self.route.as_ref().ok().map(|route| &route.config);
        fast_path::for_head(request, has_body)
            .or_else(|| fast_path::for_route(route?, self.pool.as_deref()))
    }
}

impl Policy {
    pub fn has_fast_path(&self) -> bool {
        self.router.load().config.server.fast_path
    }

    pub fn route(&self, request: &RequestHead<'_, impl Fields + ?Sized>, peer: &Peer) -> Routing {
        let router = self.router.load();
        let server = &router.config.server;
        let client = Client::of(request.fields, peer, server);
        let is_too_large = request.size() as u64 > server.max_header_size;
        let route = match path::destination(request) {
            _ if is_too_large => Err((431, "the head passes max_header_size")),
            None => Err((400, "the target is not a path or an HTTP URL")),
            Some((authority, target)) => router.find(client.is_secure, authority, &target),
        };
        let target = route.as_ref().ok().and_then(|route| route.target.as_ref());
        let pool = target.map(|target| target.with_snapshot(|snapshot| snapshot.config.handle()));
        Routing { client, route, pool, client_timeouts: server.client_timeouts }
    }

    /// Begins a request, which either goes to a pool or gets the gateway's own answer. It counts as in
    /// flight until its state is dropped.
    pub fn admit(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        Routing { client, route, pool, .. }: Routing,
        now: Instant,
    ) -> (RequestState, Result<Attempts, Reply>) {
        let logged = self.telemetry.access_log.load().is_some().then(|| {
            let (host, target) = path::destination(request).unwrap_or(("", request.target.into()));
            Box::new(LoggedRequest::new(request, host, &target))
        });
        let admitted = route.as_deref().map_err(|&refusal| refusal.into()).and_then(|route| {
            route.admit(request, &client, now)?;
            let (target, config) = route.target.as_ref().zip(pool).ok_or((404, "no route"))?;
            let key = hash_key::extract(&config, request, client.ip);
            Ok(Attempts::new(target.handle(), config, key, logged.is_some(), now))
        });
        let cause = admitted.as_ref().err().and_then(Reply::cause).map(Into::into);
        let state = RequestState {
            _in_flight: self.telemetry.begin_request(),
            started: now,
            method: request.method.clone(),
            client,
            route: route.ok(),
            logged,
            cause,
        };
        (state, admitted)
    }
}
