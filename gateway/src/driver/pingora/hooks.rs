//! The `ProxyHttp` service: an adapter from Pingora's hooks to the policy.

use std::any::Any;
use std::io::Cursor;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use evenkeel_config::Protocol;
use evenkeel_policy::message::{Fields, decimal};
use evenkeel_policy::{self as policy, Admitted, Compressor, Failure, Framing, Progress, Stage};
use futures::FutureExt;
use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, Version};
use pingora_core::modules::http::HttpModules;
use pingora_core::protocols::Digest;
use pingora_core::protocols::http::ServerSession;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, Result};
use pingora_http::{RequestHeader, ResponseHeader};
use pingora_proxy::{FailToProxy, ProxyHttp, ProxyWarnLogContext, Session};
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use super::context::{Context, final_status, write_timeouts};
use super::last_edits::LastEdits;
use super::request_scope::SCOPE;
use super::{file_response, heads};
use crate::descriptors::Descriptor;
use crate::driver::services::Io;
use crate::upstream::{self, IdleConnections, failures};

/// Toward an HTTP/2 backend, Pingora's read timeout rings this much later than the gateway's. It is needed
/// behind a pipelined request, where Pingora no longer reads the client.
const BACKSTOP_DELAY: Duration = Duration::from_secs(1);
/// A larger body can fill an HTTP/2 backend's smallest window, so it gets a connection to itself.
const MAX_SHARED_UPLOAD_BYTES: u64 = 65_535;

pub struct Proxy {
    pub idle_connections: Arc<IdleConnections>,
}

#[async_trait]
impl ProxyHttp for Proxy {
    type CTX = Context;

    /// Must run within a scope of [`SCOPE`].
    fn new_ctx(&self) -> Context {
        SCOPE.with(Context::new)
    }

