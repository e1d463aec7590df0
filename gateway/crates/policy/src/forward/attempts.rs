//! One request's attempts: which backend is next.

mod caching;
mod grpc_call;
pub mod results;
mod tcp;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_config::{Address, PoolConfig, Timeouts};
use evenkeel_pool::{Lease, LocalRef, QueueError};
use http::Method;
use tokio::time::Instant;

use self::grpc_call::GrpcProgress;
use crate::forward::failover::Failover;
use crate::forward::failure::{Failure, FailureKind};
use crate::forward::hash_key;
use crate::forward::request_class;
use crate::forward::sticky;
use crate::protocol::affinity::ConnectionAffinity;
use crate::protocol::connection_ends::ConnectionEnds;
use crate::protocol::message::{Fields, RequestHead};
use crate::protocol::refusal::Refusal;
use crate::record::access_record::Attempt;
use crate::record::failure_log::request_failed;
use crate::routing::pool_ref::PoolRef;
use crate::routing::route::Route;
use crate::split::rollback::watch::Observation;

/// The attempts of one request on its pool. It holds the lease of the present attempt's backend.
pub struct Attempts {
    pub(crate) method: Method,
    /// No other request may use a connection that this one has used.
    pub(crate) is_private: bool,
    pub(crate) pool_ref: LocalRef<PoolRef>,
    /// The pool's settings, as of the present attempt. Holding the snapshot instead would keep its
    /// balancers in memory for as long as a slow request lasts. The route may replace the timeouts and
    /// retries, so read those through [`Self::timeouts`] and [`Self::max_attempts`].
    pub config: LocalRef<PoolConfig>,
    /// The request's route, if that has `timeouts` or `retries` of its own.
    limiting_route: Option<LocalRef<Route>>,
    /// The client, as the PROXY header of a pool with `proxy_protocol` names it.
    pub client: ConnectionEnds,
    hash_key: Option<Vec<u8>>,
    /// The request's class, if the pool's algorithm learns from answers.
    class: Option<u64>,
    /// The backends that the client's connection has signed in to, if it is bound in this pool or is to be.
    pub(crate) affinity: Option<Arc<ConnectionAffinity>>,
    /// The other pools of the route's `split`, if it has `split_failover`.
    pub(crate) failover: Option<Box<Failover>>,
    /// What the request will say of its pool, if the route has `rollback`.
    pub(crate) observation: Option<Box<Observation>>,
    /// The backend of the request's sticky cookie.
    sticky: Option<Address>,
    /// When `timeouts.total` runs out. A failover or a reload does not move it.
    pub deadline: Option<Instant>,
    lease: Option<Lease>,
    /// The next attempt's backend. It is leased before an answer is given up for its status, so that the retry
    /// is certain to have a backend.
    next_lease: Option<Box<Lease>>,
    tried: Vec<Address>,
    count: u32,
    /// The attempts so far, if the request is logged or traced.
    pub(crate) history: Option<Vec<Attempt>>,
    /// The client has made a gRPC call, so a response must give a gRPC status.
    pub(crate) is_grpc_call: bool,
    grpc: GrpcProgress,
    has_reported: bool,
    should_stop_upload: bool,
    is_on_reused_connection: bool,
    has_never_connected: bool,
    /// The last attempt met a pooled connection that the backend had closed.
    met_stale_connection: bool,
    /// What the client gets if no further attempt can be made.
    failure_status: u16,
    /// When the attempt began, or the client last sent a part of its body.
    last_upload: Instant,
}

impl Attempts {
    pub(crate) fn new(
        pool_ref: LocalRef<PoolRef>,
        config: LocalRef<PoolConfig>,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        client: ConnectionEnds,
        now: Instant,
    ) -> Self {
        Self {
            method: request.method.clone(),
            is_private: false,
            hash_key: hash_key::extract(&config, request, client.client()),
            client,
            class: config
                .algorithm
                .definition()
                .learns
                .then(|| request_class::of(request.method, request.target)),
            sticky: config
                .sticky
                .as_ref()
                .and_then(|own| sticky::backend(own, &pool_ref, request.fields)),
            deadline: config.timeouts.total.map(|total| now + total),
            pool_ref,
            config,
            limiting_route: None,
            affinity: None,
            failover: None,
            observation: None,
            lease: None,
            next_lease: None,
            tried: Vec::new(),
            count: 0,
            history: None,
            is_grpc_call: false,
            grpc: GrpcProgress::None,
            has_reported: false,
            should_stop_upload: false,
            is_on_reused_connection: false,
            has_never_connected: true,
            met_stale_connection: false,
            failure_status: 503,
            last_upload: now,
        }
    }

    /// Puts the `timeouts` and `retries` of `route` in place of the pool's, key by key. They hold in whichever
    /// pool the request ends up, and whatever a reload does to that pool.
    pub(crate) fn use_limits_of(&mut self, route: LocalRef<Route>, now: Instant) {
        self.limiting_route = Some(route);
        self.deadline = self.timeouts().total.map(|total| now + total);
    }

