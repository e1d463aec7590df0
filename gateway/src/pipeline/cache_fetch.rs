//! Forwarding with the cache watching: its own fetches, and the requests that pass it by.

use std::sync::Arc;

use evenkeel_policy::message::{Fields, NoEdits, RequestHead};
use evenkeel_policy::{Attempts, Failure, UrlKey};
use http::Method;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::download::Download;
use super::exchange::Exchange;
use super::outgoing::Outgoing;
use super::resources::Pipeline;
use super::subrequest::MemoryClient;
use crate::cache::{Fetch, FetchEnd, Forwarded, Invalidation, Observer};
use crate::downstream::Client;
use crate::driver::OutgoingHead;
use crate::timer::Timer;

/// No client's connection limits the fetches in the background. One that is skipped is made by a later request.
static IN_BACKGROUND: Semaphore = Semaphore::const_new(256);

impl Pipeline {
    /// Makes the attempts of a fetch. The part of the response that the client has yet to take is left in `exchange`.
    pub(super) async fn fetch(
        &self,
        exchange: &mut Exchange<'_, impl Client>,
        attempts: &mut Attempts,
        fetch: Box<Fetch>,
        is_fast: bool,
        now: Instant,
    ) -> (Result<(), Failure>, FetchEnd) {
        let request = &fetch.request;
        attempts.keep_conditions_of(request);
        let head = OutgoingHead {
            request: &request.head(),
            target: &request.target,
            edits: &NoEdits,
            lacks_host: request.lacks_host,
            is_traced: request.is_traced,
            is_tunnel: false,
        };
        let mut outgoing = match Outgoing::new(&head, is_fast) {
            Ok(outgoing) => outgoing,
            Err(failure) => return (Err(failure), FetchEnd::Relayed),
        };
        exchange.cache =
            Some(Box::new(Observer::Fetch { fetch, pool: attempts.pool_name().into() }));
        let forwarded = self.forward(exchange, attempts, &mut outgoing, now).await.map(drop);
        let has_no_response = exchange.client.outcome().status.is_none();
        let end = match exchange.cache.take().map(|observer| *observer) {
            Some(Observer::Fetch { fetch, .. }) => {
                fetch.end(forwarded.as_ref().err(), has_no_response)
            }
            Some(Observer::Bypass(..)) | None => FetchEnd::Relayed,
        };
        (forwarded, end)
    }

    /// Makes a fetch that has no client, in a task of its own.
    pub(super) fn fetch_in_background(
        self: &Arc<Self>,
        fetch: Box<Fetch>,
        mut attempts: Attempts,
        is_fast: bool,
    ) {
        let Ok(place) = IN_BACKGROUND.try_acquire() else { return };
        let pipeline = self.clone();
        tokio::spawn(async move {
            let mut exchange = Exchange {
                client: &mut MemoryClient::default(),
                state: None,
                stages: &mut [],
                timer: &mut Timer::default(),
                download: Download::default(),
                cache: None,
                diversion: None,
            };
            // The attempts have logged any failure, and the stored response stays as it is.
            let _ =
                pipeline.fetch(&mut exchange, &mut attempts, fetch, is_fast, Instant::now()).await;
            drop(place);
        });
    }

    /// The cache's interest in a request that it does not answer. A change may come by a route without `cache`.
    #[inline]
    pub(super) fn bypass_observer(
        &self,
        head: &RequestHead<'_, impl Fields + ?Sized>,
        has_cache: bool,
    ) -> Option<Box<Observer>> {
        let cache = &self.shared.cache;
        let invalidates = !head.method.is_safe() && cache.is_in_use();
        (has_cache || invalidates).then(|| {
            let is_read = matches!(*head.method, Method::GET | Method::HEAD);
            let why = if is_read { Forwarded::Bypass } else { Forwarded::Method };
            let invalidation =
                invalidates.then(|| Invalidation { cache: cache.clone(), url: UrlKey::of(head) });
            Box::new(Observer::Bypass(has_cache.then_some(why), invalidation))
        })
    }
}