    /// None: the default installs a compression module that costs allocations even while off.
    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn request_filter(&self, session: &mut Session, context: &mut Context) -> Result<bool> {
        let (shared, request) = (&context.scope.shared, heads::view(session.req_header()));
        let routing = shared.generation().policy.route(&request, &context.scope.peer);
        let (version, timeouts) = (request.version, routing.client_timeouts);
        let (state, destination) =
            shared.generation().policy.begin_request(&request, routing, Instant::now());
        let (state, peer) = (context.state.insert(state), &context.scope.peer);
        let file_descriptor = state.may_open_file().then(Descriptor::for_request);
        if matches!(file_descriptor, Some(None)) {
            return Err(failures::error(Failure::no_descriptor()));
        }
        let disconnect = &context.scope.disconnect;
        disconnect.allow_half_close(state.may_open_file() && !state.may_wait_for_guard());
        let admitted = state.admit_with(&request, peer, destination, &Io).await;
        let is_forwarded = matches!(admitted, Admitted::Forward(_));
        disconnect.allow_half_close(!is_forwarded);
        if is_forwarded {
            context.mirror = state.mirror(&request, peer);
        }
        session.set_read_timeout(Some(timeouts.read));
        session.set_write_timeout(Some(timeouts.write));
        match admitted {
            Admitted::Forward(attempts) => {
                context.scope.total_timeout.set(attempts.deadline);
                context.attempts = Some(attempts);
            }
            Admitted::Reply(reply) => {
                return context.send_reply(session, reply).await.map(|()| true);
            }
            Admitted::File(reply, body) => {
                return Box::pin(file_response::send(session, context, reply, body))
                    .await
                    .map(|()| true);
            }
        }
        if session.is_body_done() {
            context.send_mirror();
        }
        if version == Version::HTTP_10 {
            LastEdits::of(session);
            session.set_ignore_info_resp(true);
        }
        if !session.is_body_done() {
            context.scope.connection.is_uploading.store(true, Relaxed);
            if version != Version::HTTP_10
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
        let scope = context.scope.clone();
        let (_, attempts) = context.forwarded()?;
        let backend = match attempts.next_backend(Instant::now()).map_err(failures::error)? {
            Some(backend) => backend,
            None => Box::pin(attempts.wait_for_backend()).await.map_err(failures::error)?,
        };
        let config = &attempts.config;
        let mut peer = Box::new(upstream::peer(backend, config)?);
        peer.group_key ^= attempts.connection_group();
        if attempts.deadline.is_some() {
            let options = &mut peer.options;
            let limits = [
                &mut options.connection_timeout,
                &mut options.read_timeout,
                &mut options.write_timeout,
            ];
            limits
                .into_iter()
                .flatten()
                .for_each(|limit| *limit = attempts.within_deadline(*limit, Instant::now()));
        }
        let is_tunnel = policy::asks_for_tunnel(&heads::view(session.req_header()), config);
        if is_tunnel || (attempts.needs_new_connection() && !attempts.is_bound()) {
            // Under this key Pingora has no connection, and it will keep none.
            (peer.group_key, peer.options.idle_timeout) = (rand::random(), Some(Duration::ZERO));
            upstream::forbid_multiplexing(&mut peer);
        }
        let is_pooled_http1 = config.protocol == Protocol::Http1 && !is_tunnel;
        let count = is_pooled_http1.then(|| self.idle_connections.in_pingora());
        let reservation = upstream::reserve_descriptor(&mut peer, count);
        if is_tunnel {
            scope.tunnel.prepare(&mut peer);
        } else if config.protocol == Protocol::Http2 {
            let is_uploading = !session.is_body_done();
            let writing = is_uploading.then(|| write_timeouts(session, attempts));
            scope.stream_timeout.watch(config.timeouts.read, writing);
            let backstop = peer.options.read_timeout.filter(|_| !is_uploading);
            peer.options.read_timeout = backstop.map(|limit| limit + BACKSTOP_DELAY);
            let length = session.req_header().headers.value("content-length").and_then(decimal);
            if length.is_some_and(|length| length > MAX_SHARED_UPLOAD_BYTES) {
                upstream::forbid_multiplexing(&mut peer);
            } else {
                peer.group_key ^= scope.blocked_upload.choose_group(backend);
            }
        }
        context.reservation = Some(reservation);
        Ok(peer)
    }

    async fn connected_to_upstream(
        &self,
        session: &mut Session,
        is_reused: bool,
        _: &HttpPeer,
        socket: RawFd,
        _: Option<&Digest>,
        context: &mut Context,
    ) -> Result<()> {
        context.reservation = None;
        let (_, attempts) = context.forwarded()?;
        attempts.connected(is_reused);
        let config = &attempts.config;
        let is_tunnel = policy::asks_for_tunnel(&heads::view(session.req_header()), config);
        let has_own_socket = config.protocol == Protocol::Http1 && !is_tunnel;
        context.scope.disconnect.allow_half_close(is_tunnel);
        if has_own_socket && !session.is_body_done() {
            context.scope.upload.watch(socket);
        }
        context.scope.stream_timeout.progress();
        Ok(())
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
        let edits = state.request_edits(&original, &context.scope.peer, attempts);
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
        if context.has_early_response {
            return Err(Error::new_str("the backend has refused the rest"));
        }
        context.scope.stream_timeout.progress();
        context.scope.blocked_upload.write_begins();
        context.outcome.body_bytes_received = session.body_bytes_read();
        context.scope.upload.progress(session.body_bytes_read());
        if is_last {
            context.scope.connection.is_uploading.store(false, Relaxed);
            context.scope.tunnel.is_request_read.store(true, Relaxed);
            // Pingora would end a chunked body twice, and spoil the pooled connection.
            piece.take_if(|piece| piece.is_empty());
        }
        if piece.is_some() {
            // What passes through a tunnel is no body, and has no limit.
            let total = if session.was_upgraded() { 0 } else { session.body_bytes_read() };
            let (state, attempts) = context.forwarded()?;
            state.uploaded(total, attempts, Instant::now()).map_err(failures::error)?;
        }
        if let Some(mirror) = context.mirror.take() {
            context.mirror =
                mirror.collect(piece.as_deref().unwrap_or_default(), session.body_bytes_read());
        }
        if is_last {
            context.send_mirror();
        }
        Ok(())
    }

    async fn upstream_response_filter(
        &self,
        session: &mut Session,
        response: &mut ResponseHeader,
        context: &mut Context,
    ) -> Result<()> {
        let (scope, status) = (context.scope.clone(), response.status.as_u16());
        let (state, attempts) = context.forwarded()?;
        // Pingora tunnels only after a 101 of HTTP/1.1.
        let may_switch = status == 101
            && response.version == Version::HTTP_11
            && policy::asks_for_tunnel(&heads::view(session.req_header()), &attempts.config);
        let can_be_resent = session.is_body_done() && !session.as_ref().retry_buffer_truncated();
        let progress = Progress { may_switch, can_be_resent };
        let edits = state.receive(status, &response.headers, progress, attempts, Instant::now());
        let edits = edits.map_err(failures::error)?;
        response.set_version(Version::HTTP_11);
        heads::edit_response(response, &edits)?;
        let is_empty = matches!(edits.framing, Framing::NoBody { .. } | Framing::Length(0));
        if attempts.should_stop_upload() && !session.is_body_done() {
            scope.upload.refused();
        } else if status >= 200 {
            scope.upload.stop();
        }
        scope.stream_timeout.progress();
        scope.tunnel.has_switched.store(may_switch, Relaxed);
        if may_switch {
            scope.total_timeout.set(None);
        }
        if status >= 200 && is_empty {
            context.answered(session);
        }
        Ok(())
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
            let (version, has_length) =
                (request.version, response.headers.contains_key(CONTENT_LENGTH));
            if edits.compresses && !has_length {
                let mut plain = response.clone();
                plain.remove_header(&TRANSFER_ENCODING);
                if let Some(last) = LastEdits::of(session) {
                    last.if_empty = Some(plain);
                }
            }
            heads::edit_response(response, &edits)?;
            context.compressor = edits.compresses.then(Compressor::new);
            if edits.compresses && version == Version::HTTP_11 {
                response.insert_header(TRANSFER_ENCODING, "chunked")?;
            }
        }
        context.outcome.status = Some(status);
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
        if is_last {
            context.answered(session);
        }
        context.outcome.body_bytes_sent = session.body_bytes_sent();
        context.scope.stream_timeout.progress();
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
        mut error: Box<Error>,
        context: &mut Context,
        _: bool,
    ) -> Box<Error> {
        if context.has_early_response {
            context.end_attempt();
            error.set_retry(false);
            return error;
        }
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
        context.scope.total_timeout.set(None);
        context.scope.disconnect.allow_half_close(true);
        let reply = (!context.has_early_response)
            .then(|| context.give_up(failures::failure(error)))
            .flatten();
        if let Some(reply) = reply.filter(|_| final_status(session).is_none()) {
            session.set_keepalive(None);
            // If the client has gone as well, nobody is left to tell.
            let _ = context.send_reply(session, reply).await;
        }
        // The code is only for Pingora's log, which is off.
        FailToProxy { error_code: 0, can_reuse_downstream: false }
    }

