//! One request to a backend on the cache's behalf. Its response is stored while it passes to the client.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use evenkeel_policy::message::{Fields, OwnedFields, decimal, is_among};
use evenkeel_policy::{CacheRequest, Failure, FailureKind, Requester};
use http::{Method, StatusCode};
use tokio::time::Instant;

use super::body::Body;
use super::freshness::{Arrival, Freshness};
use super::observer::{BackendHead, Verdict};
use super::permit::Permit;
use super::sharing::is_storable;
use super::status::{Forwarded, Source};
use super::stored::{Stored, StoredHead};

const CONDITIONS: [&str; 2] = ["if-modified-since", "if-none-match"];
const CONDITIONS_AND_RANGE: [&str; 4] = ["if-modified-since", "if-none-match", "if-range", "range"];

/// Ends an attempt as a client would that leaves, so that it is neither retried nor blamed on the backend.
const NOT_NEEDED: Failure = Failure::new(FailureKind::ClientLeft, "the response is not needed");

/// A request to a backend, and what has become of its response so far.
pub struct Fetch {
    /// The request as it is sent, with the validators of `stale` in place of the client's.
    pub request: CacheRequest,
    why: Forwarded,
    stale: Option<Arc<Stored>>,
    is_revalidation: bool,
    /// `None` once it is known that nothing more will be stored.
    permit: Option<Permit>,
    has_client: bool,
    started: Instant,
    progress: Progress,
}

enum Progress {
    /// No final head has come, or the response is passed on and nothing is left to do.
    Passing,
    Collecting(Box<StoredHead>, Body),
    /// The client gets a 206 or a 304, and the whole response could be stored.
    Partial,
    /// A stored response answers in place of the backend's.
    Replaced(Arc<Stored>, Source),
}

/// What is left to do once a fetch's attempts have ended.
pub enum FetchEnd {
    /// The client gets what the attempts came to.
    Relayed,
    /// So it does, but that was only a part, and this fetch is to get the whole response in the background.
    Continued(Box<Fetch>),
    /// The client has been sent nothing, and gets this.
    Answer(Arc<Stored>, Source),
}

impl Fetch {
    /// A fetch whose response a client waits for. Without a `permit`, that is not stored.
    pub(super) fn new(
        request: &CacheRequest,
        why: Forwarded,
        stale: Option<Arc<Stored>>,
        permit: Option<Permit>,
        now: Instant,
    ) -> Box<Self> {
        let mut request = request.clone();
        let validators = stale.iter().flat_map(|stale| stale.head.validators());
        let validators: Vec<_> = validators.filter(|_| permit.is_some()).collect();
        let is_revalidation = !validators.is_empty();
        if is_revalidation {
            request.fields = without(&request.fields, &CONDITIONS);
            validators.into_iter().for_each(|(name, value)| request.fields.add(name, value));
        }
        Box::new(Self {
            request,
            why,
            stale,
            is_revalidation,
            permit,
            has_client: true,
            started: now,
            progress: Progress::Passing,
        })
    }

    /// A fetch of the whole response to `request`, for the store alone.
    pub(super) fn in_background(
        request: &CacheRequest,
        stale: Option<Arc<Stored>>,
        permit: Permit,
        now: Instant,
    ) -> Box<Self> {
        let fields = without(&request.fields, &CONDITIONS_AND_RANGE);
        let request = CacheRequest { method: Method::GET, fields, ..request.clone() };
        let mut fetch = Self::new(&request, Forwarded::Stale, stale, Some(permit), now);
        fetch.has_client = false;
        fetch
    }

    /// Whether other requests may be waiting for the rest of the response.
    pub(super) fn is_awaited(&self) -> bool {
        self.permit.is_some()
    }

    /// Takes the final head of an attempt. The error ends the attempt, whose response nobody needs.
    pub(super) fn see_head(&mut self, head: &BackendHead<'_>) -> Result<Verdict, Failure> {
        let now = Instant::now();
        let arrival = Arrival { instant: now, date: SystemTime::now(), delay: now - self.started };
        let status = head.status.as_u16();
        let is_error = matches!(status, 500 | 502..=504);
        self.progress = Progress::Passing;
        if is_error && let Some(stale) = self.stale_for_error(now) {
            self.fail();
            self.progress = Progress::Replaced(stale, Source::StaleIfError(Some(status)));
            return Err(NOT_NEEDED);
        }
        if let Some(stale) = self.stale.clone().filter(|_| self.is_revalidation && status == 304) {
            self.see_confirmation(&stale, &head.end_to_end_fields(), arrival);
            return Ok(Verdict::Withhold);
        }
        if self.permit.is_some() {
            let fields = head.end_to_end_fields();
            let response = StoredHead::new(
                head.status,
                head.reason,
                &fields,
                head.attempts.backend(),
                arrival,
            );
            match status {
                206 | 304 => self.see_partial(&response),
                _ => self.see_whole(response, head.received.framing.declared_length()),
            }
        }
        let is_stored = matches!(self.progress, Progress::Collecting(..));
        match (self.has_client, is_stored) {
            (true, _) => Ok(Verdict::Pass(Some(self.why.value(is_stored)))),
            (false, true) => Ok(Verdict::Withhold),
            (false, false) => Err(NOT_NEEDED),
        }
    }

