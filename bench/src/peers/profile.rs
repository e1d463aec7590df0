//! Where the gateway's CPU goes, by perf's samples.

use std::process::Command;

use anyhow::{Context, ensure};
use tempfile::TempDir;

use super::case::Case;
use super::instance::Instance;
use super::progress::Progress;
use super::proxy::Proxy;
use crate::page::table;

const SECONDS: u32 = 5;

/// A function belongs to the first part that has a word in its name. Inlined code counts as its
/// caller's, so the gateway keeps its pick out of line.
const PARTS: [(&str, &[&str]); 6] = [
    ("Kernel", &["[k]"]),
    ("Selection", &["lb_algos", "Snapshot::pick", "TierView"]),
    ("Evenkeel", &["evenkeel"]),
    ("HTTP types", &["http::", "httparse", "bytes::"]),
    ("Tokio", &["tokio", "mio::"]),
    ("Allocating, copying", &["mi_", "alloc", "memmove", "memcpy", "memset"]),
];
const SELECTION: usize = 1;

/// Says why not, where perf may not look at other processes.
pub fn section(ours: &Proxy, progress: &Progress) -> String {
    progress.stage("the profile".into());
    let body = match profile(ours) {
        Ok(percents) => {
            let parts = PARTS.map(|(name, _)| name).join(" | ");
            let row = percents.map(|share| format!("{share:.1}%")).join(" | ");
            table(&format!("{parts} | The rest"), [row])
        }
        Err(error) => format!("Not measured: {error:#}.\n"),
    };
    format!("## Where the CPU goes\n\n{body}")
}

/// Percentages, in the order of [`PARTS`] and then the rest.
fn profile(proxy: &Proxy) -> anyhow::Result<[f64; PARTS.len() + 1]> {
    let instance = Instance::start(proxy, Case::plain(2_000))?;
    let directory = TempDir::new()?;
    let perf = |arguments: String| {
        let mut perf = Command::new("perf");
        let output = perf.args(arguments.split(' ')).current_dir(&directory).output();
        let output = output.context("perf cannot be run")?;
        ensure!(output.status.success(), "perf failed; see kernel.perf_event_paranoid");
        Ok(String::from_utf8(output.stdout)?)
    };
    instance.warm_up()?;
    let (load, id) = (instance.saturate(SECONDS + 1)?, instance.process.0.id());
    perf(format!("record -o data -N -e cpu-clock -F 10000 -p {id} -- sleep {SECONDS}"))?;
    load.wait()?;
    let mut samples = [0.0; PARTS.len() + 1];
    for line in perf("report -i data --stdio --quiet --fields sample,symbol".into())?.lines() {
        let count = line.split_whitespace().next().and_then(|count| count.parse().ok());
        let part = PARTS.iter().position(|(_, words)| words.iter().any(|word| line.contains(word)));
        samples[part.unwrap_or(PARTS.len())] += count.unwrap_or(0.0);
    }
    ensure!(samples[0] > 0.0, "perf may not sample the kernel; see kernel.perf_event_paranoid");
    ensure!(samples[SELECTION] > 0.0, "the profile names no function of the gateway");
    let all: f64 = samples.iter().sum();
    Ok(samples.map(|count| 100.0 * count / all))
}
