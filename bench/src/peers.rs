//! Evenkeel beside its peers, in one interleaved run.

mod case;
mod contender;
mod costs;
mod entrant;
mod profile;
mod race;
mod results;
mod spread;
mod targets;
mod training;

use std::path::PathBuf;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};

use crate::process::raise_descriptor_limit;
use case::Case;
use contender::Contender;
pub use training::train;

#[derive(clap::Args)]
pub struct Options {
    /// Only the cases with a target, and few rounds
    #[arg(long)]
    quick: bool,
    /// A Tengine binary with the vnswrr module, to run as well
    #[arg(long, value_name = "PATH")]
    tengine: Option<PathBuf>,
    /// The directory with the `evenkeel` and `bare` to measure [default: this program's]
    #[arg(long, value_name = "DIRECTORY")]
    build: Option<PathBuf>,
    /// A directory with another build of either or both, to run in the cases with a target
    #[arg(long, value_name = "DIRECTORY")]
    beside: Vec<PathBuf>,
    /// Only the cases whose name holds this, and nothing but their tables
    #[arg(long, value_name = "TEXT")]
    case: Vec<String>,
    /// Only the contenders whose name holds this, and nothing but the cases' tables
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Rounds of each case [default: 5, and 9 where there is a target; 3 if quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Where the plots go [default: none are drawn]
    #[arg(long, value_name = "DIRECTORY")]
    plots: Option<PathBuf>,
}

impl Options {
    fn rounds(&self, case: &Case) -> u32 {
        let in_full = if targets::CASES.contains(case) { 9 } else { 5 };
        self.rounds.unwrap_or(if self.quick { 3 } else { in_full })
    }

    fn build(&self) -> anyhow::Result<PathBuf> {
        let own = std::env::current_exe()?.with_file_name("");
        Ok(self.build.as_ref().unwrap_or(&own).canonicalize()?)
    }
}

fn is_wanted(name: &str, parts: &[String]) -> bool {
    parts.is_empty() || parts.iter().any(|part| name.contains(part))
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let cores = std::thread::available_parallelism()?.get();
    anyhow::ensure!(cores >= 2, "the proxy and the load need a core each");
    anyhow::ensure!(raise_descriptor_limit()? >= 20_000, "`ulimit -Hn` must be at least 20,000");
    let mut contenders =
        Contender::all(&options.build()?, &options.beside, options.tengine.as_deref())?;
    contenders.retain(|contender| is_wanted(&contender.name, &options.only));
    let mut cases = if options.quick { targets::CASES.to_vec() } else { Case::all() };
    cases.retain(|case| is_wanted(&case.to_string(), &options.case));
    anyhow::ensure!(!cases.is_empty() && !contenders.is_empty(), "nothing has such a name");

    let progress = Progress::new(cases.iter().map(|case| options.rounds(case) + 1).sum())?;
    let mut races = Vec::new();
    for case in cases {
        let takes_guests = targets::CASES.contains(&case) || !options.case.is_empty();
        let field: Vec<_> = contenders.iter().filter(|c| takes_guests || !c.is_guest).collect();
        let race = race::run(case, &field, options.rounds(&case), &progress);
        // On standard error, so that no page is written from a part of a run.
        let show_the_rest =
            |_: &_| eprint!("{}", results::sections(&races, None).unwrap_or_default());
        races.push(race.inspect_err(show_the_rest).with_context(|| case.to_string())?);
    }
    progress.print(&results::sections(&races, options.plots.as_deref())?);
    if options.case.is_empty() && options.only.is_empty() {
        contenders.retain(|contender| !contender.is_guest);
        let costs = costs::measure(&contenders, if options.quick { 1 } else { 3 }, &progress)?;
        let profiles = profile::measure(&contenders, &progress);
        progress.print(&costs.section());
        progress.print(&profile::section(&profiles));
        let targets = targets::section(&races, &costs, profiles.as_deref().ok());
        let build = options.build()?.file_name().unwrap_or_default().to_owned();
        progress.print(&format!(
            "{targets}\nEvenkeel and the bare proxy are of the `{}` build.\n",
            build.display()
        ));
    }
    progress.0.finish_and_clear();
    Ok(())
}

/// A bar on a terminal, and a line a stage elsewhere.
struct Progress(ProgressBar);

impl Progress {
    fn new(steps: u32) -> anyhow::Result<Self> {
        let style = ProgressStyle::with_template("{bar:30} {percent}% {elapsed}  {msg}")?;
        Ok(Self(ProgressBar::new(steps.into()).with_style(style)))
    }

    fn stage(&self, name: String) {
        if self.0.is_hidden() {
            eprintln!("[{}/{}] {name}", self.0.position(), self.0.length().unwrap_or(0));
        }
        self.0.set_message(name);
    }

    fn print(&self, text: &str) {
        self.0.suspend(|| println!("{text}"));
    }

    fn step(&self) {
        self.0.inc(1);
    }
}
