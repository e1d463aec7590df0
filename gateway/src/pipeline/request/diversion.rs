//! A request whose backend's response is not for the client.

use std::ops::ControlFlow;

use evenkeel_policy::{Attempts, Diversion, DownstreamPeer, Failure, FailureKind, Outcome, Policy};
use tokio::time::Instant;

use super::{Next, Request};
use crate::downstream::Client;
use crate::pipeline::buffering::drain;
use crate::pipeline::reply::send_reply;
use crate::pipeline::resources::Pipeline;
use crate::timer::Timer;

const NOT_FORWARDED: Failure =
    Failure::new(FailureKind::Internal, "the redirected request was not forwarded");

impl Request {
    /// Sends a page and breaks, or readies the request to be admitted on an internal route and continues.
    pub(super) async fn divert(
        &mut self,
        diversion: Box<Diversion>,
        pipeline: &Pipeline,
        peer: &DownstreamPeer,
        client: &mut impl Client,
        timer: &mut Timer,
    ) -> ControlFlow<Result<(), Failure>> {
        if let Next::Forward(proxied) = &mut self.next {
            proxied.attempts.release_backend();
            proxied.outgoing.upload.drop_spool();
        }
        let routed = match (*diversion, &self.original) {
            (Diversion::Page(page), _) => Err(Box::new(page)),
            (Diversion::Redirect(redirect), Some(original)) => {
                let router = &pipeline.shared.generation().policy.router;
                self.state.route_redirect(redirect, original, peer, router)
            }
            (Diversion::Redirect(_), None) => return ControlFlow::Break(Err(NOT_FORWARDED)),
        };
        let redirect = match routed {
            Ok(redirect) => redirect,
            Err(page) => {
                return ControlFlow::Break(send_reply(client, &self.state, &page, timer).await);
            }
        };
        if redirect.may_forward()
            && let Err(failure) = self.discard_body(client, timer).await
        {
            return ControlFlow::Break(Err(failure));
        }
        if let Next::AskCache(cached) = &self.next {
            self.state.cache_result = Some(cached.result);
        }
        let Some(attempts) = self.take_attempts() else {
            return ControlFlow::Break(Err(NOT_FORWARDED));
        };
        let admission = self.state.follow_redirect(redirect, attempts, Instant::now());
        self.next = Next::Admit(Some(Box::new(admission)));
        self.stages.clear();
        self.body_length = Some(0);
        ControlFlow::Continue(())
    }

    /// Reads what is left of the request's body, which a second backend would take for another request.
    async fn discard_body(
        &self,
        client: &mut impl Client,
        timer: &mut Timer,
    ) -> Result<(), Failure> {
        let attempts = self.next.attempts().ok_or(NOT_FORWARDED)?;
        let limit = client.read_timeout().unwrap_or(attempts.timeouts().read);
        drain(client, timer, Some(&self.state), limit).await
    }

    #[cold]
    pub(super) fn record_redirected(&mut self, outcome: Outcome, policy: &Policy) {
        let now = Instant::now();
        let last = self.take_attempts();
        let first = self.state.end_redirects(outcome, last, now);
        policy.finish(&self.state, outcome, first.as_ref(), now);
    }

    fn take_attempts(&mut self) -> Option<Attempts> {
        match std::mem::replace(&mut self.next, Next::Admit(None)) {
            Next::Forward(proxied) => Some(proxied.attempts),
            Next::AskCache(cached) => cached.into_attempts(),
            _ => None,
        }
    }
}
