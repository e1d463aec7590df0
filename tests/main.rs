//! End-to-end tests: the real binary, on real loopback sockets.

#![allow(clippy::unwrap_used, reason = "the harness is test code too")]

mod agent;
mod balancing;
mod commands;
mod discovery;
mod dns;
mod harness;
mod health;
mod interop;
mod life_cycle;
mod load_reports;
mod metrics;
mod operator;
mod proxying;
mod ralb;
mod reload;
