//! An HTTP/2 connection: accepting each stream, and giving it to a driver.

use std::pin::pin;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use evenkeel_policy::message::{Fields, RequestHead};
use evenkeel_policy::{DownstreamPeer, PingoraReason, Refusal};
use h2::RecvStream;
use h2::server::SendResponse;

use super::Drivers;
use super::fast::Request;
use super::http2_stream::Http2Stream;
use crate::downstream::{ClientSocket, Connection};

/// The least that RFC 9113 recommends.
const MAX_STREAMS: u32 = 100;

/// What the streams of one connection share.
struct Http2Connection {
    drivers: Arc<Drivers>,
    connection: Arc<Connection>,
    peer: DownstreamPeer,
}

impl Drivers {
    /// Serves streams until the connection ends. `early` is what has been read already.
    pub async fn serve_http2(
        self: &Arc<Self>,
        socket: ClientSocket,
        early: BytesMut,
        peer: DownstreamPeer,
        max_head_bytes: usize,
    ) -> Option<()> {
        let connection = socket.connection().clone();
        let shared = Arc::new(Http2Connection { drivers: self.clone(), connection, peer });
        let served = shared.serve(socket.with_unread(early), max_head_bytes).await;
        if served.is_err_and(|error| error.is_library()) {
            self.shared.counters.refusals.count(Refusal::Http2);
        }
        None
    }
}

impl Http2Connection {
    async fn serve(
        self: &Arc<Self>,
        socket: ClientSocket,
        max_head_bytes: usize,
    ) -> Result<(), h2::Error> {
        let mut builder = h2::server::Builder::new();
        // What `h2` refuses is not logged, so it leaves the policy some room.
        builder.max_header_list_size(2 * max_head_bytes as u32).max_concurrent_streams(MAX_STREAMS);
        let mut h2 = builder.handshake(socket).await?;
        let (mut drain, mut has_sent_goaway) = (pin!(self.connection.until_draining()), false);
        loop {
            tokio::select! {
                biased;
                () = &mut drain, if !has_sent_goaway => {
                    h2.graceful_shutdown();
                    has_sent_goaway = true;
                }
                accepted = h2.accept() => match accepted.transpose()? {
                    Some((request, respond)) => self.dispatch(request, respond),
                    None => return Ok(()),
                },
            }
        }
    }

    /// The head is dealt with here, while it is still in the cache.
    fn dispatch(
        self: &Arc<Self>,
        request: http::Request<RecvStream>,
        respond: SendResponse<Bytes>,
    ) {
        let (Self { drivers, connection, peer }, (parts, body)) = (&**self, request.into_parts());
        let head = RequestHead {
            method: &parts.method,
            target: parts.uri.path_and_query().map_or(b"", |target| target.as_str().as_bytes()),
            authority: parts.uri.authority().map(|authority| authority.as_str()),
            version: parts.version,
            fields: &parts.headers,
        };
        let (routing, this) = (drivers.shared.generation().policy.route(&head, peer), self.clone());
        let timeout = routing.client_timeouts.write;
        let mut stream = Http2Stream::new(head.fields, body, respond, connection.clone(), timeout);
        let lacks_length = !stream.is_body_done()
            && !routing.is_malformed
            && head.fields.value("content-length").is_none();
        if let Some(reason) =
            routing.pingora_reason.or(lacks_length.then_some(PingoraReason::UnknownLength))
        {
            drivers.shared.counters.drivers.count_pingora(reason);
            tokio::spawn(async move {
                let Self { drivers, connection, peer } = &*this;
                Box::pin(drivers.pingora.serve_stream(parts, stream, connection, peer)).await;
            });
        } else {
            let request = Request::admit(&drivers.shared, &head, routing, connection, peer);
            tokio::spawn(async move { this.drivers.fast.serve_stream(request, &mut stream).await });
        }
    }
}
