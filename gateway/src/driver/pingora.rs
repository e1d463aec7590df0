//! The `ProxyHttp` service: an adapter from Pingora's hooks to the policy. It can serve every request.

mod failures;
mod heads;
mod http10;

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, Version};
use pingora_core::modules::http::HttpModules;
use pingora_core::protocols::Digest;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, Result};
use pingora_http::{RequestHeader, ResponseHeader};
use pingora_proxy::{FailToProxy, ProxyHttp, ProxyWarnLogContext, Session};
use tokio::time::Instant;

use crate::downstream::{Connection, Serving};
use crate::policy::{
    self, Attempts, Compressor, Outcome, Peer, Policy, Reply, RequestState, Stage,
};
use crate::upstream::{self, IdleConnections, Wanted};

tokio::task_local! {
    /// The connection that the request being served came on. Pingora's hooks have no way to say.
    pub static CONNECTION: Arc<Connection>;
}

pub struct Proxy {
    pub policy: Arc<Policy>,
    pub idle_connections: Arc<IdleConnections>,
}

pub struct Context {
    serving: Serving,
    peer: Peer,
    /// Set by the first hook.
    state: Option<RequestState>,
    /// `None` unless the request goes to a pool.
    attempts: Option<Attempts>,
    compressor: Option<Box<Compressor>>,
    has_lent_connection: bool,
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
        if !session.is_http2() && !session.is_body_done() {
            self.serving.0.must_linger.store(true, Relaxed);
        }
    }

    async fn send_reply(&self, session: &mut Session, reply: Reply) -> Result<()> {
        let Some(state) = &self.state else { return Ok(()) };
        let head = heads::of_reply(state, &reply)?;
        self.prepare_connection(session, &head);
        session.write_response_header(Box::new(head), state.is_head()).await?;
        if !state.is_head() {
            session.write_response_body(Some(reply.body().into()), true).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl ProxyHttp for Proxy {
    type CTX = Context;

    /// Must run within a scope of [`CONNECTION`].
    fn new_ctx(&self) -> Context {
        CONNECTION.with(|connection| Context {
            serving: connection.serve(),
            peer: Peer::new(connection.peer(), connection.is_secure),
            state: None,
            attempts: None,
            compressor: None,
            has_lent_connection: false,
        })
    }

    /// None: the default installs a compression module that costs allocations even while off.
    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn request_filter(&self, session: &mut Session, context: &mut Context) -> Result<bool> {
        let request = heads::view(session.req_header());
        let routing = self.policy.route(&request, &context.peer);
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
        let wanted = if policy::asks_for_tunnel(&heads::view(session.req_header())) {
            Wanted::Tunnel
        } else if session.is_body_empty() || session.get_header(CONTENT_LENGTH).is_some() {
            Wanted::Any
        } else {
            Wanted::Pingoras
        };
        let mut peer = Box::new(upstream::peer(backend, &attempts.config)?);
        let (must_be_new, idle) = (attempts.needs_new_connection(), &self.idle_connections);
        context.has_lent_connection =
            upstream::provide(&mut peer, backend, wanted, must_be_new, &attempts.config, idle);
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
        let is_reused = is_reused || context.has_lent_connection;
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
        let edits = state.request_edits(&original, &context.peer, attempts);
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
        if !session.is_http2() {
            context.serving.0.account_for(session.to_h1_raw().len() + session.body_bytes_read());
        }
        let_upload_end(session).await;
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

/// Gives an HTTP/2 client a moment to take an early response. The reset that would follow it at once
/// is legal, but makes curl drop the response. gRPC clients expect that reset.
async fn let_upload_end(session: &mut Session) {
    let is_grpc = session.get_header_bytes(CONTENT_TYPE).starts_with(b"application/grpc");
    if session.is_http2()
        && !is_grpc
        && !session.is_body_done()
        && session.response_written().is_some()
    {
        let discard = async { while let Ok(Some(_)) = session.read_request_body().await {} };
        let _ = tokio::time::timeout(Duration::from_secs(2), discard).await;
    }
}
