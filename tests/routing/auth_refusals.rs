//! What a client gets when the auth service refuses its request.

use std::sync::Arc;

use tokio::sync::Notify;

use crate::harness::*;

async fn gateway_asking(sso: &Backend) -> Gateway {
    Gateway::start(&format!(
        "routes:
  - {{respond: {{body: in}}, auth: {{pool: sso, path: /}}}}
  - {{path: /styled, respond: {{body: in}}, auth: {{pool: sso, path: /}}, error_pages: {{429: {{body: ours}}}}}}
pools: {{sso: {{backends: [{sso}]}}}}"
    ))
    .await
}

#[tokio::test]
async fn a_refusal_keeps_its_status_body_type_and_advice() {
    let [sso] = backends().await;
    let gateway = gateway_asking(&sso).await;
    let fields = [
        ("Content-Type", "application/problem+json"),
        ("Content-Encoding", "custom"),
        ("WWW-Authenticate", "Bearer scope=\"a\""),
        ("Retry-After", "7"),
    ];
    for status in [401, 403, 429] {
        let reply = Reply::status(status).body(r#"{"title": "no"}"#).header("X-Internal", "1");
        sso.always(fields.iter().fold(reply, |reply, (name, value)| reply.header(name, value)));
        let answer = gateway.ask("GET /").await;
        assert_eq!((answer.status, &*answer.body), (status, r#"{"title": "no"}"#));
        assert_eq!(fields.map(|(name, _)| answer.header(name)), fields.map(|(_, value)| value));
        assert_eq!(answer.header("x-internal"), "");
    }
    gateway.assert_answers(&[("HEAD /", "429")]).await;
    let styled = gateway.ask("GET /styled").await;
    let found = [styled.summary(), styled.header("retry-after"), styled.header("content-encoding")];
    assert_eq!(found, ["429 ours", "7", ""]);
    gateway.until_metric(r#"refusals_total{cause="auth_denied"}"#, 5.0).await;
}

#[tokio::test]
async fn a_body_is_passed_on_whole_or_not_at_all() {
    let ([sso], pace) = (backends().await, Arc::new(Notify::new()));
    let gateway = gateway_asking(&sso).await;
    pace.notify_one();
    let largest = numbered_text(64 << 10);
    for (reply, status, body) in [
        (Reply::status(403).chunks(&["<b>", "no"], &pace), 403, "<b>no"),
        (Reply::status(403).body(&largest), 403, &largest),
        (Reply::status(403).body(format!("{largest}x")), 403, "403 Forbidden\n"),
        (Reply::status(401).body(""), 401, "401 Unauthorized\n"),
        (Reply::status(404).body("a stack trace"), 500, "500 Internal Server Error\n"),
    ] {
        sso.always(reply);
        let answer = gateway.ask("GET /").await;
        assert_eq!((answer.status, &*answer.body), (status, body));
        assert_eq!(answer.header("content-type"), "text/plain; charset=utf-8");
    }
}

#[tokio::test]
async fn a_body_can_be_kept_from_the_client() {
    let [sso] = backends().await;
    sso.always(Reply::status(401).body("private").header("WWW-Authenticate", "Bearer"));
    let gateway = Gateway::start(&format!(
        "routes: [{{respond: {{}}, auth: {{pool: sso, path: /, copy_body: false}}}}]
pools: {{sso: {{backends: [{sso}]}}}}"
    ))
    .await;
    let answer = gateway.ask("GET /").await;
    assert_eq!(
        [answer.body.clone(), answer.header("www-authenticate")],
        ["401 Unauthorized\n", "Bearer"]
    );
}