    /// Pingora's last hook. It takes the session back from Pingora, relays an upgraded connection until
    /// that closes, and then records the request.
    async fn logging(&self, session: &mut Session, error: Option<&Error>, context: &mut Context) {
        context.end_attempt();
        context.scope.total_timeout.set(None);
        context.scope.disconnect.allow_half_close(true);
        context.note_outcome(session);
        if session.req_header().version != Version::HTTP_2 {
            let empty = ServerSession::new_http1(Box::new(Cursor::new(Vec::<u8>::new())));
            let real = std::mem::replace(&mut session.downstream_session, Box::new(empty));
            match (*real, error) {
                // What has come of a broken response may still be in the stream's buffer.
                (ServerSession::H1(real), Some(_)) => {
                    drop(real.into_inner().flush().now_or_never())
                }
                (real, _) if real.was_upgraded() => Box::pin(context.relay_tunnel(real)).await,
                (real, _) => *context.ended.get_mut() = Some(Box::new(real)),
            }
        }
        context.finish();
    }

    /// Pingora calls this after `logging`, and only if the client's connection may go on. Left to
    /// itself it would then hide any bytes of the next request where only its next session finds
    /// them, so the caller ends the session instead.
    fn persist_connection_context(
        &self,
        _: &Session,
        context: &Context,
    ) -> Option<Box<dyn Any + Send + Sync>> {
        *context.scope.reusable.lock() = context.ended.lock().take();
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
