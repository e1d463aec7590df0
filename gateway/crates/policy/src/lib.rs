//! Every decision about a request, made once for all drivers: its route, whether it is admitted, its
//! next backend, the edits to its heads, whether a failure is retried, and what is counted and logged.
//!
//! Nothing here touches a socket or a disk, or names a type of Pingora's. The time is passed in, except to
//! what waits.
//!
//! The folders follow a request: `protocol`, `routing`, `admission`, `caching`, `forward`, `edits` and `record`.
//! Beside them, `split` holds the shares that an operator or a rollback can move.
//! `tcp` decides the same for connections that are not read as HTTP.
//! `diversion` holds what answers in place of a backend's response.
//! `tokens` holds the keys of `jwt`, for routing and admission.

#![allow(missing_docs, reason = "only the gateway uses this crate")]

mod admission;
mod caching;
mod diversion;
mod edits;
mod explain;
mod forward;
mod policy;
mod protocol;
mod record;
mod request;
mod routing;
mod split;
mod tcp;
#[cfg(test)]
mod tests;
mod tokens;

pub use self::admission::admit::Admitted;
pub use self::admission::mirror::Mirror;
pub use self::admission::services::{FileSearch, FoundFile, Services, SignIn, StoreCharge};
pub use self::admission::subrequest::{Subrequest, SubrequestResponse};
pub use self::caching::key::UrlKey;
pub use self::caching::request::{CacheRequest, Requester};
pub use self::caching::result::CacheResult;
pub use self::diversion::Diversion;
pub use self::edits::compression::Compression;
pub use self::edits::compression::encoder::compress_whole;
pub use self::edits::reply::{FilePart, Reply};
pub use self::edits::stage_edits::StageEdits;
pub use self::explain::{Explained, Explanation};
pub use self::forward::attempts::Attempts;
pub use self::forward::attempts::results::{Progress, Received, stops_upload};
pub use self::forward::buffering::{BodyWait, is_stream};
pub use self::forward::failure::{Failure, FailureKind};
pub use self::forward::kept_head::EditedHead;
pub use self::forward::retry::FailurePoint;
pub use self::policy::Policy;
pub use self::protocol::byte_range::ByteRange;
pub use self::protocol::connection_ends::ConnectionEnds;
pub use self::protocol::content_coding::Coding;
pub use self::protocol::file_version::{FileDate, FileVersion};
pub use self::protocol::framing::Framing;
pub use self::protocol::grpc::GrpcStatus;
pub use self::protocol::load_report::LoadReport;
pub use self::protocol::refusal::Refusal;
pub use self::protocol::{load_report, message};
pub use self::record::access_record::{AccessLog, AccessRecord, Attempt};
pub use self::record::connection_record::{ConnectionRecord, TcpClient};
pub use self::record::counters::RequestCounters;
pub use self::record::failure_log::may_log_failure;
pub use self::record::pingora_reason::PingoraReason;
pub use self::record::trace::{SpanSink, TRACEPARENT, Trace, Tracer, renumber_traceparent};
pub use self::record::traced_request::TracedRequest;
pub use self::request::{Outcome, RequestState};
pub use self::routing::challenges::HttpChallenges;
pub use self::routing::client::DownstreamPeer;
pub use self::routing::decision::{PoolChoices, RoutingDecision};
pub use self::routing::limits::concurrency::Slot;
pub use self::routing::limits::shared::StoreAnswer;
pub use self::routing::pool_ref::PoolRef;
pub use self::routing::route_groups::{RouteGroup, RouteGroups};
pub use self::routing::router::Router;
pub use self::split::rollback::finding::RolledBack;
pub use self::split::rollback::judge;
pub use self::split::shares::{Shares, Split, SplitOverride};
pub use self::tcp::connection_state::ConnectionState;
pub use self::tcp::listener_pools::{ListenerPools, TcpDestination};
pub use self::tokens::claims::Claims;
pub use self::tokens::fault::TokenFault;
pub use self::tokens::key_source::KeySource;
