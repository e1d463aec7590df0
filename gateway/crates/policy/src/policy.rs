//! Where the pipeline begins and ends each request.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_pool::ClientResult;
use http::Version;
use tokio::time::Instant;

use crate::caching::result::CacheResult;
use crate::forward::attempts::Attempts;
use crate::protocol::message::{Fields, RequestHead};
use crate::protocol::refusal::Refusal;
use crate::protocol::{grpc, path};
use crate::record::access_record::{AccessLog, AccessRecord, LoggedRequest};
use crate::record::counters::RequestCounters;
use crate::record::ending::{Ending, OwnEnding};
use crate::record::log_values::LogValues;
use crate::record::trace::Tracer;
use crate::record::traced_request::TracedRequest;
use crate::request::{CLIENT_LEFT, Outcome, RequestState};
use crate::routing::client::DownstreamPeer;
use crate::routing::decision::{PoolChoices, RoutedRequest, RoutingDecision};
use crate::routing::route::Route;
use crate::routing::router::Router;
use crate::routing::variables::RequestView;

/// The policy of one configuration. A reload replaces it, and a request may begin under one and finish
/// under the next: it carries its route and pool with it.
pub struct Policy {
    pub router: Router,
    pub counters: Arc<RequestCounters>,
    pub access_log: Option<Arc<dyn AccessLog>>,
    pub tracer: Option<Arc<Tracer>>,
}

impl Policy {
    pub fn route(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
    ) -> RoutingDecision {
        RoutingDecision::of(request, peer, &self.router)
    }

    /// Refuses a head that cannot be read whole. `request` is as much as is known of the head.
    pub fn refuse(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        refusal: Refusal,
    ) -> RoutingDecision {
        RoutingDecision::malformed(request, peer, &self.router, refusal)
    }

    /// Counts and logs a head that cannot be read whole, where no answer is left to send.
    pub fn record_refusal(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        refusal: Refusal,
        (started, now): (Instant, Instant),
    ) {
        let (state, _) =
            self.begin_request(request, peer, self.refuse(request, peer, refusal), started);
        let outcome = Outcome { status: Some(refusal.status()), ..Outcome::default() };
        self.finish(&state, outcome, None, now);
    }

    /// Begins a request, which is then to be [admitted](RequestState::admit). It counts as in flight until
    /// its state is dropped.
    #[inline(always)]
    pub fn begin_request(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        RoutingDecision { mut routed, destination, refusal, .. }: RoutingDecision,
        now: Instant,
    ) -> (RequestState, PoolChoices) {
        let trace = self.tracer.as_ref().map(|tracer| tracer.begin(request.fields, now));
        let is_recorded =
            self.access_log.is_some() || trace.as_ref().is_some_and(|trace| trace.is_sampled);
        let logged = is_recorded.then(|| self.keep_for_log(request, peer, &mut routed));
        let state = RequestState {
            _in_flight: self.counters.count_in_flight(),
            started: now,
            method: request.method.clone(),
            version: request.version,
            is_grpc_call: request.version == Version::HTTP_2 && grpc::is_native(request.fields),
            own_ending: OwnEnding::default(),
            routed,
            pool: (destination.pools.len() == 1).then_some(0),
            auth: None,
            slots: Vec::new(),
            silent_status: CLIENT_LEFT,
            logged,
            trace,
            cache_result: None,
            refusal,
            cause: refusal.map(|refusal| refusal.text().into()),
        };
        (state, destination)
    }

    /// Copies what the log and spans need of a request's head.
    fn keep_for_log(
        &self,
        head: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        routed: &mut RoutedRequest,
    ) -> Box<LoggedRequest> {
        let (authority, target) = path::destination(head).unwrap_or(("", head.target.into()));
        let mut logged = Box::new(LoggedRequest::new(head, authority, &target));
        let fields = self.router.config.access_log.as_ref().map(|log| &log.fields);
        if let Some(fields) = fields.filter(|fields| !fields.templates().is_empty()) {
            let view =
                RequestView { head, peer, client: &routed.client, authority, target: &target };
            logged.values.insert(LogValues::read(fields, &view)).ask_guards(routed);
        }
        logged
    }

    /// Counts and logs a request that has ended.
    pub fn finish(
        &self,
        state: &RequestState,
        outcome: Outcome,
        attempts: Option<&Attempts>,
        now: Instant,
    ) {
        let Self { counters, access_log, tracer, .. } = self;
        let route = state.routed.route.as_deref();
        let pool = match attempts {
            Some(attempts) => Some(&attempts.pool_ref.pool),
            None => route.and_then(|route| Some(&route.pools.get(state.pool?)?.pool)),
        };
        let ending = Ending::of(state, outcome, attempts);
        let Ending { status, grpc_status, is_error } = ending;
        let (result, duration) = (ending.result(), now - state.started);
        // A pool is judged by its backends' answers. A hit has none, and a stale response hides a failure.
        let pool_result = match state.cache_result {
            Some(_) if attempts.is_none() => None,
            Some(CacheResult::Stale) => Some(ClientResult::Error),
            _ => Some(result),
        };
        match pool {
            Some(pool) => {
                ending.count_in(&pool.traffic, duration);
                if let Some(result) = pool_result {
                    pool.recent_traffic.record(result, duration, now);
                }
            }
            None => ending.count_in(&counters.unrouted, duration),
        }
        if let Some(traffic) = route.and_then(|route| route.traffic.as_ref()) {
            traffic.recent.record(result, duration, now);
            if let Some(totals) = &traffic.totals {
                totals.record(status, duration);
            }
        }
        if let (Some(route), Some(attempts), Some(result)) = (route, attempts, pool_result) {
            record_in_split(route, attempts, result, duration, now);
        }
        if let Some(refusal) = state.refusal {
            counters.refusals.count(refusal);
        }
        if let Some(result) = state.cache_result {
            counters.cache.count(result);
        }
        if let Some(request) = &state.logged {
            let fields = request.values.as_ref().map(|values| values.rendered(&state.routed));
            let record = AccessRecord {
                client: state.routed.client.ip,
                request_id: &state.routed.client.request_id,
                request,
                status,
                grpc_status,
                is_error,
                bytes_received: outcome.body_bytes_received,
                bytes_sent: outcome.body_bytes_sent,
                duration,
                route: route.and_then(|route| Some(&*route.config.name.as_ref()?.0)),
                pool: pool.map(|pool| &*pool.name),
                attempts: attempts.map_or(&[], Attempts::history),
                cause: state.cause.as_deref(),
                cache: state.cache_result,
                client_subject: state.routed.client.subject.as_deref(),
                trace_id: state.trace.as_ref().map(|trace| trace.id),
                fields: fields.as_deref().unwrap_or_default(),
            };
            if let Some(log) = access_log {
                log.write(&record, now);
            }
            if let Some((tracer, trace)) =
                tracer.as_ref().zip(state.trace.as_ref().filter(|trace| trace.is_sampled))
            {
                tracer
                    .sink
                    .send(&TracedRequest::new(&record, trace, state, outcome, attempts), now);
            }
        }
    }
}

/// Counts a request for its pool of the route's split, if the route has a split.
#[inline]
pub(crate) fn record_in_split(
    route: &Route,
    attempts: &Attempts,
    result: ClientResult,
    duration: Duration,
    now: Instant,
) {
    let Some(turns) = &route.state.turns else { return };
    let Some(pool) = turns.split.index_of(&attempts.pool_ref.pool.name) else { return };
    turns.split.traffic[pool].record(result, duration, now);
    if let Some(observation) = &attempts.observation {
        observation.conclude(pool, result, duration);
    }
}
