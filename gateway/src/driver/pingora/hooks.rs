//! The `ProxyHttp` service: an adapter from Pingora's hooks to the policy.

use std::any::Any;
use std::io::Cursor;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::{HOST, TRANSFER_ENCODING};
use http::{HeaderMap, Version};
use parking_lot::Mutex;
use pingora_core::modules::http::HttpModules;
use pingora_core::protocols::Digest;
use pingora_core::protocols::http::ServerSession;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, Result};
use pingora_http::{RequestHeader, ResponseHeader};
use pingora_proxy::{FailToProxy, ProxyHttp, ProxyWarnLogContext, Session};
use tokio::time::Instant;

use super::early_response::let_upload_end;
use super::{failures, heads, http10, tunnel};
use crate::config::Protocol;
use crate::downstream::{Connection, Serving};
use crate::policy::{
    self, Attempts, Compressor, Outcome, Peer, Policy, Reply, RequestState, Stage,
};
use crate::upstream::{self, IdleConnections};

tokio::task_local! {
    /// Pingora's hooks have no way to say whose request they serve, or to give anything back.
    pub static CALL: Arc<Call>;
}

/// One request that Pingora has been given.
pub struct Call {
    connection: Arc<Connection>,
    peer: Peer,
    /// An HTTP/1 session that has ended well. See [`Proxy::persist_connection_context`].
    pub reusable: Mutex<Option<Box<ServerSession>>>,
}

impl Call {
    pub fn new(connection: &Arc<Connection>, peer: &Peer) -> Arc<Self> {
        let (connection, peer) = (connection.clone(), peer.clone());
        Arc::new(Self { connection, peer, reusable: Mutex::default() })
    }
}

pub struct Proxy {
    pub policy: Arc<Policy>,
    pub idle_connections: Arc<IdleConnections>,
}

pub struct Context {
    serving: Serving,
    call: Arc<Call>,
    /// Set by the first hook.
    state: Option<RequestState>,
    /// `None` unless the request goes to a pool.
    attempts: Option<Attempts>,
    compressor: Option<Box<Compressor>>,
    /// The real session, once `logging` has left Pingora an empty one.
    ended: Mutex<Option<Box<ServerSession>>>,
}

impl Context {
    /// Pingora calls the hooks that need these only for a request that has them.
    fn forwarded(&mut self) -> Result<(&RequestState, &mut Attempts)> {
        let both = self.state.as_ref().zip(self.attempts.as_mut());
        both.ok_or_else(|| Error::new_str("the request has no pool"))
    }

    fn decide_retry(&mut self, mut error: Box<Error>, stage: Stage) -> Box<Error> {
        let failure = failures::failure(&error);
        error.set_retry(self.forwarded().is_ok_and(|(state, attempts)| {
            state.retries(&failure, stage, attempts, Instant::now())
        }));
        error
    }

    /// What the client's connection needs to know before a final response.
    fn prepare_connection(&self, session: &mut Session, response: &ResponseHeader) {
        http10::frame(session, response);
        if self.serving.0.is_draining() {
            session.set_keepalive(None);
        }
        if !session.is_http2() && !session.is_body_done() {
            self.serving.0.must_linger.store(true, Relaxed);
        }
    }

    async fn send_reply(&self, session: &mut Session, reply: Reply) -> Result<()> {
        let Some(state) = &self.state else { return Ok(()) };
        let head = heads::of_reply(state, &reply)?;
        self.prepare_connection(session, &head);
        session.write_response_header(Box::new(head), state.is_head()).await?;
        if state.is_head() {
            // Over HTTP/2, Pingora leaves the stream open whatever it was told with the head.
            return session.finish_body().await;
        }
        session.write_response_body(Some(reply.body().into()), true).await
    }
}

#[async_trait]
impl ProxyHttp for Proxy {
    type CTX = Context;

    /// Must run within a scope of [`CALL`].
    fn new_ctx(&self) -> Context {
        CALL.with(|call| Context {
            serving: call.connection.serve(Instant::now()),
            call: call.clone(),
            state: None,
            attempts: None,
            compressor: None,
            ended: Mutex::default(),
        })
    }

