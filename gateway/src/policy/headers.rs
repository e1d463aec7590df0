//! The changes that HTTP itself asks for when a message crosses a proxy.

use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, Version};
use pingora_core::Result;
use pingora_http::{RequestHeader, ResponseHeader};
use pingora_proxy::Session;

use super::attempts::Attempts;
use crate::config::Protocol;
use crate::upstream::Wanted;

const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");

/// The items of a comma-separated field, over all its lines.
pub fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

pub fn connection_wanted(session: &mut Session) -> Wanted {
    if asks_for_websocket(session.req_header()) {
        Wanted::Tunnel
    } else if session.is_body_empty() || session.req_header().headers.contains_key(CONTENT_LENGTH) {
        Wanted::Any
    } else {
        Wanted::Pingoras
    }
}

/// Pingora passes on no other upgrade.
fn asks_for_websocket(request: &RequestHeader) -> bool {
    request.version == Version::HTTP_11
        && tokens(&request.headers, UPGRADE).any(|token| token.eq_ignore_ascii_case("websocket"))
}

pub fn expects_continue(request: &RequestHeader) -> bool {
    tokens(&request.headers, EXPECT).any(|token| token.eq_ignore_ascii_case("100-continue"))
}

/// `version` is the client's.
pub fn for_backend(
    request: &mut RequestHeader,
    version: Version,
    exchange: &Attempts,
) -> Result<()> {
    // An HTTP/1.0 client may send none, but the backend is spoken to in HTTP/1.1.
    if !request.headers.contains_key(HOST)
        && request.uri.authority().is_none()
        && let Some(address) = exchange.backend_address()
    {
        request.insert_header(HOST, address.authority())?;
    }
    // The gateway has already told the client to go on.
    if expects_continue(request) {
        request.remove_header(&EXPECT);
    }
    if exchange.config.protocol == Protocol::Http2 {
        return Ok(());
    }
    // RFC 9113, section 8.2.3.
    if version == Version::HTTP_2 && request.headers.get_all(COOKIE).iter().nth(1).is_some() {
        let crumbs: Vec<_> =
            request.headers.get_all(COOKIE).iter().map(|crumb| crumb.as_bytes()).collect();
        request.insert_header(COOKIE, crumbs.join(&b"; "[..]))?;
    }
    if !exchange.config.keepalive && !request.headers.contains_key(UPGRADE) {
        request.insert_header(CONNECTION, "close")?;
    }
    Ok(())
}

/// Drops what concerns only the backend's connection (RFC 9110, section 7.6.1). Pingora does so for
/// requests alone.
pub fn for_client(response: &mut ResponseHeader) {
    let nominated: Vec<HeaderName> = tokens(&response.headers, CONNECTION)
        .filter(|token| {
            !token.eq_ignore_ascii_case("keep-alive") && !token.eq_ignore_ascii_case("close")
        })
        .filter_map(|token| token.parse().ok())
        .filter(|name| ![CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE].contains(name))
        .collect();
    for name in nominated.iter().chain(&[KEEP_ALIVE]) {
        response.remove_header(name);
    }
}
