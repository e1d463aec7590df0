//! Pingora ends a tunnel as soon as either side stops sending. So it carries only the request and the 101,
//! over a stream that is then taken back from it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use bytes::BytesMut;
use parking_lot::Mutex;
use pingora_core::Result;
use pingora_core::connectors::L4Connect;
use pingora_core::protocols::Stream;
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::protocols::l4::stream::Stream as L4Stream;
use pingora_core::protocols::l4::virt::{VirtualSockOpt, VirtualSocket, VirtualSocketStream};
use pingora_core::upstreams::peer::{HttpPeer, Scheme};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_read_buf;

use crate::driver::backend::Tunnel;
use crate::upstream;
use crate::wire::response::with_head;

/// Where the backend's stream is left when Pingora drops it after a 101.
#[derive(Debug)]
pub struct TunnelSlot {
    /// Pingora has taken the whole request. Until then, a 101 is held back from it.
    is_request_taken: AtomicBool,
    tunnel: Mutex<Option<Tunnel>>,
}

impl TunnelSlot {
    /// Has Pingora reach `peer` through a stream that can be taken back, TLS and all.
    pub fn install(peer: &mut HttpPeer, has_body: bool) -> Arc<Self> {
        let slot =
            Arc::new(Self { is_request_taken: (!has_body).into(), tunnel: Mutex::default() });
        let connector = Connector { peer: peer.clone(), slot: slot.clone() };
        peer.scheme = Scheme::HTTP;
        peer.options.custom_l4 = Some(Arc::new(connector));
        // The real connection, which outlives Pingora's, is the one to count.
        peer.options.tracer = None;
        slot
    }

    pub fn request_is_taken(&self) {
        self.is_request_taken.store(true, Relaxed);
    }

    pub fn take(&self) -> Option<Tunnel> {
        self.tunnel.lock().take()
    }
}

#[derive(Debug)]
struct Connector {
    peer: HttpPeer,
    slot: Arc<TunnelSlot>,
}

#[async_trait]
impl L4Connect for Connector {
    async fn connect(&self, _: &SocketAddr) -> Result<L4Stream> {
        let handshake = Handshake {
            stream: Some(upstream::connect_unpooled(&self.peer).await?),
            slot: self.slot.clone(),
            unread: BytesMut::new(),
            passable: 0,
            answer: Answer::Awaited,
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
    slot: Arc<TunnelSlot>,
    unread: BytesMut,
    /// How much of `unread` is for Pingora.
    passable: usize,
    answer: Answer,
    has_yielded: bool,
}

/// What the backend has said to the upgrade.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    /// No head has come, or only interim ones.
    Awaited,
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
        (self.answer, self.passable) = loop {
            match with_head(&self.unread, |head| head.status.as_u16()) {
                Ok(Some((101, length))) => {
                    ready!(self.poll_request_sent(cx));
                    break (Answer::Switched, length);
                }
                Ok(Some((..200, length))) => break (Answer::Awaited, length),
                Ok(None) => {
                    let mut unread = std::mem::take(&mut self.unread);
                    unread.reserve(1 << 10);
                    let read = self.poll(|stream| poll_read_buf(stream, cx, &mut unread));
                    self.unread = unread;
                    if ready!(read)? == 0 {
                        break (Answer::Declined, self.unread.len());
                    }
                }
                _ => break (Answer::Declined, self.unread.len()),
            }
        };
        Poll::Ready(Ok(()))
    }

    /// Pingora races this read against the request's next piece, and drops early bytes of the client's
    /// if the 101 wins (cloudflare/pingora#946). It polls again after each piece, so yielding once
    /// after the last, and after each write, makes the request win.
    fn poll_request_sent(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.slot.is_request_taken.load(Relaxed) {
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
            match this.answer {
                Answer::Awaited => ready!(this.poll_head(cx))?,
                Answer::Switched => return Poll::Pending,
                Answer::Declined => return this.poll(|stream| stream.poll_read(cx, buffer)),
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
        if self.answer == Answer::Switched {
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
        if let Some(stream) = self.stream.take().filter(|_| self.answer == Answer::Switched) {
            // A copy, so that the tunnel does not keep the buffer of the 101.
            let early = self.unread[..].into();
            *self.slot.tunnel.lock() = Some(Tunnel { stream, early });
        }
    }
}
