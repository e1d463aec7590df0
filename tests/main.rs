//! End-to-end tests: the real binary, on real loopback sockets.

#![allow(clippy::unwrap_used, reason = "the harness is test code too")]

mod balancing;
mod cache;
mod cli;
mod compatibility;
mod discovery;
mod harness;
mod interop;
mod lifecycle;
mod observability;
mod protocol;
mod routing;
mod tcp;
mod tls;
