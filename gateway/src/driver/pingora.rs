//! The driver on Pingora's `ProxyHttp`. It can forward every request.
//!
//! Pingora runs once for each attempt, as a future that only [`PingoraStream`] polls. Its "client" is a
//! [`Session`] in memory, which passes the request's body in and the response out through a [`Pipe`].

mod attempt;
mod hooks;
mod pipe;
mod session;
mod workarounds;

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::{Address, Protocol};
use evenkeel_policy::message::{Edits, Fields};
use evenkeel_policy::{Attempts, Failure, TRACEPARENT, renumber_traceparent};
use http::header::HOST;
use pingora_core::apps::HttpServerApp;
use pingora_core::protocols::http::ServerSession;
use pingora_core::server::configuration::ServerConf;
use pingora_core::upstreams::peer::{HttpPeer, HttpUpstreamRequestPolicy};
use pingora_http::RequestHeader;
use pingora_proxy::{HttpProxy, http_proxy};
use tokio::sync::watch;
use tokio::time::Instant;

use self::attempt::PingoraStream;
use self::hooks::Hooks;
use self::pipe::{Pipe, SharedPipe};
use self::session::Session;
use self::workarounds::{BlockedUploadWatch, TunnelSlot};
use super::backend::{Driver, OutgoingHead};
use super::target::encoded_target;
use crate::upstream::failures::failure;
use crate::upstream::{self, IdleConnections, MAX_SHARED_UPLOAD_BYTES, Reservation, Transport};

/// Pingora's proxy with its idle connections, for the whole process.
pub struct Proxy {
    proxy: Arc<HttpProxy<Hooks>>,
    idle: Arc<IdleConnections>,
    /// Always false, since the pipeline ends its own requests.
    shutdown: watch::Receiver<bool>,
}

impl Proxy {
    /// `budget` is the number of descriptors that traffic may hold.
    pub fn new(idle: Arc<IdleConnections>, budget: usize) -> Self {
        let settings = ServerConf {
            max_retries: 1,
            // Pingora's idle connections cannot be closed to make room, so they must leave some.
            upstream_keepalive_pool_size: idle.limit().min(budget / 2),
            threads: 1,
            ..ServerConf::default()
        };
        let proxy = Arc::new(http_proxy(&Arc::new(settings), Hooks));
        Self { proxy, idle, shutdown: watch::channel(false).1 }
    }
}

/// A request's head in Pingora's form, with what differs between its attempts.
pub struct PingoraHead {
    header: RequestHeader,
    lacks_host: bool,
    is_traced: bool,
    is_tunnel: bool,
}

impl PingoraHead {
    pub fn new(
        head: &OutgoingHead<'_, impl Fields + ?Sized, impl Edits>,
    ) -> Result<Box<Self>, Failure> {
        let mut header =
            RequestHeader::build(head.request.method, &encoded_target(head.target), None);
        head.for_each_field(|name, value| {
            if let Ok(built) = &mut header
                && let Err(error) = built.append_header(name.to_owned(), value)
            {
                header = Err(error);
            }
        });
        let header = header.map_err(|error| failure(&error.into_down()))?;
        let OutgoingHead { lacks_host, is_traced, is_tunnel, .. } = *head;
        Ok(Box::new(Self { header, lacks_host, is_traced, is_tunnel }))
    }

    pub fn set_content_length(&mut self, length: usize) {
        // A number is a valid value.
        let _ = self.header.insert_header("Content-Length", length);
    }

    /// The head of the attempt with this `number`, on `backend`.
    fn for_attempt(&self, backend: Address, number: u32) -> pingora_core::Result<RequestHeader> {
        let mut header = self.header.clone();
        if self.lacks_host {
            header.insert_header(HOST, backend.authority())?;
        }
        if let Some(value) = self.header.headers.value(TRACEPARENT).filter(|_| self.is_traced) {
            let mut value = value.to_vec();
            renumber_traceparent(&mut value, number);
            header.insert_header(TRACEPARENT, value)?;
        }
        Ok(header)
    }
}

