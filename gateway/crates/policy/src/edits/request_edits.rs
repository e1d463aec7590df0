//! What turns a client's request into a backend's.

use std::borrow::Cow;

use evenkeel_config::{HeaderEdits, Protocol, is_same_to_cgi};
use http::Version;

use crate::edits::compression;
use crate::edits::share_edits::{ShareRequestEdits, lacks_host_after};
use crate::forward::attempts::Attempts;
use crate::protocol::message::{Edits, Fields, RequestHead, is_among};
use crate::protocol::path;
use crate::protocol::upgrade::tunnel_protocols;
use crate::record::trace::{TRACEPARENT, Trace};
use crate::routing::client::{ClientInfo, DownstreamPeer};
use crate::routing::decision::RoutedRequest;
use crate::routing::identity;
use crate::routing::variables::Variables;

/// What concerns only the client's connection (RFC 9110, section 7.6.1).
const HOP_BY_HOP: [&str; 10] = [
    "connection",
    "http2-settings",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// What the service of `auth` has answered.
#[derive(Default)]
pub(crate) struct AuthResult {
    /// The headers that the backend gets.
    pub fields: Vec<(String, Vec<u8>)>,
    /// The `Set-Cookie` values that the client gets.
    pub cookies: Vec<Vec<u8>>,
}

/// The edits that turn a client's head into the one that its backend gets.
pub struct RequestEdits<'a, F: ?Sized> {
    /// The target that the backend gets. `None` if that is the client's own.
    pub target: Option<Vec<u8>>,
    request: &'a RequestHead<'a, F>,
    peer: &'a DownstreamPeer,
    client: &'a ClientInfo,
    route: &'a HeaderEdits,
    /// The edits of the request's share of a `split`, if that has any.
    share: Option<&'a HeaderEdits>,
    /// The headers that the route's shares give a value, but that another route's guard has proven.
    pub(crate) proven_for_shares: Vec<String>,
    variables: Variables<'a>,
    identity_headers: &'a [String],
    /// Set if an auth service has answered, or is being asked: the routes whose `copy_headers` only it may give.
    copying: Option<&'a RoutedRequest>,
    /// The request is the one to the auth service, which is to judge the client's own credentials.
    keeps_credentials: bool,
    /// The fields that the request's guards have given.
    from_guards: &'a [(String, Vec<u8>)],
    /// Set if other routes guard the request, unless this is the request to an auth service.
    guarded: Option<&'a RoutedRequest>,
    authority: &'a [u8],
    /// The request asks its backend for another protocol.
    pub is_tunnel: bool,
    /// The client waits for a 100 before it sends its body. The gateway sends that itself.
    pub expects_continue: bool,
    /// The client's body, if it has one, is kept from the backend, and so is its length.
    pub discards_body: bool,
    /// The request has a `Connection` that may name other fields.
    has_nominations: bool,
    /// The body comes in chunks, so any `Content-Length` is wrong.
    is_chunked: bool,
    /// gRPC needs `TE: trailers`, which can be honoured only from HTTP/2 to HTTP/2.
    takes_trailers: bool,
    /// The one `Content-Length` that replaces a list of equal lengths.
    length: Option<&'a [u8]>,
    keeps_alive: bool,
    /// A range would add plain bytes to compressed ones, so the backend is asked for the whole.
    drops_range: bool,
    /// The `Cookie` lines as one, for a backend that reads them as HTTP/1 defines it (RFC 9113, section 8.2.3).
    joined_cookies: Option<Cow<'a, [u8]>>,
    /// The client's `Host` lines, if any, give way to `authority`.
    replaces_host: bool,
    /// The request's trace, and the number of the attempt.
    trace: Option<(&'a Trace, u32)>,
}

impl<'a, F: Fields + ?Sized> RequestEdits<'a, F> {
    pub(crate) fn new(
        request: &'a RequestHead<'a, F>,
        peer: &'a DownstreamPeer,
        routed: &'a RoutedRequest,
        auth: Option<&'a AuthResult>,
        trace: Option<&'a Trace>,
        attempts: &Attempts,
    ) -> Self {
        let (pool, route, fields) = (&attempts.config, routed.route.as_deref(), request.fields);
        let (authority, sent) = path::destination_bytes(request).unwrap_or_default();
        let target = routed.target.as_deref().unwrap_or(&sent);
        let differs = routed.target.is_some() || !matches!(request.target, [b'/' | b'*', ..]);
        let rewritten = route.and_then(|route| route.stripped(target));
        let target = rewritten.or_else(|| differs.then(|| target.to_vec()));
        let (is_from_http2, is_for_http2) =
            (request.version == Version::HTTP_2, pool.protocol == Protocol::Http2);
        let is_chunked = !routed.is_ordinary && fields.value("transfer-encoding").is_some();
        let is_downgrade = is_from_http2 && !is_for_http2;
        let discards_body = route.is_some_and(|route| route.config.discard_body)
            && fields.content_length() != Some(0);
        let share = route.and_then(|route| route.config.edits_of_share(attempts.pool_name()));
        let mut edits = Self {
            share: share.map(|share| &share.request_headers),
            proven_for_shares: Vec::new(),
            discards_body,
            replaces_host: (target.is_some() || is_from_http2) && !authority.is_empty(),
            joined_cookies: is_downgrade.then(|| fields.joined("cookie", "; ")).flatten(),
            is_tunnel: !routed.is_ordinary
                && request.version == Version::HTTP_11
                && !is_for_http2
                && tunnel_protocols(fields).next().is_some(),
            expects_continue: !routed.is_ordinary && fields.has_item("expect", "100-continue"),
            has_nominations: !routed.is_ordinary && fields.value("connection").is_some(),
            is_chunked,
            takes_trailers: is_from_http2 && is_for_http2 && fields.has_item("te", "trailers"),
            length: (!routed.is_ordinary && !is_chunked && !discards_body)
                .then(|| fields.items("content-length").nth(1))
                .flatten(),
            drops_range: route.is_some_and(|route| route.config.compression.is_on())
                && compression::may_resume_compressed(fields),
            keeps_alive: attempts.keeps_alive() || is_for_http2,
            route: route.map_or(HeaderEdits::NONE, |route| &route.config.request_headers),
            variables: routed.variables(),
            identity_headers: route.map_or(&[], |route| &route.identity_headers),
            copying: auth.map(|_| routed),
            keeps_credentials: false,
            from_guards: auth.map_or(&[], |result| &result.fields),
            guarded: (!routed.guarding.is_empty()).then_some(routed),
            client: &routed.client,
            trace: trace.map(|trace| (trace, attempts.count())),
            target,
            request,
            peer,
            authority,
        };
        if let Some(route) = route.filter(|_| edits.guarded.is_some()) {
            let shares = route.config.share_edits.iter();
            let names =
                shares.flat_map(|share| share.request_headers.new_fields()).map(|(name, _)| name);
            edits.proven_for_shares =
                names.filter(|name| edits.is_proven_elsewhere(name)).map(str::to_owned).collect();
        }
        edits
    }

    /// The route's edits alone.
    pub(crate) fn without_share(self) -> Self {
        Self { share: None, ..self }
    }

    #[inline]
    fn share(&self) -> Option<ShareRequestEdits<'_>> {
        let proven_elsewhere = &self.proven_for_shares;
        Some(ShareRequestEdits { edits: self.share?, variables: self.variables, proven_elsewhere })
    }

    /// For a request of the gateway's own, which opens no tunnel and has no share. The edits of an `auth`, with
    /// the variables of its route, replace the route's edits.
    pub(crate) fn for_subrequest(self, auth: Option<(&'a HeaderEdits, Variables<'a>)>) -> Self {
        let (route, variables) = auth.unwrap_or((self.route, self.variables));
        let guarded = self.guarded.filter(|_| auth.is_none());
        Self {
            is_tunnel: false,
            share: None,
            keeps_credentials: auth.is_some(),
            route,
            variables,
            guarded,
            ..self
        }
    }

    /// Whether another route's guard proves this header, so that the value of the request's own route yields.
    fn is_proven_elsewhere(&self, name: &str) -> bool {
        self.guarded.is_some_and(|routed| {
            routed.guarding.iter().any(|guard| identity::proves(&guard.config, name))
                && !routed.route.iter().any(|own| identity::proves(&own.config, name))
        })
    }

    /// Whether a route that guards the request keeps the client's header of this name from the backend.
    fn is_removed_by_guard(&self, name: &str) -> bool {
        self.guarded.iter().flat_map(|routed| &routed.guarding).any(|guard| {
            let edits = &guard.config.request_headers;
            (edits.remove.iter().any(|own| is_same_to_cgi(&own.0, name))
                && !is_among(name, &["host"]))
                || (is_among(name, &["authorization"]) && edits.sets(name))
        })
    }

    fn is_in_copy_headers(&self, routed: &RoutedRequest, name: &str) -> bool {
        let auths = routed.guards().filter_map(|guard| guard.config.auth.as_ref());
        auths.flat_map(|auth| &auth.copy_headers).any(|own| is_same_to_cgi(&own.0, name))
            && !(self.keeps_credentials && is_among(name, &["authorization", "cookie"]))
    }

    /// Whether each attempt needs [its own `traceparent`](crate::renumber_traceparent).
    pub fn is_traced(&self) -> bool {
        self.trace.is_some_and(|(trace, _)| trace.is_sampled)
            && !self.route.names(TRACEPARENT)
            && !self.share.is_some_and(|share| share.names(TRACEPARENT))
    }

    /// An HTTP/1.0 client may send no `Host`, and a route may remove it. But a backend needs one, so
    /// each attempt then adds its backend's address.
    pub fn lacks_host(&self) -> bool {
        let lacked = self.route_leaves_no_host();
        self.share().map_or(lacked, |share| share.lacks_host(lacked))
    }

    fn route_leaves_no_host(&self) -> bool {
        let is_given = self.request.authority.is_some()
            || self.replaces_host
            || self.request.fields.value("host").is_some();
        lacks_host_after(self.route, self.variables, !is_given)
    }
}

