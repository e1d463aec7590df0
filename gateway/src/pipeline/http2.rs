//! An HTTP/2 connection: accepting each stream, and serving its request.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use bytes::{Bytes, BytesMut};
use evenkeel_policy::message::{Fields, RequestHead};
use evenkeel_policy::{DownstreamPeer, HttpChallenges, Refusal};
use h2::server::{Builder, SendResponse};
use h2::{Reason, RecvStream};

use super::request::Request;
use super::resources::Pipeline;
use crate::downstream::http2::{
    CONNECTION_WINDOW, CancellationRate, Http2Stream, MAX_STREAMS, ReceiveWindows, StreamTotals,
    WIDE_STREAM_WINDOW,
};
use crate::downstream::{Client, ClientSocket};
use crate::timer::Timer;

/// What `h2` may queue for each stream: two frames. Its default is 400 KiB.
const SEND_BUFFER_BYTES: usize = 32 << 10;
/// `h2` charges each unread DATA frame what it lacks of 256 bytes, and ends a connection that exceeds
/// this. Streams take their frames as soon as they run, so it allows at least 16,384 in one burst.
const SMALL_FRAME_BUDGET: usize = 4 << 20;
/// How many streams may be both opened and reset in one burst. A client may cancel all that it has open,
/// and then as many again. `h2`'s default is 20.
const MAX_RESETS_A_BURST: usize = 2 * MAX_STREAMS as usize;

type NewStream = (http::Request<RecvStream>, SendResponse<Bytes>);

/// What the streams of one connection share.
struct Http2Connection {
    pipeline: Arc<Pipeline>,
    totals: Arc<StreamTotals>,
    peer: DownstreamPeer,
}

impl Pipeline {
    /// Serves streams until the connection ends. `early` is what has been read already.
    pub async fn serve_http2(
        self: &Arc<Self>,
        mut socket: ClientSocket,
        early: BytesMut,
        peer: DownstreamPeer,
        max_head_bytes: usize,
    ) -> Option<()> {
        let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let totals = Arc::new(StreamTotals::new(socket.connection().clone(), task));
        let shared = Arc::new(Http2Connection { pipeline: self.clone(), totals, peer });
        socket.unread(early);
        let served = shared.serve(socket, max_head_bytes).await;
        if served.is_err_and(|error| error.is_library()) {
            self.shared.counters.refusals.count(Refusal::Http2);
        }
        None
    }
}

fn settings(max_head_bytes: usize) -> Builder {
    let mut builder = Builder::new();
    builder
        // What `h2` refuses is not logged, so it leaves the policy some room.
        .max_header_list_size(2 * max_head_bytes as u32)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_window_size(WIDE_STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .data_frame_budget(SMALL_FRAME_BUDGET)
        .max_pending_accept_reset_streams(MAX_RESETS_A_BURST);
    builder
}

impl Http2Connection {
    async fn serve(
        self: &Arc<Self>,
        socket: ClientSocket,
        max_head_bytes: usize,
    ) -> Result<(), h2::Error> {
        let mut h2 = settings(max_head_bytes).handshake(socket).await?;
        let mut windows = ReceiveWindows::new();
        let mut cancellations = CancellationRate::new();
        let mut drain = pin!(self.totals.connection.until_draining());
        let mut has_sent_goaway = false;
        loop {
            tokio::select! {
                biased;
                () = &mut drain, if !has_sent_goaway => {
                    h2.graceful_shutdown();
                    has_sent_goaway = true;
                }
                accepted = poll_fn(|cx| self.poll_accept(cx, &mut h2, &mut windows)) => {
                    let Some((request, respond)) = accepted? else { return Ok(()) };
                    if cancellations.is_flood_after_new_stream(&self.totals.cancelled) {
                        self.pipeline.shared.counters.refusals.count(Refusal::Http2);
                        h2.abrupt_shutdown(Reason::ENHANCE_YOUR_CALM);
                        has_sent_goaway = true;
                    }
                    self.dispatch_when_routable(request, respond);
                }
            }
        }
    }

    /// Drives the connection, and gives its next stream; `None` once it has closed. A cancelled request
    /// keeps its place under the stream limit until its task has ended, so a new stream may have to wait.
    fn poll_accept(
        &self,
        cx: &mut Context<'_>,
        h2: &mut h2::server::Connection<ClientSocket, Bytes>,
        windows: &mut ReceiveWindows,
    ) -> Poll<Result<Option<NewStream>, h2::Error>> {
        windows.adjust(cx, h2, self.totals.unread_bytes());
        loop {
            let accepted = if self.totals.is_at_stream_limit() {
                h2.poll_closed(cx).map_ok(|()| None)
            } else {
                h2.poll_accept(cx).map(Option::transpose)
            };
            if accepted.is_ready() || !windows.adjust(cx, h2, self.totals.unread_bytes()) {
                return accepted;
            }
        }
    }

    /// A request for an ACME challenge may have to wait until the answers have been read from storage.
    fn dispatch_when_routable(
        self: &Arc<Self>,
        request: http::Request<RecvStream>,
        respond: SendResponse<Bytes>,
    ) {
        if request.uri().path().as_bytes().starts_with(HttpChallenges::PATH)
            && let Some(refresh) = self.pipeline.shared.acme.challenges.refresh()
        {
            let this = self.clone();
            tokio::spawn(async move {
                refresh.await;
                this.dispatch(request, respond);
            });
        } else {
            self.dispatch(request, respond);
        }
    }

    /// Routes a new stream's request while its head is still in the cache, and spawns a task to serve it.
    fn dispatch(
        self: &Arc<Self>,
        request: http::Request<RecvStream>,
        mut respond: SendResponse<Bytes>,
    ) {
        let Self { pipeline, totals, peer } = &**self;
        if respond.poll_reset(&mut Context::from_waker(Waker::noop())).is_ready() {
            totals.cancelled.fetch_add(1, Relaxed);
            return;
        }
        let (parts, body) = request.into_parts();
        let head = RequestHead {
            method: &parts.method,
            target: parts.uri.path_and_query().map_or(b"", |target| target.as_str().as_bytes()),
            authority: parts.uri.authority().map(|authority| authority.as_str()),
            version: parts.version,
            fields: &parts.headers,
        };
        let (routing, this) =
            (pipeline.shared.generation().policy.route(&head, peer), self.clone());
        let timeout = routing.client_timeouts.write;
        let mut stream = Http2Stream::new(head.fields, body, respond, totals.clone(), timeout);
        let body_length =
            if stream.is_body_done() { Some(0) } else { head.fields.content_length() };
        let request =
            Request::begin(pipeline, &head, routing, body_length, &totals.connection, peer);
        tokio::spawn(async move {
            let mut timer = Timer::spare();
            // Boxed, since spawning a task copies its state several times.
            Box::pin(request.serve(&this.pipeline, &this.peer, &mut stream, &mut timer)).await;
            timer.keep_as_spare();
        });
    }
}
