//! A client's socket, plain or TLS, in the form that Pingora's sessions take.

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use pingora_core::protocols::raw_connect::ProxyDigest;
use pingora_core::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl,
    TimingDigest, UniqueID, UniqueIDType,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter, ReadBuf};
use tokio::sync::watch;

use super::roll::Place;
use crate::downstream::Phase;

/// Lets a response's head and a small body leave in one packet.
const WRITE_BUFFER_BYTES: usize = 1460;
/// As much as Pingora's first read of a head takes.
const EARLY_BYTES: usize = 4096;
const LINGER: Duration = Duration::from_secs(2);
/// An HTTP/2 client sends as it reads, so a close would reset away what the kernel still holds for it.
const HTTP2_DRAIN_LINGER: Duration = Duration::from_secs(30);
const HEAD_TOO_LARGE: &[u8] =
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nConnection: close\r\n\
    Content-Length: 36\r\n\r\n431 Request Header Fields Too Large\n";

pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Transport for T {}

pub struct ClientStream {
    io: BufWriter<Box<dyn Transport>>,
    /// What `try_peek` read, and nobody has taken yet.
    early: Bytes,
    place: Arc<Place>,
    /// For HTTP/1, where Pingora's own limit is a megabyte. HTTP/2 bounds its heads itself.
    max_head_bytes: Option<usize>,
    draining: watch::Receiver<bool>,
}

impl ClientStream {
    pub fn new(
        io: Box<dyn Transport>,
        place: Arc<Place>,
        max_head_bytes: Option<usize>,
        draining: watch::Receiver<bool>,
    ) -> Self {
        Self {
            io: BufWriter::with_capacity(WRITE_BUFFER_BYTES, io),
            early: Bytes::new(),
            place,
            max_head_bytes,
            draining,
        }
    }

    fn note_pressure<T>(&self, write: Poll<T>) -> Poll<T> {
        self.place.connection.is_backed_up.store(write.is_pending(), Relaxed);
        write
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { io, early, place, max_head_bytes, .. } = self.get_mut();
        let Some(limit) = *max_head_bytes else { return Pin::new(io).poll_read(cx, buffer) };
        if matches!(place.connection.phase().0, Phase::Head(bytes) if bytes > limit) {
            // It fits the empty buffer, and leaves when the stream is dropped.
            ready!(Pin::new(io).poll_write(cx, HEAD_TOO_LARGE))?;
            place.connection.must_linger.store(true, Relaxed);
            return Poll::Ready(Err(io::ErrorKind::InvalidData.into()));
        }
        let before = buffer.filled().len();
        if early.is_empty() {
            ready!(Pin::new(io).poll_read(cx, buffer))?;
        } else {
            buffer.put_slice(&early.split_to(early.len().min(buffer.remaining())));
        }
        place.connection.received(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.io).poll_write(cx, bytes);
        if let Poll::Ready(Ok(written)) = write {
            let pay = |owed: usize| (owed > 0).then(|| owed.saturating_sub(written));
            let _ = self.place.connection.owed_bytes.fetch_update(Relaxed, Relaxed, pay);
        }
        self.note_pressure(write)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flush = Pin::new(&mut self.io).poll_flush(cx);
        self.note_pressure(flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

impl Drop for ClientStream {
    /// Closing on unread bytes sends a reset, which can overtake the response. So the rest of a
    /// refused upload is read and thrown away, for a moment.
    fn drop(&mut self) {
        let is_http2_drain = self.max_head_bytes.is_none() && *self.draining.borrow();
        let linger = if is_http2_drain { HTTP2_DRAIN_LINGER } else { LINGER };
        if (is_http2_drain || self.place.connection.must_linger.load(Relaxed))
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let closed: Box<dyn Transport> = Box::new(tokio::io::empty());
            let (mut io, place) = (
                std::mem::replace(&mut self.io, BufWriter::with_capacity(0, closed)),
                self.place.clone(),
            );
            runtime.spawn(tokio::time::timeout(linger, async move {
                let _place = place;
                let _ = io.shutdown().await;
                tokio::io::copy(&mut io, &mut tokio::io::sink()).await
            }));
        }
    }
}

impl fmt::Debug for ClientStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "connection from {}", self.place.connection.peer())
    }
}

#[async_trait]
impl Shutdown for ClientStream {
    async fn shutdown(&mut self) {
        let _ = AsyncWriteExt::shutdown(self).await;
    }
}

#[async_trait]
impl Peek for ClientStream {
    /// Waits, with no buffer on the heap, until the client has sent something. It copies nothing out.
    async fn try_peek(&mut self, _: &mut [u8]) -> io::Result<bool> {
        self.early = poll_fn(|cx| {
            let mut space = [MaybeUninit::uninit(); EARLY_BYTES];
            let mut buffer = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut self.io).poll_read(cx, &mut buffer))?;
            Poll::Ready(io::Result::Ok(Bytes::copy_from_slice(buffer.filled())))
        })
        .await?;
        if self.early.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(false) }
    }
}

// Pingora needs none of the following from a client's stream: the gateway has its `Connection`.

impl Ssl for ClientStream {}

impl UniqueID for ClientStream {
    fn id(&self) -> UniqueIDType {
        0
    }
}

impl GetTimingDigest for ClientStream {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl GetProxyDigest for ClientStream {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl GetSocketDigest for ClientStream {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        None
    }
}
