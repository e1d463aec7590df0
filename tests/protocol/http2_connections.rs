//! When the gateway opens and closes connections to HTTP/2 backends, and how many streams each gets.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures::future::join_all;
use h2::client::{ResponseFuture, SendRequest};
use http::{Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

use crate::harness::*;

/// What a backend has counted.
#[derive(Default)]
struct Counts {
    opened: AtomicUsize,
    closed: AtomicUsize,
    requests: AtomicUsize,
    resets: AtomicUsize,
}

/// A backend that holds requests for `/held` until `answers` is true, and refuses uploads to `/early`.
#[derive(Clone)]
struct CountingBackend {
    max_streams: u32,
    /// A connection gets GOAWAY after this many requests.
    max_requests: usize,
    counts: Arc<Counts>,
    /// While this is false, a new connection gets no SETTINGS.
    greets: watch::Sender<bool>,
    answers: watch::Sender<bool>,
}

impl CountingBackend {
    fn new() -> Self {
        Self {
            max_streams: 1_000,
            max_requests: usize::MAX,
            counts: Arc::default(),
            greets: watch::Sender::new(true),
            answers: watch::Sender::new(false),
        }
    }

    async fn listen(&self) -> SocketAddr {
        let this = self.clone();
        serve_raw(move |socket| this.clone().serve(socket)).await
    }

    async fn serve(self, socket: impl AsyncRead + AsyncWrite + Unpin) {
        self.counts.opened.fetch_add(1, Relaxed);
        self.greets.subscribe().wait_for(|&greets| greets).await.unwrap();
        let mut settings = h2::server::Builder::new();
        let handshake = settings.max_concurrent_streams(self.max_streams).handshake(socket);
        let Ok(mut connection) = handshake.await else { return };
        let mut requests = 0;
        while let Some(Ok((request, respond))) = connection.accept().await {
            tokio::spawn(self.clone().answer(request, respond));
            requests += 1;
            if requests == self.max_requests {
                connection.graceful_shutdown();
            }
        }
        self.counts.closed.fetch_add(1, Relaxed);
    }

    async fn answer(
        self,
        request: Request<h2::RecvStream>,
        mut respond: h2::server::SendResponse<Bytes>,
    ) {
        self.counts.requests.fetch_add(1, Relaxed);
        let mut answers = self.answers.subscribe();
        match request.uri().path() {
            "/held" => tokio::select! {
                _ = answers.wait_for(|&answers| answers) => {}
                _ = std::future::poll_fn(|cx| respond.poll_reset(cx)) => {
                    self.counts.resets.fetch_add(1, Relaxed);
                }
            },
            // Dropping the unread request then sends RST_STREAM with NO_ERROR.
            "/early" => {
                let mut body = respond.send_response(Response::new(()), false).unwrap();
                return body.send_data("enough".into(), true).unwrap();
            }
            _ => {}
        }
        let _ = respond.send_response(Response::new(()), true);
    }

    fn opened(&self) -> usize {
        self.counts.opened.load(Relaxed)
    }

    async fn until(&self, count: impl Fn(&Counts) -> &AtomicUsize, expected: usize) {
        let what = format!("the backend has counted {expected}");
        eventually(&what, async || count(&self.counts).load(Relaxed) == expected).await;
    }
}

fn config(server: &str, backend: SocketAddr, pool: &str) -> String {
    let pool = with_pool(format!("protocol: http2, backends: [{backend}], {pool}"));
    format!("{H2C}server: {{threads: 1, {server}}}\n{pool}")
}

/// A gateway on the fast path, for what Pingora's own pool of connections does not promise.
async fn start_fast(backend: SocketAddr) -> Gateway {
    Gateway::start(&config("fast_path: true", backend, "timeouts: {connect: 1h}")).await
}

/// Sends `count` POSTs at once. They are retried only if the backend never began them.
fn post(client: &mut SendRequest<Bytes>, path: &str, count: usize) -> Vec<ResponseFuture> {
    let request = || Request::post(format!("http://a{path}")).body(()).unwrap();
    (0..count).map(|_| client.send_request(request(), true).unwrap().0).collect()
}

async fn assert_served(responses: Vec<ResponseFuture>) {
    for response in tokio::time::timeout(DEADLINE, join_all(responses)).await.unwrap() {
        assert_eq!(response.unwrap().status(), 200);
    }
}

async fn until_in_flight(gateway: &Gateway, count: f64) {
    let in_flight = async || gateway.metric("backend_in_flight").await == Some(count);
    eventually("the requests have their backend", in_flight).await;
}

#[tokio::test]
async fn a_burst_opens_only_the_connections_that_the_backends_stream_limit_needs() {
    for (max_streams, connections) in [(1_000, 2), (40, 4), (1, 150)] {
        let backend = CountingBackend { max_streams, ..CountingBackend::new() };
        backend.greets.send_replace(false);
        let gateway = start_fast(backend.listen().await).await;
        let mut responses = Vec::new();
        for _ in 0..2 {
            responses.extend(post(&mut connect_http2(&gateway).await, "/held", 75));
        }
        until_in_flight(&gateway, 150.0).await;
        backend.until(|counts| &counts.opened, 2).await;
        backend.greets.send_replace(true);
        backend.until(|counts| &counts.requests, 150).await;
        backend.answers.send_replace(true);
        assert_served(responses).await;
        assert_eq!(backend.opened(), connections, "with {max_streams} streams");
        assert_eq!(gateway.metric("retries_total").await, Some(0.0));
        let new = gateway.metric(r#"upstream_connections_total{pool="app",reused="false"}"#).await;
        assert_eq!(new, Some(connections as f64));
    }
}

#[tokio::test]
async fn a_request_that_leaves_takes_neither_an_opening_nor_an_open_connection_from_the_others() {
    let backend = CountingBackend::new();
    backend.greets.send_replace(false);
    let gateway = start_fast(backend.listen().await).await;
    let mut client = connect_http2(&gateway).await;
    let first = post(&mut client, "/", 1);
    backend.until(|counts| &counts.opened, 1).await;
    let mut others = post(&mut client, "/held", 5);
    until_in_flight(&gateway, 6.0).await;
    drop(first);
    until_in_flight(&gateway, 5.0).await;
    backend.greets.send_replace(true);
    let has_all = async || backend.counts.requests.load(Relaxed) >= 5;
    eventually("the backend has the requests", has_all).await;
    assert_served(post(&mut client, "/", 1)).await;
    others.pop();
    backend.until(|counts| &counts.resets, 1).await;
    backend.answers.send_replace(true);
    assert_served(others).await;
    assert_eq!((backend.opened(), backend.counts.resets.load(Relaxed)), (1, 1));
}

#[tokio::test]
async fn requests_to_a_backend_that_sends_no_settings_time_out() {
    let backend = CountingBackend::new();
    backend.greets.send_replace(false);
    let pool = "timeouts: {read: 200ms}";
    let gateway = Gateway::start(&config("", backend.listen().await, pool)).await;
    for response in join_all(post(&mut connect_http2(&gateway).await, "/", 3)).await {
        assert_eq!(response.unwrap().status(), 504);
    }
}

#[tokio::test]
async fn no_request_is_lost_or_repeated_when_connections_get_goaway() {
    let backend = CountingBackend { max_requests: 7, ..CountingBackend::new() };
    let gateway = Gateway::start(&config("", backend.listen().await, "")).await;
    let mut client = connect_http2(&gateway).await;
    for _ in 0..20 {
        assert_served(post(&mut client, "/", 10)).await;
    }
    assert_eq!(backend.counts.requests.load(Relaxed), 200);
    assert!(backend.opened() > 1);
}

#[tokio::test]
async fn refused_requests_share_one_new_connection_and_the_last_attempt_has_its_own() {
    let opened = Arc::new(AtomicUsize::new(0));
    let count = opened.clone();
    // The first two connections refuse every stream.
    let backend = serve_raw(move |socket| {
        let refuses = count.fetch_add(1, Relaxed) < 2;
        async move {
            let mut connection = h2::server::handshake(socket).await.unwrap();
            let mut streams = Vec::new();
            while let Some(Ok((_, mut respond))) = connection.accept().await {
                if !refuses {
                    respond.send_response(Response::new(()), true).unwrap();
                    continue;
                }
                streams.push(respond);
                if streams.len() == 10 {
                    streams.iter_mut().for_each(|own| own.send_reset(h2::Reason::REFUSED_STREAM));
                }
            }
        }
    })
    .await;
    let pool = "retries: {attempts: 3}";
    let gateway = Gateway::start(&config("fast_path: true", backend, pool)).await;
    assert_served(post(&mut connect_http2(&gateway).await, "/", 10)).await;
    assert_eq!(opened.load(Relaxed), 2 + 10);
}

#[tokio::test]
async fn an_early_answer_arrives_whole_though_its_stream_is_then_reset() {
    let backend = CountingBackend::new();
    let gateway = Gateway::start(&config("", backend.listen().await, "")).await;
    let request = Request::post("http://a/early").body(()).unwrap();
    let (response, mut upload) =
        connect_http2(&gateway).await.send_request(request, false).unwrap();
    upload.send_data("start".into(), false).unwrap();
    let mut body = response.await.unwrap().into_body();
    assert_eq!(body.data().await.unwrap().unwrap(), "enough");
    assert!(body.data().await.is_none());
    upload.send_data(vec![0; 1 << 20].into(), true).unwrap();
    until_in_flight(&gateway, 0.0).await;
    assert_eq!((gateway.ask("GET /").await.status, backend.opened()), (200, 1));
}

#[tokio::test]
async fn a_connection_closes_after_upstream_idle() {
    let backend = CountingBackend::new();
    let pool = "timeouts: {upstream_idle: 100ms}";
    let gateway = Gateway::start(&config("", backend.listen().await, pool)).await;
    for count in 1..=2 {
        assert_eq!(gateway.ask("GET /").await.status, 200);
        backend.until(|counts| &counts.closed, count).await;
    }
}

#[tokio::test]
async fn the_connection_to_a_removed_backend_closes_after_its_last_request() {
    let (busy, idle, kept) =
        (CountingBackend::new(), CountingBackend::new(), CountingBackend::new());
    let with = |backend| config("fast_path: true", backend, "timeouts: {upstream_idle: 1h}");
    let gateway = Gateway::start(&with(busy.listen().await)).await;
    let held = post(&mut connect_http2(&gateway).await, "/held", 1);
    busy.until(|counts| &counts.requests, 1).await;
    for backend in [&idle, &kept] {
        gateway.reload(&with(backend.listen().await)).await;
        assert_eq!(gateway.ask("GET /").await.status, 200);
    }
    idle.until(|counts| &counts.closed, 1).await;
    busy.answers.send_replace(true);
    assert_served(held).await;
    busy.until(|counts| &counts.closed, 1).await;
    assert_eq!((gateway.ask("GET /").await.status, kept.opened()), (200, 1));
}

#[tokio::test]
async fn idle_connections_over_the_limit_are_closed() {
    let backend = CountingBackend { max_streams: 1, ..CountingBackend::new() };
    let server = "fast_path: true, max_idle_upstream_connections: 2";
    let pool = "timeouts: {upstream_idle: 1h}";
    let gateway = Gateway::start(&config(server, backend.listen().await, pool)).await;
    let held = post(&mut connect_http2(&gateway).await, "/held", 5);
    backend.until(|counts| &counts.requests, 5).await;
    backend.answers.send_replace(true);
    assert_served(held).await;
    backend.until(|counts| &counts.closed, 3).await;
}

#[tokio::test]
async fn pools_with_other_tls_settings_do_not_share_a_connection() {
    let (site, authority, backend) = (Site::new(), Authority::new(), CountingBackend::new());
    authority.issue(&site, "site", &["a.test"]);
    let (acceptor, served) = (tls_acceptor(&site, "site", b"h2"), backend.clone());
    let address = serve_raw(move |socket| {
        let (handshake, backend) = (acceptor.accept(socket), served.clone());
        async move {
            if let Ok(stream) = handshake.await {
                backend.serve(stream).await;
            }
        }
    })
    .await;
    let pool = |tls| format!("{{protocol: http2, backends: [{address}], tls: {{{tls}}}}}");
    let (trusting, checking) = (pool("insecure_skip_verify: true"), pool(""));
    let gateway = site
        .start(&format!(
            "server: {{threads: 1}}
routes: [{{pool: trusting}}, {{path: /checking, pool: checking}}]
pools: {{trusting: {trusting}, checking: {checking}}}"
        ))
        .await;
    for (request, status) in [("GET /", 200), ("GET /checking", 502), ("GET /", 200)] {
        assert_eq!(gateway.ask(request).await.status, status);
    }
    assert_eq!(backend.opened(), 1);
}

#[tokio::test]
async fn a_tls_backend_that_does_not_agree_to_http2_gets_no_request() {
    for (protocols, cause) in
        [(vec![], "did not agree to HTTP/2"), (vec![b"http/1.1".to_vec()], "NoApplicationProtocol")]
    {
        let (site, [a]) = (Site::new(), backends().await);
        Authority::new().issue(&site, "site", &["a.test"]);
        let mut tls = (**tls_acceptor(&site, "site", b"h2").config()).clone();
        tls.alpn_protocols = protocols;
        let (acceptor, handler) = (tokio_rustls::TlsAcceptor::from(Arc::new(tls)), a.handler());
        let handler = Arc::new(std::sync::Mutex::new(handler));
        let address = serve_raw(move |socket| {
            let (handshake, handler) = (acceptor.accept(socket), handler.clone());
            async move {
                if let Ok(stream) = handshake.await {
                    handler.lock().unwrap()(stream);
                }
            }
        })
        .await;
        let gateway = site.start(&config("", address, "tls: {insecure_skip_verify: true}")).await;
        assert_eq!(gateway.ask("GET /").await.status, 502);
        gateway.until_logged(cause).await;
        assert!(a.got("/").is_empty());

        let checked = "tls: {insecure_skip_verify: true}, health_check: {}";
        Gateway::start(&config("", address, checked)).await.until_state(address, "unhealthy").await;
    }
}
