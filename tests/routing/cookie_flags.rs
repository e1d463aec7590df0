//! `rewrite_cookies.flags`.

use crate::harness::*;

#[tokio::test]
async fn the_first_rule_for_a_cookies_name_sets_and_removes_its_flags() {
    let [a] = backends().await;
    a.behave(|request| Reply::ok().header("Set-Cookie", request.header("x-cookie").unwrap()));
    let gateway = Gateway::start(&format!(
        "routes:
  - pool: app
    rewrite_cookies:
      path: [{{from: /app, to: /shop}}]
      flags:
        - {{name: session_id, secure: true, same_site: Lax}}
        - {{regex: ^ui_, secure: false, http_only: false, same_site: false}}
        - {{name: untouched}}
        - {{http_only: true}}
pools: {{app: {{backends: [{a}]}}}}"
    ))
    .await;
    for (sent, expected) in [
        ("session_id=1; Path=/app", "session_id=1; Path=/shop; Secure; SameSite=Lax"),
        (
            "Session_ID=1;samesite=none; secure; SameSite=None;",
            "Session_ID=1; SameSite=Lax; Secure",
        ),
        ("ui_a=Secure; SECURE; Max-Age=5; HttpOnly; SameSite = Strict", "ui_a=Secure; Max-Age=5"),
        ("untouched=1;secure", "untouched=1;secure"),
        ("HttpOnly=1", "HttpOnly=1; HttpOnly"),
    ] {
        let answer = gateway.ask(&format!("GET /|X-Cookie: {sent}")).await;
        assert_eq!(answer.header("set-cookie"), expected);
    }
    for (rule, error) in [("name: a, regex: b", "not both"), ("same_site: true", "expected strict")]
    {
        let route =
            format!("routes: [{{respond: {{}}, rewrite_cookies: {{flags: [{{{rule}}}]}}}}]");
        assert_contains(&gateway.try_reload(&route).await.1, error);
    }
}
