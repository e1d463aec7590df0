//! Figures that are read at the time of a scrape, in the `prometheus` crate's data model.

use evenkeel_pool::{DURATION_BOUNDS, Durations};
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

type Labels<'a> = [(&'a str, &'a str)];

/// A sample goes to the family that was started last.
#[derive(Default)]
pub(super) struct Families(Vec<MetricFamily>);

impl Families {
    /// Starts the family `evenkeel_NAME`.
    pub fn family(&mut self, name: &str, kind: MetricType, help: &str) {
        let mut family = MetricFamily::default();
        family.set_name(format!("evenkeel_{name}"));
        family.set_field_type(kind);
        family.set_help(help.into());
        self.0.push(family);
    }

    /// Of a counter or a gauge. The encoder reads the one that the family is.
    pub fn sample(&mut self, labels: &Labels<'_>, value: f64) {
        let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
        counter.set_value(value);
        gauge.set_value(value);
        let mut metric = Metric::from_gauge(gauge);
        metric.set_counter(counter);
        self.push(labels, metric);
    }

    pub fn histogram(&mut self, labels: &Labels<'_>, durations: &Durations) {
        let bucket = |(&bound, &count)| {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(count);
            bucket
        };
        let (mut histogram, mut metric) = (Histogram::default(), Metric::default());
        histogram
            .set_bucket(DURATION_BOUNDS.iter().zip(&durations.cumulative).map(bucket).collect());
        histogram.set_sample_count(durations.count());
        histogram.set_sample_sum(durations.total_seconds);
        metric.set_histogram(histogram);
        self.push(labels, metric);
    }

    fn push(&mut self, labels: &Labels<'_>, mut metric: Metric) {
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        metric.set_label(labels.iter().map(pair).collect());
        if let Some(family) = self.0.last_mut() {
            family.mut_metric().push(metric);
        }
    }

    /// Without the empty ones, which the encoder refuses.
    pub fn finish(self) -> impl Iterator<Item = MetricFamily> {
        self.0.into_iter().filter(|family| !family.get_metric().is_empty())
    }
}
