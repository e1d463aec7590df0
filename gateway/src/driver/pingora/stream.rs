//! An HTTP/1 client's socket, in the form that Pingora's sessions take.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::{fmt, io};

use async_trait::async_trait;
use parking_lot::Mutex;
use pingora_core::protocols::raw_connect::ProxyDigest;
use pingora_core::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, Stream,
    TimingDigest, UniqueID, UniqueIDType,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter, ReadBuf};

use super::disconnect::ClientHandle;
use super::request_scope::RequestScope;
use crate::downstream::ClientSocket;
use crate::upstream::failures;

/// Lets a response's head and a small body leave in one packet.
const WRITE_BUFFER_BYTES: usize = 1460;

/// The client's socket, for one request.
pub struct ClientStream {
    io: Arc<Mutex<BufWriter<ClientSocket>>>,
    /// Not strong, since the scope may come to hold this stream.
    scope: Weak<RequestScope>,
}

impl ClientStream {
    pub fn boxed(socket: ClientSocket, scope: &Arc<RequestScope>) -> (Stream, ClientHandle) {
        let io = Arc::new(Mutex::new(BufWriter::with_capacity(WRITE_BUFFER_BYTES, socket)));
        let handle = ClientHandle::Http1(Arc::downgrade(&io));
        (Box::new(Self { io, scope: Arc::downgrade(scope) }), handle)
    }

    /// The stream must have been flushed.
    pub fn into_socket(stream: Stream) -> Option<ClientSocket> {
        let io = Arc::into_inner(stream.into_any().downcast::<Self>().ok()?.io)?;
        Some(io.into_inner().into_inner())
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { io, scope } = self.get_mut();
        let Some(scope) = scope.upgrade().filter(|scope| !scope.tunnel.has_switched.load(Relaxed))
        else {
            return Poll::Ready(Ok(()));
        };
        // Pingora reads whenever it waits, and flushes a response of known length only at its end. An
        // error will show in the next write.
        let io = &mut *io.lock();
        let _ = Pin::new(&mut *io).poll_flush(cx);
        match Pin::new(io).poll_read(cx, buffer) {
            Poll::Pending => scope.poll_timeout(cx).map(|f| Err(failures::io_error(f))),
            read => read,
        }
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.io.lock()).poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.io.lock()).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.io.lock()).poll_shutdown(cx)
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