/// Pingora's driver, for one request.
pub struct PingoraDriver<'a> {
    pub proxy: &'a Proxy,
    pub head: &'a mut PingoraHead,
}

impl PingoraDriver<'_> {
    /// Chooses which of Pingora's connections to `peer` the attempt may use, and reserves a descriptor in
    /// case that is a new one.
    fn choose_connections(
        &self,
        address: Address,
        peer: &mut HttpPeer,
        attempts: &Attempts,
        pipe: &mut Pipe,
    ) -> Reservation {
        let (is_tunnel, is_http2) =
            (self.head.is_tunnel, attempts.config.protocol == Protocol::Http2);
        peer.group_key ^= attempts.connection_group();
        if is_tunnel
            || !attempts.may_reuse_connection()
            || Transport::of_attempt(attempts).needs_own_handshake()
        {
            // Under this key Pingora has no connection, and it will keep none.
            peer.group_key = rand::random();
            peer.options.idle_timeout = Some(Duration::ZERO);
            upstream::forbid_multiplexing(peer);
        }
        let length = self.head.header.headers.content_length();
        if is_http2 && length.is_some_and(|length| length > MAX_SHARED_UPLOAD_BYTES) {
            upstream::forbid_multiplexing(peer);
        } else if is_http2 {
            peer.group_key ^= pipe.blocked_upload.insert(BlockedUploadWatch::new(address)).group();
        }
        let count = (!is_http2 && !is_tunnel).then(|| self.proxy.idle.in_pingora());
        let reservation = upstream::reserve_descriptor(peer, count);
        if is_tunnel {
            pipe.tunnel = Some(TunnelSlot::install(peer, pipe.has_body));
        }
        reservation
    }
}

impl<'a> Driver for PingoraDriver<'a> {
    type Stream = PingoraStream<'a>;

    fn replace_head(
        &mut self,
        head: &OutgoingHead<'_, impl Fields + ?Sized, impl Edits>,
    ) -> Result<Option<Vec<u8>>, Failure> {
        let length = self.head.header.headers.content_length();
        *self.head = *PingoraHead::new(head)?;
        if let Some(length) = length {
            self.head.set_content_length(length as usize);
        }
        Ok(None)
    }

    /// Pingora looks for an idle connection as it connects.
    fn prepare_attempt(
        &mut self,
        _: Address,
        _: &Attempts,
        _: &mut Vec<u8>,
        _: Instant,
    ) -> Option<Self::Stream> {
        None
    }

    async fn connect(
        &self,
        address: Address,
        attempts: &Attempts,
        has_body: bool,
    ) -> Result<(Self::Stream, bool), Failure> {
        let failed = |error: Box<pingora_core::Error>| failure(&error);
        let mut header = self.head.for_attempt(address, attempts.count()).map_err(failed)?;
        let mut peer = Box::new(
            upstream::peer(address, Transport::of_attempt(attempts), &attempts.timeouts())
                .map_err(failed)?,
        );
        // The policy has edited the head already.
        peer.options.http_upstream_request_policy = HttpUpstreamRequestPolicy::preserve();
        let mut pipe = Pipe::new(has_body, attempts.config.protocol == Protocol::Http2);
        let _reservation = self.choose_connections(address, &mut peer, attempts, &mut pipe);
        pipe.peer = Some(peer);

        let pipe = SharedPipe::new(pipe.into());
        header.extensions_mut().insert(pipe.clone());
        let session = ServerSession::new_custom(Box::new(Session { header, pipe: pipe.clone() }));
        let Proxy { proxy, shutdown, .. } = self.proxy;
        let mut backend = PingoraStream::new(proxy.process_new_http(session, shutdown), pipe);
        let is_reused = poll_fn(|cx| backend.poll_connected(cx)).await?;
        Ok((backend, is_reused))
    }
}
