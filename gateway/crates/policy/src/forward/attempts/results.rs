//! What an attempt's response or failure is recorded as, and whether another attempt follows.

use evenkeel_pool::{Fault, Interruption};
use http::Method;
use tokio::time::Instant;

use super::Attempts;
use super::grpc_call::GrpcProgress;
use crate::edits::response_edits::ResponseEdits;
use crate::forward::failure::{Failure, FailureKind};
use crate::forward::retry::{Blame, FailedAttempt, FailurePoint, Retry};
use crate::protocol::framing::Framing;
use crate::protocol::load_report::LoadReport;
use crate::protocol::message::Fields;
use crate::protocol::upgrade::is_http2;
use crate::record::access_record::Attempt;
use crate::record::failure_log::request_failed;

/// What the gateway knows of a request when a response's head comes.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The request has asked for another protocol.
    pub may_switch: bool,
    /// All of the request's body has come, and is still at hand.
    pub can_be_resent: bool,
}

/// A response's head that is to be passed on.
#[derive(Clone, Copy)]
pub struct Received {
    pub framing: Framing,
    pub(crate) has_load_report: bool,
}

impl Attempts {
    /// The log's entry for the present attempt, whose time ends at the first call.
    pub(super) fn logged(&mut self, now: Instant) -> Option<&mut Attempt> {
        let (attempt, lease) = (self.history.as_mut()?.last_mut()?, self.lease.as_ref()?);
        attempt.duration.get_or_insert(lease.age(now));
        Some(attempt)
    }

    /// Takes the head of a backend's response, interim or final. It fails the attempt if the head is invalid,
    /// or is given up for another backend's.
    pub fn receive(
        &mut self,
        status: u16,
        fields: &(impl Fields + ?Sized),
        Progress { may_switch, can_be_resent }: Progress,
        now: Instant,
    ) -> Result<Received, Failure> {
        if status == 101 && (!may_switch || fields.items("upgrade").any(is_http2)) {
            return Err(Failure::INVALID_HEAD);
        }
        let framing = Framing::of(status, self.method == Method::HEAD, fields)
            .ok_or(Failure::INVALID_HEAD)?;
        let has_load_report = self.record_response(status, fields, now);
        if status >= 400
            && can_be_resent
            && self.method.is_idempotent()
            && self.retries_status(status, now)
        {
            return Err(Failure::RETRIED_STATUS);
        }
        Ok(Received { framing, has_load_report })
    }

    /// Tells the pool and the log of a response's head. Returns whether the head holds a load report.
    fn record_response(
        &mut self,
        status: u16,
        fields: &(impl Fields + ?Sized),
        now: Instant,
    ) -> bool {
        let has_report = self.take_report(fields);
        if let Some(lease) = self.lease.as_mut().filter(|_| status >= 200 || status == 101) {
            if let Some(class) = self.class {
                lease.record_wait(status, now - self.last_upload, class);
            }
            if let Some(observation) = &mut self.observation {
                observation.backend_time = now - self.last_upload;
            }
            lease.responded(status, now);
            self.should_stop_upload = stops_upload(status);
            if self.config.passive_health.statuses.contains(status) {
                self.pool_ref.pool.record_failure(lease, Fault::Status(status), &self.config);
            }
            self.logged(now).into_iter().for_each(|attempt| attempt.status = Some(status));
            self.see_grpc_head(status, fields, now);
        }
        has_report
    }

    /// Whether the answer that has just come is given up for another backend's. The request must be fit to
    /// be repeated.
    fn retries_status(&mut self, status: u16, now: Instant) -> bool {
        if !self.is_status_to_retry(status) || self.count >= self.max_attempts() || self.is_bound()
        {
            return false;
        }
        let tried: Vec<_> = self.tried.iter().copied().chain(self.backend()).collect();
        let lease = self.pool_ref.with_snapshot(|snapshot| {
            let is_allowed = snapshot.is_worth_waiting_for(&tried)
                && self.pool_ref.pool.spend_retry(&self.config);
            is_allowed.then(|| snapshot.lease(&tried, self.hash_key.as_deref(), now))?
        });
        self.next_lease = lease.map(Box::new);
        self.next_lease.is_some()
    }

