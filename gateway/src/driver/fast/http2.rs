//! An HTTP/2 client's stream on the fast path.
//!
//! Pingora accepts and checks every stream, since one that it has not accepted could not be given to
//! it later. So this goes through its thin session, and only skips its proxy.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response};
use pingora_core::protocols::http::v2::server::HttpSession;
use pingora_core::{Error, ErrorType};

use super::client::{Client, StatusLine};
use super::timer::Timer;
use crate::downstream::Connection;
use crate::driver::pingora;
use crate::message::{Edits, Fields, is_among};
use crate::policy::{Failure, Framing, Outcome};

pub struct Http2Client<'a> {
    stream: &'a mut HttpSession,
    connection: &'a Connection,
    /// Asking the session takes a lock, and for it a body that ends in trailers is never done.
    has_read_all: bool,
}

impl<'a> Http2Client<'a> {
    pub fn new(stream: &'a mut HttpSession, connection: &'a Connection) -> Self {
        Self { has_read_all: stream.is_body_done(), stream, connection }
    }
}

fn failure(error: Box<Error>) -> Failure {
    pingora::failure(&error.into_down())
}

impl Client for Http2Client<'_> {
    fn is_body_done(&self) -> bool {
        self.has_read_all
    }

    /// `h2` holds the body to its declared length.
    fn poll_body(&mut self, cx: &mut Context<'_>, into: &mut Vec<u8>) -> Poll<Result<(), Failure>> {
        let piece = ready!(pin!(self.stream.read_body_bytes()).poll(cx)).map_err(failure)?;
        into.extend_from_slice(piece.as_deref().unwrap_or_default());
        self.has_read_all = piece.is_none() || self.stream.is_body_done();
        self.connection.is_uploading.store(!self.is_body_done(), Relaxed);
        Poll::Ready(Ok(()))
    }

    fn poll_left(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        // In the words of Pingora's proxy.
        let reset = ready!(pin!(self.stream.idle()).poll(cx));
        Poll::Ready(failure(reset.err().unwrap_or_else(|| Error::new(ErrorType::H2Error))))
    }

    fn read_timeout(&self) -> Option<Duration> {
        None
    }

    fn queue_head(
        &mut self,
        StatusLine { status, .. }: StatusLine<'_>,
        fields: &[httparse::Header<'_>],
        edits: &impl Edits,
        framing: Framing,
    ) -> Result<(), Failure> {
        let (mut head, ()) = Response::new(()).into_parts();
        head.status = status;
        head.headers.reserve(fields.len() + 1);
        let mut is_valid = true;
        let mut add = |name: &str, value: &[u8]| {
            // The session would replace the one and remove the other.
            if !is_among(name, &["date", "connection"]) {
                let field = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
                is_valid &=
                    field.is_some_and(|(n, value)| head.headers.try_append(n, value).is_ok());
            }
        };
        fields.lines().filter(|(name, _)| !edits.drops(name)).for_each(|(n, value)| add(n, value));
        edits.additions(add);
        if !is_valid {
            return Err(Failure::INVALID_HEAD);
        }
        let is_last = matches!(framing, Framing::NoBody { .. } | Framing::Length(0));
        self.stream.write_response_header(Box::new(head.into()), is_last).map_err(failure)
    }

    fn queue_piece(&mut self, _: &[u8]) -> bool {
        false
    }

    async fn send(&mut self, piece: &[u8], is_last: bool, _: &mut Timer) -> Result<(), Failure> {
        if !piece.is_empty() {
            self.connection.owed_bytes.fetch_add(piece.len(), Relaxed);
            self.stream.write_body(Bytes::copy_from_slice(piece), is_last).await.map_err(failure)
        } else if is_last {
            self.stream.finish().map_err(failure)
        } else {
            Ok(())
        }
    }

    fn close_after_response(&mut self) {}

    fn outcome(&self) -> Outcome {
        Outcome {
            status: self.stream.response_written().map(|head| head.status.as_u16()),
            body_bytes_received: self.stream.body_bytes_read(),
            body_bytes_sent: self.stream.body_bytes_sent(),
        }
    }
}
