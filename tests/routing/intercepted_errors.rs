//! `intercept_errors`.

use crate::harness::*;

async fn start() -> (Gateway, Backend) {
    let [app] = backends().await;
    app.behave(|request| {
        let reply = Reply::status(request.path.rsplit('/').next().unwrap().parse().unwrap());
        let reply = reply.header("WWW-Authenticate", "Basic").header("WWW-Authenticate", "Bearer");
        reply
            .header("Retry-After", "5")
            .header("Allow", "GET")
            .header("X-Trace", "db1")
            .body("trace")
    });
    let gateway = Gateway::start(&format!(
        "{H2C}error_pages: {{401: {{body: sign in}}, 404: {{body: missing}}, 410: {{status: 200, body: gone}}}}
routes:
  - {{pool: app, intercept_errors: true}}
  - {{path: /cached, pool: app, intercept_errors: true, cache: {{ttl: 1h}}}}
  - {{path: /plain, pool: app}}
pools: {{app: {{backends: [{app}]}}}}"
    ))
    .await;
    (gateway, app)
}

#[tokio::test]
async fn pages_replace_a_backends_errors_and_keep_what_the_status_needs() {
    let (gateway, app) = start().await;
    gateway
        .assert_answers(&[
            ("GET /404", "404 missing"),
            ("HEAD /404", "404"),
            ("GET /410", "200 gone"),
            ("GET /403", "403 trace"),
            ("GET /plain/404", "404 trace"),
            ("GET /cached/404", "404 missing"),
            ("GET /cached/404", "404 missing"),
        ])
        .await;
    assert_eq!(app.got("/cached/404").len(), 1);
    let answer = gateway.ask("GET /401").await;
    let kept =
        ["www-authenticate", "retry-after", "allow", "x-trace"].map(|name| answer.header(name));
    assert_eq!(kept, ["Basic | Bearer", "5", "GET", ""]);
}

#[tokio::test]
async fn the_answer_to_a_grpc_call_is_not_replaced() {
    let (gateway, _app) = start().await;
    let http2 = client().http2_prior_knowledge().build().unwrap();
    for (kind, body) in [("application/grpc", "trace"), ("text/plain", "missing")] {
        let request =
            http2.post(format!("http://{}/404", gateway.address)).header("content-type", kind);
        assert_eq!(request.body("call").send().await.unwrap().text().await.unwrap(), body);
    }
}
