//! A request that the cache may answer. It leases no backend unless it must be forwarded.

use std::sync::Arc;

use evenkeel_policy::{Attempts, CacheRequest, CacheResult, Failure, RequestState};
use tokio::time::Instant;

use super::exchange::{Exchange, unless_client_leaves};
use super::proxied::deliver_rest;
use super::resources::Pipeline;
use super::stored::send_stored;
use crate::cache::{Answer, Fetch, FetchEnd, MAX_WAIT, Source, Step, Stored, Waiter};
use crate::downstream::Client;

/// An admitted GET or HEAD on a route with `cache`.
pub struct Cached {
    request: CacheRequest,
    attempts: Attempts,
    is_fast: bool,
    is_forwarded: bool,
    pub result: CacheResult,
}

impl Cached {
    pub fn new(request: CacheRequest, attempts: Attempts, is_fast: bool) -> Box<Self> {
        Box::new(Self {
            request,
            attempts,
            is_fast,
            is_forwarded: false,
            result: CacheResult::Miss,
        })
    }

    /// `None` unless the request has been forwarded, since a hit says nothing about its pool's backends.
    pub fn attempts(&self) -> Option<&Attempts> {
        self.is_forwarded.then_some(&self.attempts)
    }

    pub fn into_attempts(self) -> Option<Attempts> {
        self.is_forwarded.then_some(self.attempts)
    }

    /// Answers the request from the cache or from a backend, and returns once the client has its response.
    pub async fn run(
        &mut self,
        pipeline: &Arc<Pipeline>,
        exchange: &mut Exchange<'_, impl Client>,
        state: &RequestState,
        mut now: Instant,
    ) -> Result<(), Failure> {
        let wait_limit = now + MAX_WAIT;
        let (mut may_wait, mut waited_for) = (true, None);
        let (stored, source) = loop {
            match pipeline.shared.cache.next_step(&self.request, may_wait, now) {
                Step::Hit(stored) => {
                    break (stored, waited_for.map_or(Source::Hit, Source::Collapsed));
                }
                Step::Stale(stored, renewal) => {
                    if let Some(fetch) = renewal {
                        self.continue_in_background(pipeline, state, fetch);
                    }
                    break (stored, Source::StaleWhileRevalidate);
                }
                Step::Wait(waiter, why, stale) => {
                    may_wait = Box::pin(self.wait(waiter, exchange, wait_limit)).await?;
                    waited_for = Some(why);
                    now = Instant::now();
                    let stands_in =
                        |stale: &Arc<Stored>| stale.stands_in_for_error(&self.request, now);
                    if let Some(stale) = stale.filter(|stale| !may_wait && stands_in(stale)) {
                        break (stale, Source::StaleIfError(None));
                    }
                }
                Step::Fetch(fetch) => {
                    let forward = Box::pin(self.forward(pipeline, exchange, state, fetch, now));
                    let Some(replacement) = forward.await? else { return Ok(()) };
                    now = Instant::now();
                    break replacement;
                }
            }
        };
        self.result = source.result();
        let answer = Answer::new(&stored, &self.request, source, now);
        send_stored(exchange, state, &answer, stored.head.origin, &mut self.attempts).await
    }

    /// Waits for another request's fetch. Returns whether that ended in time, and without a failure of the pool.
    async fn wait(
        &mut self,
        waiter: Waiter,
        exchange: &mut Exchange<'_, impl Client>,
        limit: Instant,
    ) -> Result<bool, Failure> {
        let limit = self.attempts.deadline.map_or(limit, |deadline| deadline.min(limit));
        let has_ended_well = unless_client_leaves(exchange.client, waiter.wait(limit)).await?;
        self.attempts.refresh_settings();
        Ok(has_ended_well)
    }

    /// Forwards the request, and relays the response unless a stored one is to answer in its place.
    async fn forward(
        &mut self,
        pipeline: &Arc<Pipeline>,
        exchange: &mut Exchange<'_, impl Client>,
        state: &RequestState,
        fetch: Box<Fetch>,
        now: Instant,
    ) -> Result<Option<(Arc<Stored>, Source)>, Failure> {
        self.is_forwarded = true;
        exchange.stages.iter_mut().for_each(|stage| stage.see_request_piece(&[], true));
        let (forwarded, end) =
            pipeline.fetch(exchange, &mut self.attempts, fetch, self.is_fast, now).await;
        match end {
            FetchEnd::Answer(stored, source) => {
                if matches!(source, Source::StaleIfError(_)) {
                    // No client is to be bound to the backend that has just failed.
                    self.attempts.release_backend();
                }
                return Ok(Some((stored, source)));
            }
            FetchEnd::Continued(fetch) => self.continue_in_background(pipeline, state, fetch),
            FetchEnd::Relayed => {}
        }
        if forwarded.as_ref().err().is_none_or(|failure| failure.kind.is_upstream()) {
            // The client gets what came before a failure, as it would if it had kept up.
            let delivered = deliver_rest(exchange, &mut self.attempts).await;
            return forwarded.and(delivered).map(|()| None);
        }
        forwarded.map(|()| None)
    }

    fn continue_in_background(
        &self,
        pipeline: &Arc<Pipeline>,
        state: &RequestState,
        fetch: Box<Fetch>,
    ) {
        let attempts = state.background_attempts(&fetch.request, &self.attempts);
        pipeline.fetch_in_background(fetch, attempts, self.is_fast);
    }
}
