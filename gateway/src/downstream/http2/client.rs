//! An HTTP/2 stream as a [`Client`].

use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::Bytes;
use evenkeel_policy::message::{Edits, Fields, is_among};
use evenkeel_policy::{Failure, Outcome};
use http::{HeaderMap, HeaderName, HeaderValue, Response};

use super::stream::{Http2Stream, NOT_IN_HTTP2};
use crate::downstream::client::{Client, ResponseStart};
use crate::timer::Timer;

impl Client for Http2Stream {
    /// Each stream of a client that reads nothing holds up to two pieces.
    const MAX_PIECE_BYTES: usize = 64 << 10;

    fn is_body_done(&self) -> bool {
        self.is_body_done()
    }

    fn poll_body(&mut self, cx: &mut Context<'_>, into: &mut Vec<u8>) -> Poll<Result<(), Failure>> {
        self.poll_body(cx).map_ok(|piece| into.extend_from_slice(&piece.unwrap_or_default()))
    }

    fn poll_disconnect(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        self.poll_disconnect(cx)
    }

    fn queue_head(
        &mut self,
        ResponseStart { status, is_last, .. }: ResponseStart<'_>,
        fields: &(impl Fields + ?Sized),
        edits: &impl Edits,
    ) -> Result<(), Failure> {
        let mut head = Response::new(());
        *head.status_mut() = status;
        let (map, mut is_valid) = (head.headers_mut(), true);
        map.reserve(fields.lines().size_hint().0 + 1);
        edits.apply(fields, |name, value| {
            let is_replaced = is_among(name, &["date"]) && !status.is_informational();
            if !is_replaced && !is_among(name, &NOT_IN_HTTP2) {
                let field = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
                is_valid &= field.is_some_and(|(name, value)| map.try_append(name, value).is_ok());
            }
        });
        if !is_valid {
            return Err(Failure::INVALID_HEAD);
        }
        self.send_head(head, is_last)
    }

    /// `h2` needs a copy in any case, and this frees the backend's buffer before a wait for the client.
    fn queue_piece(&mut self, piece: &[u8]) -> bool {
        self.queued = Bytes::copy_from_slice(piece);
        true
    }

    async fn send(
        &mut self,
        piece: &[u8],
        is_last: bool,
        timer: &mut Timer,
    ) -> Result<(), Failure> {
        let mut piece = if piece.is_empty() {
            std::mem::take(&mut self.queued)
        } else {
            Bytes::copy_from_slice(piece)
        };
        poll_fn(|cx| self.poll_send(cx, &mut piece, is_last, timer)).await
    }

    fn queue_trailers(&mut self, trailers: HeaderMap) -> Result<(), Failure> {
        self.send_trailers(trailers)
    }

    fn outcome(&self) -> Outcome {
        self.outcome
    }
}