impl<F: Fields + ?Sized> Edits for RequestEdits<'_, F> {
    fn drops(&self, name: &str) -> bool {
        is_among(name, &HOP_BY_HOP)
            || self.client.replaces(name)
            || self.route.names_to_cgi(name)
            || self.share().is_some_and(|share| share.drops(name))
            || (self.guarded.is_some() && self.is_removed_by_guard(name))
            || self.identity_headers.iter().any(|own| is_same_to_cgi(own, name))
            || self.copying.is_some_and(|routed| self.is_in_copy_headers(routed, name))
            || ((self.length.is_some() || self.is_chunked || self.discards_body)
                && is_among(name, &["content-length"]))
            || (self.drops_range && is_among(name, &["range", "if-range"]))
            || (self.replaces_host && is_among(name, &["host"]))
            || (self.joined_cookies.is_some() && is_among(name, &["cookie"]))
            || self.trace.is_some_and(|(trace, _)| {
                // The state of a trace means nothing in a new one.
                is_among(name, &[TRACEPARENT])
                    || (trace.parent.is_none() && is_among(name, &["tracestate"]))
            })
            || (self.expects_continue && is_among(name, &["expect"]))
            || (self.has_nominations
                && !is_among(name, &["content-length"])
                && self.request.fields.has_item("connection", name))
    }

    fn additions(&self, mut add: impl FnMut(&str, &[u8])) {
        let Some(share) = self.share() else { return self.route_additions(add) };
        self.route_additions(|name, value| {
            if !share.drops(name) {
                add(name, value);
            }
        });
        share.additions(add);
    }
}

