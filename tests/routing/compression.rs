//! What compression does to validators, digests and empty responses.

use reqwest::Method;

use crate::harness::*;

#[tokio::test]
async fn headers_stay_true_to_the_bytes_that_the_client_has() {
    let [a] = backends().await;
    a.behave(|request| match request.header("if-none-match") {
        Some(_) => {
            Reply::status(304).header("ETag", "\"1\"").header("Content-Digest", "plain").body("")
        }
        None => Reply::ok()
            .header("ETag", "\"1\"")
            .header("Content-Type", "text/plain")
            .header("Content-Digest", "sha-256=:AA==:")
            .body("x".repeat(300)),
    });
    let empty = serve_http2(async |_, mut respond| {
        let head = http::Response::builder().header("content-type", "text/plain");
        respond.send_response(head.body(()).unwrap(), true).unwrap();
    })
    .await;
    let gateway = Gateway::start(&format!(
        "{H2C}routes: [{{pool: app, compression: true}}, {{path: /empty, pool: h2, compression: true}}]
pools: {{app: {{backends: [{a}]}}, h2: {{backends: [{empty}], protocol: http2}}}}"
    ))
    .await;
    for builder in [client(), client().http2_prior_knowledge()] {
        let client = builder.build().unwrap();
        for (path, field, expected) in [
            ("/", ("x-none", ""), "gzip|W/\"1\"|Accept-Encoding|"),
            ("/", ("if-none-match", "W/\"1\""), "|W/\"1\"|Accept-Encoding|"),
            ("/", ("if-none-match", "\"1\""), "|\"1\"|Accept-Encoding|plain"),
            ("/empty", ("x-none", ""), "|||"),
        ] {
            let request = client.request(Method::GET, format!("http://{}{path}", gateway.address));
            let request = request.header("accept-encoding", "gzip").header(field.0, field.1);
            let response = request.send().await.unwrap();
            let got = ["content-encoding", "etag", "vary", "content-digest"].map(|name| {
                response.headers().get(name).map_or("", |value| value.to_str().unwrap())
            });
            assert_eq!(got.join("|"), expected, "{path} {field:?}");
            assert_eq!(response.bytes().await.unwrap().is_empty(), !expected.starts_with("gzip"));
        }
    }
}
