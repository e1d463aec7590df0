//! gRPC calls are judged by their statuses, and the gateway's own errors reach their clients as statuses.

use std::net::SocketAddr;

use bytes::Bytes;
use h2::client::SendRequest;
use http::{HeaderMap, Request, Response};

use crate::harness::*;

const EMPTY_MESSAGE: Bytes = Bytes::from_static(&[0; 5]);

/// A backend that ends each call as `ending` says, or else as the call's path does: `head/CODE`,
/// `trailers/CODE`, `http/STATUS`, `no-status`, `hang`, `stall` after a message, or `break` after one.
pub async fn grpc_backend(ending: Option<&'static str>) -> SocketAddr {
    serve_http2(move |request, mut respond| async move {
        let path = request.uri().path()[1..].to_owned();
        let ending = ending.unwrap_or(&path);
        let (how, code) = ending.split_once('/').unwrap_or((ending, ""));
        let head = Response::builder().header("content-type", "application/grpc");
        let (head, is_last) = match how {
            "head" => (head.header("grpc-status", code), true),
            "http" => (Response::builder().status(code), true),
            "hang" => return std::future::pending().await,
            _ => (head, false),
        };
        let mut body = respond.send_response(head.body(()).unwrap(), is_last).unwrap();
        if !is_last {
            body.send_data(EMPTY_MESSAGE, how == "no-status").unwrap();
        }
        let mut upload = request.into_body();
        match how {
            "trailers" => {
                let status = ("grpc-status".parse().unwrap(), code.parse().unwrap());
                body.send_trailers(HeaderMap::from_iter([status])).unwrap();
            }
            "stall" => std::future::pending().await,
            "break" => {
                // The client sends this message only once it has the response's head.
                upload.data().await;
                return body.send_reset(h2::Reason::INTERNAL_ERROR);
            }
            _ => {}
        }
        while let Some(Ok(_)) = upload.data().await {}
    })
    .await
}

fn request(path: &str) -> Request<()> {
    let request = Request::post(format!("http://a.test/{path}")).header("te", "trailers");
    request.header("content-type", "application/grpc+proto").body(()).unwrap()
}

/// Makes a call. Returns the HTTP status, where the gRPC status was, and its code; and the fields there.
pub async fn call(client: &mut SendRequest<Bytes>, path: &str) -> (String, HeaderMap) {
    let (response, mut upload) = client.send_request(request(path), false).unwrap();
    let is_stream = path == "break";
    if !is_stream {
        upload.send_data(EMPTY_MESSAGE, true).unwrap();
    }
    let (head, mut body) = response.await.unwrap().into_parts();
    if is_stream {
        upload.send_data(EMPTY_MESSAGE, false).unwrap();
    }
    let (place, fields) = if head.headers.contains_key("grpc-status") {
        ("head", head.headers)
    } else {
        while body.data().await.transpose().unwrap().is_some() {}
        ("trailers", body.trailers().await.unwrap().unwrap_or_default())
    };
    let code = fields.get("grpc-status").map_or("none", |code| code.to_str().unwrap());
    (format!("{} {place} {code}", head.status.as_u16()), fields)
}

fn with_grpc_pool(settings: &str) -> String {
    let pool = with_pool(format!("protocol: http2, {settings}"));
    format!("{H2C}access_log: {{path: access.log}}\n{pool}")
}

#[tokio::test]
async fn a_call_is_counted_and_logged_by_the_status_that_it_ends_with() {
    let backend = grpc_backend(None).await;
    let settings = format!("backends: [{backend}], timeouts: {{read: 500ms}}");
    let gateway = Gateway::start(&with_grpc_pool(&settings)).await;
    let mut client = connect_http2(&gateway).await;
    let cases = [
        ("trailers/0", "200 trailers 0", 200, "OK", 1),
        ("head/5", "200 head 5", 200, "NOT_FOUND", 1),
        ("trailers/15", "200 trailers 15", 200, "DATA_LOSS", 1),
        ("head/nonsense", "200 head nonsense", 200, "UNKNOWN", 1),
        ("no-status", "200 trailers none", 200, "UNKNOWN", 2),
        ("http/404", "404 trailers none", 404, "UNIMPLEMENTED", 1),
        ("break", "200 trailers 14", 200, "UNAVAILABLE", 1),
        ("trailers/0", "200 trailers 0", 200, "OK", 2),
        ("stall", "200 trailers 4", 200, "DEADLINE_EXCEEDED", 1),
        ("hang", "200 head 4", 504, "DEADLINE_EXCEEDED", 2),
    ];
    for (index, (path, seen, status, name, count)) in cases.into_iter().enumerate() {
        assert_eq!(call(&mut client, path).await.0, seen, "{path}");
        let line = gateway.log_line(index + 1).await;
        assert!(line["status"] == status && line["grpc_status"] == name, "{line}");
        let series = format!("grpc_responses_total{{pool=\"app\",status=\"{name}\"}}");
        assert_eq!(gateway.metric(&series).await, Some(count.into()), "{path}");
    }
    assert_eq!(gateway.metric("backend_failures_total").await, Some(3.0));
    assert_eq!(gateway.metric("backend_grpc_failures_total").await, Some(3.0));
    assert_eq!(gateway.get("/http/200").await.0, 200);
    assert!(gateway.log_line(cases.len() + 1).await.get("grpc_status").is_none());
    assert_eq!(gateway.metric("grpc_responses_total").await, Some(cases.len() as f64));
}

