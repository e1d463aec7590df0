//! A finished request as spans, with the names of OpenTelemetry's conventions for HTTP.

use std::time::{Duration, SystemTime};

use evenkeel_policy::{AccessRecord, Trace};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, Status};
use tokio::time::Instant;

/// A client's text is cut to this, so that a full queue has a bounded size.
const MAX_TEXT_CHARS: usize = 512;

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue {
        key: key.into(),
        value: Some(AnyValue { value: Some(value) }),
        ..KeyValue::default()
    }
}

pub fn text(key: &str, value: &str) -> KeyValue {
    attribute(key, Value::StringValue(value.chars().take(MAX_TEXT_CHARS).collect()))
}

fn status_code(status: u16) -> KeyValue {
    attribute("http.response.status_code", Value::IntValue(status.into()))
}

fn failure(has_failed: bool, cause: Option<&str>) -> Option<Status> {
    has_failed.then(|| Status {
        code: StatusCode::Error.into(),
        message: cause.unwrap_or_default().into(),
    })
}

/// The request's, and then one for each attempt. The query is left out, since it often holds secrets.
pub fn of(record: &AccessRecord<'_>, trace: &Trace, now: Instant) -> Vec<Span> {
    let end = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let nanos_before = |time: Duration| end.saturating_sub(time).as_nanos() as u64;
    let (request, method) = (record.request, record.request.method.as_str());
    let span = |id: u64, parent: Option<u64>, kind: SpanKind, target: Option<&str>| {
        let names = [
            ("evenkeel.route", record.route),
            ("evenkeel.pool", record.pool),
            ("http.request.method", Some(method)),
        ];
        Span {
            trace_id: trace.id.to_be_bytes().into(),
            span_id: id.to_be_bytes().into(),
            parent_span_id: parent.map_or(Vec::new(), |parent| parent.to_be_bytes().into()),
            name: method
                .chars()
                .take(32)
                .chain(target.iter().flat_map(|name| [' '].into_iter().chain(name.chars())))
                .collect(),
            kind: kind.into(),
            attributes: names
                .into_iter()
                .filter_map(|(key, name)| Some(text(key, name?)))
                .collect(),
            end_time_unix_nano: nanos_before(Duration::ZERO),
            ..Span::default()
        }
    };

    let mut whole = span(trace.span, trace.parent, SpanKind::Server, record.route);
    let path = request.target.split(|&byte| byte == b'?').next().unwrap_or_default();
    whole.attributes.extend([
        text("url.path", &String::from_utf8_lossy(path)),
        text("server.address", &request.host),
        text("client.address", &record.client.to_string()),
        text("evenkeel.request_id", &String::from_utf8_lossy(record.request_id)),
        status_code(record.status),
    ]);
    whole.attributes.extend(record.cause.map(|cause| text("evenkeel.cause", cause)));
    (whole.start_time_unix_nano, whole.status) =
        (nanos_before(record.duration), failure(record.is_error, record.cause));

    let attempts = record.attempts.iter().zip(1..).map(|(attempt, number)| {
        let mut own =
            span(trace.span_of_attempt(number), Some(trace.span), SpanKind::Client, record.pool);
        let (age, is_last) = (now - attempt.started, number as usize == record.attempts.len());
        let failing_status = attempt.status.filter(|&status| status >= 500 || !is_last);
        let failing_status = failing_status.map(|status| format!("answered {status}"));
        let cause = attempt.error.as_deref().or(failing_status.as_deref());
        own.start_time_unix_nano = nanos_before(age);
        // The last one lasts for as long as its body does.
        if let Some(duration) = attempt.duration.filter(|_| !is_last) {
            own.end_time_unix_nano = nanos_before(age.saturating_sub(duration));
        }
        own.attributes.push(text("evenkeel.backend", &attempt.backend.to_string()));
        own.attributes.extend(
            attempt
                .status
                .map(status_code)
                .into_iter()
                .chain(cause.map(|cause| text("evenkeel.cause", cause))),
        );
        own.status = failure(cause.is_some(), cause);
        own
    });
    [whole].into_iter().chain(attempts).collect()
}
