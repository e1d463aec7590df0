//! Who a request is from, as far as that can be believed.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use evenkeel_config::{ListenerConfig, ListenerId, ServerConfig, is_same_to_cgi};
use smallvec::SmallVec;

use crate::protocol::affinity::ConnectionAffinity;
use crate::protocol::connection_ends::ConnectionEnds;
use crate::protocol::message::{Fields, is_among, items};
use crate::routing::route_table::without_port;

const FOR: &str = "X-Forwarded-For";
const PROTO: &str = "X-Forwarded-Proto";
const HOST: &str = "X-Forwarded-Host";
const REQUEST_ID: &str = "X-Request-Id";
const MAX_ID_BYTES: usize = 128;

/// The other end of a connection: the socket's peer, or the source in its PROXY header.
pub struct DownstreamPeer {
    ends: ConnectionEnds,
    is_secure: bool,
    pub(crate) listener: ListenerId,
    /// The one that the listener is bound to.
    pub(crate) port: u16,
    /// The source's address, printed once for all the connection's requests.
    text: SmallVec<[u8; 16]>,
    /// The subject of the client's verified certificate.
    pub subject: Option<Arc<str>>,
    /// The server name in the client's TLS hello, in lower case.
    pub server_name: Option<Box<str>>,
    pub(crate) affinity: OnceLock<Arc<ConnectionAffinity>>,
}

impl DownstreamPeer {
    pub fn new(ends: ConnectionEnds, is_secure: bool, listener: ListenerId, port: u16) -> Self {
        let text = SmallVec::from_slice(ends.client().to_string().as_bytes());
        Self {
            ends,
            is_secure,
            listener,
            port,
            text,
            subject: None,
            server_name: None,
            affinity: OnceLock::new(),
        }
    }

    /// Whether the listener's `strict_sni` keeps a request for `authority` off this connection.
    #[inline]
    pub(crate) fn is_misdirected(&self, listener: &ListenerConfig, authority: &str) -> bool {
        listener.strict_names().filter(|_| self.is_secure).is_some_and(|names| {
            let server_name = self.server_name.as_deref().unwrap_or_default();
            let host = without_port(authority);
            !host.eq_ignore_ascii_case(server_name)
                && names.is_misdirected(server_name, &host.to_ascii_lowercase())
        })
    }
}

pub struct ClientInfo {
    /// The last address, counting back from the connection's, that is not a trusted proxy.
    pub ip: IpAddr,
    /// Whether the client reached the first trusted hop over TLS.
    pub is_secure: bool,
    pub request_id: SmallVec<[u8; 32]>,
    pub subject: Option<Arc<str>>,
    peer_is_trusted: bool,
}

impl ClientInfo {
    pub fn of(
        fields: &(impl Fields + ?Sized),
        peer: &DownstreamPeer,
        server: &ServerConfig,
        listener: Option<&ListenerConfig>,
    ) -> Self {
        let trusted = listener.map_or(&server.trusted_proxies, |own| own.trusted_proxies(server));
        let peer_is_trusted = trusted.contains(peer.ends.client());
        let claims = peer_is_trusted.then_some(fields);
        let believed = |name| claims?.value(name);
        let mut ip = peer.ends.client();
        let header =
            || listener.and_then(|own| own.client_ip_header.as_ref()).map_or(FOR, |name| &name.0);
        if let Some(chain) = claims.and_then(|claims| claims.joined(header(), ",")) {
            for hop in chain.rsplit(|&byte| byte == b',').map_while(parse_hop) {
                if !trusted.contains(ip) {
                    break;
                }
                ip = hop;
            }
        }
        let given_id = believed(REQUEST_ID).filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()));
        Self {
            ip,
            is_secure: believed(PROTO).map_or(peer.is_secure, is_secure_scheme),
            request_id: given_id.map_or_else(new_id, SmallVec::from_slice),
            subject: peer.subject.clone(),
            peer_is_trusted,
        }
    }

    /// `ip` as text. That of the connection's own peer has been printed already.
    pub fn ip_text<'p>(&self, peer: &'p DownstreamPeer) -> Cow<'p, [u8]> {
        if self.ip == peer.ends.client() {
            peer.text[..].into()
        } else {
            self.ip.to_string().into_bytes().into()
        }
    }

    /// The client and the address that it has connected to, for a PROXY header.
    #[inline]
    pub(crate) fn ends(&self, peer: &DownstreamPeer) -> ConnectionEnds {
        peer.ends.of_client(self.ip)
    }

    pub fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }

    /// Whether a field of the client's gives way to [`Self::forwarded_fields`], or is not believed.
    pub fn replaces(&self, name: &str) -> bool {
        is_same_to_cgi(name, FOR)
            || is_same_to_cgi(name, REQUEST_ID)
            // A trusted proxy may have passed a client's `X_Forwarded_Proto` on unread.
            || (is_x_forwarded(name) && (!self.peer_is_trusted || name.contains(['_', '.'])))
            || (!self.peer_is_trusted && is_among(name, &["forwarded"]))
    }

    /// What the backend is told. `authority` is the host that the client asked for.
    pub fn forwarded_fields(
        &self,
        fields: &(impl Fields + ?Sized),
        peer: &DownstreamPeer,
        authority: &[u8],
        mut add: impl FnMut(&str, &[u8]),
    ) {
        let claims = self.peer_is_trusted.then_some(fields);
        match claims.and_then(|claims| claims.joined(FOR, ", ")) {
            Some(earlier) => add(FOR, &[&*earlier, b", ", &peer.text].concat()),
            None => add(FOR, &peer.text),
        }
        let lacks = |name| claims.and_then(|claims| claims.value(name)).is_none();
        if lacks(PROTO) {
            add(PROTO, self.scheme().as_bytes());
        }
        if lacks(HOST) && !authority.is_empty() {
            add(HOST, authority);
        }
        add(REQUEST_ID, &self.request_id);
    }
}

/// Of a list, the first scheme counts. Some proxies give a WebSocket's own scheme.
fn is_secure_scheme(schemes: &[u8]) -> bool {
    let is_secure = |scheme: &[u8]| {
        scheme.eq_ignore_ascii_case(b"https") || scheme.eq_ignore_ascii_case(b"wss")
    };
    items(schemes).next().is_some_and(is_secure)
}

/// Some proxies add the port.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let text = std::str::from_utf8(hop).ok()?.trim();
    let ip: IpAddr =
        text.parse().or_else(|_| text.parse().map(|address: SocketAddr| address.ip())).ok()?;
    Some(ip.to_canonical())
}

/// 128 random bits, in hexadecimal.
fn new_id() -> SmallVec<[u8; 32]> {
    let bytes = rand::random::<u128>().to_ne_bytes();
    let mut digits = const_hex::Buffer::<16>::new();
    digits.format(&bytes);
    SmallVec::from_buf(*digits.as_byte_array())
}

/// CGI and WSGI backends read `_` as `-`, and PHP reads `.` so too.
pub(crate) fn is_x_forwarded(name: &str) -> bool {
    match name.as_bytes() {
        [b'x' | b'X', b'-' | b'_' | b'.', rest @ ..] => {
            rest.split_at_checked("forwarded".len()).is_some_and(|(word, rest)| {
                word.eq_ignore_ascii_case(b"forwarded")
                    && matches!(rest, [] | [b'-' | b'_' | b'.', ..])
            })
        }
        _ => false,
    }
}
