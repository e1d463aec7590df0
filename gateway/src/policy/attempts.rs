//! One request's attempts: which backend is next, whom a failure is held against, when to give up.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::{HeaderMap, HeaderName};
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, ErrorSource, ErrorType};
use pingora_http::ResponseHeader;
use tokio::time::Instant;

use super::Target;
use crate::config::{Address, PoolConfig};
use crate::pool::{Fault, Lease};
use crate::telemetry::Attempt;
use crate::upstream::{IdleConnections, LoadReport, Wanted, load_report};
use crate::{telemetry, upstream};

/// A client that has sent nothing of its body for this long may be why a backend hangs up.
const STALL: Duration = Duration::from_secs(1);

pub struct Attempts {
    pub target: Arc<Target>,
    /// The settings of the latest attempt. Holding the snapshot instead would keep its selectors in
    /// memory for as long as a slow request lasts.
    pub config: Arc<PoolConfig>,
    lease: Option<Lease>,
    tried: Vec<Address>,
    attempts: u32,
    /// Kept only for the access log.
    history: Option<Vec<Attempt>>,
    has_reported: bool,
    is_on_reused_connection: bool,
    /// The last attempt met a pooled connection that the backend had closed.
    met_stale_connection: bool,
    /// What the client gets if no further attempt can be made.
    pub failure_status: u16,
    /// When the attempt began, or the client last sent a part of its body.
    pub last_upload: Instant,
}

/// How far a failed attempt got.
#[derive(Clone, Copy)]
pub enum Stage {
    Connecting,
    Sent {
        /// Its body is still at hand, and the client has no response yet.
        can_be_resent: bool,
        is_idempotent: bool,
        /// The client had not yet sent all of its body.
        was_uploading: bool,
    },
}

enum Retry {
    /// The backend did no work on the request, or is gone.
    Free,
    FromBudget,
    Never,
}

impl Attempts {
    pub fn new(target: Arc<Target>, is_logged: bool, now: Instant) -> Self {
        Self {
            config: target.with_snapshot(|snapshot| snapshot.config.clone()),
            target,
            lease: None,
            tried: Vec::new(),
            attempts: 0,
            history: is_logged.then(Vec::new),
            has_reported: false,
            is_on_reused_connection: false,
            met_stale_connection: false,
            failure_status: 503,
            last_upload: now,
        }
    }

    /// Leases the next backend; `None` if none may serve.
    pub fn attempt(
        &mut self,
        key: Option<&[u8]>,
        wanted: Wanted,
        idle: &Arc<IdleConnections>,
    ) -> Option<Box<HttpPeer>> {
        let now = Instant::now();
        (self.lease, self.last_upload) = (None, now);
        let lease = self.target.with_snapshot(|snapshot| {
            snapshot.lease(&self.tried, key, now).or_else(|| {
                // A stale connection says nothing against its backend, which may be the only one.
                let (_, earlier) = self.tried.split_last().filter(|_| self.met_stale_connection)?;
                snapshot.lease(earlier, key, now)
            })
        });
        let Some(lease) = lease else {
            if self.attempts == 0 {
                telemetry::request_failed(&self.target.pool.name, None, || {
                    "no usable backend".into()
                });
            }
            return None;
        };
        if self.attempts > 0 {
            self.target.pool.traffic.retries.fetch_add(1, Relaxed);
        }
        self.attempts += 1;
        let backend = self.lease.insert(lease).backend().address;
        if let Some(history) = &mut self.history {
            history.push(Attempt { backend, status: None, seconds: None, error: None });
        }
        // Other pooled connections may be stale too.
        let must_be_new = self.met_stale_connection;
        let mut peer = Box::new(upstream::peer(backend, &self.config).ok()?);
        self.is_on_reused_connection =
            upstream::provide(&mut peer, backend, wanted, must_be_new, &self.config, idle);
        Some(peer)
    }

    pub fn connected(&mut self, was_in_pingoras_pool: bool) {
        self.is_on_reused_connection |= was_in_pingoras_pool;
        let traffic = &self.target.pool.traffic;
        let (reused, new) = (&traffic.reused_connections, &traffic.new_connections);
        if self.is_on_reused_connection { reused } else { new }.fetch_add(1, Relaxed);
    }

    pub fn history(&self) -> &[Attempt] {
        self.history.as_deref().unwrap_or_default()
    }

    fn note(&mut self, write: impl FnOnce(&mut Attempt)) {
        if let Some((attempt, lease)) =
            self.history.as_mut().and_then(|all| all.last_mut()).zip(self.lease.as_ref())
        {
            attempt.seconds.get_or_insert(lease.age().as_micros() as f64 / 1e6);
            write(attempt);
        }
    }

    pub fn backend_address(&self) -> Option<Address> {
        self.lease.as_ref().map(|lease| lease.backend().address)
    }