    /// The timeouts of the present attempt: the route's own, and otherwise the pool's.
    #[inline]
    pub fn timeouts(&self) -> Timeouts {
        match self.limiting_route.as_ref().and_then(|route| route.config.timeouts.as_ref()) {
            Some(own) => own.over(&self.config.timeouts),
            None => self.config.timeouts,
        }
    }

    /// The request's `retries.attempts`: the route's own, or else the pool's.
    pub fn max_attempts(&self) -> u32 {
        let own = || self.limiting_route.as_ref()?.config.retries.as_ref()?.attempts;
        own().unwrap_or(self.config.retries.attempts)
    }

    /// Whether `status` is among the request's `retries.statuses`: the route's own, or else the pool's.
    fn is_status_to_retry(&self, status: u16) -> bool {
        let own = || self.limiting_route.as_ref()?.config.retries.as_ref()?.statuses.as_ref();
        own().unwrap_or(&self.config.retries.statuses).contains(status)
    }

    /// Leases the next backend. `None` means that the request must [wait](Self::wait_for_backend).
    pub fn next_backend(&mut self, now: Instant) -> Result<Option<Address>, Failure> {
        self.lease = None;
        if self.count > 0 {
            self.follow_reload()?;
        }
        if let Some(lease) = self.next_lease.take() {
            return Ok(Some(self.begin_attempt(*lease, now)));
        }
        if self.config.queue.is_some() && self.count == 0 && self.pool_ref.pool.queue.length() > 0 {
            return Ok(None);
        }
        // Health checks take a while to find a pool dead, and meanwhile it must not use up every attempt.
        let is_last = self.count > 0 && self.count + 1 == self.max_attempts();
        if is_last && self.has_never_connected {
            self.change_pool();
        }
        loop {
            match self.try_lease(now) {
                Some(Err(_)) if self.change_pool() => {}
                leased => {
                    return leased.map(|lease| Ok(self.begin_attempt(lease?, now))).transpose();
                }
            }
        }
    }

    /// Moves the request to another pool of its split. Returns whether there is one. The request's head is
    /// gone by now, so the new pool picks a backend without a key or a cookie.
    #[cold]
    fn change_pool(&mut self) -> bool {
        let protocol = self.config.protocol;
        let Some(pool_ref) = self.failover.as_mut().and_then(|split| split.next_pool(protocol))
        else {
            return false;
        };
        self.hash_key = None;
        self.sticky = None;
        self.pool_ref = pool_ref;
        self.refresh_settings();
        true
    }

    /// Takes up the pool's present settings, which a reload may have changed together with its backends while the
    /// request waited. This may change the protocol, so after a driver is chosen the caller must have checked that.
    pub fn refresh_settings(&mut self) {
        self.use_settings(self.pool_ref.settings());
    }

    /// Does the same for a retry or after a wait in the queue, so that a new backend is never reached with an old
    /// `tls`. The request's driver speaks one protocol, so the request fails if that has changed.
    #[cold]
    fn follow_reload(&mut self) -> Result<(), Failure> {
        let settings = self.pool_ref.settings();
        if settings.protocol != self.config.protocol {
            self.failure_status = 503;
            return Err(Failure::new(FailureKind::NoBackend, "the pool's protocol has changed"));
        }
        self.use_settings(settings);
        Ok(())
    }

    fn use_settings(&mut self, config: LocalRef<PoolConfig>) {
        self.class = config.algorithm.definition().learns.then(|| self.class.unwrap_or_default());
        self.config = config;
    }

    /// Gives up the present attempt's backend, which has sent all that it will, while the request goes on.
    pub fn release_backend(&mut self) {
        self.lease = None;
    }

    /// Waits in the pool's queue. Dropping the future leaves the queue.
    pub async fn wait_for_backend(&mut self) -> Result<Address, Failure> {
        let (queue, config) = (&self.pool_ref.pool.queue, self.config.queue.unwrap_or_default());
        let waited = queue.wait(config, self.count > 0, || self.try_lease(Instant::now())).await;
        let lease = waited.map_err(|error| match error {
            QueueError::Full => Failure::new(FailureKind::QueueFull, Refusal::QueueFull.text()),
            QueueError::TimedOut => {
                Failure::new(FailureKind::QueueTimeout, Refusal::QueueTimeout.text())
            }
        })??;
        self.follow_reload()?;
        Ok(self.begin_attempt(lease, Instant::now()))
    }

