//! Trace context toward backends, and spans toward a collector.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use prost::Message;

use super::grpc::{call, grpc_backend};
use crate::harness::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

async fn collector() -> (SocketAddr, Arc<Mutex<Vec<Span>>>) {
    let (socket, spans) = (
        tokio::net::TcpListener::bind((own_ip(), 0)).await.unwrap(),
        Arc::<Mutex<Vec<_>>>::default(),
    );
    let (address, taken) = (socket.local_addr().unwrap(), spans.clone());
    let take = move |body: Bytes| async move {
        let resources = ExportTraceServiceRequest::decode(body).unwrap().resource_spans;
        let about_gateway = format!("{:?}", resources[0].resource);
        assert_contains(&about_gateway, "service.instance.id");
        taken.lock().extend(
            resources.into_iter().flat_map(|own| own.scope_spans).flat_map(|own| own.spans),
        );
    };
    tokio::spawn(
        axum::serve(socket, axum::Router::new().route("/v1/traces", axum::routing::post(take)))
            .into_future(),
    );
    (address, spans)
}

fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn with_parent(flags: &str) -> String {
    format!("GET /x?secret|traceparent: 00-{TRACE}-00f067aa0ba902b7-{flags}|tracestate: a=1")
}

#[tokio::test]
async fn a_request_has_a_span_and_each_attempt_one_that_its_backend_continues() {
    let ([a, b], (collector, spans)) = (backends().await, collector().await);
    a.always(Reply::status(503));
    let pool =
        with_pool(format!("algorithm: swrr, backends: [{a}, {b}], retries: {{statuses: [503]}}"));
    let named = pool.replace("{pool: app}", "{name: shop, pool: app}");
    let gateway = Gateway::start(&format!("tracing: {{endpoint: '{collector}', sample_percent: 0}}\naccess_log: {{path: access.log}}\n{named}")).await;
    assert_eq!(gateway.ask(&with_parent("03")).await.status, 200);
    eventually("the spans come", async || spans.lock().len() == 3).await;
    assert_eq!(gateway.log_line(1).await["trace_id"], TRACE);

    let spans = spans.lock().clone();
    assert_eq!([&*spans[0].name, &hex(&spans[0].parent_span_id)], ["GET shop", "00f067aa0ba902b7"]);
    for (span, backend, has_failed) in [(&spans[1], &a, true), (&spans[2], &b, false)] {
        let (sent, described) = (&backend.got("/x?secret")[0], format!("{:?}", span.attributes));
        assert_eq!(
            sent.header("traceparent").unwrap(),
            format!("00-{TRACE}-{}-03", hex(&span.span_id))
        );
        assert_eq!(
            (sent.header("tracestate"), &span.parent_span_id),
            (Some("a=1"), &spans[0].span_id)
        );
        assert!([&*backend.to_string(), "shop", "app"].iter().all(|name| described.contains(name)));
        assert_eq!([span.status.is_some(), described.contains("evenkeel.cause")], [has_failed; 2]);
        assert!(
            spans[0].start_time_unix_nano <= span.start_time_unix_nano
                && span.start_time_unix_nano < span.end_time_unix_nano
        );
    }
    assert!(!format!("{spans:?}").contains("secret"));
}

