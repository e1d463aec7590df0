//! The response on a stream to an HTTP/2 backend.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use evenkeel_policy::{Failure, Framing};
use h2::RecvStream;
use h2::client::ResponseFuture;
use http::{HeaderMap, StatusCode};
use httparse::Header;
use smallvec::SmallVec;

use crate::driver::backend::{PieceEnd, ResponseHead};
use crate::upstream::failures::{http2_body_failure, http2_failure};
use crate::wire::capitalized;

const USUAL_FIELDS: usize = 24;

/// How far a response has come.
pub enum Response {
    /// The request's head has not been sent yet.
    Unasked,
    /// The request's head could not be sent.
    Failed(Failure),
    Awaited(ResponseFuture),
    Begun(Incoming),
}

/// A response whose head has come.
pub struct Incoming {
    status: StatusCode,
    fields: HeaderMap,
    ends_with_head: bool,
    body: RecvStream,
    /// The piece that came last. The backend gets its window back only once the piece is freed, so a slow client
    /// makes the gateway hold no more than the stream's window.
    piece: Bytes,
    end: PieceEnd,
}

impl Response {
    #[inline]
    pub fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        match self {
            Self::Unasked => Poll::Pending,
            Self::Failed(failure) => Poll::Ready(Err(failure.clone())),
            Self::Awaited(response) => {
                let (head, body) =
                    ready!(Pin::new(response).poll(cx)).map_err(http2_failure)?.into_parts();
                let ends_with_head = body.is_end_stream();
                let mut incoming = Incoming {
                    status: head.status,
                    fields: head.headers,
                    ends_with_head,
                    body,
                    piece: Bytes::new(),
                    end: if ends_with_head { PieceEnd::Last } else { PieceEnd::More },
                };
                // A piece that is here already leaves with the head. `h2` gives an error again when it is next asked.
                if !ends_with_head {
                    let _ = incoming.poll_piece(cx);
                }
                *self = Self::Begun(incoming);
                Poll::Ready(Ok(()))
            }
            Self::Begun(incoming) => incoming.poll_piece(cx).map_err(http2_body_failure),
        }
    }

    /// `h2` skips interim responses, so the one head is the final one.
    #[inline]
    pub fn take_head(
        &mut self,
        take: impl FnOnce(&ResponseHead<'_>) -> Result<Framing, Failure>,
    ) -> Result<Option<StatusCode>, Failure> {
        let Self::Begun(Incoming { status, fields, ends_with_head, .. }) = self else {
            return Ok(None);
        };
        // The values point into the connection's read buffer, which a long stream should not keep.
        let fields = std::mem::take(fields);
        let mut lines = SmallVec::<[_; USUAL_FIELDS]>::new();
        for (name, value) in &fields {
            lines.push(Header { name: capitalized(name.as_str()), value: value.as_bytes() });
        }
        take(&ResponseHead {
            status: *status,
            reason: status.canonical_reason().unwrap_or_default(),
            fields: &lines,
            may_switch: false,
            is_last: Some(*ends_with_head),
        })?;
        Ok(Some(*status))
    }

    #[inline]
    pub fn take_piece(&mut self) -> (&[u8], PieceEnd) {
        match self {
            Self::Begun(Incoming { piece, end, .. }) => {
                (piece, std::mem::replace(end, PieceEnd::More))
            }
            _ => (&[], PieceEnd::More),
        }
    }

    #[inline]
    pub fn free_piece(&mut self) {
        if let Self::Begun(Incoming { piece, body, .. }) = self
            && !piece.is_empty()
        {
            // This fails only for more bytes than have come.
            let _ = body.flow_control().release_capacity(std::mem::take(piece).len());
        }
    }
}

impl Incoming {
    /// Is ready once there is another piece, or the body has ended.
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        while let Some(piece) = ready!(self.body.poll_data(cx)).transpose()? {
            if !piece.is_empty() {
                self.piece = piece;
                self.end = if self.body.is_end_stream() { PieceEnd::Last } else { PieceEnd::More };
                return Poll::Ready(Ok(()));
            }
        }
        let trailers = ready!(self.body.poll_trailers(cx))?;
        self.end = trailers.map_or(PieceEnd::Last, |own| PieceEnd::Trailers(Box::new(own)));
        Poll::Ready(Ok(()))
    }
}
