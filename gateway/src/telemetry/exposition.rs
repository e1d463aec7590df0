use std::fmt::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub(super) const COUNTER: &str = "counter";
pub(super) const GAUGE: &str = "gauge";

pub(super) fn count(counter: &AtomicU64) -> f64 {
    counter.load(Relaxed) as f64
}

/// Prometheus's text format for the backends' series, written straight into one buffer. The `prometheus` crate's model would
/// take several allocations for each of a large fleet's hundreds of thousands of samples.
///
/// Label values are not escaped: pool names and addresses cannot hold a character that needs it.
#[derive(Default)]
pub(super) struct Exposition {
    pub text: String,
    family: &'static str,
}

impl Exposition {
    /// Starts the family `evenkeel_NAME`.
    pub fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        let _ = writeln!(self.text, "# HELP evenkeel_{name} {help}\n# TYPE evenkeel_{name} {kind}");
    }

    /// `labels` is what stands between the braces.
    pub fn sample(&mut self, labels: impl AsRef<str>, value: f64) {
        self.part("", labels, value);
    }

    /// A sample whose name adds `suffix` to the family's.
    pub fn part(&mut self, suffix: &str, labels: impl AsRef<str>, value: f64) {
        self.text.extend(["evenkeel_", self.family, suffix, "{", labels.as_ref(), "} "]);
        // Most values are whole, and printing a float takes many times as long.
        if value as u64 as f64 == value {
            self.text.push_str(itoa::Buffer::new().format(value as u64));
        } else {
            let _ = write!(self.text, "{value}");
        }
        self.text.push('\n');
    }
}
