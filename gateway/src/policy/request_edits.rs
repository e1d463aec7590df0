//! What turns a client's request into a backend's.

use std::borrow::Cow;

use http::Version;

use super::client::{Client, Peer};
use super::path;
use super::router::Route;
use crate::config::{HeaderEdits, PoolConfig, Protocol};
use crate::message::{Edits, Fields, RequestHead, is_among};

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

/// Whether the request is for a WebSocket, the only upgrade that is passed on.
pub fn asks_for_tunnel(request: &RequestHead<'_, impl Fields + ?Sized>) -> bool {
    let is_websocket = |protocol: &[u8]| protocol.eq_ignore_ascii_case(b"websocket");
    request.version == Version::HTTP_11 && request.fields.value("upgrade").is_some_and(is_websocket)
}

pub fn expects_continue(fields: &(impl Fields + ?Sized)) -> bool {
    fields.has_item("expect", "100-continue")
}

pub struct RequestEdits<'a, F: ?Sized> {
    /// `None` if it stays as it is.
    pub target: Option<Vec<u8>>,
    request: &'a RequestHead<'a, F>,
    peer: &'a Peer,
    client: &'a Client,
    route: &'a HeaderEdits,
    authority: &'a str,
    is_for_http1: bool,
    is_tunnel: bool,
    keeps_alive: bool,
    /// One for a backend that reads `Cookie` as HTTP/1 defines it (RFC 9113, section 8.2.3).
    joined_cookies: Option<Cow<'a, [u8]>>,
    /// The client's `Host` lines, if any, give way to `authority`.
    replaces_host: bool,
}

impl<'a, F: Fields + ?Sized> RequestEdits<'a, F> {
    pub(super) fn new(
        request: &'a RequestHead<'a, F>,
        peer: &'a Peer,
        client: &'a Client,
        route: Option<&'a Route>,
        pool: &PoolConfig,
    ) -> Self {
        let (authority, target) = path::destination(request).unwrap_or_default();
        let is_absolute = !matches!(request.target, [b'/' | b'*', ..]);
        let rewritten = route.and_then(|route| route.rewritten(&target));
        let target = rewritten.or_else(|| is_absolute.then(|| target.into_owned()));
        let is_for_http1 = pool.protocol == Protocol::Http1;
        let is_downgrade = is_for_http1 && request.version == Version::HTTP_2;
        Self {
            replaces_host: (target.is_some() || is_downgrade) && !authority.is_empty(),
            joined_cookies: is_downgrade.then(|| request.fields.joined("cookie", "; ")).flatten(),
            is_tunnel: is_for_http1 && asks_for_tunnel(request),
            keeps_alive: pool.keepalive,
            route: route.map_or(HeaderEdits::NONE, |route| &route.config.request_headers),
            target,
            request,
            peer,
            client,
            authority,
            is_for_http1,
        }
    }

    /// An HTTP/1.0 client may send no `Host`, and a route may remove it. But a backend needs one, so
    /// each attempt then adds its backend's address.
    pub fn lacks_host(&self) -> bool {
        let is_given = self.request.authority.is_some()
            || self.replaces_host
            || self.request.fields.value("host").is_some();
        !self.route.sets("host") && (!is_given || self.route.names("host"))
    }
}

impl<F: Fields + ?Sized> Edits for RequestEdits<'_, F> {
    fn drops(&self, name: &str) -> bool {
        // From HTTP/2 to HTTP/2 there are none but `TE: trailers`, which gRPC needs.
        let crosses_http1 = self.is_for_http1 || self.request.version != Version::HTTP_2;
        (crosses_http1 && is_among(name, &HOP_BY_HOP))
            || self.client.replaces(name)
            || self.route.names(name)
            || (self.replaces_host && is_among(name, &["host"]))
            || (self.joined_cookies.is_some() && is_among(name, &["cookie"]))
            // The gateway has already told the client to go on.
            || (is_among(name, &["expect"]) && expects_continue(self.request.fields))
    }

    fn additions(&self, mut add: impl FnMut(&str, &[u8])) {
        let mut add_unless_edited = |name: &str, value: &[u8]| {
            if !self.route.names(name) {
                add(name, value);
            }
        };
        if self.replaces_host {
            add_unless_edited("Host", self.authority.as_bytes());
        }
        self.joined_cookies.iter().for_each(|cookies| add_unless_edited("Cookie", cookies));
        let fields = self.request.fields;
        self.client.forwarded_fields(fields, self.peer, self.authority, add_unless_edited);
        self.route.set_fields().for_each(|(name, value)| add(name, value));
        if self.is_tunnel {
            add("Connection", b"Upgrade");
            add("Upgrade", b"websocket");
        } else if !self.keeps_alive {
            add("Connection", b"close");
        }
    }
}
