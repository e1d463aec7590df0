//! What one of Pingora's errors means, and whose doing it is.

use pingora_core::{Error, ErrorSource, ErrorType};

use crate::pool::Fault;

pub fn is_closed_connection(error: &Error) -> bool {
    matches!(
        error.etype(),
        ErrorType::ConnectionClosed | ErrorType::ReadError | ErrorType::WriteError
    ) || error.root_cause().downcast_ref::<h2::Error>().is_some_and(h2::Error::is_io)
}

/// Whether an HTTP/2 backend has promised that it did nothing with the request (RFC 9113, section 8.7).
pub fn was_never_begun(error: &Error) -> bool {
    error.root_cause().downcast_ref::<h2::Error>().is_some_and(|h2| {
        let is_goodbye = h2.is_go_away() && h2.reason() == Some(h2::Reason::NO_ERROR);
        h2.is_remote() && (is_goodbye || h2.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}

/// Whether the gateway itself was short of descriptors or ports, or was forbidden to connect.
pub fn is_own_trouble(error: &Error) -> bool {
    matches!(
        error.etype(),
        ErrorType::InternalError | ErrorType::SocketError | ErrorType::BindError
    )
}

/// What the backend did wrong, if the error is its doing.
pub fn fault(error: &Error) -> Option<Fault> {
    if *error.esource() != ErrorSource::Upstream || is_own_trouble(error) {
        return None;
    }
    Some(match error.etype() {
        ErrorType::ConnectRefused | ErrorType::ConnectNoRoute | ErrorType::ConnectError => {
            Fault::Unreachable
        }
        ErrorType::TLSHandshakeFailure | ErrorType::InvalidCert => Fault::Unreachable,
        ErrorType::ConnectTimedout => Fault::ConnectTimeout,
        ErrorType::ReadTimedout | ErrorType::WriteTimedout => Fault::Timeout,
        _ => Fault::Broken,
    })
}

/// The cause in a few words. Pingora's own text can quote a request or response, secrets included,
/// so only the kind of error and the system's message are used.
pub fn describe(error: &Error) -> String {
    let root: &(dyn std::error::Error + 'static) = error.root_cause();
    let mut causes = std::iter::successors(Some(root), |&cause| cause.source());
    if let Some(io) = causes.find_map(|cause| cause.downcast_ref::<std::io::Error>()) {
        return io.to_string();
    }
    if let Some(reason) = root.downcast_ref::<h2::Error>().and_then(h2::Error::reason) {
        return format!("HTTP/2 {reason:?}");
    }
    if matches!(error.etype(), ErrorType::TLSHandshakeFailure | ErrorType::InvalidCert) {
        // No request has been sent yet, so there is nothing to quote.
        return error.to_string().trim().to_owned();
    }
    match error.etype() {
        ErrorType::ConnectTimedout => "connect timeout",
        ErrorType::ReadTimedout => "read timeout",
        ErrorType::WriteTimedout => "write timeout",
        ErrorType::ConnectionClosed => "the connection closed early",
        ErrorType::InvalidHTTPHeader => "invalid HTTP head",
        other => other.as_str(),
    }
    .to_owned()
}
