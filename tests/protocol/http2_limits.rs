//! An HTTP/2 client's windows, and the limits that end a flood but spare browsers and gRPC.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use h2::SendStream;
use h2::client::SendRequest;
use http::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::harness::*;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const ACK: u8 = 1;
const CANCEL: [u8; 4] = [0, 0, 0, 8];
const ENHANCE_YOUR_CALM: [u8; 4] = [0, 0, 0, 11];
/// In HPACK.
const STATUS_200: u8 = 0x88;

/// A client that chooses its own frames, and writes them in bursts.
struct RawClient {
    socket: TcpStream,
    output: Vec<u8>,
    settings: Vec<u8>,
}

impl RawClient {
    async fn connect(gateway: &Gateway) -> Self {
        let socket = TcpStream::connect(gateway.address).await.unwrap();
        let output = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
        let mut client = Self { socket, output, settings: Vec::new() };
        client.frame(SETTINGS, 0, 0, b"");
        client.settings = client.until(SETTINGS, 0).await;
        client.frame(SETTINGS, ACK, 0, b"");
        client
    }

    fn frame(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.output.extend(&(payload.len() as u32).to_be_bytes()[1..]);
        self.output.extend([kind, flags]);
        self.output.extend(stream.to_be_bytes());
        self.output.extend(payload);
    }

    fn post(&mut self, stream: u32, path: &str, flags: u8) {
        let head = [b"\x83\x86\x01\x01a\x04", &[path.len() as u8][..], path.as_bytes()].concat();
        self.frame(HEADERS, END_HEADERS | flags, stream, &head);
    }

    /// Writes the burst, and returns the payload of the next frame of that kind on that stream.
    async fn until(&mut self, kind: u8, stream: u32) -> Vec<u8> {
        // The gateway may end a flood before it has all been written.
        let _ = self.socket.write_all(&std::mem::take(&mut self.output)).await;
        loop {
            let mut head = [0; 9];
            timeout(DEADLINE, self.socket.read_exact(&mut head)).await.unwrap().unwrap();
            let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
            self.socket.read_exact(&mut payload).await.unwrap();
            if head[3] == kind && head[5..] == stream.to_be_bytes() {
                return payload;
            }
            assert_ne!(head[3], GOAWAY, "{}", payload.escape_ascii());
        }
    }
}

