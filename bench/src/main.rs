//! Evenkeel's benchmarks. Each prints the Markdown tables of `docs/performance.md`.

mod changes;
mod churn;
mod cold_start;
mod picks;
mod reuse;
mod rig;
#[path = "../../lb-algos/tests/algorithms/scan.rs"]
mod scan;
mod timing;

use clap::Parser;

/// Evenkeel's benchmarks. Those that run the gateway expect its binary beside this one.
#[derive(Parser)]
enum Benchmark {
    /// The selectors beside the plain scan
    Picks,
    /// A new gateway's first requests beside later ones
    ColdStart,
    /// 2,000 backends under wrk: errors and connection reuse
    Reuse,
    /// Backends replaced and the algorithm swapped under load, beside a quiet run
    Churn,
    /// How long one change of a large pool takes to be in force
    Changes,
}

fn main() -> anyhow::Result<()> {
    match Benchmark::parse() {
        Benchmark::Picks => picks::run(),
        Benchmark::ColdStart => cold_start::run(),
        Benchmark::Reuse => reuse::run(),
        Benchmark::Churn => churn::run(),
        Benchmark::Changes => changes::run(),
    }?;
    println!();
    Ok(())
}