    /// Takes a piece of the body, and returns whether the client gets it. The response is stored with its last piece,
    /// so that a client which has all of it can count on a hit.
    pub(super) fn see_piece(&mut self, piece: &[u8], is_last: bool) -> Result<bool, Failure> {
        match std::mem::replace(&mut self.progress, Progress::Passing) {
            Progress::Collecting(head, mut body) => {
                if !body.append(piece) {
                    self.give_up_storing();
                    return if self.has_client { Ok(true) } else { Err(NOT_NEEDED) };
                }
                if is_last {
                    self.store(Arc::new(Stored { head: *head, body: body.finish() }));
                } else {
                    self.progress = Progress::Collecting(head, body);
                }
            }
            other => self.progress = other,
        }
        Ok(self.has_client && !matches!(self.progress, Progress::Replaced(..)))
    }

    /// A stored response has no trailers, so one that needs them is not stored.
    pub(super) fn see_trailers(&mut self) {
        if matches!(self.progress, Progress::Collecting(..)) {
            self.give_up_storing();
        }
    }

    /// Ends the fetch, whose attempts came to `failure` if there is one. Only a client that `has_no_response` can still
    /// get a stored one.
    pub fn end(mut self, failure: Option<&Failure>, has_no_response: bool) -> FetchEnd {
        let now = Instant::now();
        let is_pool_failing = failure.is_some_and(|failure| failure.kind.is_of_pool());
        if is_pool_failing {
            self.fail();
        }
        let stale = self.stale_for_error(now).filter(|_| is_pool_failing && has_no_response);
        match (self.progress, self.permit, stale) {
            (Progress::Replaced(stored, source), ..) => FetchEnd::Answer(stored, source),
            (_, _, Some(stale)) => FetchEnd::Answer(stale, Source::StaleIfError(None)),
            (Progress::Partial, Some(permit), _) => {
                FetchEnd::Continued(Self::in_background(&self.request, None, permit, now))
            }
            _ => FetchEnd::Relayed,
        }
    }

    /// Takes the 304 that says that `stale` is still current. What it adds may be for this client alone.
    fn see_confirmation(&mut self, stale: &Stored, fields: &OwnedFields, arrival: Arrival) {
        let updated = Arc::new(stale.updated(fields, arrival));
        // The stored response is `public`, but that says nothing of the fields that are sent to one user.
        let is_for_all = self.request.requester != Requester::Identified
            || Freshness::of(fields, arrival).is_public;
        if is_for_all && is_storable(updated.head.status.as_u16(), &updated.head, &self.request) {
            self.store(updated.clone());
        } else {
            self.give_up_storing();
        }
        self.progress = Progress::Replaced(updated, Source::Revalidated(self.why));
    }

    fn see_whole(&mut self, response: StoredHead, length: Option<u64>) {
        let status = response.status;
        let is_storable = is_storable(status.as_u16(), &response, &self.request);
        let permit = self.permit.as_ref().filter(|_| is_storable);
        match permit.and_then(|permit| Body::new(&permit.cache, length.unwrap_or(0))) {
            Some(body) => self.progress = Progress::Collecting(Box::new(response), body),
            None if status.is_server_error() => self.fail(),
            // A backend that sheds load needs the next burst collapsed more than ever.
            None if status == StatusCode::TOO_MANY_REQUESTS => self.fail(),
            None => {
                // One client's fault or refusal does not outdate the stored response.
                let is_gone = matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE);
                self.stale.take_if(|_| status.is_client_error() && !is_gone);
                self.give_up_storing();
            }
        }
    }

    /// Takes the answer to the client's own range or condition. Sending those on means that a response which is
    /// private or huge is never fetched whole for a client that asked for less.
    fn see_partial(&mut self, response: &StoredHead) {
        let Some(permit) = self.permit.take() else { return };
        let is_part = response.status == StatusCode::PARTIAL_CONTENT;
        let size = response
            .fields
            .value("content-range")
            .and_then(|range| decimal(range.rsplit(|&byte| byte == b'/').next()?));
        let fits = size.is_some_and(|size| size <= permit.cache.max_object.load(Relaxed));
        if !is_storable(200, response, &self.request) || (is_part && !fits) {
            permit.set_shared(false);
        } else if permit.leads() && self.has_client {
            self.progress = Progress::Partial;
            self.permit = Some(permit);
        } else if is_part {
            permit.set_shared(true);
        }
    }

    fn stale_for_error(&self, now: Instant) -> Option<Arc<Stored>> {
        self.stale.clone().filter(|stale| stale.stands_in_for_error(&self.request, now))
    }

    fn store(&mut self, stored: Arc<Stored>) {
        if let Some(permit) = self.permit.take() {
            permit.store(&self.request, stored, Instant::now());
        }
    }

    /// Releases the waiters, and lets later requests for the key go to the backend side by side.
    fn give_up_storing(&mut self) {
        self.progress = Progress::Passing;
        let Some(permit) = self.permit.take() else { return };
        permit.set_shared(false);
        // An answer to one user does not outdate what strangers get, unless that user has just been given it too.
        let is_outdated = self.request.requester == Requester::Anonymous || !self.has_client;
        if let Some(stale) = self.stale.take().filter(|_| is_outdated) {
            permit.remove(&stale);
        }
    }

    /// Releases the waiters with the news that their pool has failed. Nothing is stored after this.
    pub(super) fn fail(&mut self) {
        if let Some(permit) = self.permit.take() {
            permit.fail();
        }
    }
}

fn without(fields: &OwnedFields, names: &[&str]) -> OwnedFields {
    let mut rest = OwnedFields::new();
    for (name, value) in fields.lines().filter(|(name, _)| !is_among(name, names)) {
        rest.add(name, value);
    }
    rest
}
