//! Spans against otel-tui, a trace viewer built on the OpenTelemetry Collector's OTLP receiver.

use std::process::Command;

use tokio::net::TcpStream;

use crate::harness::*;

#[tokio::test]
#[ignore = "needs otel-tui"]
async fn a_real_receiver_takes_the_spans_and_shows_the_trace() {
    let ([a], receiver) = (backends().await, unused_address());
    // It needs a terminal, and would outlive the `script` that gives it one.
    let viewer = format!(
        "exec setpriv --pdeathsig KILL otel-tui --host {} --http {} --grpc {} --disable-internal-metrics",
        receiver.ip(),
        receiver.port(),
        receiver.port() ^ 1
    );
    let terminal = [("TERM", "xterm"), ("COLUMNS", "200"), ("LINES", "50"), ("SHELL", "/bin/sh")];
    let viewer =
        Process::spawn(Command::new("script").args(["-qfc", &viewer, "/dev/null"]).envs(terminal));
    eventually("it listens", async || TcpStream::connect(receiver).await.is_ok()).await;

    let gateway = Gateway::start(&format!(
        "tracing: {{endpoint: '{receiver}', sample_percent: 100}}
routes: [{{name: shop, pool: app}}]\npools: {{app: {{backends: [{a}]}}}}"
    ))
    .await;
    assert_eq!(gateway.ask("GET /").await.status, 200);
    eventually("both are taken", async || {
        gateway.metric("spans_exported_total").await == Some(2.0)
    })
    .await;
    eventually("the trace is shown", async || viewer.output().contains("GET shop")).await;
}
