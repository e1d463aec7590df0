//! Every decision about a request, made once for all drivers: its route, whether it is admitted, its
//! next backend, the edits to its heads, whether a failure is retried, and what is counted and logged.
//!
//! Nothing here touches a socket or a disk, or names a type of Pingora's. The time is passed in, except to
//! what waits.

#![allow(missing_docs, reason = "only the gateway uses this crate")]

mod access_record;
mod admission;
mod affinity;
mod attempts;
mod auth;
mod basic_auth;
mod challenges;
mod client;
mod compression;
mod cookies;
mod counters;
mod explain;
mod failover;
mod failure;
mod failure_log;
mod fast_path;
mod file_version;
mod files;
mod framing;
mod hash_key;
mod identity;
pub mod load_report;
mod loose_path;
mod loose_table;
mod matching;
pub mod message;
mod mirror;
mod path;
mod path_check;
mod pingora_reason;
mod policy;
mod pool_ref;
mod rate_limit;
mod refusal;
mod render;
mod reply;
mod request;
mod request_class;
mod request_edits;
mod response_edits;
mod response_rewrites;
mod retry;
mod route;
mod route_match;
mod route_table;
mod router;
mod routing;
mod services;
mod sticky;
mod subrequest;
mod subrequest_sending;
#[cfg(test)]
mod tests;
mod trace;
mod upgrade;
mod validation;
mod variables;

pub use self::access_record::{AccessLog, AccessRecord};
pub use self::admission::Admitted;
pub use self::attempts::{Attempts, Progress, stops_upload};
pub use self::challenges::HttpChallenges;
pub use self::client::DownstreamPeer;
pub use self::compression::Compression;
pub use self::counters::RequestCounters;
pub use self::explain::{Explained, Explanation};
pub use self::failure::{Failure, FailureKind};
pub use self::failure_log::may_log_failure;
pub use self::fast_path::reason_in_pool;
pub use self::file_version::{FileDate, FileVersion};
pub use self::framing::Framing;
pub use self::load_report::LoadReport;
pub use self::mirror::Mirror;
pub use self::pingora_reason::PingoraReason;
pub use self::policy::Policy;
pub use self::pool_ref::PoolRef;
pub use self::refusal::Refusal;
pub use self::reply::Reply;
pub use self::request::{Outcome, RequestState};
pub use self::request_edits::RequestEdits;
pub use self::retry::Stage;
pub use self::router::Router;
pub use self::routing::{Destination, Routing};
pub use self::services::{FoundFile, Services, SignIn};
pub use self::subrequest::Subrequest;
pub use self::trace::{SpanSink, TRACEPARENT, Trace, Tracer, renumber_traceparent};
