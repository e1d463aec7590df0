//! Which bodies are buffered, by a route's `buffer`.

use evenkeel_config::{Buffering, Protocol};

use crate::protocol::message::Fields;

const GRPC: &str = "application/grpc";
/// Its responses may be streams, but its requests never are.
const GRPC_WEB: &str = "application/grpc-web";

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
        _ if is_tunnel || (has_type(fields, &[GRPC]) && !has_type(fields, &[GRPC_WEB])) => {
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
        Buffering::Auto => {
            !has_type(fields, &[GRPC, "text/event-stream"])
                && !fields.has_item("x-accel-buffering", "no")
        }
    }
}

/// Whether `Content-Type` starts with one of `types`, in any letter case.
fn has_type(fields: &(impl Fields + ?Sized), types: &[&str]) -> bool {
    let given = fields.value("content-type").unwrap_or_default();
    let is_start = |own: &&str| {
        given.get(..own.len()).is_some_and(|start| start.eq_ignore_ascii_case(own.as_bytes()))
    };
    types.iter().any(is_start)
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
