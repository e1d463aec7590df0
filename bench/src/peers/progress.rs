use std::cell::RefCell;

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressStyle};

/// A bar on a terminal, and a line a stage elsewhere. It also keeps the failures of a run.
pub struct Progress {
    bar: ProgressBar,
    failures: RefCell<Vec<String>>,
}

impl Progress {
    pub fn new(steps: u32) -> anyhow::Result<Self> {
        let style = ProgressStyle::with_template("{bar:30} {percent}% {elapsed}  {msg}")?;
        Ok(Self {
            bar: ProgressBar::new(steps.into()).with_style(style),
            failures: RefCell::default(),
        })
    }

    pub fn stage(&self, name: String) {
        if self.bar.is_hidden() {
            eprintln!("[{}/{}] {name}", self.bar.position(), self.bar.length().unwrap_or(0));
        }
        self.bar.set_message(name);
    }

    pub fn step(&self) {
        self.bar.inc(1);
    }

    pub fn note(&self, line: &str) {
        self.bar.suspend(|| eprintln!("{line}"));
    }

    /// Reports an error and keeps it for [`Self::finish`], so that the run can go on.
    pub fn attempt<T>(&self, what: &str, outcome: anyhow::Result<T>) -> Option<T> {
        let report = |error| {
            let failure = format!("{what}: {error:#}");
            self.note(&format!("Failed: {failure}"));
            self.failures.borrow_mut().push(failure);
        };
        outcome.map_err(report).ok()
    }

    /// Fails if any attempt did.
    pub fn finish(self) -> anyhow::Result<()> {
        self.bar.finish_and_clear();
        let failures = self.failures.into_inner();
        ensure!(failures.is_empty(), "these were not measured:\n{}", failures.join("\n"));
        Ok(())
    }
}
