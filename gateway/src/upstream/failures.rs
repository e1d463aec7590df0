//! Pingora's errors as the policy's failures.

use evenkeel_policy::{Failure, FailureKind};
use pingora_core::{Error, ErrorSource, ErrorType};

use super::errors::{describe, is_local_error};

const NO_DESCRIPTOR: ErrorType = ErrorType::Custom("no descriptor");

/// The error of a connector that may not open another descriptor.
pub fn no_descriptor() -> Box<Error> {
    Error::new(NO_DESCRIPTOR)
}

pub fn failure(error: &Error) -> Failure {
    if *error.root_etype() == NO_DESCRIPTOR {
        return Failure::no_descriptor();
    }
    Failure { kind: kind(error), text: describe(error).into() }
}

/// The error of a TLS backend that has not chosen HTTP/2, in a pool with `protocol: http2`.
pub fn http2_not_agreed() -> Box<Error> {
    Error::explain(ErrorType::TLSHandshakeFailure, "the backend did not agree to HTTP/2").into_up()
}

/// The failure for an error of `h2` before a response's head. It is the one that Pingora's driver gives.
#[cold]
pub fn http2_failure(error: h2::Error) -> Failure {
    failure(&Error::because(ErrorType::H2Error, "", error).into_up())
}

/// The failure for an error of `h2` after a response's head. It is the one that Pingora's driver gives.
#[cold]
pub fn http2_body_failure(error: h2::Error) -> Failure {
    failure(&Error::because(ErrorType::ReadError, "", error).into_up())
}

fn kind(error: &Error) -> FailureKind {
    use ErrorType::*;
    let h2 = error.root_cause().downcast_ref::<h2::Error>();
    match (error.esource(), error.etype()) {
        (ErrorSource::Upstream, kind) => match kind {
            _ if is_local_error(error) => FailureKind::LocalLimit,
            ConnectRefused | ConnectNoRoute | ConnectError | TLSHandshakeFailure | InvalidCert => {
                FailureKind::Unreachable
            }
            ConnectTimedout => FailureKind::ConnectTimeout,
            ReadTimedout => FailureKind::ReadTimeout,
            WriteTimedout => FailureKind::WriteTimeout,
            _ if h2.is_some_and(was_never_begun) => FailureKind::NeverBegun,
            _ if h2.is_some_and(h2::Error::is_io) => FailureKind::Closed,
            ConnectionClosed | ReadError | WriteError => FailureKind::Closed,
            InvalidHTTPHeader => FailureKind::InvalidHead,
            _ => FailureKind::InvalidResponse,
        },
        // Pingora never sees the client itself, only its head.
        (ErrorSource::Downstream, _) => FailureKind::ClientInvalid,
        _ => FailureKind::Internal,
    }
}

fn was_never_begun(error: &h2::Error) -> bool {
    let is_goodbye = error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
    error.is_remote() && (is_goodbye || error.reason() == Some(h2::Reason::REFUSED_STREAM))
}
