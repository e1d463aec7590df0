//! What a request's body and its response's pass through, between the client and any driver.
//!
//! To add a filter, implement [`Stage`] and add it in [`stages_of`]. A stage that a route does not ask for
//! does not exist.

use std::sync::Arc;

use evenkeel_policy::message::{Fields, RequestHead};
use evenkeel_policy::{
    Coding, Compression, DownstreamPeer, Failure, FailureKind, Mirror, Outcome, RequestState,
    StageEdits,
};
use tokio::task::AbortHandle;

use super::exchange::{Stage, Stages};
use super::resources::Pipeline;

/// The stages of a request that goes to a pool or, without `is_forwarded`, gets a file.
#[inline]
pub fn stages_of(
    pipeline: &Arc<Pipeline>,
    state: &RequestState,
    head: &RequestHead<'_, impl Fields + ?Sized>,
    peer: &DownstreamPeer,
    is_forwarded: bool,
) -> Stages {
    let mut stages = Stages::new();
    if is_forwarded {
        state.for_each_mirror(head, peer, |mirror| {
            let pipeline = pipeline.clone();
            stages.push(Box::new(Mirroring { pipeline, unsent: Some(mirror), sent: None }));
        });
    }
    if let Some(compression) = state.compression(head.fields) {
        stages.push(Box::new(compression));
    }
    stages
}

impl Stage for Compression {
    fn see_response_field(&mut self, name: &str, value: &[u8]) {
        self.see_field(name, value);
    }

    fn edit_response_head(&mut self, status: u16, edits: &mut StageEdits) -> bool {
        self.edit_head(status, edits)
    }

    fn coding(&self) -> Option<Coding> {
        self.body_coding()
    }

    fn filter_response_piece(&mut self, piece: &[u8], is_last: bool) -> Option<Vec<u8>> {
        self.compress(piece, is_last)
    }
}

/// Collects a request's body for one mirror, and then sends the copy in the background.
struct Mirroring {
    pipeline: Arc<Pipeline>,
    unsent: Option<Box<Mirror>>,
    /// The copy's task, which goes on when this is dropped.
    sent: Option<AbortHandle>,
}

impl Stage for Mirroring {
    fn see_request_piece(&mut self, piece: &[u8], is_last: bool) {
        self.unsent = self.unsent.take().and_then(|mirror| mirror.collect(piece));
        if let Some(mirror) = self.unsent.take_if(|_| is_last) {
            let pipeline = self.pipeline.clone();
            self.sent =
                Some(tokio::spawn(async move { mirror.send(&*pipeline).await }).abort_handle());
        }
    }

    /// Cancels the copy if the real request's client has left without an answer.
    fn request_failed(&mut self, failure: &Failure, outcome: Outcome) {
        if let Some(sent) = &self.sent
            && failure.kind == FailureKind::ClientLeft
            && outcome.status.is_none()
        {
            sent.abort();
        }
    }
}
