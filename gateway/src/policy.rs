//! The `ProxyHttp` service: Pingora's hooks, each handing on to the module that does the work.

mod attempts;
mod client;
mod compression;
mod connection;
mod hash_key;
mod headers;
mod http10;
mod path;
mod rate_limit;
mod reply;
mod request;
mod router;
mod routes;

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, Version};
use pingora_core::modules::http::HttpModules;
use pingora_core::protocols::Digest;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, ErrorSource, ErrorType, Result};
use pingora_http::{RequestHeader, ResponseHeader};
use pingora_proxy::{FailToProxy, ProxyHttp, ProxyWarnLogContext, Session};
use tokio::time::Instant;

use crate::config::Algorithm;
use crate::telemetry::{AccessRecord, Telemetry};
use crate::upstream::{self, IdleConnections};
use attempts::Stage;
pub use connection::{CONNECTION, Connection, Phase};
use reply::Reply;
use request::{RequestState, TOO_LARGE};
pub use router::{Router, Target};

/// nginx's status for a client that left before its answer. It appears only in metrics and logs.
const CLIENT_LEFT: u16 = 499;

pub struct Proxy {
    pub router: Arc<ArcSwap<Router>>,
    pub telemetry: Arc<Telemetry>,
    pub idle_connections: Arc<IdleConnections>,
}

#[async_trait]
impl ProxyHttp for Proxy {
    type CTX = RequestState;

    /// Must run within a scope of [`CONNECTION`].
    fn new_ctx(&self) -> RequestState {
        RequestState {
            _in_flight: self.telemetry.begin_request(),
            serving: CONNECTION.with(Connection::serve),
            started: Instant::now(),
            client: None,
            route: None,
            exchange: None,
            compressor: None,
            cause: None,
        }
    }

