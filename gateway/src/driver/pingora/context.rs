//! One request's state between Pingora's hooks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use evenkeel_policy::message::Fields;
use evenkeel_policy::{Attempts, Compressor, Failure, Mirror, Outcome, Reply, RequestState, Stage};
use http::Version;
use http::header::CONTENT_LENGTH;
use parking_lot::Mutex;
use pingora_core::protocols::http::ServerSession;
use pingora_core::{Error, Result};
use pingora_http::ResponseHeader;
use pingora_proxy::Session;
use tokio::time::Instant;

use super::heads;
use super::request_scope::RequestScope;
use super::stream::ClientStream;
use crate::downstream::Serving;
use crate::driver::services::{SentMirror, send_mirror};
use crate::upstream::{Reservation, failures};

/// The request is recorded when this is dropped, if it has not been.
pub struct Context {
    _serving: Serving,
    pub scope: Arc<RequestScope>,
    /// Set by the first hook.
    pub state: Option<RequestState>,
    /// `None` unless the request goes to a pool.
    pub attempts: Option<Attempts>,
    /// Held while an attempt connects.
    pub reservation: Option<Reservation>,
    /// While it waits for the rest of the body.
    pub mirror: Option<Box<Mirror>>,
    sent_mirror: Option<SentMirror>,
    pub compressor: Option<Box<Compressor>>,
    /// The backend's whole refusal has come before the end of the upload. Nothing that happens then is
    /// a failure.
    pub has_early_response: bool,
    /// As of the latest hook that noted it.
    pub outcome: Outcome,
    /// The real session, once `logging` has left Pingora an empty one.
    pub ended: Mutex<Option<Box<ServerSession>>>,
}

impl Context {
    pub fn new(scope: &Arc<RequestScope>) -> Self {
        scope.has_begun.store(true, Relaxed);
        Self {
            _serving: scope.connection.serve(Instant::now()),
            scope: scope.clone(),
            state: None,
            attempts: None,
            reservation: None,
            mirror: None,
            sent_mirror: None,
            compressor: None,
            has_early_response: false,
            outcome: Outcome::default(),
            ended: Mutex::default(),
        }
    }

    /// Pingora calls the hooks that need these only for a request that has them.
    pub fn forwarded(&mut self) -> Result<(&RequestState, &mut Attempts)> {
        let both = self.state.as_ref().zip(self.attempts.as_mut());
        both.ok_or_else(|| Error::new_str("the request has no pool"))
    }

    /// The end of the backend's response has come. Pingora would wait for the rest of an upload, and
    /// from an HTTP/2 client without any limit.
    pub fn answered(&mut self, session: &mut Session) {
        self.scope.disconnect.allow_half_close(true);
        let Some(attempts) = self.attempts.as_ref().filter(|_| !session.is_body_done()) else {
            return;
        };
        self.has_early_response = attempts.should_stop_upload();
        let limit =
            if self.has_early_response { Duration::ZERO } else { attempts.config.timeouts.read };
        self.scope.stream_timeout.watch(limit, Some(write_timeouts(session, attempts)));
    }

    /// Call it once the request's whole body has come.
    pub fn send_mirror(&mut self) {
        if let Some(mirror) = self.mirror.take() {
            self.sent_mirror = Some(send_mirror(mirror));
        }
    }

    pub fn end_attempt(&mut self) {
        self.reservation = None;
        self.scope.upload.stop();
        self.scope.blocked_upload.stop();
        self.scope.stream_timeout.stop();
    }

    pub fn decide_retry(&mut self, mut error: Box<Error>, stage: Stage) -> Box<Error> {
        self.end_attempt();
        let failure = failures::failure(&error);
        error.set_retry(self.forwarded().is_ok_and(|(state, attempts)| {
            state.record_failure_and_decide_retry(&failure, stage, attempts, Instant::now())
        }));
        error
    }

    pub fn give_up(&mut self, failure: Failure) -> Option<Reply> {
        if let Some(mirror) = &self.sent_mirror {
            mirror.request_failed(&failure, self.outcome);
        }
        self.state.as_mut()?.give_up(failure, self.attempts.as_ref(), Instant::now())
    }

    /// What the client's connection needs to know before a final response.
    pub fn prepare_connection(&self, session: &mut Session, response: &ResponseHeader) {
        let version = session.req_header().version;
        // Without chunks, only a close can end it.
        let has_no_end =
            version == Version::HTTP_10 && !response.headers.contains_key(CONTENT_LENGTH);
        // Pingora reads only the first `Connection` line.
        let is_last = session.req_header().headers.has_item("connection", "close");
        if has_no_end || is_last || self.scope.connection.is_draining() {
            session.set_keepalive(None);
        }
        if version != Version::HTTP_2 && !session.is_body_done() {
            self.scope.connection.must_linger.store(true, Relaxed);
        }
    }

    pub async fn send_reply(&self, session: &mut Session, reply: Reply) -> Result<()> {
        let Some(state) = &self.state else { return Ok(()) };
        if reply.closes() {
            return Err(failures::error(Failure::DROPPED));
        }
        let head = heads::of_reply(state, &reply)?;
        self.prepare_connection(session, &head);
        session.write_response_header(Box::new(head), false).await?;
        session.write_response_body(Some(reply.body).filter(|_| !state.is_head()), true).await
    }

    pub fn note_outcome(&mut self, session: &Session) {
        self.outcome = Outcome {
            status: final_status(session),
            body_bytes_received: session.body_bytes_read(),
            body_bytes_sent: session.body_bytes_sent(),
        };
    }

    pub async fn relay_tunnel(&mut self, session: ServerSession) {
        let (ServerSession::H1(session), Some(attempts)) = (session, &self.attempts) else {
            return;
        };
        let Some(client) = ClientStream::into_socket(session.into_inner()) else { return };
        let limit = attempts.config.timeouts.tunnel;
        if let Err(failure) = self.scope.tunnel.relay(client, limit, &mut self.outcome).await {
            self.give_up(failure);
        }
    }

    pub fn finish(&mut self) {
        if let Some(state) = self.state.take() {
            let policy = &self.scope.shared.generation().policy;
            policy.finish(state, self.outcome, self.attempts.take(), Instant::now());
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.state.is_none() {
            return;
        }
        if let Some(failure) = self.scope.disconnect.failure() {
            if !self.has_early_response {
                self.give_up(failure);
            }
        } else if self.scope.stream_timeout.is_stuck() {
            let stage = Stage::Sent { can_be_resent: false, was_uploading: false };
            self.decide_retry(failures::error(Failure::WRITE_TIMEOUT), stage);
            self.give_up(Failure::WRITE_TIMEOUT);
        } else {
            self.give_up(Failure::cut_off());
        }
        self.finish();
    }
}

/// How long Pingora may be busy writing, to either side.
pub fn write_timeouts(session: &Session, attempts: &Attempts) -> Duration {
    attempts.config.timeouts.write + session.get_write_timeout().unwrap_or_default()
}

/// The status that the client has been sent, not counting interim ones.
pub fn final_status(session: &Session) -> Option<u16> {
    let status = session.response_written()?.status.as_u16();
    (status >= 200 || status == 101).then_some(status)
}
