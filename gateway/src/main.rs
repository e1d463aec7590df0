//! Evenkeel: an edge proxy for fleets of thousands of backends that change all day.
//!
//! `docs/architecture.md` has the map of the modules.

mod admin;
mod atomic_file;
mod batch;
mod buffers;
mod cache;
mod certificates;
mod cli;
mod config_source;
mod descriptors;
mod discovery;
mod downstream;
mod driver;
mod feedback;
mod file_system;
mod files;
mod generation;
mod health;
mod jwks;
mod pipeline;
mod server;
mod shared_state;
mod splice;
mod state_file;
mod store;
mod telemetry;
mod timer;
mod upstream;
mod wire;

use std::process::ExitCode;

use clap::Parser;

/// Pingora allocates dozens of times a request, a 64 KiB buffer included.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match cli::Cli::parse().execute() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if cli::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("evenkeel: {error:#}");
            ExitCode::FAILURE
        }
    }
}
