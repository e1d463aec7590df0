//! Families of samples whose labels are pairs of any text. A family without samples is left out.

use std::sync::LazyLock;

use evenkeel_pool::{DURATION_BOUNDS, Durations};
use prometheus::proto::MetricType;

use super::exposition::{COUNTER, Exposition, GAUGE};

type Labels<'a> = [(&'a str, &'a str)];

/// The `le` label of each bucket of [`Durations`].
static BOUNDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    DURATION_BOUNDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]).collect()
});

/// A writer of families. A sample goes to the family that was started last.
pub(super) struct Families {
    out: Exposition,
    /// The name, kind and help of a family that has no sample yet.
    unwritten: Option<(String, &'static str, String)>,
    /// The labels of the present sample, as text.
    labels: String,
}

impl Families {
    /// Carries on after what `out` holds.
    pub fn new(out: Exposition) -> Self {
        Self { out, unwritten: None, labels: String::new() }
    }

    /// Starts the family `evenkeel_NAME`, which is a counter, a gauge or a histogram.
    pub fn family(&mut self, name: &str, kind: MetricType, help: &str) {
        let kind = match kind {
            MetricType::COUNTER => COUNTER,
            MetricType::HISTOGRAM => "histogram",
            _ => GAUGE,
        };
        self.unwritten = Some((name.to_owned(), kind, help.to_owned()));
    }

    /// Adds a sample of a counter or a gauge.
    pub fn sample(&mut self, labels: &Labels<'_>, value: f64) {
        self.begin_sample(labels);
        self.out.sample(&self.labels, value);
    }

    pub fn histogram(&mut self, labels: &Labels<'_>, durations: &Durations) {
        self.begin_sample(labels);
        let without_bound = self.labels.len();
        for (bound, &count) in BOUNDS.iter().zip(&durations.cumulative) {
            self.add_label("le", bound);
            self.out.part("_bucket", &self.labels, count as f64);
            self.labels.truncate(without_bound);
        }
        self.out.part("_sum", &self.labels, durations.total_seconds);
        self.out.part("_count", &self.labels, durations.count() as f64);
    }

    pub fn into_chunks(self) -> Vec<String> {
        self.out.into_chunks()
    }

    fn begin_sample(&mut self, labels: &Labels<'_>) {
        if let Some((name, kind, help)) = self.unwritten.take() {
            self.out.family(&name, kind, &help);
        }
        self.labels.clear();
        for (name, value) in labels {
            self.add_label(name, value);
        }
    }

    fn add_label(&mut self, name: &str, value: &str) {
        let separator = if self.labels.is_empty() { "" } else { "," };
        self.labels.extend([separator, name, "=\""]);
        for character in value.chars() {
            match character {
                '\\' | '"' => self.labels.extend(['\\', character]),
                '\n' => self.labels.push_str("\\n"),
                _ => self.labels.push(character),
            }
        }
        self.labels.push('"');
    }
}

#[cfg(test)]
mod tests {
    use prometheus::{HistogramOpts, HistogramVec, Registry, TextEncoder};

    use super::*;

    #[test]
    fn the_text_is_that_of_the_prometheus_crate() {
        let options = HistogramOpts::new("evenkeel_time", "Help.").buckets(DURATION_BOUNDS.into());
        let theirs = HistogramVec::new(options, &["name"]).unwrap();
        let mut ours = Families::new(Exposition::default());
        ours.family("empty", MetricType::GAUGE, "Help.");
        ours.family("time", MetricType::HISTOGRAM, "Help.");
        let cumulative = std::array::from_fn(|bucket| u64::from(bucket >= 9));
        for number in 100..200 {
            let name = format!("{number} \"é\" \\ \n");
            theirs.with_label_values(&[&name]).observe(0.375);
            ours.histogram(&[("name", &name)], &Durations { cumulative, total_seconds: 0.375 });
        }
        let registry = Registry::new();
        registry.register(Box::new(theirs)).unwrap();
        let chunks = ours.into_chunks();
        assert!(chunks.len() > 1);
        assert_eq!(
            chunks.concat(),
            TextEncoder::new().encode_to_string(&registry.gather()).unwrap()
        );
    }
}
