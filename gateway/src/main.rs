//! Evenkeel: an edge proxy for fleets of thousands of backends that change all day.
//!
//! `docs/architecture.md` has the map of the modules.

mod admin;
mod cli;
mod config;
mod discovery;
mod downstream;
mod driver;
mod feedback;
mod generation;
mod health;
mod policy;
mod pool;
mod server;
mod shared_state;
mod state_file;
mod telemetry;
mod upstream;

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

/// Property tests are the same on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
