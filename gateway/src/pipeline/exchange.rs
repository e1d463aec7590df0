//! The client's side of a request: what it sends and is sent, through the policy's edits and the stages.

use std::borrow::Cow;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use evenkeel_policy::message::{Edits, Fields};
use evenkeel_policy::{Coding, Diversion, Failure, Framing, Outcome, RequestState, StageEdits};
use smallvec::SmallVec;

use super::download::Download;
use crate::cache::Observer;
use crate::downstream::{Client, ResponseStart};
use crate::timer::Timer;

/// One step between a client and whatever answers it. It knows neither protocol nor driver, and it can
/// neither wait nor fail.
pub trait Stage: Send + Sync {
    /// Sees each piece of the request's body once, however many attempts are made. A request without a
    /// body has one empty piece.
    fn see_request_piece(&mut self, _piece: &[u8], _is_last: bool) {}

    /// Sees each line of the final response's head, after the edits of the route and of earlier stages.
    fn see_response_field(&mut self, _name: &str, _value: &[u8]) {}

    /// Edits the head that the stage has seen. Returns whether the stage will change the body's length; it
    /// must then remove `Content-Length`. The answer to a HEAD, a 204 and a 304 have no body to change.
    fn edit_response_head(&mut self, _status: u16, _edits: &mut StageEdits) -> bool {
        false
    }

    /// The coding that the stage will give the response's body, if it does nothing else to that. A body that is
    /// at hand in this coding need not pass the stage.
    fn coding(&self) -> Option<Coding> {
        None
    }

    /// What to send in place of a piece of the response's body; `None` if the piece goes as it is.
    fn filter_response_piece(&mut self, _piece: &[u8], _is_last: bool) -> Option<Vec<u8>> {
        None
    }

    fn request_failed(&mut self, _failure: &Failure, _outcome: Outcome) {}
}

/// A request's stages, in the order in which its bodies pass them.
pub type Stages = SmallVec<[Box<dyn Stage>; 1]>;

/// A client with all that stands between it and a backend.
pub struct Exchange<'a, C> {
    pub client: &'a mut C,
    /// `None` for a subrequest, which has no limits and whose response is not edited.
    pub state: Option<&'a RequestState>,
    pub stages: &'a mut [Box<dyn Stage>],
    pub timer: &'a mut Timer,
    pub download: Download<'a>,
    /// Set if the cache is to see the backend's response, which it does before any edit or stage.
    pub cache: Option<Box<Observer>>,
    /// Set once a response has come that the client is not to get.
    pub diversion: Option<Box<Diversion>>,
}

impl<C: Client> Exchange<'_, C> {
    /// Appends more of the request's unfinished body.
    pub fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        into: &mut Vec<u8>,
    ) -> Poll<Result<(), Failure>> {
        let start = into.len();
        ready!(self.client.poll_body(cx, into))?;
        if let Some(state) = self.state {
            state.check_body_size(self.client.outcome().body_bytes_received)?;
        }
        for stage in &mut *self.stages {
            stage.see_request_piece(&into[start..], self.client.is_body_done());
        }
        Poll::Ready(Ok(()))
    }

    /// Queues a response's head for the client, after the stages have edited it.
    #[inline]
    pub fn queue_head(
        &mut self,
        mut start: ResponseStart<'_>,
        fields: &(impl Fields + ?Sized),
        edits: &impl Edits,
    ) -> Result<(), Failure> {
        let is_bare =
            || start.status.is_informational() || (start.is_last && start.framing.lacks_length());
        if self.stages.is_empty() || is_bare() {
            return self.client.queue_head(start, fields, edits);
        }
        let stage_edits = self.stage_edits(&mut start, fields, edits);
        self.client.queue_head(start, fields, &stage_edits.after(edits))
    }

    /// Shows a final head to the stages, once. Gives their edits, and makes `start` fit the body that they will give.
    #[inline]
    pub fn stage_edits(
        &mut self,
        start: &mut ResponseStart<'_>,
        fields: &(impl Fields + ?Sized),
        edits: &impl Edits,
    ) -> StageEdits {
        let mut own = StageEdits::default();
        for stage in &mut *self.stages {
            own.after(edits).apply(fields, |name, value| stage.see_response_field(name, value));
            if stage.edit_response_head(start.status.as_u16(), &mut own) {
                start.framing = Framing::Chunked;
                start.is_last = false;
            }
        }
        own
    }

    /// What the stages make of a piece of the response's body.
    #[inline]
    pub fn filtered<'p>(&mut self, piece: &'p [u8], is_last: bool) -> Cow<'p, [u8]> {
        self.stages.iter_mut().fold(piece.into(), |piece, stage| {
            stage.filter_response_piece(&piece, is_last).map_or(piece, Cow::Owned)
        })
    }
}

/// Waits for `work`, and drops it as soon as the client leaves.
pub async fn unless_client_leaves<T>(
    client: &mut impl Client,
    work: impl Future<Output = T>,
) -> Result<T, Failure> {
    tokio::select! {
        biased;
        failure = poll_fn(|cx| client.poll_disconnect(cx)) => Err(failure),
        result = work => Ok(result),
    }
}