impl<F: Fields + ?Sized> RequestEdits<'_, F> {
    /// What the gateway and the route add, before any edits of a share.
    #[inline]
    fn route_additions(&self, mut add: impl FnMut(&str, &[u8])) {
        let mut add_unless_edited = |name: &str, value: &[u8]| {
            let is_copied = self.from_guards.iter().any(|(own, _)| own.eq_ignore_ascii_case(name));
            if !self.route.names(name) && !is_copied {
                add(name, value);
            }
        };
        if self.replaces_host {
            add_unless_edited("Host", self.authority);
        }
        if let Some(cookies) = &self.joined_cookies
            && !self.is_removed_by_guard("cookie")
            && !self.copying.is_some_and(|routed| self.is_in_copy_headers(routed, "cookie"))
        {
            add_unless_edited("Cookie", cookies);
        }
        self.length.iter().for_each(|length| add_unless_edited("Content-Length", length));
        if let Some((trace, attempt)) = self.trace {
            add_unless_edited(TRACEPARENT, &trace.traceparent(attempt));
        }
        if self.takes_trailers {
            add_unless_edited("TE", b"trailers");
        }
        let fields = self.request.fields;
        self.client.forwarded_fields(fields, self.peer, self.authority, add_unless_edited);
        for (name, value) in self.from_guards {
            if !self.route.names(name) || (self.route.sets(name) && self.is_proven_elsewhere(name))
            {
                add(name, value);
            }
        }
        self.variables.new_fields(self.route, |name, value| {
            if (!is_among(name, &["host"]) || !self.route_leaves_no_host())
                && !self.is_proven_elsewhere(name)
            {
                add(name, value);
            }
        });
        if self.is_tunnel {
            add("Connection", b"Upgrade");
            add("Upgrade", &tunnel_protocols(fields).collect::<Vec<_>>().join(&b", "[..]));
        } else if !self.keeps_alive {
            add("Connection", b"close");
        }
    }
}
