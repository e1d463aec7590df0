//! Which bodies are buffered, by a route's `buffer`.

use evenkeel_config::{Buffering, GrpcType, Protocol};

use crate::protocol::message::Fields;

const EVENT_STREAM: &[u8] = b"text/event-stream";

/// How much of a request's body is read before a backend is chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BodyWait {
    None,
    /// All of it, unless it pauses, as a stream does.
    UntilPause,
    Whole,
}

/// What decides how long a request's body is waited for.
pub(crate) struct UploadFacts {
    pub has_length: bool,
    pub is_tunnel: bool,
    pub backend_protocol: Protocol,
}

/// gRPC and upgrades are never buffered, since their clients may wait for an answer before they finish.
pub(crate) fn body_wait(
    setting: Buffering,
    fields: &(impl Fields + ?Sized),
    UploadFacts { has_length, is_tunnel, backend_protocol }: UploadFacts,
) -> BodyWait {
    match setting {
        Buffering::Never => BodyWait::None,
        _ if is_tunnel || GrpcType::of(content_type(fields)) == Some(GrpcType::Native) => {
            BodyWait::None
        }
        Buffering::Always => BodyWait::Whole,
        Buffering::Auto if backend_protocol == Protocol::Http2 => BodyWait::None,
        Buffering::Auto if has_length => BodyWait::Whole,
        Buffering::Auto => BodyWait::UntilPause,
    }
}

/// Whether a response with these fields is held for a client that falls behind. A stream is not, so that its
/// backend sees the client's pace.
pub(crate) fn holds_response(setting: Buffering, fields: &(impl Fields + ?Sized)) -> bool {
    match setting {
        Buffering::Never => false,
        Buffering::Always => true,
        Buffering::Auto => !is_stream(fields),
    }
}

/// Whether a response with these fields is server-sent events or gRPC, or asks not to be buffered.
pub fn is_stream(fields: &(impl Fields + ?Sized)) -> bool {
    let kind = content_type(fields);
    let start = kind.get(..EVENT_STREAM.len()).unwrap_or_default();
    GrpcType::of(kind).is_some()
        || start.eq_ignore_ascii_case(EVENT_STREAM)
        || fields.has_item("x-accel-buffering", "no")
}

fn content_type(fields: &(impl Fields + ?Sized)) -> &[u8] {
    fields.value("content-type").unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use Buffering::{Always, Auto, Never};

    use super::*;
    use crate::protocol::message::testing::fields;

    #[test]
    fn a_request_is_waited_for_unless_it_may_be_a_stream() {
        use BodyWait::{None, UntilPause, Whole};
        for (head, facts, expected) in [
            ("", "length", [Whole, Whole]),
            ("Content-Type: application/json", "", [UntilPause, Whole]),
            ("", "length http2", [None, Whole]),
            ("", "length tunnel", [None, None]),
            ("Content-Type: application/grpc-web+proto", "length", [Whole, Whole]),
            ("Content-Type: Application/GRPC+proto", "http2", [None, None]),
        ] {
            let wait = |setting| {
                let is_http2 = facts.contains("http2");
                let facts = UploadFacts {
                    has_length: facts.contains("length"),
                    is_tunnel: facts.contains("tunnel"),
                    backend_protocol: if is_http2 { Protocol::Http2 } else { Protocol::Http1 },
                };
                body_wait(setting, &fields(head)[..], facts)
            };
            assert_eq!([Auto, Always].map(wait), expected, "{head} {facts}");
            assert_eq!(wait(Never), None);
        }
    }

    #[test]
    fn a_response_is_held_unless_it_is_a_stream() {
        for (head, is_held) in [
            ("", true),
            ("Content-Type: text/html|X-Accel-Buffering: yes", true),
            ("Content-Type: Text/Event-Stream; charset=utf-8", false),
            ("Content-Type: application/grpc", false),
            ("X-Accel-Buffering: No", false),
        ] {
            let holds = |setting| holds_response(setting, &fields(head)[..]);
            assert_eq!([Auto, Always, Never].map(holds), [is_held, true, false], "{head}");
        }
    }
}
