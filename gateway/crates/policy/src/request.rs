//! One request, from its admission to its line in the log.

use std::borrow::Cow;

use evenkeel_config::{Protocol, RedirectRewrites, ResponseHeaders, RouteBuffer, Variable};
use http::{Method, Version};
use tokio::time::Instant;

use crate::caching::result::CacheResult;
use crate::caching::status_word;
use crate::edits::compression::Compression;
use crate::edits::grpc_reply;
use crate::edits::reply::{CLOSE, Reply, ReplyFields};
use crate::edits::request_edits::{AuthResult, RequestEdits};
use crate::edits::response_edits::{ResponseEdits, RouteEdits};
use crate::edits::response_rewrites;
use crate::forward::attempts::Attempts;
use crate::forward::attempts::results::Received;
use crate::forward::buffering::{self, BodyWait, UploadFacts};
use crate::forward::failure::{Failure, FailureKind};
use crate::protocol::grpc::GrpcStatus;
use crate::protocol::message::{Fields, RequestHead};
use crate::protocol::refusal::Refusal;
use crate::record::access_record::LoggedRequest;
use crate::record::counters::InFlight;
use crate::record::ending::OwnEnding;
use crate::record::trace::Trace;
use crate::routing::client::DownstreamPeer;
use crate::routing::decision::RoutedRequest;
use crate::routing::limits::concurrency::Slot;

/// nginx's status for a client that left before its answer. It appears only in metrics and logs.
pub(crate) const CLIENT_LEFT: u16 = 499;

/// The policy's record of one request, from its admission to its end.
pub struct RequestState {
    pub(crate) _in_flight: InFlight,
    pub(crate) started: Instant,
    pub(crate) method: Method,
    pub(crate) version: Version,
    /// The request has gRPC's media type, and came over HTTP/2.
    pub(crate) is_grpc_call: bool,
    pub(crate) own_ending: OwnEnding,
    pub(crate) routed: RoutedRequest,
    /// Which of the route's pools the request counts for, if it gets no attempt.
    pub(crate) pool: Option<usize>,
    pub(crate) auth: Option<Box<AuthResult>>,
    /// The request's places in its concurrency limits, until the pipeline takes them.
    pub(crate) slots: Vec<Slot>,
    /// What is recorded if the client is sent no status.
    pub(crate) silent_status: u16,
    /// What the log needs of the request's head. `None` unless the request is logged or traced.
    pub(crate) logged: Option<Box<LoggedRequest>>,
    pub(crate) trace: Option<Box<Trace>>,
    pub(crate) refusal: Option<Refusal>,
    /// What the cache did, if the request was forwarded or answered by a route with `cache`.
    pub cache_result: Option<CacheResult>,
    /// Why the gateway answered itself, or the request ended early.
    pub(crate) cause: Option<Cow<'static, str>>,
}

/// What has passed between the gateway and one request's client.
#[derive(Clone, Copy, Default)]
pub struct Outcome {
    /// The status that the client has been sent, not counting interim ones.
    pub status: Option<u16>,
    pub body_bytes_received: usize,
    pub body_bytes_sent: usize,
}

impl RequestState {
    pub fn is_head(&self) -> bool {
        self.method == Method::HEAD
    }

    /// Whether the request's route has `files`.
    pub fn may_open_file(&self) -> bool {
        self.routed.route.as_ref().is_some_and(|route| route.config.files.is_some())
    }

    /// Whether one of the request's guards is `auth`, `basic_auth` or `jwt`.
    #[inline]
    pub fn may_wait_for_guard(&self) -> bool {
        self.routed.guards().any(|guard| guard.config.asks_for_credentials())
    }

