//! The subcommands other than `run`, and the admin API that some of them call. These tests use the
//! harness alone.

mod agent;
pub mod commands;
mod controller;
mod explain;
pub mod import_nginx;
mod operator;
mod schema;
