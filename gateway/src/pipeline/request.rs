//! One request, from its admission to its record.

mod diversion;

use std::ops::ControlFlow;
use std::sync::Arc;

use evenkeel_config::ClientTimeouts;
use evenkeel_policy::message::{Fields, OwnedHead, RequestHead};
use evenkeel_policy::{
    Admitted, Attempts, BodyWait, CacheResult, DownstreamPeer, Failure, FailureKind, Outcome,
    PoolChoices, Reply, RequestState, RoutingDecision,
};
use futures::FutureExt;
use scopeguard::ScopeGuard;
use tokio::time::Instant;

use super::buffer_room::BufferRoom;
use super::cached::Cached;
use super::download::Download;
use super::exchange::{Exchange, Stages, unless_client_leaves};
use super::file::send_file;
use super::outgoing::Outgoing;
use super::proxied::Proxied;
use super::reply::send_reply;
use super::resources::Pipeline;
use super::stages::stages_of;
use crate::cache::Cache;
use crate::descriptors::Descriptor;
use crate::downstream::{Client, Connection, Serving};
use crate::driver::OutgoingHead;
use crate::files::FileBody;
use crate::timer::Timer;

/// A request that has been routed. It owns all that it needs, so the client's buffer can be reused.
pub struct Request {
    serving: Serving,
    state: RequestState,
    next: Next,
    stages: Stages,
    /// The client's head, if a backend may send the request on to an internal route.
    original: Option<Box<OwnedHead>>,
    is_fast: bool,
    /// The length of the request's body, if the client has given one. A request without a body has 0.
    body_length: Option<u64>,
    /// When the request came, or when its admission ended if that had to wait.
    admitted_at: Instant,
    pub timeouts: ClientTimeouts,
}

/// What is to be done for a request.
#[allow(
    clippy::large_enum_variant,
    reason = "a box would cost each forwarded request an allocation"
)]
enum Next {
    /// Run an admission that may wait, on a copy of the request's head. `None` once the admission has begun.
    Admit(Option<Box<(OwnedHead, PoolChoices)>>),
    Forward(Proxied),
    AskCache(Box<Cached>),
    Reply(Reply),
    SendFile(Reply, FileBody),
    GiveUp(Failure),
}

impl Request {
    /// Begins a request, and admits it at once unless a guard, the store or a file may make that wait.
    #[inline]
    pub fn begin(
        pipeline: &Arc<Pipeline>,
        head: &RequestHead<'_, impl Fields + ?Sized>,
        routing: RoutingDecision,
        body_length: Option<u64>,
        connection: &Arc<Connection>,
        peer: &DownstreamPeer,
    ) -> Box<Self> {
        let drivers = &pipeline.shared.counters.drivers;
        match routing.pingora_reason {
            Some(reason) => drivers.count_pingora(reason),
            None if routing.is_malformed => {}
            None => drivers.count_fast(),
        }
        let (timeouts, is_fast) = (routing.client_timeouts, routing.pingora_reason.is_none());
        let now = Instant::now();
        let (state, destination) =
            pipeline.shared.generation().policy.begin_request(head, peer, routing, now);
        // Allocating first lets the compiler build the request in place.
        let mut request = Box::write(
            Box::new_uninit(),
            Self {
                serving: connection.serve(now),
                state,
                next: Next::Admit(None),
                stages: Stages::new(),
                original: None,
                is_fast,
                body_length,
                admitted_at: now,
                timeouts,
            },
        );
        let state = &mut request.state;
        if state.may_wait_for_guard() || state.may_wait_for_store() || state.may_open_file() {
            request.next = Next::Admit(Some(Box::new((OwnedHead::of(head), destination))));
        } else if let Some(admitted) =
            state.admit(head, peer, destination, &**pipeline).now_or_never()
        {
            request.prepare(admitted, pipeline, head, peer);
        }
        request
    }

    /// Serves the request to its end, and returns whether the client has a whole response. The request is
    /// recorded even if this future is dropped.
    pub async fn serve(
        self: Box<Self>,
        pipeline: &Arc<Pipeline>,
        peer: &DownstreamPeer,
        client: &mut impl Client,
        timer: &mut Timer,
    ) -> bool {
        let mut guard = scopeguard::guard((self, client), |(mut request, client)| {
            request.give_up(Failure::cut_off(), client.outcome());
            request.record(client.outcome(), pipeline);
        });
        let (request, client) = &mut *guard;
        let mut _file_descriptor = None;
        // Each internal redirect is another round.
        let served = loop {
            if matches!(request.next, Next::Admit(_)) {
                _file_descriptor = Box::pin(request.admit(pipeline, peer, *client)).await;
            }
            client.hold_slots(request.state.take_slots());
            let Self { serving, state, next, stages, admitted_at, .. } = &mut **request;
            let room = BufferRoom { shared: &pipeline.shared, connection: &serving.0 };
            let download = Download::new(room);
            let mut exchange = Exchange {
                client: *client,
                state: Some(state),
                stages,
                timer,
                download,
                cache: None,
                diversion: None,
            };
            let served = match next {
                Next::Forward(proxied) => {
                    proxied.run(pipeline, &mut exchange, room, *admitted_at).await
                }
                Next::AskCache(cached) => {
                    Box::pin(cached.run(pipeline, &mut exchange, state, *admitted_at)).await
                }
                Next::Reply(reply) => {
                    Box::pin(send_reply(exchange.client, state, reply, exchange.timer)).await
                }
                Next::SendFile(reply, body) => {
                    Box::pin(send_file(&mut exchange, state, reply, body)).await
                }
                Next::GiveUp(failure) => Err(failure.clone()),
                Next::Admit(_) => {
                    Err(Failure::new(FailureKind::Internal, "the request was not admitted"))
                }
            };
            let diversion = exchange.diversion.take().filter(|_| served.is_ok());
            drop(exchange);
            let Some(diversion) = diversion else { break served };
            let divert = request.divert(diversion, pipeline, peer, *client, timer);
            if let ControlFlow::Break(served) = Box::pin(divert).await {
                break served;
            }
        };
        let mut has_answered = served.is_ok();
        if let Err(failure) = served
            && let Some(reply) = request.give_up(failure, client.outcome())
        {
            client.close_after_response();
            has_answered =
                Box::pin(send_reply(*client, &request.state, &reply, timer)).await.is_ok();
        }
        let (mut request, client) = ScopeGuard::into_inner(guard);
        request.record(client.outcome(), pipeline);
        has_answered
    }

