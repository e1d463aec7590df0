//! The `ProxyHttp` service: route, pick, proxy.

mod exchange;
mod hash_key;
mod headers;
mod routes;

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST};
use pingora_core::modules::http::HttpModules;
use pingora_core::protocols::Digest;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, ErrorSource, ErrorType, Result};
use pingora_http::{RequestHeader, ResponseHeader};
use pingora_proxy::{FailToProxy, ProxyHttp, ProxyWarnLogContext, Session};
use tokio::time::Instant;

use crate::config::Algorithm;
use crate::pool::{Pool, Snapshot};
use crate::telemetry::{InFlight, Telemetry};
use exchange::{Exchange, Stage};
pub use routes::Routes;

/// Pingora's default for both is no limit.
const CLIENT_IDLE_SECONDS: u64 = 75;
const CLIENT_WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// nginx's status for a client that left before its answer. It appears only in metrics.
const CLIENT_LEFT: u16 = 499;

/// The routes in force.
pub type Router = ArcSwap<Routes<Arc<Target>>>;

/// Where a route leads.
pub struct Target {
    pub pool: Arc<Pool>,
    /// Set while a reload rearranges the pool, so that old routes never meet new backends.
    pub pinned: Option<Arc<Snapshot>>,
}

impl Target {
    fn with_snapshot<T>(&self, read: impl FnOnce(&Snapshot) -> T) -> T {
        match &self.pinned {
            Some(snapshot) => read(snapshot),
            None => read(&self.pool.snapshot.load()),
        }
    }
}

pub struct Proxy {
    pub router: Arc<Router>,
    pub telemetry: Arc<Telemetry>,
}

pub struct Context {
    _in_flight: InFlight,
    started: Instant,
    /// `None` until the request has a route.
    exchange: Option<Exchange>,
}

#[async_trait]
impl ProxyHttp for Proxy {
    type CTX = Context;

    fn new_ctx(&self) -> Context {
        Context {
            _in_flight: self.telemetry.begin_request(),
            started: Instant::now(),
            exchange: None,
        }
    }

    /// None: the default installs a compression module that costs allocations even while off.
    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn request_filter(&self, session: &mut Session, context: &mut Context) -> Result<bool> {
        // Setting it when there is none would undo a close that the protocol or a shutdown demands.
        if session.get_keepalive().is_some() {
            session.set_keepalive(Some(CLIENT_IDLE_SECONDS));
        }
        session.set_write_timeout(Some(CLIENT_WRITE_TIMEOUT));
        session.set_total_drain_timeout(Some(CLIENT_WRITE_TIMEOUT));

        let request = session.req_header();
        let target = self.router.load().find(authority(request), request.uri.path()).cloned();
        context.exchange = target.map(Exchange::new);
        if context.exchange.is_none() {
            respond(session, 404).await?;
        }
        Ok(context.exchange.is_none())
    }

    async fn upstream_peer(
        &self,
        session: &mut Session,
        context: &mut Context,
    ) -> Result<Box<HttpPeer>> {
        let status = |status| Error::new(ErrorType::HTTPStatus(status));
        let exchange = context.exchange.as_mut().ok_or_else(|| status(404))?;
        let key = (exchange.config.algorithm == Algorithm::Hash).then(|| {
            let client = session.client_addr().and_then(|address| Some(address.as_inet()?.ip()));
            hash_key::extract(&exchange.config.hash.key, session.req_header(), client)
        });
        exchange
            .attempt(key.flatten().as_deref())
            .map(Box::new)
            .ok_or_else(|| status(exchange.failure_status))
    }