    /// `None` if the backends are full, and the pool has a queue.
    fn try_lease(&self, now: Instant) -> Option<Result<Lease, Failure>> {
        let (pool, key) = (&self.pool_ref.pool, self.hash_key.as_deref());
        let bound = self.affinity.as_ref().and_then(|affinity| affinity.backend_in(&pool.name));
        // A stale connection says nothing against its backend, which may be the only one.
        let without_stale = self.tried.split_last().filter(|_| self.met_stale_connection);
        let without_stale = without_stale.map(|(_, earlier)| earlier);
        self.pool_ref.with_snapshot(|snapshot| {
            let tried = without_stale.unwrap_or(&self.tried);
            let bound =
                bound.filter(|_| self.count == 0).or(self.sticky.filter(|b| !tried.contains(b)));
            let bound = bound.and_then(|backend| snapshot.lease_of(backend, now));
            let lease = (bound.or_else(|| snapshot.lease(&self.tried, key, now)))
                .or_else(|| snapshot.lease(without_stale?, key, now));
            if let Some(lease) = lease {
                return Some(Ok(lease));
            }
            if self.config.queue.is_some() && snapshot.is_worth_waiting_for(tried) {
                return None;
            }
            if self.count == 0 {
                request_failed(&pool.name, None, "no usable backend");
            }
            Some(Err(Failure::new(FailureKind::NoBackend, Refusal::NoBackend.text())))
        })
    }

    fn begin_attempt(&mut self, lease: Lease, now: Instant) -> Address {
        (self.last_upload, self.is_on_reused_connection) = (now, false);
        let pool = &self.pool_ref.pool;
        if self.count > 0 {
            pool.traffic.retries.fetch_add(1, Relaxed);
        }
        self.count += 1;
        let backend = self.lease.insert(lease).backend().address;
        self.affinity.iter().for_each(|affinity| affinity.bind(&pool.name, backend));
        if let Some(history) = &mut self.history {
            history.push(Attempt {
                backend,
                started: now,
                is_secure: self.config.tls.is_some(),
                protocol: self.config.protocol,
                failure: None,
                status: None,
                duration: None,
                error: None,
            });
        }
        backend
    }

    /// The pool's `unavailable_status`, if it has one and the request ends on `kind` before any attempt.
    pub(crate) fn unavailable_status(&self, kind: FailureKind) -> Option<u16> {
        let status = self.config.unavailable_status? as u16;
        (kind == FailureKind::NoBackend && self.count == 0).then_some(status)
    }

    /// The status of a request that ends on a failure of this `kind`, which is the pool's or a backend's.
    pub(crate) fn status_for(&self, kind: FailureKind) -> u16 {
        self.unavailable_status(kind).unwrap_or(self.failure_status)
    }

    /// How many attempts have begun.
    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn backend(&self) -> Option<Address> {
        self.lease.as_ref().map(|lease| lease.backend().address)
    }

    /// Whether the present attempt may take an idle connection. After one stale connection, the backend's
    /// others may be stale too, but a client that has signed in cannot do without its own.
    pub fn may_reuse_connection(&self) -> bool {
        self.keeps_alive() && (!self.met_stale_connection || self.is_bound())
    }

    /// The client has sent another piece of its body.
    pub fn uploaded(&mut self, now: Instant) {
        self.last_upload = now;
    }

    fn is_bound(&self) -> bool {
        self.affinity.is_some()
    }

    /// Whether the backend's connection is to be kept. A client that has signed in with NTLM or Negotiate
    /// needs it kept, whatever `keepalive` says. Otherwise, a connection that names its client in a PROXY header
    /// is never kept.
    pub fn keeps_alive(&self) -> bool {
        let is_shareable = self.config.keepalive && self.config.proxy_protocol.is_none();
        (is_shareable || self.is_bound()) && !self.is_private
    }

    /// Attempts may share a connection only if this is the same for them.
    pub fn connection_group(&self) -> u64 {
        let Some(affinity) = &self.affinity else { return 0 };
        // A trusted proxy may send the requests of several clients over its one connection.
        let named = self.config.proxy_protocol.map(|_| self.client);
        BuildHasherDefault::<DefaultHasher>::default().hash_one((affinity.group, named))
    }

    /// Once an answer of 300 or more is complete, a backend gets no more of the body. After a success
    /// it may still want the rest.
    pub fn should_stop_upload(&self) -> bool {
        self.should_stop_upload
    }

    pub fn connected(&mut self, is_reused: bool) {
        self.is_on_reused_connection = is_reused;
        self.has_never_connected = false;
        self.pool_ref.pool.traffic.record_connection(is_reused);
    }

    pub(crate) fn history(&self) -> &[Attempt] {
        self.history.as_deref().unwrap_or_default()
    }

    /// The `Set-Cookie` for a client that has no backend yet, or whose backend has gone or failed it. One
    /// that was only full is kept, and its cookie is renewed if that would expire.
    pub(crate) fn sticky_cookie(
        &self,
        is_secure: bool,
        response: &(impl Fields + ?Sized),
    ) -> Option<Vec<u8>> {
        let (settings, backend) = (self.config.sticky.as_ref()?, self.backend()?);
        let kept = self.sticky.filter(|own| *own == backend || !self.tried.contains(own));
        (kept.is_none() || sticky::is_renewed(settings, response))
            .then(|| sticky::cookie(settings, kept.unwrap_or(backend), is_secure))
    }
}