    /// Runs an admission that may wait, and sets what comes next. Returns the descriptor of a file to send.
    async fn admit(
        &mut self,
        pipeline: &Arc<Pipeline>,
        peer: &DownstreamPeer,
        client: &mut impl Client,
    ) -> Option<Descriptor> {
        let Next::Admit(waiting) = &mut self.next else { return None };
        let (head, destination) = *waiting.take()?;
        let descriptor = self.state.may_open_file().then(Descriptor::for_request);
        if matches!(descriptor, Some(None)) {
            self.next = Next::GiveUp(Failure::no_descriptor());
            return None;
        }
        let (head, waits_for_guard) = (head.view(), self.state.may_wait_for_guard());
        let admit = self.state.admit(&head, peer, destination, &**pipeline);
        // A file or the store answers so soon that a client which has only stopped sending should still be served.
        let admitted = if waits_for_guard {
            unless_client_leaves(client, admit).await
        } else {
            Ok(admit.await)
        };
        self.admitted_at = Instant::now();
        match admitted {
            Ok(admitted) => self.prepare(admitted, pipeline, &head, peer),
            Err(failure) => self.next = Next::GiveUp(failure),
        }
        descriptor.flatten().filter(|_| matches!(self.next, Next::SendFile(..)))
    }

    /// Sets what follows an admission. The client's head is not borrowed after this.
    #[inline]
    fn prepare(
        &mut self,
        admitted: Admitted<FileBody>,
        pipeline: &Arc<Pipeline>,
        head: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
    ) {
        let attempts = match admitted {
            Admitted::Forward(attempts) => attempts,
            Admitted::Reply(reply) => return self.next = Next::Reply(reply),
            Admitted::File(reply, body) => {
                self.stages = stages_of(pipeline, &self.state, head, peer, false);
                return self.next = Next::SendFile(reply, body);
            }
        };
        self.stages = stages_of(pipeline, &self.state, head, peer, true);
        if self.state.may_be_redirected() && self.original.is_none() {
            self.original = Some(Box::new(OwnedHead::of(head)));
        }
        let edits = self.state.request_edits(head, peer, &attempts);
        let has_cache = self.state.has_cache();
        if has_cache
            && self.body_length == Some(0)
            && let Some(request) =
                self.state.cache_request(head, &edits, &attempts).filter(Cache::takes)
        {
            return self.next = Next::AskCache(Cached::new(request, attempts, self.is_fast));
        }
        let edited = OutgoingHead {
            request: head,
            target: edits.target.as_deref().unwrap_or(head.target),
            edits: &edits,
            lacks_host: edits.lacks_host(),
            is_traced: edits.is_traced(),
            is_tunnel: edits.is_tunnel,
        };
        let body_length = self.body_length;
        let body_wait = if body_length == Some(0) {
            BodyWait::None
        } else {
            self.state.body_wait(head.fields, body_length.is_some(), edits.is_tunnel, &attempts)
        };
        self.next = match Outgoing::new(&edited, self.is_fast) {
            Ok(outgoing) => Next::Forward(Proxied {
                expects_continue: edits.expects_continue,
                discards_body: edits.discards_body && body_length != Some(0),
                attempts,
                outgoing,
                body_wait,
                body_length,
                cache: pipeline.bypass_observer(head, has_cache),
            }),
            Err(failure) => Next::GiveUp(failure),
        };
        self.state.cache_result = has_cache.then_some(CacheResult::Bypass);
    }

    /// Ends the request on `failure`. Returns the answer for a client that is still there.
    fn give_up(&mut self, failure: Failure, outcome: Outcome) -> Option<Reply> {
        self.stages.iter_mut().for_each(|stage| stage.request_failed(&failure, outcome));
        self.state.give_up(failure, outcome, self.next.attempts())
    }

    /// Counts and logs the request.
    fn record(&mut self, outcome: Outcome, pipeline: &Pipeline) {
        if let Next::AskCache(cached) = &self.next {
            self.state.cache_result = Some(cached.result);
        }
        let policy = &pipeline.shared.generation().policy;
        if self.state.is_redirected() {
            return self.record_redirected(outcome, policy);
        }
        policy.finish(&self.state, outcome, self.next.attempts(), Instant::now());
    }
}

impl Next {
    fn attempts(&self) -> Option<&Attempts> {
        match self {
            Self::Forward(proxied) => Some(&proxied.attempts),
            Self::AskCache(cached) => cached.attempts(),
            _ => None,
        }
    }
}