    /// None: the default installs a compression module that costs allocations even while off.
    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn request_filter(&self, session: &mut Session, context: &mut Context) -> Result<bool> {
        let request = heads::view(session.req_header());
        let routing = self.policy.route(&request, &context.call.peer);
        let (version, timeouts) = (request.version, routing.client_timeouts);
        let (state, admitted) = self.policy.admit(&request, routing, Instant::now());
        context.state = Some(state);
        session.set_read_timeout(Some(timeouts.read));
        session.set_write_timeout(Some(timeouts.write));
        match admitted {
            Ok(attempts) => context.attempts = Some(attempts),
            Err(reply) => return context.send_reply(session, reply).await.map(|()| true),
        }
        if version == Version::HTTP_10 {
            http10::accommodate(session);
        }
        if !session.is_body_done() {
            context.serving.0.is_uploading.store(true, Relaxed);
            if version == Version::HTTP_11
                && policy::expects_continue(&session.req_header().headers)
            {
                // Pingora would take any response before the body for a reason to close.
                session.set_close_on_response_before_downstream_finish(false);
                session.write_continue_response().await?;
                session.set_close_on_response_before_downstream_finish(true);
            }
        }
        Ok(false)
    }

    async fn upstream_peer(
        &self,
        session: &mut Session,
        context: &mut Context,
    ) -> Result<Box<HttpPeer>> {
        let (_, attempts) = context.forwarded()?;
        let backend = attempts.next_backend(Instant::now()).map_err(failures::error)?;
        let (config, request) = (&attempts.config, heads::view(session.req_header()));
        let mut peer = Box::new(upstream::peer(backend, config)?);
        let is_tunnel = policy::asks_for_tunnel(&request);
        if is_tunnel || attempts.needs_new_connection() {
            // Under this key Pingora has no connection, and it will keep none.
            (peer.group_key, peer.options.idle_timeout) = (rand::random(), Some(Duration::ZERO));
        }
        if is_tunnel {
            tunnel::prepare(&mut peer, backend, config);
        } else if config.protocol == Protocol::Http1 {
            peer.options.tracer = Some(self.idle_connections.tracer());
        }
        Ok(peer)
    }

    async fn connected_to_upstream(
        &self,
        _: &mut Session,
        is_reused: bool,
        _: &HttpPeer,
        _: RawFd,
        _: Option<&Digest>,
        context: &mut Context,
    ) -> Result<()> {
        context.forwarded().map(|(_, attempts)| attempts.connected(is_reused))
    }

    async fn upstream_request_filter(
        &self,
        session: &mut Session,
        request: &mut RequestHeader,
        context: &mut Context,
    ) -> Result<()> {
        let (Some(state), Some(attempts)) = (&context.state, &context.attempts) else {
            return Ok(());
        };
        let original = heads::view(session.req_header());
        let edits = state.request_edits(&original, &context.call.peer, attempts);
        if let Some(target) = &edits.target {
            request.set_raw_path(target)?;
        }
        heads::edit_request(request, &edits)?;
        if let Some(backend) = attempts.backend().filter(|_| edits.lacks_host()) {
            request.insert_header(HOST, backend.authority())?;
        }
        Ok(())
    }

    async fn request_body_filter(
        &self,
        session: &mut Session,
        piece: &mut Option<Bytes>,
        is_last: bool,
        context: &mut Context,
    ) -> Result<()> {
        if is_last {
            context.serving.0.is_uploading.store(false, Relaxed);
            // Pingora would end a chunked body twice, and spoil the pooled connection.
            piece.take_if(|piece| piece.is_empty());
        }
        if piece.is_some() {
            // What passes through a tunnel is no body, and has no limit.
            let total = if session.was_upgraded() { 0 } else { session.body_bytes_read() };
            let (state, attempts) = context.forwarded()?;
            state.uploaded(total, attempts, Instant::now()).map_err(failures::error)?;
        }
        Ok(())
    }

    async fn upstream_response_filter(
        &self,
        session: &mut Session,
        response: &mut ResponseHeader,
        context: &mut Context,
    ) -> Result<()> {
        let (state, attempts) = context.forwarded()?;
        let status = response.status.as_u16();
        // Pingora tunnels only after a 101 of HTTP/1.1.
        let may_switch = status == 101
            && response.version == Version::HTTP_11
            && policy::asks_for_tunnel(&heads::view(session.req_header()));
        if may_switch {
            session.set_read_timeout(Some(attempts.config.timeouts.tunnel));
        }
        let edits = state.receive(status, &response.headers, may_switch, attempts, Instant::now());
        response.set_version(Version::HTTP_11);
        heads::edit_response(response, &edits.map_err(failures::error)?)
    }

    async fn response_filter(
        &self,
        session: &mut Session,
        response: &mut ResponseHeader,
        context: &mut Context,
    ) -> Result<()> {
        if response.status.is_informational() {
            return Ok(());
        }
        let (request, (state, _)) = (session.req_header(), context.forwarded()?);
        let status = response.status.as_u16();
        if let Some(edits) = state.compression_edits(&request.headers, status, &response.headers) {
            heads::edit_response(response, &edits)?;
            context.compressor = edits.compresses.then(Compressor::new);
            if edits.compresses && request.version == Version::HTTP_11 {
                response.insert_header(TRANSFER_ENCODING, "chunked")?;
            }
        }
        context.prepare_connection(session, response);
        Ok(())
    }

