//! The process from start to exit: loading its files, readiness, reloads, upgrades and shortages.
//! These tests use the harness, and `cli::commands` to run a subcommand.

mod configuration;
mod descriptors;
mod listeners;
mod readiness;
mod reload;
mod soak;
mod start_and_stop;
pub mod upgrade;
