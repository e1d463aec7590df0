//! Every decision about a request, made once for all drivers: its route, whether it is admitted, its
//! next backend, the edits to its heads, whether a failure is retried, and what is counted and logged.
//!
//! Nothing here touches a socket or names a type of Pingora's, and the time is always passed in.

mod attempts;
mod binding;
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
mod routing;
#[cfg(test)]
mod tests;
mod validation;

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::time::Instant;

use crate::message::{Fields, RequestHead};
use crate::telemetry::{LoggedRequest, Refusal, Telemetry};
pub use attempts::{Attempts, refuses_upload};
pub use client::Peer;
pub use compression::Compressor;
pub use failure::{Failure, FailureKind};
pub use framing::Framing;
pub use path::destination;
pub use reply::Reply;
pub use request::{Outcome, RequestState};
pub use request_edits::{RequestEdits, asks_for_tunnel, expects_continue};
pub use retry::Stage;
pub use router::{Router, Upstream};
pub use routing::Routing;

pub struct Policy {
    pub router: Arc<ArcSwap<Router>>,
    pub telemetry: Arc<Telemetry>,
}

impl Policy {
    pub fn route(&self, request: &RequestHead<'_, impl Fields + ?Sized>, peer: &Peer) -> Routing {
        Routing::of(request, peer, &self.router.load())
    }

    /// For a head that cannot be read whole. `request` is as much as is known of it.
    pub fn refuse(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &Peer,
        refusal: Refusal,
    ) -> Routing {
        Routing::malformed(request, peer, &self.router.load(), refusal)
    }

    /// Counts and logs such a head, where no answer is left to send.
    pub fn record_refusal(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &Peer,
        refusal: Refusal,
        (started, now): (Instant, Instant),
    ) {
        let (state, _) = self.admit(request, self.refuse(request, peer, refusal), started);
        let outcome = Outcome { status: Some(refusal.status()), ..Outcome::default() };
        state.finish(outcome, None, &self.telemetry, now);
    }

    /// Begins a request, which either goes to a pool or gets the gateway's own answer. It counts as in
    /// flight until its state is dropped.
    pub fn admit(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        Routing { routed, refusal, pool, bindings, .. }: Routing,
        now: Instant,
    ) -> (RequestState, Result<Attempts, Reply>) {
        let logged = self.telemetry.access_log.load().is_some().then(|| {
            let (host, target) = path::destination(request).unwrap_or(("", request.target.into()));
            Box::new(LoggedRequest::new(request, host, &target))
        });
        let route = routed.route.as_deref().ok_or(refusal.unwrap_or(Refusal::NoRoute));
        let admitted = route.map_err(Reply::from).and_then(|route| {
            route.admit(request, routed.resolved_target.as_deref(), &routed.client, now)?;
            let (upstream, config) = route.upstream.as_ref().zip(pool).ok_or(Refusal::NoRoute)?;
            let key = hash_key::extract(&config, request, routed.client.ip);
            Ok(Attempts::new(upstream.handle(), config, key, bindings, logged.is_some(), now))
        });
        let refusal = admitted.as_ref().err().and_then(|reply| reply.refusal);
        let state = RequestState {
            _in_flight: self.telemetry.begin_request(),
            started: now,
            method: request.method.clone(),
            version: request.version,
            routed,
            logged,
            refusal,
            cause: refusal.map(|refusal| refusal.text().into()),
        };
        (state, admitted)
    }
}
