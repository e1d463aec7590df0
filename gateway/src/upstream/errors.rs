//! What one of Pingora's errors means.

use pingora_core::{Error, ErrorType};
use rustls::client::VerifierBuilderError;

/// Whether the gateway itself was short of descriptors or ports, or was forbidden to connect.
pub fn is_local_error(error: &Error) -> bool {
    matches!(
        error.etype(),
        ErrorType::InternalError | ErrorType::SocketError | ErrorType::BindError
    )
}

/// The cause in a few words. Pingora's own text can quote a request or response, secrets included,
/// so only the kind of error and the system's message are used.
pub fn describe(error: &Error) -> String {
    let root: &(dyn std::error::Error + 'static) = error.root_cause();
    let causes = || std::iter::successors(Some(root), |&cause| cause.source());
    if let Some(io) = causes().find_map(|cause| cause.downcast_ref::<std::io::Error>()) {
        return io.to_string();
    }
    let h2 = root.downcast_ref::<h2::Error>();
    if let Some(io) = h2.and_then(h2::Error::get_io) {
        return io.to_string();
    }
    if let Some(reason) = h2.and_then(h2::Error::reason) {
        return format!("HTTP/2 {reason:?}");
    }
    if causes()
        .any(|cause| matches!(cause.downcast_ref(), Some(VerifierBuilderError::NoRootAnchors)))
    {
        // Pingora builds a verifier even where it is told not to verify.
        return "the system has no CA certificates; install them or set tls.ca, even with insecure_skip_verify".into();
    }
    if matches!(error.etype(), ErrorType::TLSHandshakeFailure | ErrorType::InvalidCert) {
        // No request has been sent yet, so there is nothing to quote.
        let text = error.to_string();
        // Pingora adds the connection's own port, which would make one fault read differently each time.
        let fault = text.split_once(" cause: local address").map_or(&*text, |(fault, _)| fault);
        return fault.trim().to_owned();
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
