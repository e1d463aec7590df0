//! A request that the cache may answer.

use evenkeel_config::{Address, HeaderEdits, RouteCache};
use http::{Method, Version};
use tokio::time::Instant;

use crate::caching::key::UrlKey;
use crate::edits::request_edits::RequestEdits;
use crate::edits::response_edits::ResponseEdits;
use crate::edits::response_rewrites;
use crate::forward::attempts::Attempts;
use crate::forward::attempts::results::Received;
use crate::forward::sticky;
use crate::protocol::framing::Framing;
use crate::protocol::message::{Fields, OwnedFields, RequestHead, edited};
use crate::request::RequestState;

/// A GET or HEAD on a route with `cache`, as its backend would get it.
///
/// The cache reads only this head and never the client's, so it cannot judge by a field that the backend did not see.
#[derive(Clone)]
pub struct CacheRequest {
    pub method: Method,
    pub target: Vec<u8>,
    pub version: Version,
    pub fields: OwnedFields,
    /// Each attempt adds its backend's address as `Host`.
    pub lacks_host: bool,
    /// Each attempt puts its own number into `traceparent`.
    pub is_traced: bool,
    pub key: Vec<u8>,
    pub requester: Requester,
    pub settings: RouteCache,
}

/// What a request says about who sent it, which decides whether its answer may be shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Requester {
    Anonymous,
    /// The backend gets a cookie other than that of `sticky`.
    WithCookie,
    /// The request has `Authorization` or a client certificate, or has passed a guard that asks for credentials.
    Identified,
}

impl CacheRequest {
    pub fn head(&self) -> RequestHead<'_, OwnedFields> {
        let Self { method, target, version, fields, .. } = self;
        RequestHead { method, target, authority: None, version: *version, fields }
    }
}

impl RequestState {
    /// Whether the request's route has `cache`.
    #[inline]
    pub fn has_cache(&self) -> bool {
        self.routed.route.as_ref().is_some_and(|route| route.config.cache.is_some())
    }

    /// The request as the cache is to see it, or `None` if it must bypass the cache. It must have no body.
    pub fn cache_request<F: Fields + ?Sized>(
        &self,
        request: &RequestHead<'_, F>,
        edits: &RequestEdits<'_, F>,
        attempts: &Attempts,
    ) -> Option<CacheRequest> {
        let route = &self.routed.route.as_ref()?.config;
        let settings = route.cache?;
        // After NTLM, a connection's requests are a user's, though they no longer say so.
        let is_signed_in = attempts.affinity.is_some();
        if !matches!(*request.method, Method::GET | Method::HEAD) || edits.is_tunnel || is_signed_in
        {
            return None;
        }
        let fields = edited(request.fields, edits);
        let target = edits.target.as_deref().unwrap_or(request.target).to_vec();
        let parts =
            [attempts.pool_name().as_bytes(), self.routed.client.scheme().as_bytes(), &target];
        let share = route.edits_of_share(attempts.pool_name());
        let of_share = share.map_or(HeaderEdits::NONE, |share| &share.request_headers);
        Some(CacheRequest {
            key: UrlKey::of(request).complete(&parts, &fields, [&route.request_headers, of_share]),
            requester: self.requester(request.fields, &fields, attempts),
            method: request.method.clone(),
            version: request.version,
            lacks_host: edits.lacks_host(),
            is_traced: edits.is_traced(),
            target,
            fields,
            settings,
        })
    }

    fn requester(
        &self,
        from_client: &(impl Fields + ?Sized),
        to_backend: &OwnedFields,
        attempts: &Attempts,
    ) -> Requester {
        let is_sticky = |cookie| {
            attempts.config.sticky.as_ref().is_some_and(|own| sticky::is_own_cookie(own, cookie))
        };
        let cookies =
            to_backend.values_of("cookie").flat_map(|line| line.split(|&byte| byte == b';'));
        if from_client.value("authorization").is_some()
            || self.routed.client.subject.is_some()
            || self.routed.guards().any(|guard| guard.config.asks_for_credentials())
        {
            Requester::Identified
        } else if cookies
            .map(<[u8]>::trim_ascii)
            .any(|cookie| !cookie.is_empty() && !is_sticky(cookie))
        {
            Requester::WithCookie
        } else {
            Requester::Anonymous
        }
    }

    /// The attempts of a fetch that goes on after this request, on the pool of `attempts` and no other.
    pub fn background_attempts(&self, request: &CacheRequest, attempts: &Attempts) -> Attempts {
        let (pool_ref, config) = (attempts.pool_ref.clone(), attempts.config.clone());
        let now = Instant::now();
        let mut own = Attempts::new(pool_ref, config, &request.head(), attempts.client, now);
        if let Some(route) = &self.routed.route {
            own.use_limits_of(route.route(), now);
        }
        own
    }

    /// What turns the head of a stored response into the client's. `origin` is the backend that once sent it.
    pub fn stored_response_edits<'a>(
        &'a self,
        status: u16,
        fields: &(impl Fields + ?Sized),
        framing: Framing,
        origin: Option<Address>,
        attempts: &'a Attempts,
    ) -> ResponseEdits<'a> {
        let received = Received { framing, has_load_report: false };
        let mut edits = self.response_edits(status, fields, received, attempts);
        if let Some(route) = self.routed.route.as_ref().filter(|_| !edits.rewritten.is_empty()) {
            let variables = self.routed.variables();
            edits.rewritten = response_rewrites::rewritten(route, variables, origin, fields);
        }
        let is_secure = self.routed.client.is_secure;
        edits.cookies.extend(attempts.sticky_cookie_for_hit(is_secure, fields, self.started));
        edits
    }
}
