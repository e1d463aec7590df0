//! A request that the fast path has taken, from its admission through its attempts to its record.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use evenkeel_config::ClientTimeouts;
use evenkeel_policy::message::{Fields, RequestHead};
use evenkeel_policy::{
    Attempts, DownstreamPeer, Failure, Framing, Outcome, Reply, RequestState, Routing, Stage,
};
use scopeguard::ScopeGuard;
use tokio::time::{Instant, sleep_until};

use super::relay::Relay;
use super::upstream_request::UpstreamRequest;
use crate::batch::after_ready_tasks;
use crate::downstream::{Client, StatusLine};
use crate::downstream::{Connection, Serving};
use crate::driver::services::{SentMirror, send_mirror};
use crate::shared_state::SharedState;
use crate::timer::Timer;
use crate::upstream::failures::failure;
use crate::upstream::{self, IdleConnections};

/// A request that the fast path has admitted. It owns all it needs, so the client's buffer can be reused.
pub struct Request {
    serving: Serving,
    state: RequestState,
    admitted: Result<(Attempts, UpstreamRequest), Reply>,
    mirror: Option<SentMirror>,
    pub timeouts: ClientTimeouts,
    started: Instant,
}

impl Request {
    pub fn admit(
        shared: &SharedState,
        head: &RequestHead<'_, impl Fields + ?Sized>,
        routing: Routing,
        connection: &Arc<Connection>,
        peer: &DownstreamPeer,
    ) -> Box<Self> {
        if !routing.is_malformed {
            shared.counters.drivers.count_fast();
        }
        let (timeouts, started) = (routing.client_timeouts, Instant::now());
        let (mut state, destination) =
            shared.generation().policy.begin_request(head, routing, started);
        let mut mirror = None;
        let admitted = state.admit(head, destination, started).map(|attempts| {
            mirror = state.mirror(head, peer).map(send_mirror);
            let upload = UpstreamRequest::new(head, &state.request_edits(head, peer, &attempts));
            (attempts, upload)
        });
        Box::new(Self {
            serving: connection.serve(started),
            state,
            admitted,
            mirror,
            timeouts,
            started,
        })
    }

    /// Serves the request to its end, and returns whether it ended well. It is recorded even if this
    /// is cancelled.
    pub async fn serve(
        self: Box<Self>,
        shared: &SharedState,
        idle: &IdleConnections,
        client: &mut impl Client,
        timer: &mut Timer,
    ) -> bool {
        let mut guard = scopeguard::guard((self, client), |(mut request, client)| {
            request.give_up(Failure::cut_off());
            request.finish(client.outcome(), shared);
        });
        let (request, client) = &mut *guard;
        let Self { serving, state, admitted, started, .. } = &mut **request;
        let served = match admitted {
            Ok((attempts, upload)) => {
                serving.0.is_uploading.store(!client.is_body_done(), Relaxed);
                let deadline = attempts.deadline;
                let mut forward =
                    pin!(forward(idle, *client, state, attempts, upload, timer, *started));
                let mut deadline = deadline.map(|deadline| Box::pin(sleep_until(deadline)));
                poll_fn(|cx| match deadline.as_mut().map(|sleep| sleep.as_mut().poll(cx)) {
                    Some(Poll::Ready(())) => Poll::Ready(Err(Failure::TOTAL_TIMEOUT)),
                    _ => forward.as_mut().poll(cx),
                })
                .await
            }
            Err(reply) => Box::pin(send_reply(*client, state, reply, timer)).await,
        };
        let has_ended_well = served.is_ok();
        if let (Err(failure), Some(mirror)) = (&served, &request.mirror) {
            mirror.request_failed(failure, client.outcome());
        }
        if let Err(failure) = served
            && let Some(reply) = request.give_up(failure)
            && client.outcome().status.is_none()
        {
            client.close_after_response();
            // If the client has gone as well, nobody is left to tell.
            let _ = Box::pin(send_reply(*client, &request.state, &reply, timer)).await;
        }
        let (request, client) = ScopeGuard::into_inner(guard);
        request.finish(client.outcome(), shared);
        has_ended_well
    }

    fn give_up(&mut self, failure: Failure) -> Option<Reply> {
        let attempts = self.admitted.as_ref().ok().map(|(attempts, _)| attempts);
        self.state.give_up(failure, attempts, Instant::now())
    }

    fn finish(self, outcome: Outcome, shared: &SharedState) {
        let attempts = self.admitted.ok().map(|(attempts, _)| attempts);
        shared.generation().policy.finish(self.state, outcome, attempts, Instant::now());
    }
}

/// Makes attempts until one has relayed a whole response, or the policy allows no other.
async fn forward(
    idle: &IdleConnections,
    client: &mut impl Client,
    state: &RequestState,
    attempts: &mut Attempts,
    upload: &mut UpstreamRequest,
    timer: &mut Timer,
    mut now: Instant,
) -> Result<(), Failure> {
    loop {
        let address = match attempts.next_backend(now)? {
            Some(address) => address,
            None => {
                let address =
                    Box::pin(unless_client_leaves(client, attempts.wait_for_backend())).await??;
                now = Instant::now();
                address
            }
        };
        let may_reuse = attempts.config.keepalive && !attempts.needs_new_connection();
        let kept = may_reuse.then(|| idle.take(address, now)).flatten();
        let (is_reused, timeout) = (kept.is_some(), attempts.config.timeouts.connect);
        let connected = match kept {
            Some(connection) => Ok(connection),
            None => {
                Box::pin(unless_client_leaves(client, upstream::connect(address, timeout))).await?
            }
        };
        let (failure, stage) = match connected {
            Err(error) => (failure(&error.into_up()), Stage::Connecting),
            Ok(mut backend) => {
                attempts.connected(is_reused);
                upload.rewind(address, attempts.count());
                if is_reused {
                    after_ready_tasks().await;
                }
                let relay =
                    Relay { client, backend: &mut backend.socket, state, attempts, upload, timer };
                match relay.run().await {
                    Ok(is_reusable) => {
                        if is_reusable && attempts.config.keepalive {
                            let expires = Instant::now() + attempts.config.timeouts.upstream_idle;
                            idle.keep(address, backend, expires);
                        }
                        return Ok(());
                    }
                    Err(failure) => {
                        let can_be_resent =
                            upload.is_replayable() && client.outcome().status.is_none();
                        (
                            failure,
                            Stage::Sent { can_be_resent, was_uploading: !client.is_body_done() },
                        )
                    }
                }
            }
        };
        now = Instant::now();
        if !state.record_failure_and_decide_retry(&failure, stage, attempts, now) {
            return Err(failure);
        }
    }
}

/// Waits for `work`, and drops it as soon as the client leaves.
async fn unless_client_leaves<T>(
    client: &mut impl Client,
    work: impl Future<Output = T>,
) -> Result<T, Failure> {
    tokio::select! {
        biased;
        failure = poll_fn(|cx| client.poll_disconnect(cx)) => Err(failure),
        result = work => Ok(result),
    }
}

async fn send_reply(
    client: &mut impl Client,
    state: &RequestState,
    reply: &Reply,
    timer: &mut Timer,
) -> Result<(), Failure> {
    if reply.closes() {
        return Err(Failure::DROPPED);
    }
    let body = if state.is_head() { &[][..] } else { &reply.body };
    let reason = reply.status.canonical_reason().unwrap_or_default();
    let (line, framing) =
        (StatusLine { status: reply.status, reason }, Framing::Length(body.len() as u64));
    client.queue_head(line, &[], &state.reply_fields(reply), framing)?;
    client.send(body, true, timer).await
}
