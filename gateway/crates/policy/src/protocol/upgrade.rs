//! Requests that ask for another protocol, such as WebSocket.

use crate::protocol::message::Fields;

/// The protocols in `Upgrade` that may be tunnelled. Over HTTP/2, requests would pass the routes by.
pub fn tunnel_protocols(fields: &(impl Fields + ?Sized)) -> impl Iterator<Item = &[u8]> {
    fields.items("upgrade").filter(|protocol| !protocol.is_empty() && !is_http2(protocol))
}

pub fn is_http2(protocol: &[u8]) -> bool {
    let starts_with = |start: &[u8]| protocol.to_ascii_lowercase().starts_with(start);
    starts_with(b"h2c") || starts_with(b"http/2") || protocol.eq_ignore_ascii_case(b"h2")
}