    fn response_body_filter(
        &self,
        session: &mut Session,
        piece: &mut Option<Bytes>,
        is_last: bool,
        context: &mut Context,
    ) -> Result<Option<Duration>> {
        if let Some(compressor) = &mut context.compressor {
            *piece = Some(compressor.compress(piece.as_deref().unwrap_or_default(), is_last));
        }
        context.compressor.take_if(|_| is_last);
        if let Some(piece) = piece.as_ref().filter(|_| session.is_http2()) {
            context.serving.0.owed_bytes.fetch_add(piece.len(), Relaxed);
        }
        Ok(None)
    }

    fn upstream_response_trailer_filter(
        &self,
        _: &mut Session,
        trailers: &mut HeaderMap,
        context: &mut Context,
    ) -> Result<()> {
        let edits = context.forwarded()?.1.receive_trailers(trailers, Instant::now());
        heads::dropped(trailers, &edits).into_iter().for_each(|name| drop(trailers.remove(name)));
        Ok(())
    }

    /// A body that ends in trailers has no last piece, so gzip's end takes their place.
    async fn response_trailer_filter(
        &self,
        _: &mut Session,
        _: &mut HeaderMap,
        context: &mut Context,
    ) -> Result<Option<Bytes>> {
        Ok(context.compressor.take().map(|mut compressor| compressor.compress(&[], true)))
    }

    fn fail_to_connect(
        &self,
        _: &mut Session,
        _: &HttpPeer,
        context: &mut Context,
        error: Box<Error>,
    ) -> Box<Error> {
        context.decide_retry(error.into_up(), Stage::Connecting)
    }

    fn error_while_proxy(
        &self,
        _: &HttpPeer,
        session: &mut Session,
        error: Box<Error>,
        context: &mut Context,
        _: bool,
    ) -> Box<Error> {
        let can_be_resent =
            !session.as_ref().retry_buffer_truncated() && final_status(session).is_none();
        let was_uploading = !session.is_body_done();
        context.decide_retry(error, Stage::Sent { can_be_resent, was_uploading })
    }

    async fn fail_to_proxy(
        &self,
        session: &mut Session,
        error: &Error,
        context: &mut Context,
    ) -> FailToProxy {
        let (failure, attempts) = (failures::failure(error), context.attempts.as_ref());
        let reply = context.state.as_mut().and_then(|state| state.give_up(failure, attempts));
        if let Some(reply) = reply.filter(|_| final_status(session).is_none()) {
            session.set_keepalive(None);
            // If the client has gone as well, nobody is left to tell.
            let _ = context.send_reply(session, reply).await;
        }
        // The code is only for Pingora's log, which is off.
        FailToProxy { error_code: 0, can_reuse_downstream: false }
    }

    async fn logging(&self, session: &mut Session, _: Option<&Error>, context: &mut Context) {
        let outcome = Outcome {
            status: final_status(session),
            body_bytes_received: session.body_bytes_read(),
            body_bytes_sent: session.body_bytes_sent(),
        };
        if let Some(state) = context.state.take() {
            state.finish(outcome, context.attempts.take(), &self.policy.telemetry, Instant::now());
        }
        if let ServerSession::H2(stream) = &mut *session.downstream_session {
            let_upload_end(stream).await;
        } else {
            let empty = ServerSession::new_http1(Box::new(Cursor::new(Vec::<u8>::new())));
            *context.ended.get_mut() =
                Some(std::mem::replace(&mut session.downstream_session, Box::new(empty)));
        }
    }

    /// Pingora calls this after `logging`, and only if the client's connection may go on. Left to
    /// itself it would then hide any bytes of the next request where only its next session finds
    /// them, so the caller ends the session instead.
    fn persist_connection_context(
        &self,
        _: &Session,
        context: &Context,
    ) -> Option<Box<dyn Any + Send + Sync>> {
        *context.call.reusable.lock() = context.ended.lock().take();
        None
    }

    /// Pingora's lines quote the request and have no rate limit; the policy logs instead.
    fn suppress_error_log(&self, _: &Session, _: &Context, _: &Error) -> bool {
        true
    }

    fn suppress_proxy_warn_log(
        &self,
        _: &Session,
        _: &Context,
        _: &Error,
        _: ProxyWarnLogContext,
    ) -> bool {
        true
    }
}

/// The status that the client has been sent, not counting interim ones.
fn final_status(session: &Session) -> Option<u16> {
    let status = session.response_written()?.status.as_u16();
    (status >= 200 || status == 101).then_some(status)
}
