//! gRPC's statuses (<https://github.com/grpc/grpc/blob/master/doc/statuscodes.md>).

use evenkeel_config::GrpcType;

use crate::protocol::message::{Fields, decimal};

pub const GRPC_STATUS: &str = "grpc-status";

/// How a gRPC call has ended. A variant's number is its code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GrpcStatus {
    Ok,
    Cancelled,
    Unknown,
    InvalidArgument,
    DeadlineExceeded,
    NotFound,
    AlreadyExists,
    PermissionDenied,
    ResourceExhausted,
    FailedPrecondition,
    Aborted,
    OutOfRange,
    Unimplemented,
    Internal,
    Unavailable,
    DataLoss,
    Unauthenticated,
}

impl GrpcStatus {
    /// Each status and its name, in the order of the codes.
    pub const ALL: [(Self, &str); 17] = [
        (Self::Ok, "OK"),
        (Self::Cancelled, "CANCELLED"),
        (Self::Unknown, "UNKNOWN"),
        (Self::InvalidArgument, "INVALID_ARGUMENT"),
        (Self::DeadlineExceeded, "DEADLINE_EXCEEDED"),
        (Self::NotFound, "NOT_FOUND"),
        (Self::AlreadyExists, "ALREADY_EXISTS"),
        (Self::PermissionDenied, "PERMISSION_DENIED"),
        (Self::ResourceExhausted, "RESOURCE_EXHAUSTED"),
        (Self::FailedPrecondition, "FAILED_PRECONDITION"),
        (Self::Aborted, "ABORTED"),
        (Self::OutOfRange, "OUT_OF_RANGE"),
        (Self::Unimplemented, "UNIMPLEMENTED"),
        (Self::Internal, "INTERNAL"),
        (Self::Unavailable, "UNAVAILABLE"),
        (Self::DataLoss, "DATA_LOSS"),
        (Self::Unauthenticated, "UNAUTHENTICATED"),
    ];

    /// The status in a head or in trailers. A value that is not one of the codes is read as UNKNOWN.
    #[inline]
    pub(crate) fn in_fields(fields: &(impl Fields + ?Sized)) -> Option<Self> {
        let code = decimal(fields.value(GRPC_STATUS)?).and_then(|code| usize::try_from(code).ok());
        Some(code.and_then(|code| Self::ALL.get(code)).map_or(Self::Unknown, |row| row.0))
    }

    /// What a gRPC client makes of a response that has this HTTP status and no `grpc-status`
    /// (<https://github.com/grpc/grpc/blob/master/doc/http-grpc-status-mapping.md>).
    pub(crate) fn inferred_from(http_status: u16) -> Self {
        match http_status {
            400 => Self::Internal,
            401 => Self::Unauthenticated,
            403 => Self::PermissionDenied,
            404 => Self::Unimplemented,
            429 | 502..=504 => Self::Unavailable,
            _ => Self::Unknown,
        }
    }

    pub fn code(self) -> u8 {
        self as u8
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// Whether the status is one that gRPC equates with a 5xx. The others are the caller's doing, or are
    /// answers that the service means to give.
    pub fn is_server_fault(self) -> bool {
        matches!(
            self,
            Self::Unknown
                | Self::DeadlineExceeded
                | Self::Unimplemented
                | Self::Internal
                | Self::Unavailable
                | Self::DataLoss
        )
    }

    /// Whether the backend could not do the work. RESOURCE_EXHAUSTED is gRPC's 429: it is no server fault,
    /// but a backend that sheds load must not attract more.
    pub(crate) fn counts_against_backend(self) -> bool {
        self.is_server_fault() || self == Self::ResourceExhausted
    }
}

/// Whether a head with these fields begins a gRPC message, as opposed to gRPC-Web or anything else.
pub(crate) fn is_native(fields: &(impl Fields + ?Sized)) -> bool {
    fields.value("content-type").and_then(GrpcType::of) == Some(GrpcType::Native)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::message::testing::fields;

    #[test]
    fn a_status_is_one_of_the_codes_whatever_a_backend_sends() {
        let read =
            |value: &str| GrpcStatus::in_fields(&fields(&format!("Grpc-Status: {value}"))[..]);
        for (status, _) in GrpcStatus::ALL {
            assert_eq!(read(&status.code().to_string()), Some(status));
        }
        for invalid in ["17", "-1", "", "OK", "99999999999999999999999"] {
            assert_eq!(read(invalid), Some(GrpcStatus::Unknown), "{invalid}");
        }
    }
}
