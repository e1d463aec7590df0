//! A request's head in the form that `h2` takes.
//!
//! `h2` consumes a head, so each attempt needs a new one. It is made from the lines that `WireHead` has written,
//! which cost less to keep for a retry than a second `HeaderMap` would.

use evenkeel_policy::message::decimal;
use http::header::{CONNECTION, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::uri::{Parts, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, Version};
use memchr::memchr;

use crate::driver::target::encoded_target;

const USUAL_FIELDS: usize = 12;

/// The request whose written head starts `bytes`, and the length of that head. `None` if the `http` crate refuses a
/// part of it.
#[inline]
pub fn from_wire(bytes: &[u8], scheme: Scheme) -> Option<(Request<()>, usize)> {
    let mut rest = bytes;
    let (method, target) = split(next_line(&mut rest)?.strip_suffix(b" HTTP/1.1")?, b' ')?;
    let mut uri = Parts::default();
    uri.scheme = Some(scheme);
    uri.path_and_query = Some((&*encoded_target(target)).try_into().ok()?);
    let mut fields = HeaderMap::with_capacity(USUAL_FIELDS);
    while let Some(line) = next_line(&mut rest) {
        let (name, value) = split(line, b':')?;
        let (name, value) = (field_name(name)?, value.strip_prefix(b" ")?);
        if name == HOST {
            uri.authority = Some(value.try_into().ok()?);
        } else if !is_forbidden(&name, value) {
            fields.try_append(name, HeaderValue::from_bytes(value).ok()?).ok()?;
        }
    }
    let mut request = Request::new(());
    *request.method_mut() = Method::from_bytes(method).ok()?;
    *request.uri_mut() = Uri::from_parts(uri).ok()?;
    *request.version_mut() = Version::HTTP_2;
    *request.headers_mut() = fields;
    Some((request, bytes.len() - rest.len()))
}

/// The `Content-Length` of the written head that starts `bytes`.
#[inline]
pub fn content_length(mut bytes: &[u8]) -> Option<u64> {
    const START: &[u8] = b"content-length: ";
    std::iter::from_fn(|| next_line(&mut bytes)).find_map(|line| {
        let (start, value) = line.split_at_checked(START.len())?;
        start.eq_ignore_ascii_case(START).then(|| decimal(value))?
    })
}

/// Takes a line off `bytes`. `None` for the empty line that ends a head.
#[inline]
fn next_line<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (line, rest) = split(bytes, b'\n')?;
    *bytes = rest;
    line.strip_suffix(b"\r").filter(|line| !line.is_empty())
}

#[inline]
fn split(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    memchr(separator, bytes).map(|at| (&bytes[..at], &bytes[at + 1..]))
}

/// The names that the gateway adds to every request need no allocation.
#[inline]
fn field_name(name: &[u8]) -> Option<HeaderName> {
    Some(match name {
        b"X-Forwarded-For" => const { HeaderName::from_static("x-forwarded-for") },
        b"X-Forwarded-Host" => const { HeaderName::from_static("x-forwarded-host") },
        b"X-Forwarded-Proto" => const { HeaderName::from_static("x-forwarded-proto") },
        b"X-Request-Id" => const { HeaderName::from_static("x-request-id") },
        other => HeaderName::from_bytes(other).ok()?,
    })
}

/// Whether HTTP/2 forbids this field (RFC 9113, section 8.2.2). A route may have set one.
#[inline]
fn is_forbidden(name: &HeaderName, value: &[u8]) -> bool {
    match *name {
        CONNECTION | TRANSFER_ENCODING | UPGRADE => true,
        TE => value != b"trailers",
        _ => matches!(name.as_str(), "keep-alive" | "proxy-connection"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_written_head_becomes_a_request_and_the_body_is_left_alone() {
        let head = "PURGE /a<?b HTTP/1.1\r\nHost: a:81\r\nX-Request-Id: 1\r\nKeep-Alive: 5\r\n\
            TE: gzip\r\nA: b: c\r\na: \r\n\r\n";
        let bytes = format!("{head}Content-Length: 9\r\n\r\n");
        let (request, length) = from_wire(bytes.as_bytes(), Scheme::HTTPS).unwrap();
        assert_eq!(length, head.len());
        assert_eq!(
            format!("{} {} {:?}", request.method(), request.uri(), request.headers()),
            r#"PURGE https://a:81/a%3C?b {"x-request-id": "1", "a": "b: c", "a": ""}"#
        );
        assert_eq!(content_length(bytes.as_bytes()), None);
        assert_eq!(content_length(b"PUT / HTTP/1.1\r\nCONTENT-length: 07\r\n\r\n"), Some(7));
        assert!(from_wire(b"GET /\xff HTTP/1.1\r\nHost: a\r\n\r\n", Scheme::HTTP).is_none());
    }
}
