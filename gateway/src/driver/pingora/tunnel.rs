//! A request that asks for another protocol.
//!
//! Pingora ends a tunnel as soon as either side stops sending. So it carries only the request and the
//! 101. It is then told that the client has finished, and the two streams are relayed here.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_trait::async_trait;
use bytes::BytesMut;
use evenkeel_policy::{Failure, FailureKind, Outcome};
use parking_lot::Mutex;
use pingora_core::Result;
use pingora_core::connectors::L4Connect;
use pingora_core::protocols::Stream;
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::protocols::l4::stream::Stream as L4Stream;
use pingora_core::protocols::l4::virt::{VirtualSockOpt, VirtualSocket, VirtualSocketStream};
use pingora_core::upstreams::peer::{HttpPeer, Scheme};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf, copy_bidirectional};
use tokio::time::{Instant, timeout_at};
use tokio_util::io::{InspectReader, InspectWriter, poll_read_buf};

use crate::downstream::ClientSocket;
use crate::upstream;
use crate::wire::response::with_head;

/// How the backend's stream passes from Pingora to the relay.
#[derive(Debug, Default)]
pub struct Handover {
    /// Pingora has read the whole request. Until then, a 101 is held back from it.
    pub is_request_read: AtomicBool,
    /// The 101 is on its way to the client.
    pub has_switched: AtomicBool,
    /// With what it sent after the 101.
    backend: Mutex<Option<(Stream, BytesMut)>>,
}

impl Handover {
    /// Has Pingora reach `peer` through a stream that can be taken back, TLS and all.
    pub fn prepare(self: &Arc<Self>, peer: &mut HttpPeer) {
        self.is_request_read.store(false, Relaxed);
        let connector = Connector { peer: peer.clone(), handover: self.clone() };
        peer.scheme = Scheme::HTTP;
        // The real connection, which outlives Pingora's, is the one to count.
        peer.options.tracer = None;
        peer.options.custom_l4 = Some(Arc::new(connector));
    }

    /// Relays until both sides have finished, either breaks, or both are silent for `limit`.
    pub async fn relay(
        &self,
        client: ClientSocket,
        limit: Duration,
        outcome: &mut Outcome,
    ) -> Result<(), Failure> {
        let Some((mut backend, early)) = self.backend.lock().take() else { return Ok(()) };
        let (last_byte, counts) = (Mutex::new(Instant::now()), <[AtomicUsize; 2]>::default());
        let note = |direction: usize, bytes: &[u8]| {
            *last_byte.lock() = Instant::now();
            counts[direction].fetch_add(bytes.len(), Relaxed);
        };
        let client = InspectWriter::new(client, |bytes| note(1, bytes));
        let mut client = InspectReader::new(client, |bytes| note(0, bytes));
        let mut copy = pin!(async {
            client.write_all(&early).await?;
            client.flush().await?;
            copy_bidirectional(&mut client, &mut backend).await
        });
        let result = loop {
            let deadline = *last_byte.lock() + limit;
            if deadline <= Instant::now() {
                break Err(Failure::new(FailureKind::ReadTimeout, "silent for timeouts.tunnel"));
            }
            // Tunnels often end in a reset, so that is no failure.
            if timeout_at(deadline, &mut copy).await.is_ok() {
                break Ok(());
            }
        };
        outcome.body_bytes_received += counts[0].load(Relaxed);
        outcome.body_bytes_sent += counts[1].load(Relaxed);
        result
    }
}

#[derive(Debug)]
struct Connector {
    peer: HttpPeer,
    handover: Arc<Handover>,
}

#[async_trait]
impl L4Connect for Connector {
    async fn connect(&self, _: &SocketAddr) -> Result<L4Stream> {
        let handshake = Handshake {
            stream: Some(upstream::connect_unpooled(&self.peer).await?),
            handover: self.handover.clone(),
            unread: BytesMut::new(),
            passable: 0,
            stage: Stage::Heads,
            has_yielded: false,
        };
        Ok(VirtualSocketStream::new(Box::new(handshake)).into())
    }
}

/// A backend's stream that gives Pingora nothing beyond the head of a 101.
#[derive(Debug)]
struct Handshake {
    /// `None` only while it is being dropped.
    stream: Option<Stream>,
    handover: Arc<Handover>,
    unread: BytesMut,
    /// How much of `unread` is for Pingora.
    passable: usize,
    stage: Stage,
    has_yielded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Heads,
    Switched,
    /// The response is an ordinary one.
    Declined,
}

impl Handshake {
    fn poll<T>(
        &mut self,
        poll: impl FnOnce(Pin<&mut Stream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        match &mut self.stream {
            Some(stream) => poll(Pin::new(stream)),
            None => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    }

    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        (self.stage, self.passable) = loop {
            match with_head(&self.unread, |head| head.status.as_u16()) {
                Ok(Some((101, length))) => {
                    ready!(self.poll_request_sent(cx));
                    break (Stage::Switched, length);
                }
                Ok(Some((..200, length))) => break (Stage::Heads, length),
                Ok(None) => {
                    let mut unread = std::mem::take(&mut self.unread);
                    unread.reserve(1 << 10);
                    let read = self.poll(|stream| poll_read_buf(stream, cx, &mut unread));
                    self.unread = unread;
                    if ready!(read)? == 0 {
                        break (Stage::Declined, self.unread.len());
                    }
                }
                _ => break (Stage::Declined, self.unread.len()),
            }
        };
        Poll::Ready(Ok(()))
    }

    /// Pingora races this read against the request's next piece, and drops early bytes of the client's
    /// if the 101 wins (cloudflare/pingora#946). It polls again after each piece, so yielding once
    /// after the last, and after each write, makes the request win.
    fn poll_request_sent(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.handover.is_request_read.load(Relaxed) {
            return Poll::Pending;
        }
        if std::mem::replace(&mut self.has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl AsyncRead for Handshake {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.passable == 0 {
            match this.stage {
                Stage::Heads => ready!(this.poll_head(cx))?,
                Stage::Switched => return Poll::Pending,
                Stage::Declined => return this.poll(|stream| stream.poll_read(cx, buffer)),
            }
        }
        let count = this.passable.min(buffer.remaining());
        buffer.put_slice(&this.unread.split_to(count));
        this.passable -= count;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Handshake {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.has_yielded = false;
        self.poll(|stream| stream.poll_write(cx, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.stage == Stage::Switched {
            return self.poll_flush(cx);
        }
        self.poll(|stream| stream.poll_shutdown(cx))
    }
}

impl VirtualSocket for Handshake {
    /// Pingora asks only for `TCP_NODELAY`, which is set.
    fn set_socket_option(&self, _: VirtualSockOpt) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Handshake {
    fn drop(&mut self) {
        if let Some(stream) = self.stream.take().filter(|_| self.stage == Stage::Switched) {
            *self.handover.backend.lock() = Some((stream, std::mem::take(&mut self.unread)));
        }
    }
}
