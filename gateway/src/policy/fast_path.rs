//! Which requests are ordinary enough for the fast path. It takes none that Pingora would refuse or
//! repair, or that two servers could read differently.

use http::{Method, Version};

use crate::config::{PoolConfig, Protocol, RouteConfig};
use crate::message::{Fields, RequestHead, decimal, is_among};
use crate::telemetry::Fallback;

/// Pingora refuses a target or a field's name that is a little longer.
const MAX_PART_BYTES: usize = 65_000;

/// `has_body` is what the framing of HTTP/2 says.
pub fn for_head(
    request: &RequestHead<'_, impl Fields + ?Sized>,
    has_body: bool,
) -> Option<Fallback> {
    if request.version == Version::HTTP_10 {
        return Some(Fallback::Http10);
    }
    if request.method == Method::CONNECT || !is_plain_target(request.target) {
        return Some(Fallback::Target);
    }
    let (mut hosts, mut lengths, mut connections, mut are_plain) = (0, 0, 0, true);
    for (name, value) in request.fields.lines() {
        let is = |other| is_among(name, &[other]);
        if is("host") {
            hosts += 1;
            are_plain &=
                !value.is_empty() && value.iter().all(|&b| b.is_ascii_graphic() && b != b'@');
        } else if is("content-length") {
            lengths += 1;
            are_plain &= decimal(value).is_some();
        } else if is("connection") {
            connections += 1;
            are_plain &=
                [&b"keep-alive"[..], b"close"].iter().any(|o| value.eq_ignore_ascii_case(o));
        } else if is("transfer-encoding") {
            return Some(Fallback::UnknownLength);
        } else if is("upgrade") {
            return Some(Fallback::Upgrade);
        } else if is("expect") {
            return Some(Fallback::Expect);
        }
        are_plain &= name.len() <= MAX_PART_BYTES;
    }
    let has_host = hosts == 1 || (hosts == 0 && request.authority.is_some());
    if !are_plain || !has_host || lengths > 1 || connections > 1 {
        return Some(Fallback::Headers);
    }
    (has_body && lengths == 0).then_some(Fallback::UnknownLength)
}

/// A path, with nothing in it that should have been percent-encoded and that parsers differ over.
fn is_plain_target(target: &[u8]) -> bool {
    let is_plain =
        |byte: &u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'#' | b'<' | b'>' | b'`');
    target.starts_with(b"/") && target.len() <= MAX_PART_BYTES && target.iter().all(is_plain)
}

pub fn for_route(route: &RouteConfig, pool: Option<&PoolConfig>) -> Option<Fallback> {
    match pool? {
        PoolConfig { protocol: Protocol::Http2, .. } => Some(Fallback::BackendHttp2),
        PoolConfig { tls: Some(_), .. } => Some(Fallback::BackendTls),
        _ => route.compression.then_some(Fallback::Compression),
    }
}

#[cfg(test)]
mod tests {
    use Fallback::*;

    use super::*;
    use crate::message::testing::with_request;

    #[test]
    fn only_an_ordinary_head_is_taken() {
        let long = format!("GET /{} 1.1|Host: a", "x".repeat(MAX_PART_BYTES));
        for (request, has_body, expected) in [
            ("GET /a%20b?c={d}&e[]=/ 1.1|Host: [::1]:80|Connection: Keep-Alive", false, None),
            ("PURGE // 1.1|host: a|Content-Length: 007|Connection: close", false, None),
            ("POST / 2 a|content-length: 1", true, None),
            ("POST / 2 a", true, Some(UnknownLength)),
            (
                "POST / 1.1|Host: a|Content-Length: 1|Transfer-Encoding: x",
                false,
                Some(UnknownLength),
            ),
            ("GET / 1.0|Host: a", false, Some(Http10)),
            ("CONNECT / 1.1|Host: a", false, Some(Target)),
            ("OPTIONS * 1.1|Host: a", false, Some(Target)),
            ("GET http://a/ 1.1|Host: a", false, Some(Target)),
            ("GET /a#b 1.1|Host: a", false, Some(Target)),
            ("GET /é 1.1|Host: a", false, Some(Target)),
            (&long, false, Some(Target)),
            ("GET / 1.1", false, Some(Headers)),
            ("GET / 1.1|Host: ", false, Some(Headers)),
            ("GET / 1.1|Host: a|Host: a", false, Some(Headers)),
            ("GET / 1.1|Host: user@a", false, Some(Headers)),
            ("PUT / 1.1|Host: a|Content-Length: +1", false, Some(Headers)),
            ("PUT / 1.1|Host: a|Content-Length: 1, 1", false, Some(Headers)),
            ("PUT / 1.1|Host: a|Content-Length: 1|Content-Length: 1", false, Some(Headers)),
            ("GET / 1.1|Host: a|Connection: X-Hop", false, Some(Headers)),
            ("GET / 1.1|Host: a|Connection: Upgrade|Upgrade: websocket", false, Some(Upgrade)),
            ("PUT / 1.1|Host: a|Expect: 100-continue", false, Some(Expect)),
        ] {
            assert_eq!(
                with_request(request, |head| for_head(head, has_body)),
                expected,
                "{request}"
            );
        }
    }
}