    async fn connected_to_upstream(
        &self,
        _: &mut Session,
        reused: bool,
        _: &HttpPeer,
        _: RawFd,
        _: Option<&Digest>,
        context: &mut Context,
    ) -> Result<()> {
        if let Some(exchange) = &context.exchange {
            let traffic = &exchange.target.pool.traffic;
            let count = if reused { &traffic.reused_connections } else { &traffic.new_connections };
            count.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    async fn upstream_request_filter(
        &self,
        _: &mut Session,
        request: &mut RequestHeader,
        context: &mut Context,
    ) -> Result<()> {
        context.exchange.as_ref().map_or(Ok(()), |exchange| headers::for_backend(request, exchange))
    }

    async fn request_body_filter(
        &self,
        _: &mut Session,
        chunk: &mut Option<Bytes>,
        _: bool,
        context: &mut Context,
    ) -> Result<()> {
        if let (Some(exchange), Some(_)) = (&mut context.exchange, chunk) {
            exchange.last_upload = Instant::now();
        }
        Ok(())
    }

    async fn upstream_response_filter(
        &self,
        _: &mut Session,
        response: &mut ResponseHeader,
        context: &mut Context,
    ) -> Result<()> {
        if let Some(exchange) = &mut context.exchange {
            exchange.receive(response);
        }
        headers::for_client(response);
        Ok(())
    }

    fn upstream_response_trailer_filter(
        &self,
        _: &mut Session,
        trailers: &mut http::HeaderMap,
        context: &mut Context,
    ) -> Result<()> {
        if let Some(exchange) = &mut context.exchange {
            exchange.receive_trailers(trailers);
        }
        Ok(())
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
        on_reused_connection: bool,
    ) -> Box<Error> {
        let is_repeatable = session.req_header().method.is_idempotent()
            && !session.as_ref().retry_buffer_truncated()
            && session.response_written().is_none();
        let was_uploading = !session.is_body_done();
        context
            .decide_retry(error, Stage::Sent { on_reused_connection, is_repeatable, was_uploading })
    }

    async fn fail_to_proxy(
        &self,
        session: &mut Session,
        error: &Error,
        context: &mut Context,
    ) -> FailToProxy {
        use ErrorType::{
            ConnectionClosed, HTTPStatus, ReadError, ReadTimedout, WriteError, WriteTimedout,
        };
        let status = match (error.etype(), error.esource(), &context.exchange) {
            (HTTPStatus(status), ..) => *status,
            (_, ErrorSource::Upstream, Some(exchange)) => exchange.failure_status,
            (
                ConnectionClosed | ReadError | WriteError | WriteTimedout,
                ErrorSource::Downstream,
                _,
            ) => CLIENT_LEFT,
            (ReadTimedout, ErrorSource::Downstream, _) => 408,
            (_, ErrorSource::Downstream, _) => 400,
            _ => 500,
        };
        if status != CLIENT_LEFT && final_status(session).is_none() {
            session.set_keepalive(None);
            // If the client has gone as well, nobody is left to tell.
            let _ = respond(session, status).await;
        }
        FailToProxy { error_code: status, can_reuse_downstream: false }
    }

    async fn logging(&self, session: &mut Session, _: Option<&Error>, context: &mut Context) {
        let traffic = match &context.exchange {
            Some(exchange) => &exchange.target.pool.traffic,
            None => &self.telemetry.unrouted,
        };
        traffic.record(final_status(session).unwrap_or(CLIENT_LEFT), context.started.elapsed());
    }

    /// Pingora's lines quote the request and have no rate limit; [`Exchange`] logs instead.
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

impl Context {
    fn decide_retry(&mut self, mut error: Box<Error>, stage: Stage) -> Box<Error> {
        let retry = self.exchange.as_mut().is_some_and(|exchange| exchange.fail(&error, stage));
        error.set_retry(retry);
        error
    }
}

fn authority(request: &RequestHeader) -> &str {
    let from_uri = request.uri.authority().map(|authority| authority.as_str());
    from_uri.or_else(|| request.headers.get(HOST)?.to_str().ok()).unwrap_or_default()
}

/// The status that the client has been sent, not counting interim ones.
fn final_status(session: &Session) -> Option<u16> {
    let status = session.response_written()?.status.as_u16();
    (status >= 200 || status == 101).then_some(status)
}

/// Answers with the status and its name, in plain text.
async fn respond(session: &mut Session, status: u16) -> Result<()> {
    let mut head = ResponseHeader::build(status, Some(2))?;
    let body = format!("{}\n", head.status);
    head.insert_header(CONTENT_TYPE, "text/plain; charset=utf-8")?;
    head.insert_header(CONTENT_LENGTH, body.len())?;
    let has_body = session.req_header().method != http::Method::HEAD;
    session.write_response_header(Box::new(head), !has_body).await?;
    if has_body {
        session.write_response_body(Some(body.into()), true).await?;
    }
    Ok(())
}