#[tokio::test]
async fn clients_cannot_force_traces_and_a_dead_collector_costs_only_spans() {
    let ([a], dead) = (backends().await, unused_address());
    let pool = with_pool(format!("backends: [{a}]"));
    let config = |more| format!("tracing: {{endpoint: '{dead}', {more}}}\n{pool}");
    let gateway = Gateway::start(&config("sample_percent: 0, max_followed_per_second: 0")).await;
    let last = async |request: &str| {
        assert_eq!(gateway.ask(request).await.status, 200);
        let sent = a.got("/x?secret").pop().unwrap();
        (sent.header("traceparent").unwrap().to_owned(), sent.header("tracestate").is_some())
    };
    let (parent, _) = last(&with_parent("01")).await;
    assert!(parent.contains(TRACE) && parent.ends_with("-00"), "{parent}");
    assert!(last(&with_parent("ff")).await.0.ends_with("-02"));
    assert_eq!(
        gateway.metric("driver_requests_total{driver=\"fast\"").await,
        Some(if has_fast_path() { 2.0 } else { 0.0 })
    );

    gateway.reload(&config("sample_percent: 100")).await;
    assert!(last(&with_parent("00")).await.0.ends_with("-00"));
    let (parent, has_state) = last(&with_parent("invalid")).await;
    assert!(!parent.contains(TRACE) && parent.ends_with("-01") && !has_state, "{parent}");
    eventually("they are counted", async || {
        gateway.metric("spans_dropped_total").await == Some(2.0)
    })
    .await;
}

/// Waits until there are `count` spans, and takes them. Each is given as `|KEY=VALUE|...|`.
async fn described(spans: &Mutex<Vec<Span>>, count: usize) -> Vec<String> {
    eventually("the spans come", async || spans.lock().len() == count).await;
    let describe = |span: Span| {
        let (name, state, failed) = (span.name, span.trace_state, span.status.is_some());
        let mut text =
            format!("|name={name}|flags={:x}|state={state}|failed={failed}|", span.flags);
        for attribute in span.attributes {
            text += &match attribute.value.unwrap().value.unwrap() {
                Value::StringValue(value) => format!("{}={value}|", attribute.key),
                Value::IntValue(value) => format!("{}=#{value}|", attribute.key),
                other => panic!("{other:?}"),
            };
        }
        text
    };
    spans.lock().drain(..).map(describe).collect()
}

#[track_caller]
fn assert_has(span: &str, parts: &str) {
    for part in parts.split(", ") {
        assert_contains(span, &format!("|{part}|"));
    }
}

#[tokio::test]
async fn spans_follow_the_conventions_for_http() {
    let ([a], (collector, spans), dead) = (backends().await, collector().await, unused_address());
    a.behave(
        |request| if request.path == "/cut" { Reply::ok().cut_short() } else { Reply::status(404) },
    );
    let gateway = Gateway::start(&format!(
        "tracing: {{endpoint: '{collector}', sample_percent: 100}}
routes: [{{path: /v1, strip_prefix: true, pool: app}}, {{path: /closed, respond: {{status: 444}}}}]
pools: {{app: {{backends: ['{dead}', {{address: '{a}', backup: true}}]}}}}"
    ))
    .await;
    let request = with_parent("03").replace("GET /x", "PURGE /v1/x");
    gateway.ask(&format!("{request}|Host: [::1]:8080|User-Agent: probe")).await;
    let found = described(&spans, 3).await;
    assert_has(
        &found[0],
        "name=HTTP, http.request.method=_OTHER, http.request.method_original=PURGE",
    );
    assert_has(&found[0], "url.scheme=http, url.path=/v1/x, server.address=::1, server.port=#8080");
    assert_has(&found[0], "network.protocol.version=1.1, user_agent.original=probe");
    assert_has(&found[0], "flags=303, state=a=1, http.response.status_code=#404, failed=false");
    assert_has(&found[1], "failed=true, error.type=connect_failed, flags=103");
    assert_has(&found[2], "failed=true, error.type=404, http.request.resend_count=#1");
    let (ip, port) = (a.address.ip(), a.address.port());
    assert_has(
        &found[2],
        &format!("url.full=http://{a}/x, server.address={ip}, server.port=#{port}"),
    );

    gateway.ask("GET /closed").await;
    let closed = described(&spans, 1).await.remove(0);
    assert_has(&closed, "failed=false, server.address=a.test, server.port=#80");
    assert!(!closed.contains("status_code"), "{closed}");

    gateway.raw("GET /v1/cut HTTP/1.1\r\nHost: a\r\n\r\n").await;
    eventually("the spans come", async || !spans.lock().is_empty()).await;
    let count = spans.lock().len();
    let found = described(&spans, count).await;
    for span in [&found[0], &found[count - 1]] {
        assert_has(
            span,
            "http.response.status_code=#200, failed=true, error.type=connection_closed",
        );
    }
}