/// `/stalled` leads to a pool whose one place is taken, so that its requests wait with their bodies unread.
/// Notifying the gate frees that place.
async fn start(backend: &Backend) -> (Gateway, Arc<Notify>, TcpStream) {
    let gate = Arc::default();
    backend.on("/stalled/first", Reply::ok().when(&gate));
    let gateway = Gateway::start(&format!(
        "{H2C}routes: [{{pool: app}}, {{path: /stalled, pool: full, buffer: {{request: never}}}}]
pools:
  app: {{backends: [{backend}]}}
  full: {{backends: [{{address: {backend}, max_conns: 1}}], queue: {{timeout: 1h}}}}"
    ))
    .await;
    let mut first = TcpStream::connect(gateway.address).await.unwrap();
    first.write_all(b"GET /stalled/first HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
    eventually("the place is taken", async || backend.got("/stalled/first").len() == 1).await;
    (gateway, gate, first)
}

/// Sends `length` bytes as the windows allow, and adds them to `sent`.
async fn upload(mut body: SendStream<Bytes>, mut length: usize, sent: Arc<AtomicUsize>) {
    while length > 0 {
        body.reserve_capacity(length.min(16 << 10));
        let Some(Ok(room)) = poll_fn(|cx| body.poll_capacity(cx)).await else { return };
        length -= room;
        body.send_data(vec![b'x'; room].into(), length == 0).unwrap();
        sent.fetch_add(room, Relaxed);
    }
}

/// Starts an upload, and returns its status.
fn post(
    client: &mut SendRequest<Bytes>,
    path: &str,
    length: usize,
    sent: &Arc<AtomicUsize>,
) -> impl Future<Output = u16> + use<> {
    let request = Request::post(format!("http://a{path}")).header("content-length", length);
    let (response, body) = client.send_request(request.body(()).unwrap(), false).unwrap();
    tokio::spawn(upload(body, length, sent.clone()));
    async { timeout(DEADLINE, response).await.unwrap().unwrap().status().as_u16() }
}

#[tokio::test]
async fn the_windows_are_large_enough_for_a_distant_client() {
    let [a] = backends().await;
    let (gateway, _gate, _first) = start(&a).await;
    let mut client = RawClient::connect(&gateway).await;
    let stream_window = [&[0, 4][..], &(2_u32 << 20).to_be_bytes()].concat();
    assert!(client.settings.chunks(6).any(|setting| setting == stream_window));
    assert_eq!(client.until(WINDOW_UPDATE, 0).await, ((8_u32 << 20) - 65_535).to_be_bytes());
}

#[tokio::test]
async fn stalled_uploads_hold_up_no_other_and_hold_bounded_memory() {
    const LENGTH: usize = 3 << 20;
    for count in [1, 5, 99] {
        let [a] = backends().await;
        let (gateway, gate, _first) = start(&a).await;
        let (mut client, sent) = (connect_http2(&gateway).await, Arc::default());
        let stalled: Vec<_> =
            (0..count).map(|_| post(&mut client, "/stalled", LENGTH, &sent)).collect();
        let full = (count * (2 << 20)).min(7 << 20);
        eventually("the windows are full", async || sent.load(Relaxed) >= full).await;
        for length in [100, LENGTH] {
            assert_eq!(post(&mut client, "/", length, &Arc::default()).await, 200, "{count}");
        }
        assert!(sent.load(Relaxed) <= 16 << 20);

        if count < 99 {
            gate.notify_one();
            assert_eq!(futures::future::join_all(stalled).await, vec![200; count]);
            assert!(a.got("/stalled").iter().all(|request| request.body == [b'x'; LENGTH]));

            a.always(Reply::never());
            let _holder = post(&mut client, "/stalled", 1, &sent);
            eventually("the place is taken again", async || a.got("/stalled").len() > count).await;
            let sent = Arc::default();
            let _stalled = post(&mut client, "/stalled", LENGTH, &sent);
            eventually("windows are wide again", async || sent.load(Relaxed) == 2 << 20).await;
        }
    }
}

#[tokio::test]
async fn small_frames_are_served_even_when_they_pile_up_on_a_stalled_stream() {
    let [a] = backends().await;
    let (gateway, gate, _first) = start(&a).await;
    let mut client = RawClient::connect(&gateway).await;
    client.post(1, "/stalled", 0);
    // In all, more than `h2` would hold. Each burst waits for another stream's answer.
    for stream in (3..).step_by(2).take(20) {
        client.post(stream, "/", 0);
        for _ in 0..150 {
            client.frame(DATA, 0, stream, &[b'x'; 20]);
        }
        for _ in 0..2_000 {
            client.frame(DATA, 0, 1, &[b'x'; 20]);
        }
        client.frame(DATA, END_STREAM, stream, b"");
        assert_eq!(client.until(HEADERS, stream).await[0], STATUS_200);
    }
    client.frame(DATA, END_STREAM, 1, b"");
    gate.notify_one();
    assert_eq!(client.until(HEADERS, 1).await[0], STATUS_200);
    assert!(a.got("/").iter().all(|request| request.body.len() == 3_000));
    assert_eq!(a.got("/stalled")[0].body.len(), 800_000);
}

#[tokio::test]
async fn a_client_may_cancel_all_its_other_streams_beside_a_live_one() {
    let [a] = backends().await;
    let (gateway, gate, _first) = start(&a).await;
    let mut client = RawClient::connect(&gateway).await;
    client.post(1, "/stalled", END_STREAM);
    let mut streams = (3..).step_by(2);
    for count in [25, 99, 99] {
        let opened: Vec<_> = streams.by_ref().take(count).collect();
        for &stream in &opened {
            client.post(stream, "/stalled/cancelled", END_STREAM);
        }
        for stream in opened {
            client.frame(RST_STREAM, 0, stream, &CANCEL);
        }
        client.frame(PING, 0, 0, &[0; 8]);
        client.until(PING, 0).await;
    }
    eventually("only the live one waits", async || {
        gateway.metric("queue_length").await == Some(1.0)
    })
    .await;
    gate.notify_one();
    assert_eq!(client.until(HEADERS, 1).await[0], STATUS_200);
    assert!(a.got("/stalled/cancelled").is_empty());
}

#[tokio::test]
async fn floods_of_resets_and_of_empty_frames_are_ended() {
    let [a] = backends().await;
    let (gateway, _gate, _first) = start(&a).await;
    let mut resets = RawClient::connect(&gateway).await;
    for stream in (1..).step_by(2).take(1_000) {
        resets.post(stream, "/", END_STREAM);
        resets.frame(RST_STREAM, 0, stream, &CANCEL);
    }
    let mut empty_frames = RawClient::connect(&gateway).await;
    empty_frames.post(1, "/", 0);
    for _ in 0..1_000 {
        empty_frames.frame(DATA, 0, 1, b"");
    }
    for mut client in [resets, empty_frames] {
        assert_eq!(client.until(GOAWAY, 0).await[4..8], ENHANCE_YOUR_CALM);
    }
    let counted = async || gateway.metric(r#"refusals_total{cause="http2"}"#).await == Some(2.0);
    eventually("both are counted", counted).await;
    assert!(a.got("/").is_empty());
}