    /// None: the default installs a compression module that costs allocations even while off.
    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn request_filter(
        &self,
        session: &mut Session,
        passage: &mut RequestState,
    ) -> Result<bool> {
        let (admitted, timeouts) = {
            let (router, is_logged) =
                (self.router.load(), self.telemetry.access_log.load().is_some());
            (
                passage.admit(session.req_header(), &router, is_logged),
                router.config.server.client_timeouts,
            )
        };
        session.set_read_timeout(Some(timeouts.read));
        session.set_write_timeout(Some(timeouts.write));
        if let Err(reply) = admitted {
            reply.send(session, passage).await?;
            return Ok(true);
        }
        let version = session.req_header().version;
        if version == Version::HTTP_10 {
            http10::accommodate(session);
        }
        if !session.is_body_done() {
            passage.serving.0.is_uploading.store(true, Relaxed);
            if version == Version::HTTP_11 && headers::expects_continue(session.req_header()) {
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
        passage: &mut RequestState,
    ) -> Result<Box<HttpPeer>> {
        let status = |status| Error::new(ErrorType::HTTPStatus(status));
        let exchange = passage.exchange.as_mut().ok_or_else(|| status(404))?;
        let wanted = headers::connection_wanted(session);
        let key = (exchange.config.algorithm == Algorithm::Hash).then(|| {
            let client = passage.client.as_ref().map(|client| client.ip);
            hash_key::extract(&exchange.config.hash.key, session.req_header(), client)
        });
        let peer = exchange.attempt(key.flatten().as_deref(), wanted, &self.idle_connections);
        peer.ok_or_else(|| status(exchange.failure_status))
    }

    async fn connected_to_upstream(
        &self,
        _: &mut Session,
        reused: bool,
        _: &HttpPeer,
        _: RawFd,
        _: Option<&Digest>,
        passage: &mut RequestState,
    ) -> Result<()> {
        passage.exchange.iter_mut().for_each(|exchange| exchange.connected(reused));
        Ok(())
    }

    async fn upstream_request_filter(
        &self,
        session: &mut Session,
        request: &mut RequestHeader,
        passage: &mut RequestState,
    ) -> Result<()> {
        passage.prepare_request(session.req_header(), request)
    }

    async fn request_body_filter(
        &self,
        session: &mut Session,
        piece: &mut Option<Bytes>,
        is_last: bool,
        passage: &mut RequestState,
    ) -> Result<()> {
        if is_last {
            passage.serving.0.is_uploading.store(false, Relaxed);
            // Pingora would end a chunked body twice, and spoil the pooled connection.
            piece.take_if(|piece| piece.is_empty());
        }
        if let (Some(exchange), Some(route), Some(_)) =
            (&mut passage.exchange, &passage.route, piece)
        {
            exchange.last_upload = Instant::now();
            if !session.was_upgraded() && route.is_too_large(session.body_bytes_read() as u64) {
                passage.cause = Some(TOO_LARGE.1.into());
                return Err(Error::new_down(ErrorType::HTTPStatus(TOO_LARGE.0)));
            }
        }
        Ok(())
    }

    async fn upstream_response_filter(
        &self,
        _: &mut Session,
        response: &mut ResponseHeader,
        passage: &mut RequestState,
    ) -> Result<()> {
        if let Some(exchange) = &mut passage.exchange {
            exchange.receive(response);
        }
        headers::for_client(response);
        Ok(())
    }

    async fn response_filter(
        &self,
        session: &mut Session,
        response: &mut ResponseHeader,
        passage: &mut RequestState,
    ) -> Result<()> {
        if !response.status.is_informational() {
            passage.prepare_response(session, response)?;
        } else if let Some(exchange) = passage.exchange.as_ref().filter(|_| response.status == 101)
        {
            session.set_read_timeout(Some(exchange.config.timeouts.tunnel));
        }
        Ok(())
    }

    fn response_body_filter(
        &self,
        session: &mut Session,
        piece: &mut Option<Bytes>,
        is_last: bool,
        passage: &mut RequestState,
    ) -> Result<Option<Duration>> {
        if let Some(compressor) = &mut passage.compressor {
            *piece = Some(compressor.compress(piece.as_deref().unwrap_or_default(), is_last));
        }
        passage.compressor.take_if(|_| is_last);
        if let Some(piece) = piece.as_ref().filter(|_| session.is_http2()) {
            passage.serving.0.owed_bytes.fetch_add(piece.len(), Relaxed);
        }
        Ok(None)
    }

    fn upstream_response_trailer_filter(
        &self,
        _: &mut Session,
        trailers: &mut HeaderMap,
        passage: &mut RequestState,
    ) -> Result<()> {
        if let Some(exchange) = &mut passage.exchange {
            exchange.receive_trailers(trailers);
        }
        Ok(())
    }

    /// A body that ends in trailers has no last piece, so gzip's end takes their place.
    async fn response_trailer_filter(
        &self,
        _: &mut Session,
        _: &mut HeaderMap,
        passage: &mut RequestState,
    ) -> Result<Option<Bytes>> {
        Ok(passage.compressor.take().map(|mut compressor| compressor.compress(&[], true)))
    }

    fn fail_to_connect(
        &self,
        _: &mut Session,
        _: &HttpPeer,
        passage: &mut RequestState,
        error: Box<Error>,
    ) -> Box<Error> {
        decide_retry(passage, error.into_up(), Stage::Connecting)
    }

    fn error_while_proxy(
        &self,
        _: &HttpPeer,
        session: &mut Session,
        error: Box<Error>,
        passage: &mut RequestState,
        _: bool,
    ) -> Box<Error> {
        let stage = Stage::Sent {
            can_be_resent: !session.as_ref().retry_buffer_truncated()
                && final_status(session).is_none(),
            is_idempotent: session.req_header().method.is_idempotent(),
            was_uploading: !session.is_body_done(),
        };
        decide_retry(passage, error, stage)
    }

    async fn fail_to_proxy(
        &self,
        session: &mut Session,
        error: &Error,
        passage: &mut RequestState,
    ) -> FailToProxy {
        use ErrorType::{
            ConnectionClosed, H2Error, HTTPStatus, ReadError, ReadTimedout, WriteError,
            WriteTimedout,
        };
        let status = match (error.etype(), error.esource(), &passage.exchange) {
            (HTTPStatus(status), ..) => *status,
            (_, ErrorSource::Upstream, Some(exchange)) => exchange.failure_status,
            (
                ConnectionClosed | ReadError | WriteError | WriteTimedout | H2Error,
                ErrorSource::Downstream,
                _,
            ) => CLIENT_LEFT,
            (ReadTimedout, ErrorSource::Downstream, _) => 408,
            (_, ErrorSource::Downstream, _) => 400,
            _ => 500,
        };
        passage.cause.get_or_insert_with(|| match (error.etype(), error.esource()) {
            (HTTPStatus(502..=504), _) => "no usable backend is left".into(),
            (_, ErrorSource::Downstream) => format!("client: {}", upstream::describe(error)).into(),
            _ => upstream::describe(error).into(),
        });
        if status != CLIENT_LEFT && final_status(session).is_none() {
            session.set_keepalive(None);
            // If the client has gone as well, nobody is left to tell.
            let _ = Reply::status(status).send(session, passage).await;
        }
        FailToProxy { error_code: status, can_reuse_downstream: false }
    }

    async fn logging(&self, session: &mut Session, _: Option<&Error>, passage: &mut RequestState) {
        let pool = passage.route.as_ref().and_then(|route| Some(&route.target.as_ref()?.pool));
        let (status, duration) =
            (final_status(session).unwrap_or(CLIENT_LEFT), passage.started.elapsed());
        pool.map_or(&self.telemetry.unrouted, |pool| &pool.traffic).record(status, duration);
        if let (Some(log), Some(client)) = (&*self.telemetry.access_log.load(), &passage.client) {
            let request = session.req_header();
            let (host, target) =
                request::destination(request).unwrap_or(("", request.raw_path().into()));
            log.write(&AccessRecord {
                client: client.ip,
                request_id: client.request_id.as_bytes(),
                request,
                host,
                target: &target,
                status,
                bytes_received: session.body_bytes_read(),
                bytes_sent: session.body_bytes_sent(),
                duration,
                pool: pool.map(|pool| &*pool.name),
                attempts: passage.exchange.as_ref().map_or(&[], |exchange| exchange.history()),
                cause: passage.cause.as_deref(),
            });
        }
        passage.exchange = None;
        if !session.is_http2() {
            passage.serving.0.account_for(session.to_h1_raw().len() + session.body_bytes_read());
        }
        reply::let_upload_end(session).await;
    }

    /// Pingora's lines quote the request and have no rate limit; the exchange logs instead.
    fn suppress_error_log(&self, _: &Session, _: &RequestState, _: &Error) -> bool {
        true
    }

    fn suppress_proxy_warn_log(
        &self,
        _: &Session,
        _: &RequestState,
        _: &Error,
        _: ProxyWarnLogContext,
    ) -> bool {
        true
    }
}

fn decide_retry(passage: &mut RequestState, mut error: Box<Error>, stage: Stage) -> Box<Error> {
    let retry = passage.exchange.as_mut().is_some_and(|exchange| exchange.fail(&error, stage));
    error.set_retry(retry);
    error
}

/// The status that the client has been sent, not counting interim ones.
fn final_status(session: &Session) -> Option<u16> {
    let status = session.response_written()?.status.as_u16();
    (status >= 200 || status == 101).then_some(status)
}
