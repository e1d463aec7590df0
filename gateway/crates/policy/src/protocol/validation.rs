//! The heads that are refused whatever their route (RFC 9112, sections 3.2 and 6.3).

use http::{HeaderName, Method, Version};

use crate::protocol::message::{Fields, RequestHead, decimal};
use crate::protocol::path;
use crate::protocol::refusal::Refusal;

/// Pingora refuses a target or a field's name that is a little longer.
pub const MAX_PART_BYTES: usize = 65_000;
/// Each option in `Connection` is compared with every field.
const MAX_CONNECTION_OPTIONS: usize = 9;
/// The fields that `Connection` may not name.
const PROTECTED: [&str; 4] = ["host", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"];

pub fn check(request: &RequestHead<'_, impl Fields + ?Sized>) -> Result<(), Refusal> {
    let ensure = |holds: bool, refusal| holds.then_some(()).ok_or(refusal);
    let fields = request.fields;
    ensure(request.method != Method::CONNECT, Refusal::Connect)?;
    ensure(request.target.len() <= MAX_PART_BYTES, Refusal::TargetTooLong)?;
    ensure(fields.lines().all(|(name, _)| name.len() <= MAX_PART_BYTES), Refusal::HeadTooLarge)?;

    let (authority, _) = path::destination(request).ok_or(Refusal::Target)?;
    let mut hosts = fields.values_of("host");
    let agrees =
        |host: &[u8]| request.authority.is_none_or(|a| host.eq_ignore_ascii_case(a.as_ref()));
    let is_host_right = match hosts.next() {
        Some(host) => is_valid_host(host) && agrees(host) && hosts.next().is_none(),
        None => request.version == Version::HTTP_10 || request.authority.is_some(),
    };
    let needs_none = authority.is_empty() && matches!(request.target, [b'/' | b'*', ..]);
    ensure(is_host_right && (needs_none || is_valid_host(authority.as_bytes())), Refusal::Host)?;

    // A backend must not be talked out of the fields that the gateway vouches for.
    let mut options = fields.items("connection").filter(|name| !name.is_empty()).enumerate();
    let is_harmless = |name: &[u8]| {
        HeaderName::from_bytes(name).is_ok_and(|name| !PROTECTED.contains(&name.as_str()))
    };
    ensure(
        options.all(|(index, name)| index < MAX_CONNECTION_OPTIONS && is_harmless(name)),
        Refusal::Malformed,
    )?;

    if let Some((earlier, last)) = fields.items("transfer-encoding").enumerate().last() {
        let is_framed =
            request.version == Version::HTTP_11 && last.eq_ignore_ascii_case(b"chunked");
        ensure(is_framed, Refusal::Framing)?;
        return ensure(earlier == 0, Refusal::TransferCoding);
    }
    let mut lengths = fields.items("content-length").map(decimal);
    let is_one_length = lengths.next().is_none_or(|first| {
        first.is_some_and(|n| i64::try_from(n).is_ok()) && lengths.all(|other| other == first)
    });
    ensure(is_one_length, Refusal::Framing)
}

static IS_IN_NAME: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0u8);
    while byte.is_ascii() {
        table[byte as usize] = byte.is_ascii_alphanumeric()
            || matches!(byte, b'!' | b'$' | b'&'..=b'.' | b';' | b'=' | b'_' | b'~');
        byte += 1;
    }
    table
};

/// A name or an IP address, and perhaps a port.
pub fn is_valid_host(authority: &[u8]) -> bool {
    let colon =
        authority.iter().rposition(|&byte| byte == b':').filter(|_| !authority.ends_with(b"]"));
    let (host, port) = authority.split_at(colon.unwrap_or(authority.len()));
    let may_follow = |last: u8, &byte: &u8| {
        (IS_IN_NAME[usize::from(byte)] && [last, byte] != *b"..").then_some(byte)
    };
    let is_host = match host {
        [b'[', address @ .., b']'] => str::from_utf8(address)
            .is_ok_and(|address| address.parse::<std::net::Ipv6Addr>().is_ok()),
        [] => false,
        _ => host.iter().try_fold(0, may_follow).is_some(),
    };
    is_host && port.iter().skip(1).all(u8::is_ascii_digit)
}

#[cfg(test)]
mod tests {
    use Refusal::*;

    use super::*;
    use crate::protocol::message::testing::with_request;

    #[test]
    fn a_head_is_valid_or_has_its_cause() {
        let long = format!("GET /{} 1.1|Host: a", "x".repeat(MAX_PART_BYTES));
        for (request, expected) in [
            ("GET / 1.0", None),
            ("OPTIONS * 1.1|Host: my_app.test.:", None),
            ("GET http://b/ 1.1|Host: [::1]:80", None),
            ("GET / 2 a|host: A", None),
            ("PUT / 1.1|Host: a|Content-Length: 1, 01|Content-Length: 1", None),
            ("PUT / 1.1|Host: a|Content-Length: x|Transfer-Encoding: Chunked", None),
            ("CONNECT a:1 1.1|Host: a:1", Some(Connect)),
            (&long, Some(TargetTooLong)),
            ("GET * 1.1|Host: a", Some(Target)),
            ("GET / 1.1|Host: a|Connection: close, X-Forwarded-For", Some(Malformed)),
            ("GET / 1.1", Some(Host)),
            ("GET / 1.1|Host: a|Host: a", Some(Host)),
            ("GET / 2 a|host: b", Some(Host)),
            ("GET / 2 user@a", Some(Host)),
            ("GET http://user@a/ 1.1|Host: a", Some(Host)),
            ("GET http:/// 1.0", Some(Host)),
            ("PUT / 1.0|Transfer-Encoding: chunked", Some(Framing)),
            ("PUT / 1.1|Host: a|Transfer-Encoding: chunked, gzip", Some(Framing)),
            ("PUT / 1.1|Host: a|Transfer-Encoding: gzip, chunked", Some(TransferCoding)),
            ("PUT / 1.1|Host: a|Content-Length: +1", Some(Framing)),
            ("PUT / 1.1|Host: a|Content-Length: 1, 2", Some(Framing)),
            ("PUT / 1.1|Host: a|Content-Length: 9223372036854775808", Some(Framing)),
        ] {
            assert_eq!(with_request(request, |head| check(head).err()), expected, "{request:.60}");
        }
        for host in ["", ":80", "a b", "a/b", "a:b", "a:1:2", "a..b", "[a]", "[::1]x", "é", "a%2e"]
        {
            assert!(!is_valid_host(host.as_bytes()), "{host}");
        }
    }
}