#[tokio::test]
async fn a_grpc_calls_span_fails_on_a_server_fault_and_its_attempts_on_any_error() {
    let (backend, (collector, spans)) = (grpc_backend(None).await, collector().await);
    let pool = with_pool(format!("protocol: http2, backends: [{backend}]"));
    let tracing = format!("tracing: {{endpoint: '{collector}', sample_percent: 100}}");
    let gateway = Gateway::start(&format!("{H2C}{tracing}\n{pool}")).await;
    let mut client = connect_http2(&gateway).await;
    for (code, of_request, of_attempt) in [
        (0, "failed=false", "failed=false"),
        (5, "failed=false", "error.type=NOT_FOUND"),
        (13, "failed=true, error.type=INTERNAL", "error.type=INTERNAL"),
    ] {
        call(&mut client, &format!("trailers/{code}")).await;
        for (span, expected) in described(&spans, 2).await.iter().zip([of_request, of_attempt]) {
            assert_has(span, &format!("rpc.system=grpc, rpc.grpc.status_code=#{code}, {expected}"));
        }
    }
}

/// A gateway that traces every request, and sends the spans to a backend that stands for a collector.
async fn exporting_to(collector: &Backend, site: Site, keys: &str) -> Gateway {
    let tracing = format!("tracing: {{endpoint: '{collector}', sample_percent: 100, {keys}}}");
    site.start_with_debug_log(&format!("{tracing}\nroutes: [{{respond: {{body: ok}}}}]")).await
}

#[tokio::test]
async fn a_collector_gets_the_headers_and_the_latest_token_and_nobody_else_does() {
    let ([collector, other], site) = (backends().await, Site::new());
    collector.always(Reply::ok().body(""));
    site.write("token", "secret-1\r\n");
    let keys = "token_file: token, headers: {X-Key: secret-key}";
    let gateway = exporting_to(&collector, site, keys).await;
    for (count, written, sent) in [(1, "secret-1", 1), (2, "secret-2", 2), (3, "", 2)] {
        if count > 1 {
            gateway.site.write("token", written);
        }
        gateway.get("/").await;
        gateway.until_metric("spans_exported_total", count.into()).await;
        let export = collector.got("/v1/traces").pop().unwrap();
        assert_eq!(export.header("authorization").unwrap(), format!("Bearer secret-{sent}"));
        assert_eq!(export.header("x-key"), Some("secret-key"));
    }
    collector.always(Reply::status(307).header("Location", &format!("http://{other}/v1/traces")));
    gateway.get("/").await;
    gateway.until_logged("dropping spans: answered 307").await;
    assert!(other.got("/v1/traces").is_empty());
    assert!(!gateway.process.output().contains("secret-"));
}

#[tokio::test]
async fn a_busy_collector_is_tried_again_when_it_says_and_one_that_refuses_is_not() {
    let ([collector], times) = (backends().await, Arc::new(Mutex::new(Vec::new())));
    let mut answers = [Reply::status(503).header("Retry-After", "1"), Reply::hang_up()].into_iter();
    let noted = times.clone();
    collector.behave(move |_| {
        noted.lock().push(std::time::Instant::now());
        answers.next().unwrap_or(Reply::ok().body(""))
    });
    let gateway = exporting_to(&collector, Site::new(), "").await;
    gateway.get("/").await;
    gateway.until_metric("spans_exported_total", 1.0).await;
    let times = times.lock().clone();
    assert!(times.len() == 3 && (times[1] - times[0]).as_secs() >= 1, "{times:?}");

    collector.always(Reply::status(500));
    gateway.get("/").await;
    gateway.until_metric("spans_dropped_total", 1.0).await;
    assert_eq!(collector.got("/v1/traces").len(), 4);
}
