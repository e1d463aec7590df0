//! How a request has ended, as metrics, the log and spans report it.

use std::time::Duration;

use evenkeel_pool::{ClientResult, Pool, Traffic};
use tokio::time::Instant;

use crate::forward::attempts::Attempts;
use crate::forward::failure::FailureKind;
use crate::protocol::grpc::GrpcStatus;
use crate::request::{CLIENT_LEFT, Outcome, RequestState};

/// What the gateway itself has done to end a request.
#[derive(Clone, Copy, Default)]
pub(crate) struct OwnEnding {
    /// What the gateway has given the request up for.
    pub failure: Option<FailureKind>,
    /// The failure has left the client without a whole response. The end of a tunnel does not count, and nor does
    /// a route that closes connections on purpose.
    pub is_interrupted: bool,
    /// The status that the gateway has given a gRPC call.
    pub grpc_status: Option<GrpcStatus>,
    /// The HTTP status that a gRPC status in the response's head stands for. The head itself says 200.
    pub replaced_status: Option<u16>,
    /// The response had begun, and was cut off by what would otherwise have been answered with a 5xx.
    pub is_cut_off_by_fault: bool,
}

/// The statuses that a request is recorded with.
pub(crate) struct Ending {
    pub status: u16,
    pub grpc_status: Option<GrpcStatus>,
    /// The request got a 5xx, a gRPC server fault, or a response that its backend cut off.
    pub is_error: bool,
}

impl Ending {
    #[inline]
    pub fn of(state: &RequestState, outcome: Outcome, attempts: Option<&Attempts>) -> Self {
        let own = state.own_ending;
        let sent = outcome.status.map(|sent| own.replaced_status.unwrap_or(sent));
        let status = sent.unwrap_or(state.silent_status);
        // The gateway's own gRPC statuses are judged by the HTTP statuses that they stand for.
        let of_backend =
            attempts.and_then(Attempts::grpc_status).filter(|_| own.grpc_status.is_none());
        Self {
            status,
            grpc_status: own.grpc_status.or(of_backend),
            is_error: status >= 500
                || own.is_cut_off_by_fault
                || of_backend.is_some_and(GrpcStatus::is_server_fault),
        }
    }

    pub fn of_subrequest(status: u16, attempts: &Attempts) -> Self {
        let grpc_status = attempts.grpc_status();
        let is_error = status >= 500 || grpc_status.is_some_and(GrpcStatus::is_server_fault);
        Self { status, grpc_status, is_error }
    }

    #[inline]
    pub fn result(&self) -> ClientResult {
        match self.status {
            _ if self.is_error => ClientResult::Error,
            CLIENT_LEFT => ClientResult::Abandoned,
            _ => ClientResult::Served,
        }
    }

    /// Counts the request in the pool's totals and in its recent figures.
    #[inline]
    pub fn count_for(&self, pool: &Pool, duration: Duration, now: Instant) {
        self.count_in(&pool.traffic, duration);
        pool.recent_traffic.record(self.result(), duration, now);
    }

    #[inline]
    pub fn count_in(&self, traffic: &Traffic, duration: Duration) {
        traffic.record(self.status, duration);
        if let Some(grpc_status) = self.grpc_status {
            traffic.grpc_statuses.record(grpc_status.code());
        }
    }
}
