//! End-to-end tests: the real binary, on real loopback sockets.

#![allow(clippy::unwrap_used, reason = "the harness is test code too")]

mod access_log;
mod agent;
mod balancing;
mod clients;
mod commands;
mod compatibility;
mod compression;
mod connection_reuse;
mod discovery;
mod dns;
mod drivers;
mod early_answers;
mod handover;
mod harness;
mod health;
mod http2;
mod import_nginx;
mod interop;
mod kubernetes;
mod life_cycle;
mod limits;
mod load_reports;
mod metrics;
mod operator;
mod parity;
mod proxying;
mod queue;
mod ralb;
mod refusals;
mod reload;
mod routes;
mod schema;
mod sign_in;
mod soak;
mod status_page;
mod targets;
mod tls;
mod tunnels;
mod upgrade;
mod websocket;
