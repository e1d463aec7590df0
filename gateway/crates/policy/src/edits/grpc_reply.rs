//! The gateway's own errors, in the form that a gRPC client reads
//! (<https://github.com/grpc/grpc/blob/master/doc/PROTOCOL-HTTP2.md>).

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::edits::reply::{Reply, ReplyKind};
use crate::forward::failure::FailureKind;
use crate::protocol::grpc::{GRPC_STATUS, GrpcStatus};
use crate::protocol::message::{Fields, decimal, is_among};
use crate::protocol::refusal::Refusal;

const GRPC_MESSAGE: &str = "grpc-message";

impl Reply {
    /// The status that this reply gives a gRPC call. `None` if the reply is a success, which is sent as it is,
    /// or is not sent at all.
    pub(crate) fn grpc_status(&self) -> Option<GrpcStatus> {
        Some(match (self.status.as_u16(), self.refusal) {
            (..300, _) => return None,
            _ if self.closes() => return None,
            (_, Some(Refusal::AuthFailed)) => GrpcStatus::Unavailable,
            // A guard's redirect leads to a page for signing in.
            (..400, Some(_)) => GrpcStatus::Unauthenticated,
            // No gRPC client follows a redirect, so to the client the method is not here.
            (..400 | 405 | 501, _) => GrpcStatus::Unimplemented,
            (408 | 504, _) => GrpcStatus::DeadlineExceeded,
            (413 | 414 | 429 | 431, _) => GrpcStatus::ResourceExhausted,
            (500, _) => GrpcStatus::Internal,
            (other, _) => GrpcStatus::inferred_from(other),
        })
    }

    /// Makes the reply a "trailers-only" response: a head that ends the call with `status`.
    pub(crate) fn into_grpc(mut self, status: GrpcStatus) -> Self {
        self.body = Bytes::new();
        self.kind = ReplyKind::GrpcStatus;
        self.fields.retain(|(name, _)| !is_among(name, &["content-type", "content-encoding"]));
        if let Some(seconds) = self.value("retry-after").and_then(decimal) {
            self = self.with("grpc-retry-pushback-ms", seconds.saturating_mul(1_000).to_string());
        }
        self.with("Content-Type", "application/grpc")
            .with(GRPC_STATUS, status.code().to_string())
            .with(GRPC_MESSAGE, message(status))
    }

    /// The trailers that end a gRPC call in this reply's place, when a response has already begun. `None`
    /// unless the reply is a gRPC status.
    pub fn grpc_trailers(&self) -> Option<HeaderMap> {
        let field = |name: &'static str| {
            Some((HeaderName::from_static(name), HeaderValue::from_bytes(self.value(name)?).ok()?))
        };
        [GRPC_STATUS, GRPC_MESSAGE].into_iter().map(field).collect()
    }
}

/// The status of a call that the gateway gives up. A connect that timed out is UNAVAILABLE, not
/// DEADLINE_EXCEEDED, since no work has been done and the client may try again.
pub(crate) fn status_of_failure(kind: FailureKind) -> GrpcStatus {
    use FailureKind::*;
    match kind {
        ClientLeft => GrpcStatus::Cancelled,
        ReadTimeout | WriteTimeout | TotalTimeout | ClientTimeout => GrpcStatus::DeadlineExceeded,
        BodyTooLarge => GrpcStatus::ResourceExhausted,
        ClientInvalid | Dropped | Internal => GrpcStatus::Internal,
        _ => GrpcStatus::Unavailable,
    }
}

/// Says that the status is the gateway's and not the service's. The exact cause goes to the log alone, as for
/// any error. No text here needs percent-encoding.
fn message(status: GrpcStatus) -> &'static str {
    match status {
        GrpcStatus::Unavailable => "gateway: the service is unavailable",
        GrpcStatus::DeadlineExceeded => "gateway: the call timed out",
        GrpcStatus::ResourceExhausted => "gateway: the call exceeds a limit",
        GrpcStatus::Unauthenticated => "gateway: credentials are missing or wrong",
        GrpcStatus::PermissionDenied => "gateway: access is denied",
        GrpcStatus::Unimplemented => "gateway: this method is not served here",
        _ => "gateway: the call could not be handled",
    }
}
