//! What happens to a routed request before any attempt: its guards, and then its route's action.
//!
//! `admit` runs the steps in order. A step may wait, for work that it asks of `services`.

pub mod admit;
pub mod auth;
pub mod basic_auth;
pub mod file_reply;
pub mod files;
pub mod jwt;
pub mod limits;
pub mod mirror;
pub mod services;
mod shared_limits;
pub mod subrequest;
pub mod subrequest_sending;
