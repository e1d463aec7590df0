//! An HTTP/2 client's stream, as one of Pingora's custom sessions.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use evenkeel_policy::Failure;
use http::{HeaderMap, Response};
use parking_lot::Mutex;
use pingora_core::protocols::Digest;
use pingora_core::protocols::http::HttpTask;
use pingora_core::protocols::http::custom::CustomMessageWrite;
use pingora_core::protocols::http::custom::server::Session;
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::{Error, Result};
use pingora_http::{RequestHeader, ResponseHeader};

use super::request_scope::RequestScope;
use crate::downstream::http2::{Http2Stream, NOT_IN_HTTP2};
use crate::timer::Timer;
use crate::upstream::failures;

/// As in Pingora's own sessions.
const MAX_RETRY_BYTES: usize = 64 << 10;

type Messages = Box<dyn futures::Stream<Item = Result<Bytes>> + Unpin + Send + Sync>;

pub struct Http2Session {
    request: RequestHeader,
    stream: Arc<Mutex<Http2Stream>>,
    scope: Arc<RequestScope>,
    response: Option<Box<ResponseHeader>>,
    /// The body so far, while it is small enough to keep for a retry.
    kept: BytesMut,
    timer: Timer,
}

fn of_client(failure: Failure) -> Box<Error> {
    failures::error(failure).into_down()
}

impl Http2Session {
    pub fn boxed(
        request: RequestHeader,
        stream: Arc<Mutex<Http2Stream>>,
        scope: Arc<RequestScope>,
    ) -> Box<Self> {
        let (response, kept, timer) = Default::default();
        Box::new(Self { request, stream, scope, response, kept, timer })
    }
}

#[async_trait]
impl Session for Http2Session {
    fn req_header(&self) -> &RequestHeader {
        &self.request
    }

    fn req_header_mut(&mut self) -> &mut RequestHeader {
        &mut self.request
    }

    async fn read_body_bytes(&mut self) -> Result<Option<Bytes>> {
        let read = poll_fn(|cx| match self.stream.lock().poll_body(cx) {
            Poll::Pending => self.scope.poll_timeout(cx).map(Err),
            read => read,
        });
        let piece = read.await.map_err(of_client)?;
        if self.retry_buffer_truncated() {
            self.kept = BytesMut::new();
        } else {
            self.kept.extend_from_slice(piece.as_deref().unwrap_or_default());
        }
        Ok(piece)
    }

    async fn read_body_or_idle(&mut self, expects_none: bool) -> Result<Option<Bytes>> {
        if !expects_none && !self.stream.lock().is_body_done() {
            return self.read_body_bytes().await;
        }
        let failure = poll_fn(|cx| match self.stream.lock().poll_disconnect(cx) {
            Poll::Pending => self.scope.poll_timeout(cx),
            reset => reset,
        });
        Err(of_client(failure.await))
    }

    async fn drain_request_body(&mut self) -> Result<()> {
        while self.read_body_bytes().await?.is_some() {}
        Ok(())
    }

    fn is_body_done(&mut self) -> bool {
        self.stream.lock().is_body_done()
    }

    fn is_body_empty(&mut self) -> bool {
        self.is_body_done() && self.body_bytes_read() == 0
    }

    fn body_bytes_read(&self) -> usize {
        self.stream.lock().outcome.body_bytes_received
    }

    fn retry_buffer_truncated(&self) -> bool {
        self.body_bytes_read() > MAX_RETRY_BYTES
    }

    fn get_retry_buffer(&self) -> Option<Bytes> {
        (!self.kept.is_empty()).then(|| self.kept.clone().freeze())
    }

    async fn write_response_header(&mut self, head: Box<ResponseHeader>, end: bool) -> Result<()> {
        let mut parts = head.as_owned_parts();
        NOT_IN_HTTP2.into_iter().for_each(|name| drop(parts.headers.remove(name)));
        self.stream.lock().send_head(Response::from_parts(parts, ()), end).map_err(of_client)?;
        self.response = Some(head);
        Ok(())
    }

    async fn write_response_header_ref(&mut self, head: &ResponseHeader, end: bool) -> Result<()> {
        self.write_response_header(Box::new(head.clone()), end).await
    }

    async fn write_body(&mut self, mut piece: Bytes, end: bool) -> Result<()> {
        poll_fn(|cx| self.stream.lock().poll_send(cx, &mut piece, end, &mut self.timer))
            .await
            .map_err(of_client)
    }

    async fn write_trailers(&mut self, trailers: HeaderMap) -> Result<()> {
        self.stream.lock().send_trailers(trailers).map_err(of_client)
    }

    async fn finish(&mut self) -> Result<()> {
        self.write_body(Bytes::new(), true).await
    }

    /// Returns whether the response has ended.
    async fn response_duplex_vec(&mut self, tasks: Vec<HttpTask>) -> Result<bool> {
        let mut has_ended = false;
        for task in tasks {
            has_ended |= task.is_end();
            match task {
                HttpTask::Header(head, end) => self.write_response_header(head, end).await?,
                HttpTask::Body(piece, end) | HttpTask::UpgradedBody(piece, end) => {
                    self.write_body(piece.unwrap_or_default(), end).await?;
                }
                HttpTask::Trailer(Some(trailers)) => self.write_trailers(*trailers).await?,
                HttpTask::Trailer(None) | HttpTask::Done => self.finish().await?,
                HttpTask::Failed(error) => return Err(error),
            }
        }
        Ok(has_ended)
    }

    fn response_written(&self) -> Option<&ResponseHeader> {
        self.response.as_deref()
    }

    fn body_bytes_sent(&self) -> usize {
        self.stream.lock().outcome.body_bytes_sent
    }

    fn get_write_timeout(&self) -> Option<Duration> {
        Some(self.stream.lock().write_timeout)
    }

    // The stream has its write timeout, always keeps its body, and is reset when it is dropped. The
    // proxy needs none of the rest.

    fn set_write_timeout(&mut self, _: Option<Duration>) {}

    fn enable_retry_buffering(&mut self) {}

    async fn shutdown(&mut self, _: u32, _: &str) {}

    fn set_read_timeout(&mut self, _: Option<Duration>) {}

    fn get_read_timeout(&self) -> Option<Duration> {
        None
    }

    fn set_total_drain_timeout(&mut self, _: Option<Duration>) {}

    fn get_total_drain_timeout(&self) -> Option<Duration> {
        None
    }

    fn request_summary(&self) -> String {
        String::new()
    }

    fn pseudo_raw_h1_request_header(&self) -> Bytes {
        Bytes::new()
    }

    fn digest(&self) -> Option<&Digest> {
        None
    }

    fn digest_mut(&mut self) -> Option<&mut Digest> {
        None
    }

    fn client_addr(&self) -> Option<&SocketAddr> {
        None
    }

    fn server_addr(&self) -> Option<&SocketAddr> {
        None
    }

    async fn finish_custom(&mut self) -> Result<()> {
        Ok(())
    }

    fn take_custom_message_reader(&mut self) -> Option<Messages> {
        None
    }

    fn restore_custom_message_reader(&mut self, _: Messages) -> Result<()> {
        Ok(())
    }

    fn take_custom_message_writer(&mut self) -> Option<Box<dyn CustomMessageWrite>> {
        None
    }

    fn restore_custom_message_writer(&mut self, _: Box<dyn CustomMessageWrite>) -> Result<()> {
        Ok(())
    }
}