    /// Takes the head of a backend's response, and strips its load report.
    pub fn receive(&mut self, response: &mut ResponseHeader) {
        if self.take_report(&response.headers) {
            for name in load_report::field_names(self.config.ralb.header.as_ref()) {
                response.remove_header(name);
            }
        }
        let Some(lease) = &mut self.lease else { return };
        let status = response.status.as_u16();
        if status >= 200 || status == 101 {
            lease.responded(status, Instant::now());
            if is_grpc_refusal(&response.headers) {
                lease.refused();
            }
            if self.config.passive_health.statuses.contains(status) {
                lease.fail(Fault::Status(status), &self.target.pool, &self.config);
            }
            self.note(|attempt| attempt.status = Some(status));
        }
    }

    /// Takes a response's trailers, and strips their load report.
    pub fn receive_trailers(&mut self, trailers: &mut HeaderMap) {
        self.lease.iter_mut().filter(|_| is_grpc_refusal(trailers)).for_each(Lease::refused);
        if self.take_report(trailers) {
            for name in load_report::field_names(self.config.ralb.header.as_ref()) {
                trailers.remove(name);
            }
        }
    }

    /// Returns whether `fields` hold a report. Only a response's first one counts.
    fn take_report(&mut self, fields: &HeaderMap) -> bool {
        let report = LoadReport::in_fields(fields, self.config.ralb.header.as_ref());
        if let (Some(report), Some(lease)) = (report, &self.lease)
            && !std::mem::replace(&mut self.has_reported, true)
        {
            report.record(&self.target.pool, lease.backend());
        }
        report.is_some()
    }

    /// Records a failed attempt. Returns whether to make another.
    pub fn fail(&mut self, error: &Error, stage: Stage) -> bool {
        self.note(|attempt| {
            attempt.error =
                (*error.esource() == ErrorSource::Upstream).then(|| upstream::describe(error))
        });
        let Some(lease) = &mut self.lease else { return false };
        let fault = upstream::fault(error);
        let was_never_begun = upstream::was_never_begun(error);
        if fault.is_some()
            && !was_never_begun
            && matches!(stage, Stage::Sent { was_uploading: true, .. })
        {
            // A backend may rightly give up on a client that stalls, or on a body that it has refused.
            let has_stalled = match error.etype() {
                ErrorType::ReadTimedout => true,
                ErrorType::WriteTimedout | ErrorType::InvalidHTTPHeader => false,
                _ => self.last_upload.elapsed() >= STALL,
            };
            if has_stalled || lease.has_responded() {
                // Over HTTP/2 the read timeout runs on while the client is still sending.
                let was_sending =
                    self.last_upload.elapsed() < self.config.timeouts.read.min(STALL) / 2;
                self.failure_status = if was_sending { 504 } else { 408 };
                return false;
            }
        }
        let is_unanswered = fault.is_some() && !lease.has_responded();
        let has_closed = upstream::is_closed_connection(error);
        let (retry, is_stale) = match stage {
            Stage::Connecting => (Retry::Free, false),
            Stage::Sent { can_be_resent, is_idempotent, .. } => {
                let retry = match (can_be_resent && is_unanswered, is_idempotent) {
                    (true, _) if was_never_begun => Retry::Free,
                    (true, true) if has_closed => Retry::Free,
                    (true, true) => Retry::FromBudget,
                    _ => Retry::Never,
                };
                (
                    retry,
                    is_unanswered
                        && (was_never_begun || (has_closed && self.is_on_reused_connection)),
                )
            }
        };
        self.met_stale_connection = is_stale;
        let (pool, address) = (&self.target.pool, lease.backend().address);
        if let Some(fault) = fault.filter(|_| !is_stale) {
            lease.fail(fault, pool, &self.config);
        }
        self.tried.push(address);
        self.failure_status = match fault {
            Some(Fault::Timeout | Fault::ConnectTimeout) => 504,
            _ => 502,
        };
        let will_retry = self.attempts < self.config.retries.attempts
            && match retry {
                Retry::Free => true,
                Retry::FromBudget => pool.spend_retry(&self.config),
                Retry::Never => false,
            };
        let is_routine = is_stale && will_retry;
        if (fault.is_some() || upstream::is_own_trouble(error)) && !is_routine {
            telemetry::request_failed(&pool.name, Some(address), || upstream::describe(error));
        }
        will_retry
    }
}

/// gRPC fails with HTTP 200. These are its UNKNOWN, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, INTERNAL
/// and UNAVAILABLE; the other codes are the caller's doing.
fn is_grpc_refusal(fields: &HeaderMap) -> bool {
    static STATUS: HeaderName = HeaderName::from_static("grpc-status");
    fields
        .get(&STATUS)
        .is_some_and(|code| matches!(code.as_bytes(), b"2" | b"4" | b"8" | b"13" | b"14"))
}
