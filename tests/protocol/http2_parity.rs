//! Each kind of request meets each kind of answer from an HTTP/2 backend on both drivers, and nobody can tell which
//! driver it was.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::{HeaderMap, Request, Response};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::harness::*;

/// The method, the target behind the answer's name, further fields, and the length of the body.
type RequestKind = (&'static str, &'static str, &'static [(&'static str, &'static str)], usize);

const REQUESTS: [RequestKind; 8] = [
    ("GET", "", &[], 0),
    ("HEAD", "/a%20b?c=d", &[], 0),
    ("GET", "/?", &[("cookie", "a=1"), ("cookie", "b=2"), ("te", "trailers"), ("x-empty", "")], 0),
    ("GET", "/edited", &[("x-dropped", "1")], 0),
    ("PURGE", "", &[("content-length", "0")], 0),
    ("POST", "", &[("content-length", "5")], 5),
    ("PUT", "", &[("content-length", "200000")], 200_000),
    ("POST", "", &[("content-type", "application/grpc"), ("te", "trailers")], 70_000),
];

/// The answers, by the first segment of the path. See [`answer`].
const ANSWERS: [&str; 14] = [
    "empty",
    "no-content",
    "sized",
    "large",
    "empty-frames",
    "trailers",
    "trailers-only",
    "interim",
    "unavailable",
    "missing-body",
    "refused",
    "reset",
    "hang-up",
    "broken-body",
];

/// What the backend has received, by request ID.
type Received = Arc<Mutex<HashMap<String, Vec<String>>>>;

/// What everybody saw of one exchange.
#[derive(Debug, PartialEq)]
struct Seen {
    client: String,
    backend: Vec<String>,
    log: Value,
}

fn sorted(fields: &HeaderMap) -> Vec<String> {
    let lines = fields.iter().filter(|(name, _)| *name != "date");
    let mut lines: Vec<_> = lines.map(|(name, value)| format!("{name}: {value:?}")).collect();
    lines.sort();
    lines
}

/// Reads a body to its end. `None` if it breaks off.
async fn read_body(body: &mut RecvStream) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(piece) = body.data().await {
        let piece = piece.ok()?;
        body.flow_control().release_capacity(piece.len()).unwrap();
        bytes.extend_from_slice(&piece);
    }
    Some(bytes)
}

fn numbered_bytes(length: usize) -> Bytes {
    (0..length).map(|index| (index % 251) as u8).collect()
}

fn summary(body: &[u8]) -> String {
    format!("{} bytes, intact: {}", body.len(), body == numbered_bytes(body.len()))
}

async fn backend(received: Received) -> SocketAddr {
    serve_raw(move |mut socket| {
        let received = received.clone();
        async move {
            let mut connection = h2::server::handshake(&mut socket).await.unwrap();
            let (mut streams, hang_up) = (JoinSet::new(), Arc::new(Notify::new()));
            let serve = async {
                while let Some(Ok((request, respond))) = connection.accept().await {
                    streams.spawn(answer(request, respond, received.clone(), hang_up.clone()));
                }
            };
            tokio::select! {
                () = serve => {}
                () = hang_up.notified() => {}
            }
            // Closing with bytes unread would reset the connection, which is logged in other words.
            drop(connection);
            let _ = socket.shutdown().await;
            let _ = socket.read_to_end(&mut Vec::new()).await;
        }
    })
    .await
}

async fn answer(
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
    received: Received,
    hang_up: Arc<Notify>,
) {
    let (head, mut body) = request.into_parts();
    let body = read_body(&mut body).await.map(|body| summary(&body));
    let seen = format!("{} {} {:?} {body:?}", head.method, head.uri, sorted(&head.headers));
    let id = head.headers["x-request-id"].to_str().unwrap().to_owned();
    received.lock().unwrap().entry(id).or_default().push(seen);

    let name = head.uri.path().split('/').nth(1).unwrap();
    let response = Response::builder().header("set-cookie", "a=1").header("set-cookie", "b=2");
    let (response, pieces): (_, &[usize]) = match name {
        "refused" | "reset" => {
            let is_refused = name == "refused";
            respond.send_reset(if is_refused { Reason::REFUSED_STREAM } else { Reason::CANCEL });
            return;
        }
        "hang-up" => {
            // Dropping the stream first would reset it.
            hang_up.notify_one();
            return std::future::pending().await;
        }
        "no-content" => (response.status(204), &[]),
        "sized" => (response.header("content-length", 9), &[9]),
        "large" => (response, &[1 << 20]),
        "empty-frames" => (response, &[0, 9, 0]),
        "trailers" | "broken-body" => (response, &[9]),
        "trailers-only" => (response.header("grpc-status", 5), &[]),
        "unavailable" => (response.status(503), &[9]),
        "missing-body" => (response.header("content-length", 9), &[]),
        _ => (response, &[]),
    };
    if name == "interim" {
        respond.send_informational(Response::builder().status(103).body(()).unwrap()).unwrap();
    }
    let pieces = if head.method == "HEAD" { &[] } else { pieces };
    let mut body = respond.send_response(response.body(()).unwrap(), pieces.is_empty()).unwrap();
    for (index, &length) in pieces.iter().enumerate() {
        let is_last = index + 1 == pieces.len();
        let ends_with_data = is_last && !matches!(name, "trailers" | "broken-body");
        body.send_data(numbered_bytes(length), ends_with_data).unwrap();
        if name == "trailers" {
            let status = ("grpc-status".parse().unwrap(), 0.into());
            body.send_trailers(HeaderMap::from_iter([status])).unwrap();
        }
    }
    if name == "broken-body" && !pieces.is_empty() {
        // A reset discards what is queued, so the connection's task must run first.
        tokio::task::yield_now().await;
        body.send_reset(Reason::INTERNAL_ERROR);
    }
}