    /// What turns the client's request into the backend's.
    pub fn request_edits<'a, F: Fields + ?Sized>(
        &'a self,
        request: &'a RequestHead<'a, F>,
        peer: &'a DownstreamPeer,
        attempts: &'a Attempts,
    ) -> RequestEdits<'a, F> {
        RequestEdits::new(
            request,
            peer,
            &self.routed,
            self.auth.as_deref(),
            self.trace.as_deref(),
            attempts,
        )
    }

    /// How much of the request's body is read before a backend is chosen.
    pub fn body_wait(
        &self,
        fields: &(impl Fields + ?Sized),
        has_length: bool,
        is_tunnel: bool,
        attempts: &Attempts,
    ) -> BodyWait {
        let facts =
            UploadFacts { has_length, is_tunnel, backend_protocol: attempts.config.protocol };
        buffering::body_wait(self.buffer().request, fields, facts)
    }

    /// Whether a backend's response with these fields is held for a client that falls behind.
    pub fn holds_response(&self, fields: &(impl Fields + ?Sized)) -> bool {
        buffering::holds_response(self.buffer().response, fields)
    }

    fn buffer(&self) -> RouteBuffer {
        self.routed.route.as_ref().map(|route| route.config.buffer).unwrap_or_default()
    }

    /// Fails once the `total` bytes of a body exceed a `max_body_size` that the request is held to.
    pub fn check_body_size(&self, total: usize) -> Result<(), Failure> {
        if self.routed.is_too_large(total as u64) {
            return Err(Failure::new(FailureKind::BodyTooLarge, Refusal::BodyTooLarge.text()));
        }
        Ok(())
    }

    /// What turns the head of a backend's response, interim or final, into the client's.
    #[inline]
    pub fn response_edits<'a>(
        &'a self,
        status: u16,
        fields: &(impl Fields + ?Sized),
        Received { framing, has_load_report }: Received,
        attempts: &'a Attempts,
    ) -> ResponseEdits<'a> {
        let report = has_load_report.then_some(&attempts.config.ralb);
        let blocks = if status >= 200 { self.response_headers(attempts) } else { &[] };
        let mut route_edits = self.route_edits(blocks, status);
        if route_edits.variables.names.contains(&Variable::CacheStatus)
            && self.routed.route.as_ref().is_some_and(|route| route.config.cache.is_some())
        {
            route_edits.cache_status = status_word::of(fields);
        }
        let mut edits = ResponseEdits::new(fields, framing, report, route_edits);
        if let Some(route) = self.routed.route.as_ref().filter(|_| status >= 200 || status == 101) {
            let config = &route.config;
            if !matches!(config.rewrite_redirects, RedirectRewrites::None)
                || config.rewrite_cookies.is_some()
            {
                edits.rewritten = response_rewrites::rewritten(
                    route,
                    self.routed.variables(),
                    attempts.backend(),
                    fields,
                );
            }
            if let Some(carried) = self.routed.carried() {
                edits.carry_over(carried, fields);
            }
            if attempts.config.sticky.is_some() || self.auth.is_some() {
                let sticky = attempts.sticky_cookie(self.routed.client.is_secure, fields);
                edits.cookies = self.auth_cookies().iter().cloned().chain(sticky).collect();
            }
        }
        edits.is_switch = status == 101;
        // A 426 must say what to upgrade to (RFC 9110, section 15.5.22).
        edits.keeps_upgrade = matches!(status, 101 | 426) && self.version != Version::HTTP_2;
        edits.passes_trailers =
            self.version == Version::HTTP_2 && attempts.config.protocol == Protocol::Http2;
        edits
    }

    /// The compression of the request's response, if its route has that.
    #[inline]
    pub fn compression(&self, request: &(impl Fields + ?Sized)) -> Option<Compression> {
        let types = &self.routed.route.as_ref()?.config.compression;
        types.is_on().then(|| Compression::new(types, request, self.is_head()))
    }

    /// Ends the request on `failure`. Returns the answer for a client that is still there. If a response has
    /// begun, only a gRPC call can have an answer, which is sent [as trailers](Reply::grpc_trailers).
    pub fn give_up(
        &mut self,
        failure: Failure,
        outcome: Outcome,
        attempts: Option<&Attempts>,
    ) -> Option<Reply> {
        use FailureKind::*;
        if failure.kind == Dropped {
            self.silent_status = CLOSE;
        }
        let status = match (failure.kind, attempts) {
            (ClientLeft | CutOff | Dropped, _) => None,
            (TotalTimeout, _) => Some(504),
            (NoDescriptor, _) => Some(503),
            (ClientTimeout, _) => Some(408),
            (ClientInvalid, _) => Some(400),
            (BodyTooLarge, _) => Some(413),
            (Internal, _) | (_, None) => Some(500),
            (kind, Some(attempts)) => Some(attempts.status_for(kind)),
        };
        let is_unavailable =
            attempts.and_then(|own| own.unavailable_status(failure.kind)).is_some();
        self.refusal = self.refusal.or(match (failure.kind, status) {
            (CutOff, _) => Some(Refusal::CutOff),
            (NoDescriptor, _) => Some(Refusal::NoDescriptor),
            (ClientInvalid, _) => Some(Refusal::Malformed),
            (BodyTooLarge, _) => Some(Refusal::BodyTooLarge),
            (_, Some(408)) => Some(Refusal::BodyTimeout),
            _ if is_unavailable => Some(Refusal::NoBackend),
            (NoBackend, Some(503)) => Some(Refusal::NoBackend),
            (QueueFull, Some(503)) => Some(Refusal::QueueFull),
            (QueueTimeout, Some(503)) => Some(Refusal::QueueTimeout),
            _ => None,
        });
        self.cause.get_or_insert_with(|| match failure.kind {
            ClientLeft | ClientTimeout | ClientInvalid => {
                format!("client: {}", failure.text).into()
            }
            _ => failure.text,
        });
        let has_begun = outcome.status.is_some();
        self.own_ending.failure = Some(failure.kind);
        self.own_ending.is_interrupted = (has_begun || status.is_none())
            && failure.kind != Dropped
            && outcome.status != Some(101);
        // A call whose status has left is over, though its client may still fail the upload.
        let is_call_over = has_begun
            && (self.own_ending.grpc_status.is_some()
                || attempts.and_then(Attempts::grpc_status).is_some());
        let grpc_status = (self.is_grpc_call && !is_call_over)
            .then(|| grpc_reply::status_of_failure(failure.kind));
        self.own_ending.grpc_status = grpc_status.or(self.own_ending.grpc_status);
        let reply = Reply::status(status?);
        if !has_begun {
            return Some(self.finish_reply(reply, grpc_status));
        }
        self.own_ending.is_cut_off_by_fault = reply.status.is_server_error()
            && self.own_ending.is_interrupted
            && (failure.kind.fault().is_some() || grpc_status.is_some());
        Some(reply.into_grpc(grpc_status?))
    }

    /// Makes an answer of the gateway's own ready to send: as `grpc_status` if there is one, or else as a page.
    pub(crate) fn finish_reply(
        &mut self,
        mut reply: Reply,
        grpc_status: Option<GrpcStatus>,
    ) -> Reply {
        if let Some(status) = grpc_status {
            self.own_ending.grpc_status = grpc_status;
            self.own_ending.replaced_status = Some(reply.status.as_u16());
            reply = reply.into_grpc(status);
        }
        reply.finish(&self.routed)
    }

    /// The fields of an answer of the gateway's own, as additions to an empty head.
    pub fn reply_fields<'a>(&'a self, reply: &'a Reply) -> ReplyFields<'a> {
        let route = self.route_edits(reply.header_blocks(&self.routed), reply.status.as_u16());
        ReplyFields { reply, route, cookies: self.auth_cookies() }
    }

    /// The route's blocks, and then those of the share whose pool serves the request.
    #[inline]
    fn response_headers(&self, attempts: &Attempts) -> &[ResponseHeaders] {
        let Some(route) = &self.routed.route else { return &[] };
        match route.config.edits_of_share(attempts.pool_name()) {
            Some(share) => &share.all_response_headers,
            None => &route.config.response_headers,
        }
    }

    #[inline]
    fn route_edits<'a>(&'a self, blocks: &'a [ResponseHeaders], status: u16) -> RouteEdits<'a> {
        let cors = self.routed.cors.as_deref().filter(|_| status >= 200);
        let variables = self.routed.variables();
        RouteEdits {
            blocks,
            status,
            variables,
            cors,
            backend_varies_by_origin: false,
            cache_status: "",
        }
    }

    fn auth_cookies(&self) -> &[Vec<u8>] {
        self.auth.as_ref().map_or(&[], |result| &result.cookies)
    }
}
