//! An HTTP/1 connection: reading each head, and serving its request.

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};

use bytes::{Buf, BytesMut};
use evenkeel_policy::message::RequestHead;
use evenkeel_policy::{DownstreamPeer, HttpChallenges, Refusal};
use http::{Method, Version};
use httparse::{Header, Status};
use percent_encoding::{AsciiSet, percent_encode};
use scopeguard::ScopeGuard;
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::time::Instant;

use super::request::Request;
use super::resources::Pipeline;
use crate::downstream::{ClientSocket, Connection, Http1Client, Http1Start};
use crate::timer::Timer;

const MAX_FIELDS: usize = 256;
/// The most that one read of a head takes: a TLS record's worth.
const HEAD_READ_BYTES: usize = 16 << 10;

impl Pipeline {
    /// Serves requests until the connection ends. `input` is what has been read already. The result is
    /// always `None`, and exists only for `?`.
    pub async fn serve_http1(
        self: &Arc<Self>,
        mut socket: ClientSocket,
        mut input: BytesMut,
        peer: &DownstreamPeer,
        max_head_bytes: usize,
    ) -> Option<()> {
        let mut timer = Timer::default();
        loop {
            if is_challenge(&input)
                && let Some(refresh) = self.shared.acme.challenges.refresh()
            {
                socket.connection().head_has_begun();
                refresh.await;
            }
            let Some((request, start)) =
                self.take_request(&mut input, socket.connection(), peer, max_head_bytes)
            else {
                if input.is_empty() {
                    input = BytesMut::new();
                    read_more(&mut socket, &mut input).await?;
                } else {
                    Box::pin(self.read_line(&mut socket, &mut input, peer, max_head_bytes)).await?;
                }
                continue;
            };
            let mut client = Http1Client::new(&mut socket, &mut input, request.timeouts, start);
            // Boxed, so that an idle connection does not carry a request's state.
            let has_answered = Box::pin(request.serve(self, peer, &mut client, &mut timer)).await;
            // After a response that is cut short, TLS must not say that the connection has ended well.
            has_answered.then_some(())?;
            if !client.keeps_alive {
                // TLS sends close_notify. The connection's idle timeout limits the wait.
                let _ = socket.shutdown().await;
                return None;
            }
        }
    }

    /// Takes the head that `input` begins with off it, and begins that request. `None` if the head has yet
    /// to end.
    fn take_request(
        self: &Arc<Self>,
        input: &mut BytesMut,
        connection: &Arc<Connection>,
        peer: &DownstreamPeer,
        max_head_bytes: usize,
    ) -> Option<(Box<Request>, Http1Start)> {
        // Empty lines may come before a request (RFC 9112, section 2.2).
        while let [b'\r' | b'\n', ..] = input[..] {
            input.advance(1);
        }
        if input.is_empty() {
            return None;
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
            Ok(Status::Partial) if input.len() <= max_head_bytes => return None,
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                refused(Refusal::HeadTooLarge)
            }
            Err(_) => match with_utf8_target(input) {
                Some(repaired) => {
                    *input = repaired;
                    return self.take_request(input, connection, peer, max_head_bytes);
                }
                None => refused(Refusal::Malformed),
            },
        };
        let start = if routing.is_malformed {
            Http1Start::MALFORMED
        } else {
            Http1Start::of(&head, routing.is_ordinary())
        };
        let request = Request::begin(self, &head, routing, start.body_length, connection, peer);
        input.advance(head_length);
        Some((request, start))
    }

    /// Reads until `input` has another line of a head. If none comes, or this future is dropped, the
    /// unfinished request is recorded as refused.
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
            // The parser fails, but keeps what it has read of the request line.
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

/// Whether `input` begins as a CA's request for an HTTP-01 challenge does.
#[inline]
fn is_challenge(input: &[u8]) -> bool {
    input.strip_prefix(b"GET ").is_some_and(|target| target.starts_with(HttpChallenges::PATH))
}

/// `input` with its target percent-encoded, if that is not UTF-8 as `httparse` needs.
fn with_utf8_target(input: &[u8]) -> Option<BytesMut> {
    let mut words = input.splitn(3, |&byte| byte == b' ');
    let (method, target, rest) = (words.next()?, words.next()?, words.next()?);
    str::from_utf8(target).err()?;
    let target = percent_encode(target, &AsciiSet::EMPTY).to_string();
    Some([method, target.as_bytes(), rest].join(&b' ')[..].into())
}

/// The request's method, or `-` if none could be read.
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
