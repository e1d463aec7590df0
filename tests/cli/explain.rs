//! `evenkeel explain`.

use crate::cli::commands::run;
use crate::harness::*;

#[tokio::test]
async fn it_names_the_route_the_reasons_and_what_the_backend_really_gets() {
    let [a] = backends().await;
    let gateway = Gateway::start(&format!(
        "routes:
  - {{pool: app}}
  - {{path: /v1, methods: [GET], pool: app}}
  - {{name: api, path: /v1, pool: app, rewrite: /v2, request_headers: {{set: {{X-Real-IP: {{template: '{{client_ip}}'}}}}}}}}
  - {{path: /v1, headers: {{X-Canary: 1}}, pool: app, deny: [10.0.0.0/8]}}
pools: {{app: {{backends: [{a}]}}}}"
    ))
    .await;
    let path = gateway.site.path("evenkeel.yaml");
    let explain = async |arguments: &[&str]| {
        run(&[&["explain", "-c", path.to_str().unwrap()], arguments].concat()).await
    };

    let (code, text) = explain(&["-X", "DELETE", "-H", "X-A: b", "http://a.test/v1/users?q"]).await;
    assert_eq!(code, Some(0));
    for line in [
        "route: routes[2] (api)\n  it matches */v1\n",
        "not routes[1]: it does not take this method\n",
        "not routes[3]: its condition on header x-canary fails\n",
        "not routes[0]: it matches too, but a longer prefix comes first\n",
    ] {
        assert_contains(&text, line);
    }
    gateway.ask("DELETE /v1/users?q|X-A: b").await;
    let lines = |head: &str| {
        let lines =
            head.trim().lines().map(|line| line.trim().replace(" HTTP/1.1", "").to_lowercase());
        lines
            .filter(|line| !line.starts_with("x-request-id"))
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(lines(text.split_once("is sent:").unwrap().1), lines(&a.got("/v2/users?q")[0].head));

    let (_, text) =
        explain(&["-X", "PUT", "-H", "X-Canary: 1", "--client", "10.0.0.1", "a.test/v1"]).await;
    assert_contains(
        &text,
        "the gateway answers (the client is in deny, or not in allow):\n  403 Forbidden",
    );
    let (_, text) =
        explain(&["-X", "PUT", "-H", "X-Canary: 1", "--client", "10.0.0.1", "a.test/V1"]).await;
    for line in ["route: routes[0]\n", "guarded by routes[3] too", "403 Forbidden"] {
        assert_contains(&text, line);
    }
    assert_eq!(explain(&["https://a.test/"]).await.0, Some(1));
}
