//! Which requests are ordinary enough for the fast path. It takes none that Pingora would refuse or
//! repair, or that two servers could read differently.

use http::{Method, Version};

use crate::protocol::affinity::is_for_connection;
use crate::protocol::message::{Fields, RequestHead, decimal, is_among};
use crate::protocol::validation::{MAX_PART_BYTES, is_valid_host};
use crate::record::pingora_reason::PingoraReason;

/// What a request's head means for the choice of its driver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeadKind {
    /// The fast path takes it. It is valid too, and needs no `validation::check`.
    Ordinary,
    /// It would be ordinary but for `Transfer-Encoding` or `Expect`. The fast path takes it if it is valid.
    SpecialUpload,
    Unusual(PingoraReason),
}

pub fn kind_of_head(request: &RequestHead<'_, impl Fields + ?Sized>) -> HeadKind {
    use HeadKind::{Ordinary, SpecialUpload, Unusual};
    if request.version == Version::HTTP_10 {
        return Unusual(PingoraReason::Http10);
    }
    if request.method == Method::CONNECT || !is_plain_target(request.target) {
        return Unusual(PingoraReason::Target);
    }
    let (mut hosts, mut lengths, mut connections, mut are_plain) = (0, 0, 0, true);
    let mut kind = Ordinary;
    for (name, value) in request.fields.lines() {
        let is = |other| is_among(name, &[other]);
        if is("host") {
            hosts += 1;
            are_plain &= is_valid_host(value);
        } else if is("content-length") {
            lengths += 1;
            are_plain &= decimal(value).is_some_and(|length| i64::try_from(length).is_ok());
        } else if is("connection") {
            connections += 1;
            are_plain &=
                [&b"keep-alive"[..], b"close"].iter().any(|o| value.eq_ignore_ascii_case(o));
        } else if is("transfer-encoding") {
            // Beside `Content-Length`, it frames the body a second time.
            lengths += 1;
            kind = SpecialUpload;
        } else if is("upgrade") {
            return Unusual(PingoraReason::Upgrade);
        } else if is("expect") {
            kind = SpecialUpload;
        } else if is("authorization") && is_for_connection(value) {
            return Unusual(PingoraReason::ConnectionAuth);
        }
        are_plain &= name.len() <= MAX_PART_BYTES;
    }
    let has_host = match request.authority {
        Some(authority) => hosts == 0 && is_valid_host(authority.as_bytes()),
        None => hosts == 1,
    };
    let is_plain = are_plain && has_host && lengths <= 1 && connections <= 1;
    if is_plain { kind } else { Unusual(PingoraReason::Headers) }
}

/// A path, with nothing in it that should have been percent-encoded and that parsers differ over.
fn is_plain_target(target: &[u8]) -> bool {
    let is_plain =
        |byte: &u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'#' | b'<' | b'>' | b'`');
    target.starts_with(b"/") && target.len() <= MAX_PART_BYTES && target.iter().all(is_plain)
}

#[cfg(test)]
mod tests {
    use HeadKind::*;
    use PingoraReason::*;

    use super::*;
    use crate::protocol::message::testing::with_request;

    #[test]
    fn only_an_ordinary_head_is_taken() {
        let long = format!("GET /{} 1.1|Host: a", "x".repeat(MAX_PART_BYTES));
        for (request, expected) in [
            ("GET /a%20b?c={d}&e[]=/ 1.1|Host: [::1]:80|Connection: Keep-Alive", Ordinary),
            ("PURGE // 1.1|host: a|Content-Length: 007|Connection: close", Ordinary),
            ("POST / 2 a|content-length: 1", Ordinary),
            ("GET / 1.1|Host: a|Authorization: ntlm x", Unusual(ConnectionAuth)),
            ("GET / 2 a|host: a", Unusual(Headers)),
            ("POST / 1.1|Host: a|Content-Length: 1|Transfer-Encoding: x", Unusual(Headers)),
            ("POST / 1.1|Host: a|Transfer-Encoding: chunked", SpecialUpload),
            (
                "PUT / 1.1|Host: a|Expect: 100-continue|Authorization: NTLM x",
                Unusual(ConnectionAuth),
            ),
            ("GET / 1.0|Host: a", Unusual(Http10)),
            ("CONNECT / 1.1|Host: a", Unusual(Target)),
            ("OPTIONS * 1.1|Host: a", Unusual(Target)),
            ("GET http://a/ 1.1|Host: a", Unusual(Target)),
            ("GET /a#b 1.1|Host: a", Unusual(Target)),
            ("GET /é 1.1|Host: a", Unusual(Target)),
            (&long, Unusual(Target)),
            ("GET / 1.1", Unusual(Headers)),
            ("GET / 1.1|Host: ", Unusual(Headers)),
            ("GET / 1.1|Host: a|Host: a", Unusual(Headers)),
            ("GET / 1.1|Host: user@a", Unusual(Headers)),
            ("PUT / 1.1|Host: a|Content-Length: +1", Unusual(Headers)),
            ("PUT / 1.1|Host: a|Content-Length: 1, 1", Unusual(Headers)),
            ("PUT / 1.1|Host: a|Content-Length: 1|Content-Length: 1", Unusual(Headers)),
            ("GET / 1.1|Host: a|Connection: X-Hop", Unusual(Headers)),
            ("GET / 1.1|Host: a|Connection: Upgrade|Upgrade: websocket", Unusual(Upgrade)),
            ("PUT / 1.1|Host: a|Expect: 100-continue", SpecialUpload),
        ] {
            #[allow(clippy::redundant_closure, reason = "the function alone has fixed lifetimes")]
            let found = with_request(request, |head| kind_of_head(head));
            assert_eq!(found, expected, "{request}");
        }
    }
}
