//! Evenkeel's benchmarks. Each prints Markdown tables for a page of the manual.

mod certificate;
mod changes;
mod churn;
mod cold_start;
mod content;
mod fleet;
mod handshakes;
mod load;
mod origin;
mod overload;
mod page;
mod peers;
mod picks;
mod plot;
mod pool;
mod process;
mod published_shares;
mod reuse;
mod rig;
mod route_changes;
#[path = "../../lb-algos/tests/algorithms/scan.rs"]
mod scan;
mod shared_limits;
mod simulator;
mod steering;
mod tails;
mod timing;

use clap::Parser;

/// Evenkeel's benchmarks. Those that run the gateway expect its binary beside this one.
#[derive(Parser)]
enum Benchmark {
    /// Evenkeel beside nginx, HAProxy and Tengine
    Peers(peers::Options),
    /// Put the instrumented `evenkeel` of a directory to work, for `make pgo`
    Train { build: std::path::PathBuf },
    /// The selectors beside the plain scan
    Picks,
    /// A pick in a pool of the gateway, with all backends up and with most down
    Pool,
    /// A new gateway's first requests beside later ones
    ColdStart,
    /// 2,000 backends under wrk: errors and connection reuse
    Reuse,
    /// Backends replaced and the algorithm swapped under load, beside a quiet run
    Churn,
    /// How long one change of a large pool takes to be in force
    Changes,
    /// What one more route costs a configuration that is assembled from parts
    RouteChanges,
    /// A burst, a cap on connections and an upgrade, beside HAProxy
    Overload,
    /// RALB through the real gateway: foreign load, throttling, hangs, kills and real CPU
    Steering,
    /// The p99 of `adaptive` beside nginx's and HAProxy's load-aware policies
    Tails,
    /// A shared rate limit: its cost beside a local one, and its accuracy over a fleet
    SharedLimits,
    /// Connections, probes, series and store commands of 1 to 10 gateways before 2,000 backends
    Fleet,
    /// A backend that `tails` starts
    #[command(hide = true)]
    Workers(tails::Workers),
    /// A backend that `steering` starts
    #[command(hide = true)]
    Backend(steering::BackendProcess),
    /// Requests at a fixed rate, for `peers`
    #[command(hide = true)]
    Paced(load::Paced),
    /// Requests on new TLS connections, for `peers`
    #[command(hide = true)]
    Handshakes(handshakes::Handshakes),
    /// Put the sections on standard input in place of those with the same headings in a page
    Publish { page: std::path::PathBuf },
    /// Simulate fleets, and write simulation.md and its plots into a directory
    Simulate {
        directory: std::path::PathBuf,
        /// Simulate one hour in place of six
        #[arg(long)]
        quick: bool,
    },
}

fn main() -> anyhow::Result<()> {
    process::raise_descriptor_limit()?;
    match Benchmark::parse() {
        Benchmark::Peers(options) => peers::run(&options),
        Benchmark::Train { build } => peers::train(&build),
        Benchmark::Paced(paced) => paced.run(),
        Benchmark::Handshakes(handshakes) => handshakes.run(),
        Benchmark::Publish { page } => page::publish(&page),
        Benchmark::Picks => picks::run(),
        Benchmark::Pool => pool::run(),
        Benchmark::ColdStart => cold_start::run(),
        Benchmark::Reuse => reuse::run(),
        Benchmark::Churn => churn::run(),
        Benchmark::Changes => changes::run(),
        Benchmark::RouteChanges => route_changes::run(),
        Benchmark::Overload => overload::run(),
        Benchmark::Steering => steering::run(),
        Benchmark::Tails => tails::run(),
        Benchmark::SharedLimits => shared_limits::run(),
        Benchmark::Fleet => fleet::run(),
        Benchmark::Workers(workers) => workers.serve(),
        Benchmark::Backend(backend) => backend.serve(),
        Benchmark::Simulate { directory, quick } => simulator::write_report(&directory, quick),
    }?;
    println!();
    Ok(())
}
