use std::fmt::{Display, Write};

/// Prometheus's text format, written straight into one buffer. The `prometheus` crate's model would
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
    pub fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.family = name;
        let _ = writeln!(self.text, "# HELP evenkeel_{name} {help}\n# TYPE evenkeel_{name} {kind}");
        self
    }

    /// `labels` is what stands between the braces.
    pub fn sample(&mut self, labels: impl Display, value: f64) {
        self.part("", labels, value);
    }

    /// A sample whose name adds `suffix` to the family's.
    pub fn part(&mut self, suffix: &str, labels: impl Display, value: f64) {
        let name = self.family;
        let _ = writeln!(self.text, "evenkeel_{name}{suffix}{{{labels}}} {value}");
    }
}