#[tokio::test]
async fn a_call_that_its_client_resets_is_cancelled_unless_it_has_had_its_status() {
    let settings = format!("backends: [{}]", grpc_backend(None).await);
    let gateway = Gateway::start(&with_grpc_pool(&settings)).await;
    let mut client = connect_http2(&gateway).await;
    for (count, path, name) in [(1, "stall", "CANCELLED"), (2, "trailers/0", "OK")] {
        let (response, mut upload) = client.send_request(request(path), false).unwrap();
        let mut body = response.await.unwrap().into_body();
        body.data().await.unwrap().unwrap();
        if name == "OK" {
            body.trailers().await.unwrap();
        }
        upload.send_reset(h2::Reason::CANCEL);
        assert_eq!(gateway.log_line(count).await["grpc_status"], name);
    }
    assert_eq!(gateway.metric("backend_failures_total").await, Some(0.0));
}

#[tokio::test]
async fn the_gateways_own_errors_are_statuses_and_are_recorded_as_what_they_are() {
    let ([sso], backend, dead) = (backends().await, grpc_backend(None).await, unused_address());
    sso.always(Reply::status(401));
    let gateway = Gateway::start(&format!(
        "{H2C}access_log: {{path: access.log}}
error_pages: {{502: {{body: sorry, status: 200}}}}
routes:
  - {{path: /dead, pool: dead}}
  - {{path: /down, pool: down}}
  - {{path: /denied, pool: app, deny: [0.0.0.0/0]}}
  - {{path: /private, pool: app, auth: {{pool: sso, path: /, sign_in: /login}}}}
  - {{path: /unguarded, pool: app, auth: {{pool: dead, path: /}}}}
  - {{path: /hang, pool: app, max_body_size: 2}}
  - {{path: /closed, respond: {{status: 503, body: later}}}}
  - {{path: /head, pool: app, rate_limit: {{per_second: 0.01, burst: 1}}}}
pools:
  app: {{protocol: http2, backends: [{backend}]}}
  dead: {{protocol: http2, backends: [{dead}]}}
  down: {{protocol: http2, backends: [{{address: '{dead}', down: true}}]}}
  sso: {{backends: [{sso}]}}"
    ))
    .await;
    let mut client = connect_http2(&gateway).await;
    assert_eq!(call(&mut client, "head/0").await.0, "200 head 0");
    gateway.log_line(1).await;
    let cases = [
        ("nowhere", 12, 404, "UNIMPLEMENTED"),
        ("dead", 14, 502, "UNAVAILABLE"),
        ("down", 14, 503, "UNAVAILABLE"),
        ("denied", 7, 403, "PERMISSION_DENIED"),
        ("private", 16, 302, "UNAUTHENTICATED"),
        ("unguarded", 14, 500, "UNAVAILABLE"),
        ("hang", 8, 413, "RESOURCE_EXHAUSTED"),
        ("closed", 14, 503, "UNAVAILABLE"),
        ("head/0", 8, 429, "RESOURCE_EXHAUSTED"),
    ];
    for (index, (path, code, status, name)) in cases.into_iter().enumerate() {
        let (seen, fields) = call(&mut client, path).await;
        assert_eq!(seen, format!("200 head {code}"), "{path}");
        assert!(fields.get_all("content-type").iter().eq(["application/grpc"]), "{fields:?}");
        assert_contains(fields["grpc-message"].to_str().unwrap(), "gateway: ");
        assert_eq!(fields.contains_key("grpc-retry-pushback-ms"), status == 429);
        let line = gateway.log_line(index + 2).await;
        assert!(line["status"] == status && line["grpc_status"] == name, "{line}");
    }
    for series in [
        "requests_total{pool=\"down\",code=\"503\"}",
        "grpc_responses_total{pool=\"down\",status=\"UNAVAILABLE\"}",
        "grpc_responses_total{pool=\"\",status=\"UNIMPLEMENTED\"}",
    ] {
        assert_eq!(gateway.metric(series).await, Some(1.0), "{series}");
    }
    // gRPC-Web's clients read HTTP statuses.
    let http2 = crate::harness::client().http2_prior_knowledge().build().unwrap();
    let web = http2.post(format!("http://{}/down", gateway.address));
    let answer = web.header("content-type", "application/grpc-web").send().await.unwrap();
    assert_eq!(answer.status(), 503);
}

#[tokio::test]
async fn backends_with_server_faults_are_outliers_and_one_with_callers_errors_is_not() {
    let mut all = Vec::new();
    for ending in ["trailers/15", "no-status", "trailers/5", "head/3", "trailers/0", "head/0"] {
        all.push(grpc_backend(Some(ending)).await);
    }
    let settings = format!("backends: {all:?}, passive_health: {{outliers: true}}");
    let gateway = Gateway::start(&with_grpc_pool(&settings)).await;
    let mut client = connect_http2(&gateway).await;
    eventually("two are ejected", async || {
        for _ in 0..30 {
            call(&mut client, "any").await;
        }
        gateway.metric("pool_backends_up").await == Some(4.0)
    })
    .await;
    for faulty in &all[..2] {
        assert_eq!(gateway.backend(faulty).await["state"], "ejected");
    }
}

#[tokio::test]
async fn the_algorithms_avoid_a_backend_whose_trailers_give_server_faults() {
    for algorithm in ["adaptive", "ralb, ralb: {interval: 100ms}"] {
        let mut all = Vec::new();
        for ending in ["trailers/12", "trailers/0", "trailers/0"] {
            all.push(grpc_backend(Some(ending)).await);
        }
        let settings = format!("backends: {all:?}, algorithm: {algorithm}");
        let gateway = Gateway::start(&with_grpc_pool(&settings)).await;
        let mut client = connect_http2(&gateway).await;
        eventually("few calls fail", async || {
            let mut failed = 0;
            for _ in 0..100 {
                failed += usize::from(call(&mut client, "any").await.0.ends_with("12"));
            }
            failed < 8
        })
        .await;
    }
}
