//! Pingora's client for one attempt: one of its custom sessions, which reads and writes a pipe.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::HeaderMap;
use pingora_core::protocols::Digest;
use pingora_core::protocols::http::HttpTask;
use pingora_core::protocols::http::custom::{self, CustomMessageWrite};
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::{Error, ErrorType, Result};
use pingora_http::{RequestHeader, ResponseHeader};

use super::pipe::SharedPipe;

type Messages = Box<dyn futures::Stream<Item = Result<Bytes>> + Unpin + Send + Sync>;

/// What Pingora takes for a client. The session registers no waker, since whoever changes the pipe polls
/// Pingora next.
pub struct Session {
    pub header: RequestHeader,
    pub pipe: SharedPipe,
}

fn cancelled() -> Box<Error> {
    Error::new_down(ErrorType::ConnectionClosed)
}

#[async_trait]
impl custom::server::Session for Session {
    fn req_header(&self) -> &RequestHeader {
        &self.header
    }

    fn req_header_mut(&mut self) -> &mut RequestHeader {
        &mut self.header
    }

    fn is_upgrade_req(&self) -> bool {
        self.pipe.lock().tunnel.is_some()
    }

    fn is_body_done(&mut self) -> bool {
        self.pipe.lock().is_request_taken
    }

    fn is_body_empty(&mut self) -> bool {
        !self.pipe.lock().has_body
    }

    async fn read_body_or_idle(&mut self, has_stopped_writing: bool) -> Result<Option<Bytes>> {
        poll_fn(|cx| {
            let pipe = &mut *self.pipe.lock();
            if pipe.is_cancelled {
                return Poll::Ready(Err(cancelled()));
            }
            let piece =
                pipe.request_piece.take_if(|_| !has_stopped_writing && !pipe.holds_request_back);
            // Pingora reads again only when its last write to an HTTP/2 backend has ended.
            if let Some(watch) = &mut pipe.blocked_upload {
                watch.set_writing(piece.is_some());
            }
            let Some((piece, is_last)) = piece else { return Poll::Pending };
            pipe.is_request_taken = is_last;
            if let Some(watch) = &mut pipe.refused_upload {
                watch.progress(piece.len());
            }
            if let Some(tunnel) = pipe.tunnel.as_ref().filter(|_| is_last) {
                tunnel.request_is_taken();
            }
            // The pipeline may have the next piece ready.
            cx.waker().wake_by_ref();
            // Given an empty last piece, Pingora would end a chunked body twice, and spoil the connection.
            Poll::Ready(Ok(Some(piece).filter(|piece| !piece.is_empty())))
        })
        .await
    }

    /// Queues parts of the response without waiting. Pingora is not polled again until the pipeline has taken them.
    /// Returns whether the response has ended.
    async fn response_duplex_vec(&mut self, tasks: Vec<HttpTask>) -> Result<bool> {
        let mut pipe = self.pipe.lock();
        let mut has_ended = false;
        for task in tasks {
            has_ended |= task.is_end();
            match task {
                HttpTask::Failed(error) => return Err(error),
                _ if pipe.is_cancelled => return Err(cancelled()),
                task => pipe.response.push_back(task),
            }
        }
        Ok(has_ended)
    }

    async fn finish(&mut self) -> Result<()> {
        self.pipe.lock().response.push_back(HttpTask::Done);
        Ok(())
    }

    // Pingora needs none of the rest to forward a request once.

    async fn read_body_bytes(&mut self) -> Result<Option<Bytes>> {
        Err(cancelled())
    }

    async fn drain_request_body(&mut self) -> Result<()> {
        Err(cancelled())
    }

    async fn write_response_header(&mut self, _: Box<ResponseHeader>, _: bool) -> Result<()> {
        Err(cancelled())
    }

    async fn write_response_header_ref(&mut self, _: &ResponseHeader, _: bool) -> Result<()> {
        Err(cancelled())
    }

    async fn write_body(&mut self, _: Bytes, _: bool) -> Result<()> {
        Err(cancelled())
    }

    async fn write_trailers(&mut self, _: HeaderMap) -> Result<()> {
        Err(cancelled())
    }

    fn response_written(&self) -> Option<&ResponseHeader> {
        None
    }

    fn body_bytes_read(&self) -> usize {
        0
    }

    fn body_bytes_sent(&self) -> usize {
        0
    }

    fn retry_buffer_truncated(&self) -> bool {
        true
    }

    fn get_retry_buffer(&self) -> Option<Bytes> {
        None
    }

    fn get_write_timeout(&self) -> Option<Duration> {
        None
    }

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
