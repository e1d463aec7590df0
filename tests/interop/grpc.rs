//! The gateway's own statuses, as gRPC's reference implementation reads them.

use std::process::Command;

use crate::harness::*;
use crate::observability::grpc::grpc_backend;

/// Calls each method, and prints how many messages came, the status and its text.
const CLIENT_SCRIPT: &str = r#"
import sys, grpc
channel = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])
for method in sys.argv[2:]:
    call, messages = channel.unary_stream(method)(b"", timeout=20), 0
    try:
        for _ in call:
            messages += 1
    except grpc.RpcError:
        pass
    print(method, messages, call.code().name, call.details())
"#;

#[tokio::test]
#[ignore = "needs python3-grpcio"]
async fn a_real_client_reads_the_gateways_statuses_before_and_after_a_message() {
    let (backend, dead) = (grpc_backend(None).await, unused_address());
    let gateway = Gateway::start(&format!(
        "{H2C}routes:
  - {{path: /trailers, pool: app}}
  - {{path: /stall, pool: app}}
  - {{path: /dead, pool: dead}}
  - {{path: /denied, pool: app, deny: [0.0.0.0/0]}}
pools:
  app: {{protocol: http2, backends: [{backend}], timeouts: {{read: 500ms}}}}
  dead: {{protocol: http2, backends: [{dead}]}}"
    ))
    .await;
    let expected = [
        "/trailers/0 1 OK",
        "/stall/a 1 DEADLINE_EXCEEDED gateway: the call timed out",
        "/dead/a 0 UNAVAILABLE gateway: the service is unavailable",
        "/denied/a 0 PERMISSION_DENIED gateway: access is denied",
        "/nowhere/a 0 UNIMPLEMENTED gateway: this method is not served here",
    ];
    let mut python = Command::new("/usr/bin/python3");
    python.args(["-c", CLIENT_SCRIPT, &gateway.address.to_string()]);
    python.args(expected.map(|line| line.split(' ').next().unwrap()));
    let mut client = Process::spawn(&mut python);
    assert!(client.exit().await.success());
    for line in expected {
        assert_contains(&client.output(), line);
    }
}
