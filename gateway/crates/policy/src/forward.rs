//! A request's attempts: which backend is next, and whether a failure is retried.

pub mod attempts;
pub mod buffering;
pub mod failover;
pub mod failure;
pub mod hash_key;
pub mod kept_head;
pub mod request_class;
pub mod retry;
pub mod sticky;
