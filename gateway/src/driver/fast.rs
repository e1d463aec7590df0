//! The fast path: ordinary requests to plain HTTP/1 backends, relayed from and into byte buffers.
//!
//! It decides from the head and the route, before anything is counted, picked or sent. It cannot
//! choose its responses, so it handles them all.

mod batch;
mod buffer;
mod client;
mod http1;
mod http2;
mod relay;
mod request;
mod response;
mod timer;
mod upload;
mod wire;

use std::mem::MaybeUninit;
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use http::{Method, Version};
use pingora_core::protocols::http::v2::server::HttpSession;
use tokio::io::AsyncWriteExt;

use super::pingora;
use crate::downstream::{ClientSocket, Connection};
use crate::message::{Fields, RequestHead, decimal};
use crate::policy::{Peer, Policy};
use crate::telemetry::Fallback;
use crate::upstream::IdleConnections;
use client::Client;
use http1::Http1Client;
use http2::Http2Client;
pub use request::Request;
pub use timer::Timer;

/// As in Pingora.
const MAX_FIELDS: usize = 256;

pub struct FastDriver {
    pub policy: Arc<Policy>,
    pub idle_connections: Arc<IdleConnections>,
}

/// What became of an offer of an HTTP/1 connection's input.
pub enum Offer {
    Taken(Http1Request),
    Declined(Fallback),
    /// The head has yet to end.
    Incomplete,
}

pub struct Http1Request {
    request: Box<Request>,
    body_length: u64,
    keeps_alive: bool,
}

impl FastDriver {
    /// Takes a head off the front of `input`, or leaves that untouched.
    pub fn offer_http1(
        &self,
        input: &mut BytesMut,
        connection: &Arc<Connection>,
        peer: &Peer,
    ) -> Offer {
        if input.is_empty() {
            return Offer::Incomplete;
        }
        if !self.policy.has_fast_path() {
            return Offer::Declined(Fallback::Disabled);
        }
        let mut space = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut parsed = httparse::Request::new(&mut []);
        let head_length = match parsed.parse_with_uninit_headers(input, &mut space) {
            Ok(httparse::Status::Complete(length)) => length,
            Ok(httparse::Status::Partial) => return Offer::Incomplete,
            Err(_) => return Offer::Declined(Fallback::Malformed),
        };
        let Ok(method) = Method::try_from(parsed.method.unwrap_or_default()) else {
            return Offer::Declined(Fallback::Malformed);
        };
        let head = RequestHead {
            method: &method,
            target: parsed.path.unwrap_or_default().as_bytes(),
            authority: None,
            version: if parsed.version == Some(1) { Version::HTTP_11 } else { Version::HTTP_10 },
            fields: &*parsed.headers,
        };
        match Request::take(&self.policy, &head, false, connection, peer) {
            Err(reason) => Offer::Declined(reason),
            Ok(request) => {
                let body_length =
                    head.fields.value("content-length").and_then(decimal).unwrap_or(0);
                let keeps_alive = !head.fields.has_item("connection", "close");
                input.advance(head_length);
                Offer::Taken(Http1Request { request, body_length, keeps_alive })
            }
        }
    }

    /// `None` if the connection may not go on.
    pub async fn serve_http1(
        &self,
        Http1Request { request, body_length, keeps_alive }: Http1Request,
        socket: &mut ClientSocket,
        input: &mut BytesMut,
        timer: &mut Timer,
    ) -> Option<()> {
        let mut client =
            Http1Client::new(socket, input, request.timeouts, body_length, keeps_alive);
        let serve = request.serve(&self.policy, &self.idle_connections, &mut client, timer);
        // Boxed, so that an idle connection does not carry a request's state.
        let (has_ended_well, _) = Box::pin(serve).await;
        if client.keeps_alive {
            return has_ended_well.then_some(());
        }
        // TLS says goodbye. The watchdog limits the wait.
        let _ = socket.shutdown().await;
        None
    }

    pub fn offer_stream(
        &self,
        stream: &HttpSession,
        connection: &Arc<Connection>,
        peer: &Peer,
    ) -> Result<Box<Request>, Fallback> {
        if !self.policy.has_fast_path() {
            return Err(Fallback::Disabled);
        }
        let head = pingora::view(stream.req_header());
        Request::take(&self.policy, &head, !stream.is_body_empty(), connection, peer)
    }

    pub async fn serve_stream(
        &self,
        request: Box<Request>,
        stream: &mut HttpSession,
        connection: &Connection,
    ) {
        stream.set_write_timeout(Some(request.timeouts.write));
        let (mut client, mut timer) = (Http2Client::new(stream, connection), Timer::spare());
        let serve = request.serve(&self.policy, &self.idle_connections, &mut client, &mut timer);
        // Boxed, since spawning a task copies its state several times.
        let (_, _serving) = Box::pin(serve).await;
        timer.keep_as_spare();
        if !client.is_body_done() {
            pingora::let_upload_end(stream).await;
        }
    }
}
