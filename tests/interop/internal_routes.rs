//! `X-Accel-Redirect`, intercepted errors and cookie flags, beside a real nginx.

use super::nginx::start_nginx;
use crate::harness::*;

const COMPARED: [&str; 10] = [
    "cache-control",
    "content-disposition",
    "content-range",
    "expires",
    "location",
    "set-cookie",
    "www-authenticate",
    "x-accel-redirect",
    "x-other",
    "x-policy",
];

/// The bodies of errors and redirects are each proxy's own, unless they are a configured page.
fn outcome(answer: &Answer) -> String {
    let fields = COMPARED.map(|name| answer.header(name)).join(", ");
    match answer.status {
        200 | 206 | 401 => {
            format!("{} {fields} {} {}", answer.status, answer.header("content-type"), answer.body)
        }
        status => format!("{status} {fields}"),
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn redirects_and_intercepted_errors_are_answered_as_by_nginx() {
    let ([app, store], site, address) = (backends().await, Site::new(), unused_address());
    app.behave(|request| {
        let status = request.header("x-status").map_or(200, |status| status.parse().unwrap());
        Reply::status(status)
            .header("X-Accel-Redirect", request.header("x-to").unwrap())
            .header("Content-Type", "application/x-report")
            .header("Content-Disposition", "attachment")
            .header("Set-Cookie", "id=1; HttpOnly; SameSite=None; Path=/")
            .header("Cache-Control", "private")
            .header("Expires", "0")
            .header("WWW-Authenticate", "Basic")
            .header("X-Policy", "sandbox")
            .header("X-Other", "1")
            .body("from the app")
    });
    store.behave(|request| {
        let reply = Reply::ok().header("Content-Type", "image/png").header("Set-Cookie", "b=2");
        reply
            .header("Cache-Control", "max-age=5")
            .body(format!("{} {}", request.method, request.path))
    });
    std::fs::create_dir(site.path("vault")).unwrap();
    for name in ["a.txt", "a b.txt", "é#?%41.txt"] {
        site.write(&format!("vault/{name}"), format!("the file {name}"));
    }
    site.write("401.html", "sign in");
    let root = site.path("").display().to_string();
    let _nginx = start_nginx(
        &site,
        &format!(
            "server {{
                listen {address};
                location / {{
                    proxy_pass http://{app};
                    proxy_cookie_flags ID secure nohttponly samesite=lax;
                    proxy_intercept_errors on;
                    error_page 401 /401.html;
                }}
                location = /401.html {{ root {root}; }}
                location /vault/ {{ internal; root {root}; add_header X-Policy $upstream_http_x_policy always; }}
                location /store/ {{ internal; proxy_pass http://{store}/; }}
                location /again {{ internal; proxy_pass http://{app}; }}
                location /text {{ internal; return 200 text; }}
                location /away {{ internal; return 302 https://b.test/; }}
            }}"
        ),
    )
    .await;
    let gateway = Gateway::start(&format!(
        "routes:
  - pool: app
    rewrite_cookies: {{flags: [{{name: ID, secure: true, http_only: false, same_site: lax}}]}}
    intercept_errors: true
    error_pages: {{401: {{file: {root}/401.html}}}}
  - path: /vault
    internal: true
    files: {{root: {root}}}
    response_headers: {{set: {{X-Policy: {{template: '{{response:x-policy}}'}}}}}}
  - {{path: /store, internal: true, pool: store, strip_prefix: true}}
  - {{path: /again, internal: true, pool: app}}
  - {{path: /text, internal: true, respond: {{body: text}}}}
  - {{path: /away, internal: true, redirect: {{location: 'https://b.test/', status: 302}}}}
pools: {{app: {{backends: [{app}]}}, store: {{backends: [{store}]}}}}"
    ))
    .await;

    let targets = "/vault/a.txt?b|/vault/a b.txt|/vault/a%20b.txt|/vault/%C3%A9#%3F%2541.txt|/vault%2Fa.txt|\
        /vault/missing|/store/a%20b?c=%2F|/store/a|/text|/away";
    let starts = [
        "GET /?own",
        "HEAD /",
        "POST /|Content-Length: 0",
        "GET /|Range: bytes=1-3",
        "GET /|X-Status: 403",
        "GET /|X-Status: 401",
    ];
    for target in targets.split('|') {
        for start in starts {
            let request = format!("{start}|X-To: {target}");
            let expected = Answer::of(address, &request).await;
            assert_eq!(outcome(&gateway.ask(&request).await), outcome(&expected), "{request}");
        }
    }
    // The gateway carries no header over to these errors.
    for request in [
        "GET /|X-To: /vault/../vault/a.txt",
        "GET /|X-To: /vault/%2e%2e/401.html",
        "GET /|X-To: /again",
        "GET /vault/a.txt",
        "GET /vault%2Fa.txt",
        "GET /b/..//%76ault/a.txt",
    ] {
        let expected = Answer::of(address, request).await.status;
        assert_eq!(gateway.ask(request).await.status, expected, "{request}");
    }
}
