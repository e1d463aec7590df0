//! A request of the gateway's own to a pool, on behalf of a client's: for `auth` and `mirror`.

use bytes::Bytes;
use evenkeel_config::{Address, HeaderEdits};
use evenkeel_pool::ShardedArc;
use http::{HeaderMap, Method};
use tokio::time::{Instant, timeout_at};

use crate::affinity::is_for_connection;
use crate::attempts::Attempts;
use crate::client::DownstreamPeer;
use crate::failure::Failure;
use crate::message::{Edits, Fields, RequestHead, is_among};
use crate::pool_ref::PoolRef;
use crate::request::RequestState;
use crate::request_edits::RequestEdits;
use crate::retry::Stage;
use crate::variables::Variables;

#[derive(Clone)]
pub struct Subrequest {
    pub method: Method,
    pub target: Vec<u8>,
    /// Without a `Host`, the backend gets its own address.
    pub fields: Vec<(String, Vec<u8>)>,
    pub body: Bytes,
}

#[allow(async_fn_in_trait, reason = "only the gateway implements it")]
pub trait Upstream {
    /// Makes one attempt, and gives the status and fields of the final response.
    async fn exchange(
        &self,
        request: &Subrequest,
        backend: Address,
        attempts: &mut Attempts,
    ) -> Result<(u16, HeaderMap), (Failure, Stage)>;
}

impl Subrequest {
    pub fn authenticates_connection(&self) -> bool {
        self.fields
            .iter()
            .any(|(name, value)| is_among(name, &["authorization"]) && is_for_connection(value))
    }

    /// The client's head as a backend would get it, with `edits` in place of the route's.
    pub(crate) fn copy(
        state: &RequestState,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        pool_ref: &ShardedArc<PoolRef>,
        edits: Option<(&HeaderEdits, Variables<'_>)>,
    ) -> (Self, Attempts) {
        let config = pool_ref.with_snapshot(|snapshot| snapshot.config.local_ref());
        let attempts = Attempts::new(
            pool_ref.local_ref(),
            config,
            request,
            state.routed.client.ip,
            Instant::now(),
        );
        let mut copy =
            Self::of(request, state.request_edits(request, peer, &attempts).for_subrequest(edits));
        copy.fields.retain(|(name, _)| !is_among(name, &["content-length"]));
        (copy, attempts)
    }

    /// With no body.
    pub(crate) fn of<F: Fields + ?Sized>(
        request: &RequestHead<'_, F>,
        edits: RequestEdits<'_, F>,
    ) -> Self {
        let is_kept =
            |name: &str| !edits.drops(name) && !request.fields.has_item("connection", name);
        let kept = request.fields.lines().filter(|(name, _)| is_kept(name));
        let mut fields: Vec<_> =
            kept.map(|(name, value)| (name.to_owned(), value.to_vec())).collect();
        edits.additions(|name, value| fields.push((name.into(), value.into())));
        let target = edits.target.unwrap_or_else(|| request.target.into());
        Self { method: request.method.clone(), target, fields, body: Bytes::new() }
    }

    /// With the pool's queue, retries and timeouts. It counts among the pool's requests.
    pub(crate) async fn send(
        &self,
        mut attempts: Attempts,
        upstream: &impl Upstream,
    ) -> Result<(u16, HeaderMap), Failure> {
        let (started, deadline) = (Instant::now(), attempts.deadline);
        let answer = self.attempt(&mut attempts, upstream);
        let answer = match deadline {
            Some(deadline) => {
                timeout_at(deadline, answer).await.unwrap_or(Err(Failure::TOTAL_TIMEOUT))
            }
            None => answer.await,
        };
        let status = answer.as_ref().map_or(attempts.failure_status, |(status, _)| *status);
        attempts.pool_ref.pool.traffic.record(status, started.elapsed());
        answer
    }

    async fn attempt(
        &self,
        attempts: &mut Attempts,
        upstream: &impl Upstream,
    ) -> Result<(u16, HeaderMap), Failure> {
        let is_idempotent = self.method.is_idempotent();
        loop {
            let backend = match attempts.next_backend(Instant::now())? {
                Some(backend) => backend,
                None => attempts.wait_for_backend().await?,
            };
            let (failure, stage) = match upstream.exchange(self, backend, attempts).await {
                Ok((status, fields)) => {
                    attempts.receive(status, &fields, Instant::now());
                    if !is_idempotent || !attempts.retries_status(status, Instant::now()) {
                        return Ok((status, fields));
                    }
                    (
                        Failure::RETRIED_STATUS,
                        Stage::Sent { can_be_resent: true, was_uploading: false },
                    )
                }
                Err(failed) => failed,
            };
            if !attempts.fail(&failure, stage, is_idempotent, Instant::now()) {
                return Err(failure);
            }
        }
    }
}
