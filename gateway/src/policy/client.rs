//! Who a request is from, as far as that can be believed.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};

use http::{HeaderName, HeaderValue};
use pingora_core::Result;
use pingora_http::RequestHeader;

use super::connection::Connection;
use crate::config::ServerConfig;

const FOR: &str = "X-Forwarded-For";
const PROTO: &str = "X-Forwarded-Proto";
const HOST: &str = "X-Forwarded-Host";
const REQUEST_ID: &str = "X-Request-Id";
const MAX_IP_BYTES: usize = 39;
const MAX_ID_BYTES: usize = 128;

pub struct Client {
    /// The last address, counting back from the connection's, that is not a trusted proxy.
    pub ip: IpAddr,
    /// Whether it reached the first trusted hop over TLS.
    pub is_secure: bool,
    pub request_id: HeaderValue,
    peer: IpAddr,
    peer_is_trusted: bool,
}

impl Client {
    pub fn of(request: &RequestHeader, connection: &Connection, server: &ServerConfig) -> Self {
        let peer = connection.peer();
        let peer_is_trusted = server.trusts(peer);
        let claims = peer_is_trusted.then_some(&request.headers);
        let believed = |name| claims?.get(name);
        let lines = claims.into_iter().flat_map(|claims| claims.get_all(FOR)).rev();
        let hops = lines
            .flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','))
            .map_while(parse_hop);
        let mut ip = peer;
        for hop in hops {
            if !server.trusts(ip) {
                break;
            }
            ip = hop;
        }
        let is_https = |proto: &HeaderValue| {
            proto.as_bytes().get(..5).is_some_and(|p| p.eq_ignore_ascii_case(b"https"))
        };
        let given_id = believed(REQUEST_ID).filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()));
        Self {
            ip,
            is_secure: believed(PROTO).map_or(connection.is_secure, is_https),
            request_id: given_id.cloned().unwrap_or_else(new_id),
            peer,
            peer_is_trusted,
        }
    }

    /// Tells the backend. `authority` is the host that the client asked for.
    pub fn introduce(&self, request: &mut RequestHeader, authority: &str) -> Result<()> {
        let mut chain = Vec::with_capacity(MAX_IP_BYTES);
        if self.peer_is_trusted {
            for earlier in request.headers.get_all(FOR) {
                chain.extend([earlier.as_bytes(), b", "].concat());
            }
        } else {
            let is_claim = |name: &&HeaderName| is_forwarded(name) || *name == "forwarded";
            for name in request.headers.keys().filter(is_claim).cloned().collect::<Vec<_>>() {
                request.remove_header(&name);
            }
        }
        let _ = write!(chain, "{}", self.peer);
        request.insert_header(FOR, chain)?;
        let lacks = |name| !self.peer_is_trusted || !request.headers.contains_key(name);
        let (lacks_proto, lacks_host) = (lacks(PROTO), lacks(HOST));
        if lacks_proto {
            let scheme = if self.is_secure { "https" } else { "http" };
            request.insert_header(PROTO, HeaderValue::from_static(scheme))?;
        }
        if lacks_host && !authority.is_empty() {
            request.insert_header(HOST, authority)?;
        }
        request.insert_header(REQUEST_ID, &self.request_id)
    }
}

/// Some proxies add the port.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let text = std::str::from_utf8(hop).ok()?.trim();
    let ip: IpAddr =
        text.parse().or_else(|_| text.parse().map(|address: SocketAddr| address.ip())).ok()?;
    Some(ip.to_canonical())
}

fn new_id() -> HeaderValue {
    let bits: u128 = rand::random();
    let digits = (0..32).map(|place| b"0123456789abcdef"[(bits >> (4 * place)) as usize & 15]);
    pingora_http::header_value_from_raw(digits.collect::<Vec<u8>>())
}

/// CGI and WSGI backends read `_` as `-`.
fn is_forwarded(name: &HeaderName) -> bool {
    name.as_str().split(['-', '_']).take(2).eq(["x", "forwarded"])
}
