//! A client's socket, in the form that Pingora's sessions take.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use async_trait::async_trait;
use bytes::BytesMut;
use pingora_core::protocols::raw_connect::ProxyDigest;
use pingora_core::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, Stream,
    TimingDigest, UniqueID, UniqueIDType,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter, ReadBuf};

use crate::downstream::{ClientSocket, Phase};

/// Lets an HTTP/1 response's head and a small body leave in one packet.
const WRITE_BUFFER_BYTES: usize = 1460;
const HEAD_TOO_LARGE: &[u8] =
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nConnection: close\r\n\
    Content-Length: 36\r\n\r\n431 Request Header Fields Too Large\n";

pub struct ClientStream {
    io: BufWriter<ClientSocket>,
    /// Read before the stream was made, and not yet taken.
    early: BytesMut,
    /// How much more of an HTTP/1 head may come. Pingora's own limit is a megabyte.
    head_allowance: Option<isize>,
}

impl ClientStream {
    /// For one request, of whose head the session has been given `head_bytes`.
    pub fn for_http1(socket: ClientSocket, head_bytes: usize, max_head_bytes: usize) -> Stream {
        let io = BufWriter::with_capacity(WRITE_BUFFER_BYTES, socket);
        let head_allowance = Some(max_head_bytes as isize - head_bytes as isize);
        Box::new(Self { io, early: BytesMut::new(), head_allowance })
    }

    /// HTTP/2 gathers its own writes, and bounds its own heads.
    pub fn for_http2(socket: ClientSocket, early: BytesMut) -> Stream {
        Box::new(Self { io: BufWriter::with_capacity(0, socket), early, head_allowance: None })
    }

    /// The stream must have been flushed.
    pub fn into_socket(stream: Stream) -> Option<ClientSocket> {
        Some(stream.into_any().downcast::<Self>().ok()?.io.into_inner())
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { io, early, head_allowance } = self.get_mut();
        if !early.is_empty() {
            buffer.put_slice(&early.split_to(early.len().min(buffer.remaining())));
            return Poll::Ready(Ok(()));
        }
        head_allowance.take_if(|_| io.get_ref().connection().phase().0 != Phase::Head);
        if head_allowance.is_some_and(isize::is_negative) {
            // It fits the empty buffer, and leaves when Pingora shuts the stream down.
            ready!(Pin::new(&mut *io).poll_write(cx, HEAD_TOO_LARGE))?;
            io.get_ref().connection().must_linger.store(true, Relaxed);
            return Poll::Ready(Err(io::ErrorKind::InvalidData.into()));
        }
        let room = buffer.remaining();
        ready!(Pin::new(io).poll_read(cx, buffer))?;
        head_allowance.iter_mut().for_each(|left| *left -= (room - buffer.remaining()) as isize);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

impl fmt::Debug for ClientStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a client's connection")
    }
}

#[async_trait]
impl Shutdown for ClientStream {
    async fn shutdown(&mut self) {
        let _ = AsyncWriteExt::shutdown(self).await;
    }
}

// Pingora needs none of the following from a client's stream: the gateway has its `Connection`.

impl Peek for ClientStream {}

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
