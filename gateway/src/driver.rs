//! The drivers move a request's bytes. Every decision about it is the policy's.

pub mod pingora;
