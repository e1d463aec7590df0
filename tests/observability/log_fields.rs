//! The operator's own fields in the access log.

use serde_json::{Value, json};

use crate::harness::*;

const AWKWARD: &str = r#"a" b="c\ é"#;

fn config(format: &str, fields: &str) -> String {
    format!(
        "access_log: {{path: access.log, format: {format}, fields: {{{fields}}}}}
routes: [{{path: /shop, respond: {{body: ok}}}}]"
    )
}

#[tokio::test]
async fn fields_are_in_every_json_line_whatever_became_of_the_request() {
    let fields =
        "tenant: '{header:x-tenant}', at: 'eu {method} {path}', page: {template: '{query:p}'}";
    let gateway = Gateway::start(&config("json", fields)).await;
    let long = "x".repeat(5_000);
    let cases = [
        (
            format!("GET /shop//a?p=2|X-Tenant: {AWKWARD}"),
            json!([200, AWKWARD, "eu GET /shop/a", "2"]),
        ),
        (format!("GET /none|X-Tenant: {long}"), json!([404, long[..2_048], "eu GET /none", null])),
        ("PUT /shop|X-Tenant: t|Content-Length: x".into(), json!([400, "t", "eu PUT /shop", null])),
        ("GET /shop|no colon".into(), json!([400, null, "eu GET /shop", null])),
    ];
    for (index, (request, expected)) in cases.into_iter().enumerate() {
        gateway.ask(&request).await;
        let line = gateway.log_line(index + 1).await;
        assert_eq!(json!([line["status"], line["tenant"], line["at"], line["page"]]), expected);
    }
}

#[tokio::test]
async fn fields_end_a_combined_line_and_stay_within_their_quotes() {
    let fields = r#"tenant: '{header:x-tenant|raw}', absent: '{cookie:id}', note: "a\nb""#;
    let gateway = Gateway::start(&config("combined", fields)).await;
    gateway.ask(&format!("GET /shop|X-Tenant: {AWKWARD}")).await;
    let read = || std::fs::read_to_string(gateway.site.path("access.log")).unwrap();
    eventually("the request is logged", async || read().ends_with('\n')).await;
    let end = r#" absent="-" note="a\x0Ab" tenant="a\x22 b=\x22c\x5C \xC3\xA9""#;
    assert!(read().trim_end().ends_with(end), "{}", read());
}

#[tokio::test]
async fn fields_have_what_guards_learn_and_nothing_that_a_client_only_claims() {
    let ([a, sso], site) = (backends().await, Site::new());
    sso.always(Reply::ok().header("X-Team", "blue"));
    // The password is `password`.
    site.write("users", "ann:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=\n");
    let gateway = site
        .start(&format!(
            "access_log: {{path: access.log, fields: {{user: '{{user}}', team: '{{auth:x-team}}'}}}}
routes:
  - {{path: /admin, pool: app, basic_auth: {{file: users}}, auth: {{pool: sso, path: /}}}}
  - {{pool: app}}
pools: {{app: {{backends: [{a}]}}, sso: {{backends: [{sso}]}}}}"
        ))
        .await;
    let (right, wrong) = ("YW5uOnBhc3N3b3Jk", "YW5uOndyb25n");
    let cases = [
        ("/admin", right, json!([200, "ann", "blue"])),
        // Another route takes this path, and the first one guards it.
        ("/ADMIN", right, json!([200, "ann", "blue"])),
        ("/admin", wrong, json!([401, null, null])),
        ("/open", right, json!([200, null, null])),
    ];
    for (index, (path, credentials, expected)) in cases.into_iter().enumerate() {
        gateway.ask(&format!("GET {path}|Authorization: Basic {credentials}|X-Team: red")).await;
        let line = gateway.log_line(index + 1).await;
        assert_eq!(json!([line["status"], line["user"], line["team"]]), expected, "{path}");
    }
}

#[tokio::test]
async fn a_reload_changes_the_fields_but_never_to_a_name_that_a_line_has() {
    let gateway = Gateway::start(&config("json", "")).await;
    gateway.get("/shop").await;
    let Value::Object(plain) = gateway.log_line(1).await else { panic!("a line is an object") };
    for name in plain.keys() {
        let (_, error) = gateway.try_reload(&config("json", &format!("{name}: a"))).await;
        assert_contains(&error, &format!("the log has its own field `{name}`"));
    }
    gateway.reload(&config("json", "release: 7")).await;
    gateway.get("/shop").await;
    assert_eq!(gateway.log_line(2).await["release"], "7");
}
