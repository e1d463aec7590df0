//! Every way in which CPU gets in.

use reqwest::Method;

use crate::harness::*;

const QUICK: &str = "interval: 50ms";

#[tokio::test]
async fn reports_in_headers_are_read_and_hidden_from_the_client() {
    let [a] = backends().await;
    let gateway =
        Gateway::with_pool(format!("backends: [{a}], ralb: {{{QUICK}, header: X-CPU}}")).await;
    let load = Load::start(&gateway);
    for (name, value, cpu) in [
        ("Endpoint-Load-Metrics", "TEXT eps=0, cpu_utilization=0.1", 0.1),
        ("endpoint-load-metrics-json", r#"JSON {"cpu_utilization": 0.2}"#, 0.2),
        ("endpoint-load-metrics-bin", "CeF6FK5H4do/", 0.42),
        ("x-cpu", "55", 0.55),
    ] {
        a.always(Reply::ok().header(name, value).header("endpoint-load-metrics", "TEXT eps=1"));
        gateway.until_cpu(&a, cpu).await;
        assert!(
            !gateway.request(Method::GET, "/").send().await.unwrap().headers().contains_key(name)
        );
    }
    load.finish().await;
    eventually("the CPU is unknown", async || {
        gateway.metric("backend_cpu_utilization").await.is_none()
    })
    .await;
}

#[tokio::test]
async fn a_malformed_report_is_counted_hidden_and_harmless() {
    let [a] = backends().await;
    a.always(Reply::ok().header("endpoint-load-metrics", "TEXT cpu_utilization=NaN"));
    let gateway = Gateway::with_pool(format!("backends: [{a}], algorithm: ralb")).await;
    assert_eq!(gateway.order(2).await, "AA");
    let response = gateway.request(Method::GET, "/").send().await.unwrap();
    assert!(!response.headers().contains_key("endpoint-load-metrics"));
    assert_eq!(gateway.metric("malformed_load_reports_total").await, Some(3.0));
}

#[tokio::test]
async fn an_http2_backend_reports_in_trailers() {
    let listener = tokio::net::TcpListener::bind((own_ip(), 0)).await.unwrap();
    let backend = listener.local_addr().unwrap();
    let serve = async |stream| -> Option<()> {
        let mut connection = h2::server::handshake(stream).await.ok()?;
        loop {
            let (request, mut respond) = connection.accept().await?.ok()?;
            let mut body = respond.send_response(http::Response::new(()), false).ok()?;
            body.send_data(bytes::Bytes::from("A"), false).ok()?;
            let report =
                if request.uri().path() == "/healthz" { "CTMzMzMzM9M/" } else { "CeF6FK5H4do/" };
            let field = ("endpoint-load-metrics-bin".parse().ok()?, report.parse().ok()?);
            body.send_trailers(http::HeaderMap::from_iter([field])).ok()?;
        }
    };
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream));
        }
    });
    let pool = format!("backends: [{backend}], protocol: http2, ralb: {{{QUICK}}}");
    let gateway = Gateway::with_pool(&pool).await;
    let load = Load::start(&gateway);
    gateway.until_cpu(backend, 0.42).await;
    load.finish().await;
    gateway.reload(&with_pool(format!("{pool}, health_check: {{interval: 10ms}}"))).await;
    gateway.until_cpu(backend, 0.3).await;
    assert_eq!(gateway.backend(backend).await["state"], "up");
}

#[tokio::test]
async fn a_report_in_a_health_check_counts_but_cannot_revive_a_backend() {
    let [a, b] = backends().await;
    a.always(Reply::status(500).cpu(0.01));
    let pool = format!("algorithm: ralb, ralb: {{{QUICK}}}, health_check: {{interval: 10ms}}");
    let gateway = Gateway::with_pool(format!("backends: [{a}, {b}], {pool}")).await;
    gateway.until_cpu(&a, 0.01).await;
    assert_eq!(gateway.shares(10).await, "B10");
}

#[tokio::test]
async fn polls_read_a_body_and_a_failed_one_is_only_counted() {
    let [a] = backends().await;
    let sidecar = Backend::start('S', (a.address.ip(), 0).into()).await;
    sidecar.on("/cpu", Reply::ok().body("37\n"));
    let poll = format!("poll: {{port: {}, path: /cpu, interval: 10ms}}", sidecar.address.port());
    let gateway = Gateway::with_pool(format!("backends: [{a}], ralb: {{{QUICK}, {poll}}}")).await;
    gateway.until_cpu(&a, 0.37).await;
    sidecar.always(Reply::status(500).body("99"));
    eventually("polls fail", async || gateway.metric("failed_load_polls_total").await > Some(9.0))
        .await;
    eventually("the CPU is unknown", async || gateway.backend(&a).await["cpu"].is_null()).await;
    assert_eq!(gateway.order(1).await, "A");
}
