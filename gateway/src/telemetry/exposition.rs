//! Prometheus's text format, written as the figures are read. The `prometheus` crate's model would take several
//! allocations for each of a large fleet's hundreds of thousands of samples.

use std::fmt::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub(super) const COUNTER: &str = "counter";
pub(super) const GAUGE: &str = "gauge";

/// The text is kept in chunks of this size. One buffer would be copied as it grew, and held until all was sent.
const CHUNK_BYTES: usize = 64 << 10;
/// A chunk is full when it has less room than this, which nearly any line fits.
const LINE_BYTES: usize = 1 << 10;

pub(super) fn count(counter: &AtomicU64) -> f64 {
    counter.load(Relaxed) as f64
}

/// The text of a scrape. Labels are written as they are given, so the caller escapes their values.
#[derive(Default)]
pub(super) struct Exposition {
    full_chunks: Vec<String>,
    text: String,
    family: String,
}

impl Exposition {
    /// Starts the family `evenkeel_NAME`.
    pub fn family(&mut self, name: &str, kind: &str, help: &str) {
        name.clone_into(&mut self.family);
        let _ = writeln!(self.text, "# HELP evenkeel_{name} {help}\n# TYPE evenkeel_{name} {kind}");
    }

    /// `labels` is what stands between the braces.
    pub fn sample(&mut self, labels: &str, value: f64) {
        self.part("", labels, value);
    }

    /// A sample whose name adds `suffix` to the family's.
    pub fn part(&mut self, suffix: &str, labels: &str, value: f64) {
        if self.text.len() > CHUNK_BYTES - LINE_BYTES {
            let full = std::mem::replace(&mut self.text, String::with_capacity(CHUNK_BYTES));
            self.full_chunks.push(full);
        }
        let (open, close) = if labels.is_empty() { ("", " ") } else { ("{", "} ") };
        self.text.extend(["evenkeel_", &self.family, suffix, open, labels, close]);
        // Most values are whole, and printing a float takes many times as long.
        if value as u64 as f64 == value {
            self.text.push_str(itoa::Buffer::new().format(value as u64));
        } else {
            let _ = write!(self.text, "{value}");
        }
        self.text.push('\n');
    }

    pub fn into_chunks(mut self) -> Vec<String> {
        self.full_chunks.push(self.text);
        self.full_chunks
    }
}
