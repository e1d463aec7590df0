//! Every decision about a request, made once for all drivers: its route, whether it is admitted, its
//! next backend, the edits to its heads, whether a failure is retried, and what is counted and logged.
//!
//! Nothing here touches a socket or names a type of Pingora's, and the time is always passed in.

#![allow(missing_docs, reason = "only the gateway uses this crate")]

mod access_record;
mod affinity;
mod attempts;
mod client;
mod compression;
mod counters;
mod failure;
mod failure_log;
mod fast_path;
mod framing;
mod hash_key;
pub mod load_report;
pub mod message;
mod path;
mod pingora_reason;
mod pool_ref;
mod rate_limit;
mod refusal;
mod reply;
mod request;
mod request_edits;
mod response_edits;
mod retry;
mod route;
mod route_table;
mod router;
mod routing;
#[cfg(test)]
mod tests;
mod validation;

use std::sync::Arc;

use tokio::time::Instant;

use self::access_record::LoggedRequest;
pub use self::access_record::{AccessLog, AccessRecord};
pub use self::attempts::{Attempts, stops_upload};
pub use self::client::DownstreamPeer;
pub use self::compression::Compressor;
pub use self::counters::RequestCounters;
pub use self::failure::{Failure, FailureKind};
pub use self::failure_log::may_log_failure;
pub use self::framing::Framing;
pub use self::load_report::LoadReport;
use self::message::{Fields, RequestHead};
pub use self::path::destination;
pub use self::pingora_reason::PingoraReason;
pub use self::pool_ref::PoolRef;
pub use self::refusal::Refusal;
pub use self::reply::Reply;
pub use self::request::{Outcome, RequestState};
pub use self::request_edits::{RequestEdits, asks_for_tunnel, expects_continue};
pub use self::retry::Stage;
pub use self::router::Router;
pub use self::routing::Routing;

/// The policy of one configuration. A reload replaces it, and a request may begin under one and finish
/// under the next: it carries its route and pool with it.
pub struct Policy {
    pub router: Router,
    pub counters: Arc<RequestCounters>,
    pub access_log: Option<Arc<dyn AccessLog>>,
}

impl Policy {
    pub fn route(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
    ) -> Routing {
        Routing::of(request, peer, &self.router)
    }

    /// For a head that cannot be read whole. `request` is as much as is known of it.
    pub fn refuse(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        refusal: Refusal,
    ) -> Routing {
        Routing::malformed(request, peer, &self.router, refusal)
    }

    /// Counts and logs such a head, where no answer is left to send.
    pub fn record_refusal(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        refusal: Refusal,
        (started, now): (Instant, Instant),
    ) {
        let (state, _) = self.begin_request(request, self.refuse(request, peer, refusal), started);
        let outcome = Outcome { status: Some(refusal.status()), ..Outcome::default() };
        self.finish(state, outcome, None, now);
    }

    /// Begins a request, which either goes to a pool or gets the gateway's own answer. It counts as in
    /// flight until its state is dropped.
    pub fn begin_request(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        Routing { routed, refusal, pool, affinity, .. }: Routing,
        now: Instant,
    ) -> (RequestState, Result<Attempts, Reply>) {
        let logged = self.access_log.is_some().then(|| {
            let (host, target) = path::destination(request).unwrap_or(("", request.target.into()));
            Box::new(LoggedRequest::new(request, host, &target))
        });
        let route = routed.route.as_deref().ok_or(refusal.unwrap_or(Refusal::NoRoute));
        let admitted = route.map_err(Reply::from).and_then(|route| {
            route.admit(request, routed.resolved_target.as_deref(), &routed.client, now)?;
            let (pool_ref, config) = route.pool_ref.as_ref().zip(pool).ok_or(Refusal::NoRoute)?;
            let key = hash_key::extract(&config, request, routed.client.ip);
            Ok(Attempts::new(pool_ref.local_ref(), config, key, affinity, logged.is_some(), now))
        });
        let refusal = admitted.as_ref().err().and_then(|reply| reply.refusal);
        let state = RequestState {
            _in_flight: self.counters.count_in_flight(),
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

    /// Counts and logs a request, and releases its backend.
    pub fn finish(
        &self,
        state: RequestState,
        outcome: Outcome,
        attempts: Option<Attempts>,
        now: Instant,
    ) {
        state.record(outcome, attempts.as_ref(), &self.counters, self.access_log.as_deref(), now);
    }
}