    /// Takes a response's trailers, and gives the edits that strip their load report.
    pub fn receive_trailers(&mut self, trailers: &impl Fields, now: Instant) -> ResponseEdits<'_> {
        self.see_grpc_trailers(trailers, now);
        ResponseEdits::of_trailers(self.take_report(trailers).then_some(&self.config.ralb))
    }

    /// Returns whether `fields` hold a report. Only a response's first one counts.
    fn take_report(&mut self, fields: &(impl Fields + ?Sized)) -> bool {
        let report = LoadReport::in_fields(fields, self.config.ralb.header.as_ref());
        if let (Some(report), Some(lease)) = (report, &self.lease)
            && !std::mem::replace(&mut self.has_reported, true)
        {
            report.record(&self.pool_ref.pool, lease.backend());
        }
        report.is_some()
    }

    /// Records that `timeouts.total` has ended the present attempt, if one is under way.
    pub fn record_total_timeout(&self) {
        if let Some(lease) = &self.lease {
            lease.record_interruption(Interruption::TotalTimeout);
        }
    }

    /// Records a failed attempt. Returns whether to make another.
    pub fn record_failure_and_decide_retry(
        &mut self,
        failure: &Failure,
        mut point: FailurePoint,
        now: Instant,
    ) -> bool {
        if failure.kind == FailureKind::RetriedStatus {
            self.tried.extend(self.backend());
            (self.met_stale_connection, self.has_reported) = (false, false);
            self.grpc = GrpcProgress::None;
            return true;
        }
        if let Some(attempt) = self.logged(now) {
            attempt.failure = Some(failure.kind).filter(|kind| kind.is_upstream());
            attempt.error = attempt.failure.map(|_| failure.text.clone());
        }
        // A gRPC backend ends a call with a status, so an open stream from the client does not excuse a break.
        if let FailurePoint::Sent { was_uploading, .. } = &mut point
            && self.grpc == GrpcProgress::Awaited
            && failure.kind != FailureKind::ReadTimeout
        {
            *was_uploading = false;
        }
        let Some(lease) = &mut self.lease else { return false };
        let attempt = FailedAttempt {
            kind: failure.kind,
            point,
            is_idempotent: self.method.is_idempotent(),
            has_responded: lease.has_responded(),
            is_on_reused_connection: self.is_on_reused_connection,
            client_silence: now - self.last_upload,
        };
        let (verdict, pool, address) =
            (attempt.judge(), &self.pool_ref.pool, lease.backend().address);
        match verdict.blame {
            Blame::Backend(fault) => pool.record_failure(lease, fault, &self.config),
            Blame::StaleConnection => lease.record_interruption(Interruption::ClosedConnection),
            Blame::Gateway => lease.record_interruption(Interruption::Gateway),
            Blame::Client => {}
        }
        self.met_stale_connection = verdict.blame == Blame::StaleConnection;
        self.failure_status = verdict.status;
        // A backend is listed once however many stale connections it has in a row, so that it can be tried again.
        if self.tried.last() != Some(&address) {
            self.tried.push(address);
        }
        let will_retry = self.count < self.max_attempts()
            && match verdict.retry {
                Retry::Free => true,
                Retry::FromBudget => pool.spend_retry(&self.config),
                Retry::Never => false,
            };
        let is_routine = self.met_stale_connection && will_retry;
        if verdict.blame != Blame::Client && !is_routine {
            request_failed(&pool.name, Some(address), &failure.text);
        }
        will_retry
    }
}

/// Whether a backend that answers with this status gets no more of the body.
pub fn stops_upload(status: u16) -> bool {
    status >= 300
}
