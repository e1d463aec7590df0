//! HTTP as its specifications have it: heads, targets, cookies and framing. Nothing here knows of routes.

pub mod affinity;
pub mod byte_range;
pub mod connection_ends;
pub mod content_coding;
pub mod cookies;
pub mod cors;
pub mod file_version;
pub mod framing;
pub mod grpc;
pub mod internal_target;
pub mod load_report;
pub mod message;
pub mod owned_fields;
pub mod path;
pub mod refusal;
pub mod upgrade;
pub mod validation;
