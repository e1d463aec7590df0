//! A finished request as spans, by OpenTelemetry's conventions for HTTP
//! (<https://opentelemetry.io/docs/specs/semconv/http/http-spans/>).
//!
//! Queries are left out of all URLs, since they often hold secrets.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use evenkeel_config::{Address, Protocol};
use evenkeel_policy::{Attempt, FailureKind, GrpcStatus, TracedRequest};
use http::Version;
use http::uri::Authority;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, SpanFlags, Status};
use tokio::time::Instant;

/// A client's text is cut to this, so that a full queue has a bounded size.
const MAX_TEXT_CHARS: usize = 512;
/// Any other method is reported as `_OTHER`, so that a client cannot make up names of spans.
const KNOWN_METHODS: [&str; 10] =
    ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH", "QUERY"];

/// A random UUID, which tells this process from the other gateways of its service.
static INSTANCE_ID: LazyLock<String> = LazyLock::new(|| {
    let (version_and_variant, their_bits) = (0x4000_8000_u128 << 48, 0xf000_c000_u128 << 48);
    let id = format!("{:032x}", rand::random::<u128>() & !their_bits | version_and_variant);
    [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-")
});

/// What a collector is told of the gateway itself.
pub fn resource(service_name: &str) -> Resource {
    let mut attributes = vec![
        text("service.name", service_name),
        text("service.version", env!("CARGO_PKG_VERSION")),
        text("service.instance.id", &INSTANCE_ID),
    ];
    if let Ok(name) = std::fs::read_to_string("/proc/sys/kernel/hostname") {
        attributes.push(text("host.name", name.trim()));
    }
    Resource { attributes, ..Resource::default() }
}

/// The request's span, and then one for each attempt.
pub fn of(traced: &TracedRequest<'_>, now: Instant) -> Vec<Span> {
    let end = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let nanos_before = |time: Duration| end.saturating_sub(time).as_nanos() as u64;
    let mut spans = vec![Span {
        start_time_unix_nano: nanos_before(traced.record.duration),
        end_time_unix_nano: nanos_before(Duration::ZERO),
        ..server_span(traced)
    }];
    for (attempt, number) in traced.record.attempts.iter().zip(1..) {
        let (age, is_last) =
            (now - attempt.started, number as usize == traced.record.attempts.len());
        // The last attempt lasts for as long as its body does.
        let duration = attempt.duration.filter(|_| !is_last).unwrap_or(age);
        spans.push(Span {
            start_time_unix_nano: nanos_before(age),
            end_time_unix_nano: nanos_before(age.saturating_sub(duration)),
            ..client_span(traced, attempt, number, is_last)
        });
    }
    spans
}

fn server_span(traced: &TracedRequest<'_>) -> Span {
    let TracedRequest { record, trace, .. } = traced;
    let request = record.request;
    let mut span = new_span(traced, SpanKind::Server, trace.span, trace.parent, record.route);
    if trace.parent.is_some() {
        span.flags |= SpanFlags::ContextIsRemoteMask as u32;
    }
    let version = match request.version {
        Version::HTTP_2 => "2",
        Version::HTTP_11 => "1.1",
        _ => "1.0",
    };
    let attributes = &mut span.attributes;
    attributes.extend([
        text("url.scheme", scheme(traced.is_secure)),
        text("url.path", &path_of(&request.target)),
        text("network.protocol.version", version),
        text("client.address", &record.client.to_string()),
        text("evenkeel.request_id", &String::from_utf8_lossy(record.request_id)),
    ]);
    if let Ok(authority) = request.host.parse::<Authority>() {
        let port = authority.port_u16().unwrap_or(if traced.is_secure { 443 } else { 80 });
        attributes.push(text("server.address", authority.host().trim_matches(['[', ']'])));
        attributes.push(number("server.port", port));
    }
    if let Some(user_agent) = &request.user_agent {
        attributes.push(text("user_agent.original", &String::from_utf8_lossy(user_agent)));
    }
    attributes.extend(record.cause.map(|cause| text("evenkeel.cause", cause)));
    add_statuses(&mut span, traced.has_sent_status.then_some(record.status), record.grpc_status);
    let error_type = match record.grpc_status {
        _ if record.status >= 500 => Some(record.status.to_string()),
        Some(status) => record.is_error.then(|| status.name().into()),
        None => traced.failure.filter(|_| traced.is_interrupted).map(|kind| type_of(kind).into()),
    };
    if let Some(error_type) = error_type {
        mark_failed(&mut span, &error_type, record.cause);
    }
    span
}

fn client_span(traced: &TracedRequest<'_>, attempt: &Attempt, ordinal: u32, is_last: bool) -> Span {
    let TracedRequest { record, trace, .. } = traced;
    let id = trace.span_of_attempt(ordinal);
    let mut span = new_span(traced, SpanKind::Client, id, Some(trace.span), record.pool);
    let (backend, path) = (attempt.backend, path_of(&traced.backend_target));
    let attributes = &mut span.attributes;
    attributes.extend([
        text("url.full", &format!("{}://{}{path}", scheme(attempt.is_secure), backend.authority())),
        text(
            "network.protocol.version",
            if attempt.protocol == Protocol::Http2 { "2" } else { "1.1" },
        ),
        text("evenkeel.backend", &backend.to_string()),
    ]);
    match backend {
        Address::Ip(address) => attributes.extend([
            text("server.address", &address.ip().to_string()),
            number("server.port", address.port()),
        ]),
        Address::Unix(path) => attributes.push(text("server.address", path)),
    }
    if ordinal > 1 {
        attributes.push(number("http.request.resend_count", ordinal - 1));
    }
    let grpc_status = traced.backend_grpc_status.filter(|_| is_last);
    add_statuses(&mut span, attempt.status, grpc_status);
    // An attempt that is dropped because its client has left has not failed, but one that runs out of time has.
    let timed_out = traced.failure.filter(|&kind| is_last && kind == FailureKind::TotalTimeout);
    let failure = attempt.failure.or(timed_out);
    let failing_status = attempt.status.filter(|&status| status >= 400).map(|s| s.to_string());
    let failing_status = failing_status
        .or(grpc_status.filter(|&status| status != GrpcStatus::Ok).map(|s| s.name().into()));
    let (error_type, description) = match (failure, failing_status) {
        (Some(kind), _) => (type_of(kind).into(), attempt.error.as_deref().or(record.cause)),
        (None, Some(status)) => (status, attempt.error.as_deref()),
        (None, None) => return span,
    };
    let cause = description.map_or_else(|| format!("answered {error_type}"), str::to_owned);
    span.attributes.push(text("evenkeel.cause", &cause));
    mark_failed(&mut span, &error_type, description);
    span
}

/// A span with what both kinds have. It is named for the method and `target`.
fn new_span(
    TracedRequest { record, trace, .. }: &TracedRequest<'_>,
    kind: SpanKind,
    id: u64,
    parent: Option<u64>,
    target: Option<&str>,
) -> Span {
    let method = record.request.method.as_str();
    let is_known = KNOWN_METHODS.contains(&method);
    let attributes = [
        ("evenkeel.route", record.route),
        ("evenkeel.pool", record.pool),
        ("http.request.method", Some(if is_known { method } else { "_OTHER" })),
        ("http.request.method_original", (!is_known).then_some(method)),
    ];
    let verb = if is_known { method } else { "HTTP" };
    Span {
        trace_id: trace.id.to_be_bytes().into(),
        span_id: id.to_be_bytes().into(),
        parent_span_id: parent.map_or(Vec::new(), |parent| parent.to_be_bytes().into()),
        trace_state: trace.state.clone(),
        flags: u32::from(trace.flags()) | SpanFlags::ContextHasIsRemoteMask as u32,
        name: target.map_or_else(|| verb.into(), |target| format!("{verb} {target}")),
        kind: kind.into(),
        attributes: attributes.into_iter().filter_map(|(key, own)| Some(text(key, own?))).collect(),
        ..Span::default()
    }
}

fn add_statuses(span: &mut Span, status: Option<u16>, grpc_status: Option<GrpcStatus>) {
    span.attributes.extend(status.map(|status| number("http.response.status_code", status)));
    if let Some(status) = grpc_status {
        span.attributes
            .extend([text("rpc.system", "grpc"), number("rpc.grpc.status_code", status.code())]);
    }
}

fn mark_failed(span: &mut Span, error_type: &str, description: Option<&str>) {
    span.attributes.push(text("error.type", error_type));
    let message = description.unwrap_or_default().into();
    span.status = Some(Status { code: StatusCode::Error.into(), message });
}

/// The `error.type` of a failure that no status describes.
fn type_of(kind: FailureKind) -> &'static str {
    use FailureKind::*;
    match kind {
        Unreachable => "connect_failed",
        ConnectTimeout | ReadTimeout | WriteTimeout | TotalTimeout => "timeout",
        Closed | NeverBegun => "connection_closed",
        InvalidHead | InvalidResponse => "invalid_response",
        ClientLeft => "client_left",
        ClientTimeout => "client_timeout",
        CutOff => "cut_off",
        _ => "_OTHER",
    }
}

fn scheme(is_secure: bool) -> &'static str {
    if is_secure { "https" } else { "http" }
}

fn path_of(target: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(target.split(|&byte| byte == b'?').next().unwrap_or_default())
}

fn text(key: &str, value: &str) -> KeyValue {
    attribute(key, Value::StringValue(value.chars().take(MAX_TEXT_CHARS).collect()))
}

fn number(key: &str, value: impl Into<i64>) -> KeyValue {
    attribute(key, Value::IntValue(value.into()))
}

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue {
        key: key.into(),
        value: Some(AnyValue { value: Some(value) }),
        ..KeyValue::default()
    }
}
