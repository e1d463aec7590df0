//! Making a [`Subrequest`] from a client's request, and sending it.

use evenkeel_config::HeaderEdits;
use evenkeel_pool::ShardedArc;
use http::Method;
use tokio::time::Instant;

use crate::admission::services::Services;
use crate::admission::subrequest::{Subrequest, SubrequestResponse};
use crate::forward::attempts::Attempts;
use crate::forward::failure::Failure;
use crate::protocol::affinity::authenticates_connection;
use crate::protocol::message::{Fields, RequestHead, is_among};
use crate::record::ending::Ending;
use crate::request::RequestState;
use crate::routing::client::DownstreamPeer;
use crate::routing::pool_ref::PoolRef;
use crate::routing::variables::Variables;

impl RequestState {
    /// The client's head as a backend of `pool_ref` would get it. The edits of an `auth`, with the variables
    /// of its route, replace the route's. Only the fields whose names `keeps` are copied.
    pub(crate) fn subrequest(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        pool_ref: &ShardedArc<PoolRef>,
        auth_edits: Option<(&HeaderEdits, Variables<'_>)>,
        keeps: impl Fn(&str) -> bool,
    ) -> (Subrequest, Attempts) {
        let config = pool_ref.with_snapshot(|snapshot| snapshot.config.local_ref());
        let attempts = Attempts::new(
            pool_ref.local_ref(),
            config,
            request,
            self.routed.client.ends(peer),
            Instant::now(),
        );
        let edits = self.request_edits(request, peer, &attempts).for_subrequest(auth_edits);
        let keeps = |name: &str| !is_among(name, &["content-length"]) && keeps(name);
        (Subrequest::of(request, edits, keeps), attempts)
    }
}

impl Subrequest {
    /// Sends the subrequest with the pool's queue, retries and timeouts. It counts among the pool's requests.
    pub(crate) async fn send(
        mut self,
        mut attempts: Attempts,
        services: &impl Services,
    ) -> Result<SubrequestResponse, Failure> {
        if !self.body.is_empty()
            || matches!(self.method, Method::POST | Method::PUT | Method::PATCH)
        {
            self.fields
                .add("Content-Length", itoa::Buffer::new().format(self.body.len()).as_bytes());
        }
        attempts.method = self.method.clone();
        // NTLM signs a connection in, so no other client's request may follow on it.
        attempts.is_private = authenticates_connection(&self.fields);
        let started = Instant::now();
        let answer = services.send(self, &mut attempts).await;
        let status = match &answer {
            Ok(answer) => answer.status,
            Err(failure) => attempts.status_for(failure.kind),
        };
        let now = Instant::now();
        let ending = Ending::of_subrequest(status, &attempts);
        ending.count_for(&attempts.pool_ref.pool, now - started, now);
        answer
    }
}
