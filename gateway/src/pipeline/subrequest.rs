//! Forwarding a request of the gateway's own, with the attempts and connections of any other.

use std::task::{Context, Poll};

use evenkeel_policy::message::{Edits, Fields, NoEdits, edited};
use evenkeel_policy::{Attempts, Failure, FailureKind, Outcome, Subrequest, SubrequestResponse};
use tokio::time::Instant;

use super::download::Download;
use super::exchange::Exchange;
use super::outgoing::Outgoing;
use super::resources::Pipeline;
use crate::downstream::{Client, ResponseStart};
use crate::driver::OutgoingHead;
use crate::timer::Timer;

/// A response's body is read to keep its connection, or to pass a refusal on. A larger one is given up.
const MAX_RESPONSE_BYTES: usize = 64 << 10;
/// Ends the attempt as a client would that leaves, so that the backend is not blamed.
const RESPONSE_TOO_LARGE: Failure =
    Failure::new(FailureKind::ClientLeft, "the response is too large");

impl Pipeline {
    /// Gives the final response.
    pub(super) async fn forward_subrequest(
        &self,
        request: Subrequest,
        attempts: &mut Attempts,
    ) -> Result<SubrequestResponse, Failure> {
        let is_fast = self.shared.generation().config.server.fast_path;
        let head = OutgoingHead {
            request: &request.head(),
            target: &request.target,
            edits: &NoEdits,
            lacks_host: request.fields.value("host").is_none(),
            is_traced: false,
            is_tunnel: false,
        };
        let mut outgoing = Outgoing::new(&head, is_fast)?;
        let mut client = MemoryClient { body: request.body, response: None, response_bytes: 0 };
        let mut timer = Timer::spare();
        let mut exchange = Exchange {
            client: &mut client,
            state: None,
            stages: &mut [],
            timer: &mut timer,
            download: Download::default(),
            cache: None,
            diversion: None,
        };
        let forwarded = self.forward(&mut exchange, attempts, &mut outgoing, Instant::now()).await;
        drop(exchange);
        timer.keep_as_spare();
        match forwarded {
            Err(failure) if failure != RESPONSE_TOO_LARGE => Err(failure),
            _ => client.response.ok_or(Failure::INVALID_HEAD),
        }
    }
}

/// A subrequest's client. It has the whole request from the start, and keeps only the final response.
#[derive(Default)]
pub(super) struct MemoryClient {
    body: Vec<u8>,
    response: Option<SubrequestResponse>,
    response_bytes: usize,
}

impl Client for MemoryClient {
    const MAX_PIECE_BYTES: usize = MAX_RESPONSE_BYTES;

    fn is_body_done(&self) -> bool {
        self.body.is_empty()
    }

    fn poll_body(&mut self, _: &mut Context<'_>, into: &mut Vec<u8>) -> Poll<Result<(), Failure>> {
        into.append(&mut self.body);
        Poll::Ready(Ok(()))
    }

    fn poll_disconnect(&mut self, _: &mut Context<'_>) -> Poll<Failure> {
        Poll::Pending
    }

    fn queue_head(
        &mut self,
        start: ResponseStart<'_>,
        fields: &(impl Fields + ?Sized),
        edits: &impl Edits,
    ) -> Result<(), Failure> {
        if !start.status.is_informational() {
            let (status, fields) = (start.status.as_u16(), edited(fields, edits));
            self.response = Some(SubrequestResponse { status, fields, body: Vec::new() });
            self.response_bytes = 0;
        }
        Ok(())
    }

    fn queue_piece(&mut self, piece: &[u8], _: bool) -> Result<(), Failure> {
        self.response_bytes += piece.len();
        let is_too_large = self.response_bytes > MAX_RESPONSE_BYTES;
        if let Some(SubrequestResponse { status: 400..=499, body, .. }) = &mut self.response {
            if is_too_large { body.clear() } else { body.extend_from_slice(piece) }
        }
        if is_too_large { Err(RESPONSE_TOO_LARGE) } else { Ok(()) }
    }

    fn poll_flush(&mut self, _: &mut Context<'_>, _: &mut Timer) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    /// Nobody has been told of the response, so one that is cut short may still be retried.
    fn outcome(&self) -> Outcome {
        Outcome::default()
    }
}
