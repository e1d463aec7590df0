//! Sends spans to a collector, by OTLP over HTTP. A request only puts them in a queue.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use evenkeel_config::TracingConfig;
use evenkeel_policy::{AccessRecord, SpanSink, Trace};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::collector::Collector;
use super::{ProcessMetrics, spans};

/// In requests, each with its spans.
const MAX_QUEUED: usize = 4_096;
const MAX_BATCH: usize = 512;
/// How long a batch that is not full waits for more.
const GATHER: Duration = Duration::from_millis(200);

/// Once this is dropped, what is queued is still sent.
pub struct SpanExporter {
    queue: mpsc::Sender<Vec<Span>>,
    metrics: Arc<ProcessMetrics>,
}

impl SpanExporter {
    pub fn start(config: TracingConfig, metrics: Arc<ProcessMetrics>) -> Self {
        let (queue, queued) = mpsc::channel(MAX_QUEUED);
        tokio::spawn(export(config, queued, metrics.clone()));
        Self { queue, metrics }
    }
}

impl SpanSink for SpanExporter {
    fn send(&self, record: &AccessRecord<'_>, trace: &Trace, now: Instant) {
        let count = 1 + record.attempts.len();
        match self.queue.try_reserve() {
            Ok(place) => {
                self.metrics.queued_spans.add(count as i64);
                place.send(spans::of(record, trace, now));
            }
            Err(_) => self.metrics.dropped_spans.inc_by(count as u64),
        }
    }
}

async fn export(
    config: TracingConfig,
    mut queued: mpsc::Receiver<Vec<Span>>,
    metrics: Arc<ProcessMetrics>,
) {
    let mut collector = Collector::new(config.clone());
    let (mut batch, mut was_failing) = (Vec::new(), false);
    while queued.recv_many(&mut batch, MAX_BATCH).await > 0 {
        if batch.len() < MAX_BATCH {
            sleep(GATHER).await;
            batch.extend(
                std::iter::from_fn(|| queued.try_recv().ok()).take(MAX_BATCH - batch.len()),
            );
        }
        let spans: Vec<_> = batch.drain(..).flatten().collect();
        let count = spans.len() as u64;
        let posted = collector.export(encoded(&config, spans)).await;
        let dropped = posted.as_ref().map_or(count, |&rejected| rejected.min(count));
        metrics.dropped_spans.inc_by(dropped);
        metrics.exported_spans.inc_by(count - dropped);
        metrics.queued_spans.sub(count as i64);
        match (std::mem::replace(&mut was_failing, posted.is_err()), posted) {
            (false, Err(error)) => {
                tracing::warn!(collector = %config.endpoint, "dropping spans: {error:#}")
            }
            (true, Ok(_)) => {
                tracing::info!(collector = %config.endpoint, "the collector takes spans again")
            }
            _ => {}
        }
    }
}

fn encoded(config: &TracingConfig, spans: Vec<Span>) -> Bytes {
    let attributes = vec![
        spans::text("service.name", &config.service_name),
        spans::text("service.version", env!("CARGO_PKG_VERSION")),
    ];
    let own = ResourceSpans {
        resource: Some(Resource { attributes, ..Resource::default() }),
        scope_spans: vec![ScopeSpans { spans, ..ScopeSpans::default() }],
        ..ResourceSpans::default()
    };
    ExportTraceServiceRequest { resource_spans: vec![own] }.encode_to_vec().into()
}
