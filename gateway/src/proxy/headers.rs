//! The changes to a message's head on its way through.

use http::HeaderName;
use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING, UPGRADE};
use pingora_core::Result;
use pingora_http::{RequestHeader, ResponseHeader};

use super::exchange::Exchange;
use crate::config::Protocol;

const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");

pub fn for_backend(request: &mut RequestHeader, exchange: &Exchange) -> Result<()> {
    // An HTTP/1.0 client may send none, but the backend is spoken to in HTTP/1.1.
    if !request.headers.contains_key(HOST)
        && request.uri.authority().is_none()
        && let Some(address) = exchange.backend_address()
    {
        request.insert_header(HOST, address.to_string())?;
    }
    let is_http1 = exchange.config.protocol == Protocol::Http1;
    if is_http1 && !exchange.config.keepalive && !request.headers.contains_key(UPGRADE) {
        request.insert_header(CONNECTION, "close")?;
    }
    Ok(())
}

/// Drops what concerns only the backend's connection (RFC 9110, section 7.6.1). Pingora does so for
/// requests alone.
pub fn for_client(response: &mut ResponseHeader) {
    let nominated: Vec<HeaderName> = (response.headers.get_all(CONNECTION).iter())
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|token| {
            !token.eq_ignore_ascii_case(b"keep-alive") && !token.eq_ignore_ascii_case(b"close")
        })
        .filter_map(|token| HeaderName::from_bytes(token).ok())
        .filter(|name| ![CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE].contains(name))
        .collect();
    for name in nominated.iter().chain(&[KEEP_ALIVE]) {
        response.remove_header(name);
    }
}
