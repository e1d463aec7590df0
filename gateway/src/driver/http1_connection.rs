//! An HTTP/1 connection: reading each head, and giving it to a driver.

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};

use bytes::{Buf, BytesMut};
use evenkeel_policy::message::{Fields, RequestHead, decimal};
use evenkeel_policy::{DownstreamPeer, PingoraReason, Refusal};
use http::{Method, Version};
use httparse::{Header, Status};
use scopeguard::ScopeGuard;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::Instant;

use super::Drivers;
use super::fast::{Http1Request, Request};
use super::pingora::{MAX_FIELDS, repair};
use crate::downstream::{ClientSocket, Connection};
use crate::timer::Timer;

/// The most that one read of a head takes: a TLS record's worth.
const HEAD_READ_BYTES: usize = 16 << 10;

/// Who is to serve the request that the input begins with.
enum Dispatch {
    /// Its head has been taken off the input.
    Fast(Http1Request),
    Pingora(PingoraReason),
    /// The head has yet to end.
    Incomplete,
}

impl Drivers {
    /// Serves requests until the connection ends. `input` is what has been read already.
    pub async fn serve_http1(
        &self,
        mut socket: ClientSocket,
        mut input: BytesMut,
        peer: &DownstreamPeer,
        max_head_bytes: usize,
    ) -> Option<()> {
        let mut timer = Timer::default();
        loop {
            match self.dispatch(&mut input, socket.connection(), peer, max_head_bytes) {
                Dispatch::Fast(request) => {
                    self.fast.serve_http1(request, &mut socket, &mut input, &mut timer).await?;
                }
                Dispatch::Pingora(reason) => {
                    self.shared.counters.drivers.count_pingora(reason);
                    // Boxed, so that an idle connection does not carry Pingora's state for a request.
                    (socket, input) =
                        Box::pin(self.pingora.serve_http1(socket, input, peer)).await?;
                }
                Dispatch::Incomplete if input.is_empty() => {
                    input = BytesMut::new();
                    read_more(&mut socket, &mut input).await?;
                }
                Dispatch::Incomplete => {
                    Box::pin(self.read_line(&mut socket, &mut input, peer, max_head_bytes)).await?;
                }
            }
        }
    }

    fn dispatch(
        &self,
        input: &mut BytesMut,
        connection: &Arc<Connection>,
        peer: &DownstreamPeer,
        max_head_bytes: usize,
    ) -> Dispatch {
        // Empty lines may come before a request (RFC 9112, section 2.2).
        while let [b'\r' | b'\n', ..] = input[..] {
            input.advance(1);
        }
        if input.is_empty() {
            return Dispatch::Incomplete;
        }
        let mut space = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut parsed = httparse::Request::new(&mut []);
        let result = parsed.parse_with_uninit_headers(input, &mut space);
        let method = method(&parsed);
        let head = view(&parsed, &method);
        let refused = |refusal| (self.shared.generation().policy.refuse(&head, peer, refusal), 0);
        let (routing, head_length) = match result {
            Ok(Status::Complete(length)) => {
                (self.shared.generation().policy.route(&head, peer), length)
            }
            Ok(Status::Partial) if input.len() <= max_head_bytes => return Dispatch::Incomplete,
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                refused(Refusal::HeadTooLarge)
            }
            Err(_) => match repair::with_utf8_target(input) {
                Some(repaired) => {
                    *input = repaired;
                    return self.dispatch(input, connection, peer, max_head_bytes);
                }
                None => refused(Refusal::Malformed),
            },
        };
        if let Some(reason) = routing.pingora_reason {
            if let Some(mut repaired) = repair::for_pingora(&head) {
                repaired.extend_from_slice(&input[head_length..]);
                *input = repaired;
            }
            return Dispatch::Pingora(reason);
        }
        let declared = head.fields.value("content-length").and_then(decimal).unwrap_or(0);
        // All that follows a malformed head counts as its body, which nobody reads.
        let body_length = if routing.is_malformed { u64::MAX } else { declared };
        let keeps_alive = !head.fields.has_item("connection", "close");
        let request = Request::admit(&self.shared, &head, routing, connection, peer);
        input.advance(head_length);
        Dispatch::Fast(Http1Request { request, body_length, keeps_alive })
    }

    /// Waits for another line of a head. If none comes, or this is cancelled, that is recorded.
    async fn read_line(
        &self,
        socket: &mut ClientSocket,
        input: &mut BytesMut,
        peer: &DownstreamPeer,
        max_head_bytes: usize,
    ) -> Option<()> {
        let connection = socket.connection().clone();
        connection.head_has_begun();
        let mut guard = scopeguard::guard((input, None), |(input, refusal)| {
            let (_, started) = connection.phase();
            let timed_out = connection.has_timed_out().then_some(Refusal::HeadTimeout);
            let refusal = refusal.or(timed_out).unwrap_or(Refusal::CutOff);
            let mut parsed = httparse::Request::new(&mut []);
            // It keeps what it has read of the request line.
            let _ = parsed.parse(input);
            let times = (started, Instant::now());
            self.shared.generation().policy.record_refusal(
                &view(&parsed, &method(&parsed)),
                peer,
                refusal,
                times,
            );
        });
        let (input, refusal) = &mut *guard;
        let mut searched = input.len();
        while input.len() <= max_head_bytes && !input[searched..].contains(&b'\n') {
            searched = input.len();
            if read_more(socket, input).await.is_none() {
                *refusal = Some(Refusal::HeadCut);
                return None;
            }
        }
        ScopeGuard::into_inner(guard);
        Some(())
    }
}

/// `-` if none could be read.
fn method(parsed: &httparse::Request<'_, '_>) -> Method {
    Method::try_from(parsed.method.unwrap_or("-")).unwrap_or_default()
}

fn view<'a, 'b>(
    parsed: &'a httparse::Request<'_, 'b>,
    method: &'a Method,
) -> RequestHead<'a, [Header<'b>]> {
    RequestHead {
        method,
        target: parsed.path.unwrap_or_default().as_bytes(),
        authority: None,
        version: if parsed.version == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 },
        fields: &*parsed.headers,
    }
}

/// Waits with no buffer on the heap but what has come so far. `None` if the connection has ended.
async fn read_more(socket: &mut ClientSocket, input: &mut BytesMut) -> Option<()> {
    poll_fn(|cx| {
        let mut space = [MaybeUninit::uninit(); HEAD_READ_BYTES];
        let mut buffer = ReadBuf::uninit(&mut space);
        let read = ready!(Pin::new(&mut *socket).poll_read(cx, &mut buffer));
        input.extend_from_slice(buffer.filled());
        Poll::Ready(read.ok().filter(|()| !buffer.filled().is_empty()))
    })
    .await
}
