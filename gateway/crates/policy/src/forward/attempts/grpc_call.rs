//! The gRPC status of an attempt's response, which comes in its head or in its trailers.

use evenkeel_config::Protocol;
use tokio::time::Instant;

use super::Attempts;
use crate::protocol::grpc::{self, GrpcStatus};
use crate::protocol::message::Fields;

/// What is known of the gRPC status of a request's latest response.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum GrpcProgress {
    /// No response has come, or the response has nothing to do with gRPC.
    #[default]
    None,
    /// A gRPC response has begun, and its status is due in trailers.
    Awaited,
    Ended(GrpcStatus),
}

impl Attempts {
    /// The gRPC status that the backend's response has given the client, if it has given one.
    pub(crate) fn grpc_status(&self) -> Option<GrpcStatus> {
        match self.grpc {
            GrpcProgress::Ended(status) => Some(status),
            GrpcProgress::None | GrpcProgress::Awaited => None,
        }
    }

    /// Takes the head of a final response. A status in it counts for any request, as for one of gRPC-Web.
    #[inline]
    pub(super) fn see_grpc_head(
        &mut self,
        http_status: u16,
        fields: &(impl Fields + ?Sized),
        now: Instant,
    ) {
        if let Some(status) = GrpcStatus::in_fields(fields) {
            self.end_grpc_call(status, now);
        } else if self.is_grpc_call && self.config.protocol == Protocol::Http2 {
            // Any client can send gRPC's media type to a backend that does not speak gRPC, so an ordinary
            // answer to that is not held against the backend.
            self.grpc = if http_status == 200 && grpc::is_native(fields) {
                GrpcProgress::Awaited
            } else {
                GrpcProgress::Ended(GrpcStatus::inferred_from(http_status))
            };
        }
    }

    pub(super) fn see_grpc_trailers(&mut self, trailers: &impl Fields, now: Instant) {
        if let Some(status) = GrpcStatus::in_fields(trailers) {
            self.end_grpc_call(status, now);
        }
    }

    /// Notes that all of the response has come. A gRPC response that has had no status by now is a fault.
    #[inline]
    pub fn response_ended(&mut self) {
        if self.grpc == GrpcProgress::Awaited {
            let now = Instant::now();
            self.end_grpc_call(GrpcStatus::Unknown, now);
            if let Some(attempt) = self.logged(now) {
                attempt.error = Some("the call ended with no gRPC status".into());
            }
        }
    }

    fn end_grpc_call(&mut self, status: GrpcStatus, now: Instant) {
        self.grpc = GrpcProgress::Ended(status);
        if let Some(lease) = self.lease.as_mut().filter(|_| status.counts_against_backend()) {
            lease.record_grpc_failure(now);
        }
    }
}