/// What a client of HTTP/2 sees. `None` if the response breaks off.
async fn ask_over_http2(gateway: &Gateway, request: Request<()>, length: usize) -> Option<String> {
    let mut client = connect_http2(gateway).await;
    let (response, mut upload) = client.send_request(request, length == 0).unwrap();
    if length > 0 {
        upload.send_data(numbered_bytes(length), true).unwrap();
    }
    let (head, mut body) = response.await.ok()?.into_parts();
    let ends_with_head = body.is_end_stream() && head.headers.contains_key("grpc-status");
    let bytes = summary(&read_body(&mut body).await?);
    let trailers = body.trailers().await.ok()?;
    Some(format!(
        "{} {:?} {ends_with_head} {bytes} {trailers:?}",
        head.status,
        sorted(&head.headers)
    ))
}

/// What a client of HTTP/1.1 sees. `None` if the response breaks off.
async fn ask_over_http1(gateway: &Gateway, request: Request<()>, length: usize) -> Option<String> {
    let target = request.uri().path_and_query().unwrap().as_str();
    let builder = gateway.request(request.method().clone(), target).header("host", "a");
    let builder = builder.headers(request.headers().clone()).body(numbered_bytes(length));
    let response = builder.send().await.ok()?;
    let head = format!("{} {:?}", response.status(), sorted(response.headers()));
    Some(format!("{head} {}", summary(&response.bytes().await.ok()?)))
}

/// Gives each exchange's name, and what was seen of it.
async fn run(backend: SocketAddr, received: &Received, fast_path: bool) -> Vec<(String, Seen)> {
    let edits = "{set: {X-Set: a}, remove: [host, x-dropped]}";
    let gateway = Gateway::start(&format!(
        "{H2C}server: {{fast_path: {fast_path}, threads: 1, trusted_proxies: [127.0.0.0/8]}}
access_log: {{path: access.log, query: true}}
routes: [{{pool: app}}, {{regex: '/edited$', pool: app, request_headers: {edits}}}]
pools: {{app: {{protocol: http2, backends: [{backend}], passive_health: {{max_fails: 0}}}}}}"
    ))
    .await;
    let mut all = Vec::new();
    for answer in ANSWERS {
        for (number, (method, target, fields, length)) in REQUESTS.into_iter().enumerate() {
            for is_http2 in [false, true] {
                // The connection that this leaves makes each attempt's reuse the same on both drivers.
                gateway.ask("GET /empty|X-Request-Id: first").await;
                let id = format!("{answer}-{number}-{is_http2}");
                let url = format!("http://a/{answer}{target}");
                let request =
                    Request::builder().method(method).uri(url).header("x-request-id", &id);
                let request =
                    fields.iter().fold(request, |own, &(name, value)| own.header(name, value));
                let request = request.body(()).unwrap();
                let client = match is_http2 {
                    true => ask_over_http2(&gateway, request, length).await,
                    false => ask_over_http1(&gateway, request, length).await,
                };
                let mut log = gateway.log_line(2 * (all.len() + 1)).await;
                (log["time"], log["seconds"]) = Default::default();
                let attempts = log["attempts"].as_array_mut().unwrap();
                attempts.iter_mut().for_each(|attempt| attempt["seconds"] = Value::Null);
                let backend = received.lock().unwrap().remove(&id).unwrap();
                all.push((id, Seen { client: format!("{client:?}"), backend, log }));
            }
        }
    }
    let taken = gateway.metric(r#"driver_requests_total{driver="fast""#).await.unwrap();
    assert_eq!(taken as usize, if fast_path { 2 * all.len() } else { 0 });
    all
}

#[tokio::test]
async fn client_backend_and_log_see_the_same_on_both_drivers() {
    let received = Received::default();
    let backend = backend(received.clone()).await;
    let (fast, pingora) =
        (run(backend, &received, true).await, run(backend, &received, false).await);
    let differences: Vec<_> = (fast.iter().zip(&pingora).filter(|(fast, pingora)| fast != pingora))
        .map(|((id, fast), (_, pingora))| {
            format!("{id}\n   fast: {fast:?}\npingora: {pingora:?}\n")
        })
        .collect();
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
}
