//! Evenkeel beside its peers, in one interleaved run.

mod case;
mod check;
mod comparison;
mod costs;
mod instance;
mod profile;
mod progress;
mod proxy;
mod results;
mod routes;
mod setting;
mod spread;
mod training;

use std::path::PathBuf;

use anyhow::{Context, ensure};

use crate::process::raise_descriptor_limit;
use case::Case;
use progress::Progress;
use proxy::{Family, Proxy};
pub use training::train;

#[derive(clap::Args)]
pub struct Options {
    /// Only the cases with a target, in few rounds and always with the fast path
    #[arg(long)]
    quick: bool,
    /// A Tengine binary with the vnswrr module, to run as well
    #[arg(long, value_name = "PATH")]
    tengine: Option<PathBuf>,
    /// The directory with the `evenkeel` to measure [default: this program's]
    #[arg(long, value_name = "DIRECTORY")]
    build: Option<PathBuf>,
    /// A directory with another build of `evenkeel`, to run as well
    #[arg(long, value_name = "DIRECTORY")]
    beside: Vec<PathBuf>,
    /// Only the cases whose name holds this, and nothing but their tables
    #[arg(long, value_name = "TEXT")]
    case: Vec<String>,
    /// Only the proxies whose name holds this, and nothing but the cases' tables
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Only the costs other than requests: memory, probes and scrapes
    #[arg(long, conflicts_with = "case")]
    costs: bool,
    /// Rounds of each case [default: 5, or 3 if quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Where the plots go [default: none are drawn]
    #[arg(long, value_name = "DIRECTORY")]
    plots: Option<PathBuf>,
}

impl Options {
    fn rounds(&self) -> u32 {
        self.rounds.unwrap_or(if self.quick { 3 } else { 5 })
    }

    fn build(&self) -> anyhow::Result<PathBuf> {
        let own = std::env::current_exe()?.with_file_name("");
        let build = self.build.as_ref().unwrap_or(&own);
        build.canonicalize().with_context(|| format!("--build {}", build.display()))
    }
}

/// Those whose name holds any of `parts`, in any letter case; all, if there are none.
fn wanted<T>(all: Vec<T>, name: fn(&T) -> String, parts: &[String]) -> anyhow::Result<Vec<T>> {
    let holds = |name: &str, part: &str| name.to_lowercase().contains(&part.to_lowercase());
    let names: Vec<_> = all.iter().map(name).collect();
    for part in parts {
        let is_known = names.iter().any(|name| holds(name, part));
        ensure!(is_known, "`{part}` is in none of these names: {}", names.join("; "));
    }
    let is_wanted = |one: &T| parts.is_empty() || parts.iter().any(|part| holds(&name(one), part));
    Ok(all.into_iter().filter(is_wanted).collect())
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let cores = std::thread::available_parallelism()?.get();
    ensure!(cores >= 2, "the proxy and the load need a core each");
    ensure!(raise_descriptor_limit()? >= 20_000, "`ulimit -Hn` must be at least 20,000");
    if let Some(plots) = &options.plots {
        ensure!(plots.is_dir(), "--plots {}: no such directory", plots.display());
    }
    let proxies = Proxy::all(&options.build()?, &options.beside, options.tengine.as_deref())?;
    let mut proxies = wanted(proxies, |proxy| proxy.name.clone(), &options.only)?;
    if options.quick && options.only.is_empty() {
        proxies.retain(|proxy| proxy.family != Family::Evenkeel { fast_path: false });
    }
    let mut cases = Case::all();
    cases.retain(|case| !options.costs && (!options.quick || case.target.is_some()));
    let cases = wanted(cases, Case::to_string, &options.case)?;

    // What fails is marked in its cell, and fails the run only after the rest has been printed.
    let progress = Progress::new(cases.len() as u32 * (options.rounds() + 1))?;
    let page = measure(options, &proxies, &cases, &progress).join("\n");
    let outcome = progress.finish();
    println!("{page}");
    outcome
}

/// Returns the sections.
fn measure(
    options: &Options,
    proxies: &[Proxy],
    cases: &[Case],
    progress: &Progress,
) -> Vec<String> {
    let compare = |case: &Case| {
        let comparison = comparison::run(*case, proxies, options.rounds(), progress);
        // A run that is interrupted has then shown what it had.
        progress.note(&results::cpu_row(&comparison));
        comparison
    };
    let comparisons: Vec<_> = cases.iter().map(compare).collect();
    let mut sections = Vec::new();
    if !comparisons.is_empty() {
        sections.push(results::sections(&comparisons, options.plots.as_deref(), progress));
    }
    let is_whole = !options.costs && options.case.is_empty() && options.only.is_empty();
    if is_whole || options.costs {
        let rounds = if options.quick { 1 } else { options.rounds().min(3) };
        sections.push(costs::section(proxies, rounds, progress));
    }
    if is_whole {
        sections.push(profile::section(&proxies[0], progress));
    }
    sections
}
