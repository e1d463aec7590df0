//! `retries.statuses` and `timeouts.total`.

use std::time::Duration;

use reqwest::Method;
use tokio::io::AsyncWriteExt;

use crate::harness::*;

#[tokio::test]
async fn a_listed_status_is_retried_only_where_that_is_safe_and_can_help() {
    let [a, b] = backends().await;
    a.always(Reply::status(503));
    let pool = |more: &str| {
        with_pool(format!(
            "algorithm: swrr, backends: [{a}, {b}], retries: {{statuses: [502-504], {more}}}"
        ))
    };
    let gateway = Gateway::start(&pool("")).await;
    let send = async |method: Method, bytes: usize| {
        let mut statuses = Vec::new();
        for _ in 0..2 {
            let response =
                gateway.request(method.clone(), "/x").body("x".repeat(bytes)).send().await.unwrap();
            statuses.push(response.status().as_u16());
        }
        statuses
    };
    assert_eq!(send(Method::PUT, 100).await, [200, 200]);
    assert!(b.got("/x").iter().all(|request| request.body.len() == 100));
    assert_eq!(send(Method::POST, 100).await, [503, 200]);
    gateway.reload(&streaming_uploads(&pool(""))).await;
    assert_eq!(send(Method::PUT, 100_000).await, [503, 200]);

    b.always(Reply::status(504));
    gateway.assert_answers(&[("GET /", "504 B"), ("GET /", "503 A")]).await;
    gateway.reload(&pool("budget_percent: 0")).await;
    gateway.assert_answers(&[("GET /", "503 A")]).await;
    assert_eq!(gateway.metric("retries_total").await, Some(3.0));
}

#[tokio::test]
async fn the_total_timeout_ends_a_request_that_keeps_within_every_other() {
    let [silent] = backends().await;
    silent.always(Reply::never());
    let trickling = serve_raw(|mut stream| async move {
        read_until(&mut stream, "\r\n\r\n").await;
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n").await.unwrap();
        while stream.write_all(b"x").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
    let timeouts = "timeouts: {total: 500ms, read: 1h}";
    let gateway = Gateway::start(&format!(
        "{H2C}\naccess_log: {{path: access.log}}
routes: [{{pool: app}}, {{path: /slow, pool: slow}}]
pools: {{app: {{backends: [{silent}], {timeouts}}}, slow: {{backends: [{trickling}], {timeouts}}}}}"
    ))
    .await;
    let cause = "the request exceeds timeouts.total";
    assert_eq!(gateway.get("/").await.0, 504);
    assert_eq!(gateway.log_line(1).await["error"], cause);
    assert_contains(
        &gateway.raw("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nx").await,
        " 504 ",
    );
    assert_contains(&gateway.raw("GET /slow HTTP/1.1\r\nHost: a\r\n\r\n").await, " 200 ");
    assert_eq!(gateway.log_line(3).await["error"], cause);
    let http2 = client().http2_prior_knowledge().build().unwrap();
    assert_eq!(
        http2.get(format!("http://{}/", gateway.address)).send().await.unwrap().status(),
        504
    );
    assert_eq!(gateway.metric("retries_total").await, Some(0.0));
}
