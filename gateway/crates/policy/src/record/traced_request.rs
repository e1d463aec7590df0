//! What spans say of a request, beyond its line in the access log.

use crate::forward::attempts::Attempts;
use crate::forward::failure::FailureKind;
use crate::protocol::grpc::GrpcStatus;
use crate::record::access_record::AccessRecord;
use crate::record::trace::Trace;
use crate::request::{Outcome, RequestState};

/// A sampled request that has ended.
pub struct TracedRequest<'a> {
    pub record: &'a AccessRecord<'a>,
    pub trace: &'a Trace,
    /// Whether the client used TLS.
    pub is_secure: bool,
    /// False if the record's status is one that only logs have, such as 499.
    pub has_sent_status: bool,
    /// What the gateway gave the request up for.
    pub failure: Option<FailureKind>,
    /// The failure has left the client without a whole response, not even an error.
    pub is_interrupted: bool,
    /// The path and query that backends were sent.
    pub backend_target: Vec<u8>,
    /// The gRPC status of the last attempt's response.
    pub backend_grpc_status: Option<GrpcStatus>,
}

impl<'a> TracedRequest<'a> {
    pub(crate) fn new(
        record: &'a AccessRecord<'a>,
        trace: &'a Trace,
        state: &RequestState,
        outcome: Outcome,
        attempts: Option<&Attempts>,
    ) -> Self {
        let routed = &state.routed;
        let target = routed.target.as_deref().unwrap_or(&record.request.target);
        let stripped = routed.route.as_ref().filter(|_| attempts.is_some());
        let stripped = stripped.and_then(|route| route.stripped(target));
        Self {
            record,
            trace,
            is_secure: routed.client.is_secure,
            has_sent_status: outcome.status.is_some(),
            failure: state.own_ending.failure,
            is_interrupted: state.own_ending.is_interrupted,
            backend_target: stripped.unwrap_or_else(|| target.to_vec()),
            backend_grpc_status: attempts.and_then(Attempts::grpc_status),
        }
    }
}
