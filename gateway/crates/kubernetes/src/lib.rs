//! The Gateway API controller: a second source of the gateway's validated configuration.
//!
//! ```text
//! watches -> cluster -> translate -> a Config, for the proxy
//!                           |
//!                           +------> status, which the replica that wins the election writes
//! ```
//!
//! The crate knows nothing of the proxy, and only the command `evenkeel controller` knows of it.

#![allow(missing_docs, reason = "only the gateway uses this crate")]

mod cluster;
mod controller;
mod election;
mod metrics;
mod objects;
mod status;
mod translate;
mod watches;

pub use self::controller::Controller;
pub use self::metrics::Metrics;
pub use self::objects::Key;
pub use self::translate::Deployment;
