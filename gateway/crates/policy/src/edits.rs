//! What changes in a message on its way through the gateway, and the answers that the gateway writes itself.

pub mod compression;
pub mod grpc_reply;
pub mod reply;
pub mod request_edits;
pub mod response_edits;
pub mod response_rewrites;
pub mod share_edits;
pub mod stage_edits;
