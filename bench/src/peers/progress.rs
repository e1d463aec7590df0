use indicatif::{ProgressBar, ProgressStyle};

/// A bar on a terminal, and a line a stage elsewhere.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(steps: u32) -> anyhow::Result<Self> {
        let style = ProgressStyle::with_template("{bar:30} {percent}% {elapsed}  {msg}")?;
        Ok(Self(ProgressBar::new(steps.into()).with_style(style)))
    }

    pub fn stage(&self, name: String) {
        if self.0.is_hidden() {
            eprintln!("[{}/{}] {name}", self.0.position(), self.0.length().unwrap_or(0));
        }
        self.0.set_message(name);
    }

    pub fn step(&self) {
        self.0.inc(1);
    }

    pub fn finish(&self) {
        self.0.finish_and_clear();
    }
}
