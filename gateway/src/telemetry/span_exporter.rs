//! Sends spans to a collector, by OTLP over HTTP. A request only puts them in a queue.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use evenkeel_config::TracingConfig;
use evenkeel_policy::{SpanSink, TracedRequest};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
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
    fn send(&self, traced: &TracedRequest<'_>, now: Instant) {
        let count = 1 + traced.record.attempts.len();
        match self.queue.try_reserve() {
            Ok(place) => {
                self.metrics.queued_spans.add(count as i64);
                place.send(spans::of(traced, now));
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
    let resource = spans::resource(&config.service_name);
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
        let posted = collector.export(encoded(resource.clone(), spans)).await;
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

fn encoded(resource: Resource, spans: Vec<Span>) -> Bytes {
    let scope = InstrumentationScope {
        name: "evenkeel".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..InstrumentationScope::default()
    };
    let own = ResourceSpans {
        resource: Some(resource),
        scope_spans: vec![ScopeSpans { scope: Some(scope), spans, ..ScopeSpans::default() }],
        ..ResourceSpans::default()
    };
    ExportTraceServiceRequest { resource_spans: vec![own] }.encode_to_vec().into()
}
