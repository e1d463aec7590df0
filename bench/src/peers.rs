//! Evenkeel beside its peers, in one interleaved run.

mod case;
mod comparison;
mod costs;
mod instance;
mod profile;
mod progress;
mod proxy;
mod results;
mod setting;
mod spread;
mod training;

use std::path::PathBuf;

use anyhow::{Context, ensure};

use crate::process::raise_descriptor_limit;
use case::Case;
use comparison::Comparison;
use progress::Progress;
use proxy::Proxy;
pub use training::train;

#[derive(clap::Args)]
pub struct Options {
    /// Only the cases with a target, and few rounds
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
    /// Rounds of each case [default: 7, or 3 if quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Where the plots go [default: none are drawn]
    #[arg(long, value_name = "DIRECTORY")]
    plots: Option<PathBuf>,
}

impl Options {
    fn rounds(&self) -> u32 {
        self.rounds.unwrap_or(if self.quick { 3 } else { 7 })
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
    let proxies = wanted(proxies, |proxy| proxy.name.clone(), &options.only)?;
    let mut cases = Case::all();
    cases.retain(|case| !options.quick || case.target().is_some());
    let cases = wanted(cases, Case::to_string, &options.case)?;

    let mut comparisons = Vec::new();
    // Standard output has all of a run or nothing, since a page may be written from it.
    let page = measure(options, &proxies, &cases, &mut comparisons).inspect_err(|_| {
        eprint!("{}", results::sections(&comparisons, None).unwrap_or_default())
    })?;
    println!("{page}");
    Ok(())
}

/// Returns the sections. After an error, `comparisons` holds those that were finished.
fn measure(
    options: &Options,
    proxies: &[Proxy],
    cases: &[Case],
    comparisons: &mut Vec<Comparison>,
) -> anyhow::Result<String> {
    let progress = Progress::new(cases.len() as u32 * (options.rounds() + 1))?;
    for case in cases {
        let comparison = comparison::run(*case, proxies, options.rounds(), &progress);
        comparisons.push(comparison.with_context(|| case.to_string())?);
    }
    let mut sections = Vec::new();
    if options.case.is_empty() && options.only.is_empty() {
        let costs = costs::measure(proxies, if options.quick { 1 } else { 3 }, &progress)?;
        sections = vec![costs.section(), profile::section(&proxies[0], &progress)];
    }
    sections.insert(0, results::sections(comparisons, options.plots.as_deref())?);
    progress.finish();
    Ok(sections.join("\n"))
}
