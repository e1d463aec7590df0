//! `discard_body`.

use crate::harness::*;

#[tokio::test]
async fn a_backend_gets_an_empty_body_and_the_clients_connection_stays_in_step() {
    let [a] = backends().await;
    a.behave(|request| {
        let length = request.header("content-length").unwrap_or("none");
        Reply::ok().body(format!("<{} {length} {}>", request.path, request.body.len()))
    });
    let gateway = Gateway::start(&format!(
        "routes: [{{pool: app, discard_body: true, max_body_size: 1MiB}}]
pools: {{app: {{backends: [{a}]}}}}"
    ))
    .await;
    let large = "x".repeat(200_000);
    let answers = gateway
        .raw(&format!(
            "POST /length HTTP/1.1\r\nHost: a\r\nContent-Length: 200000\r\n\r\n{large}\
             POST /chunks HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n\
             POST /expect HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\nx\
             POST /empty HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n\
             GET /none HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"
        ))
        .await;
    for expected in
        ["</length 0 0>", "</chunks 0 0>", "</expect 0 0>", "</empty 0 0>", "</none none 0>"]
    {
        assert_contains(&answers, expected);
    }
    let too_large =
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2000000\r\nConnection: close\r\n\r\n";
    assert_contains(&gateway.raw(too_large).await, " 413 ");
}
