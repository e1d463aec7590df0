//! A client's socket, plain or TLS. It notes when the client falls behind, and closes with care.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use futures::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::connection::Connection;
use super::table::ConnectionGuard;
use super::tunnel::TunnelEnd;
use super::waits::{Direction, Waiter};

/// As nginx's `lingering_time`.
const MAX_LINGER: Duration = Duration::from_secs(30);
const LINGER_SILENCE: Duration = Duration::from_secs(2);
/// A socket that has unread bytes wakes nobody when it closes, so it is looked at this often.
const CLOSE_CHECK: Duration = Duration::from_millis(100);

pub type Transport = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub struct ClientSocket {
    /// `None` only while it is being dropped.
    transport: Option<Transport>,
    guard: Arc<ConnectionGuard>,
    is_http2: bool,
    /// To be read before the transport.
    unread: Option<Box<BytesMut>>,
    close_check: Option<Pin<Box<Sleep>>>,
}

impl ClientSocket {
    pub fn new(transport: Transport, guard: Arc<ConnectionGuard>, is_http2: bool) -> Self {
        Self { transport: Some(transport), guard, is_http2, unread: None, close_check: None }
    }

    /// Puts bytes back, to be read again.
    pub fn unread(&mut self, bytes: BytesMut) {
        self.unread = (!bytes.is_empty()).then(|| Box::new(bytes));
    }

    pub fn connection(&self) -> &Arc<Connection> {
        &self.guard.connection
    }

    /// Is ready if the client has closed or reset the connection, even behind bytes that are still unread.
    /// This reads nothing and makes no system call.
    pub fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let socket = match &self.transport {
            Some(Either::Left(socket)) => socket,
            Some(Either::Right(tls)) => tls.get_ref().0,
            None => return Poll::Ready(()),
        };
        let _ = ready!(socket.poll_read_ready(cx));
        // Tokio reports a close under this interest too, and unlike READABLE it ignores plain bytes.
        if let Some(Ok(events)) = socket.ready(Interest::PRIORITY).now_or_never()
            && events.is_read_closed()
        {
            return Poll::Ready(());
        }
        let timer = self.close_check.get_or_insert_with(|| Box::pin(sleep(CLOSE_CHECK)));
        while timer.as_mut().poll(cx).is_ready() {
            timer.as_mut().reset(Instant::now() + CLOSE_CHECK);
        }
        Poll::Pending
    }

    fn poll<T>(
        &mut self,
        poll: impl FnOnce(Pin<&mut Transport>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        match &mut self.transport {
            Some(transport) => poll(Pin::new(transport)),
            None => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    }

    /// Notes whether the client keeps up. Over HTTP/2, a write that did not have to wait is no progress:
    /// it may only answer a PING.
    fn note_write<T>(&self, cx: &Context<'_>, write: Poll<T>, has_bytes: bool) -> Poll<T> {
        let connection = self.connection();
        let was_backed_up = connection.is_backed_up.load(Relaxed);
        connection.is_backed_up.store(write.is_pending(), Relaxed);
        if write.is_pending() {
            // A stalled socket is never cut here. Its whole connection is evicted.
            let _ = connection.waits.poll_cut(cx, Waiter::Socket, Direction::Download);
        } else if was_backed_up || (has_bytes && !self.is_http2) {
            connection.waits.progress(Waiter::Socket, Direction::Download);
        }
        write
    }

    fn note_read<T>(&self, cx: &Context<'_>, read: Poll<T>) -> Poll<T> {
        let connection = self.connection();
        if connection.is_uploading.load(Relaxed) && !self.is_http2 {
            if read.is_pending() {
                let _ = connection.waits.poll_cut(cx, Waiter::Socket, Direction::Upload);
            } else {
                connection.waits.progress(Waiter::Socket, Direction::Upload);
            }
        }
        read
    }
}

impl TunnelEnd for ClientSocket {
    fn bare_socket(&self) -> Option<&TcpStream> {
        match &self.transport {
            Some(Either::Left(socket)) if self.unread.is_none() => Some(socket),
            _ => None,
        }
    }

    fn note_bare_write(&self, cx: &Context<'_>, progress: Poll<()>) {
        let _ = self.note_write(cx, progress, true);
    }
}

impl AsyncRead for ClientSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(unread) = &mut self.unread {
            buffer.put_slice(&unread.split_to(unread.len().min(buffer.remaining())));
            self.unread.take_if(|unread| unread.is_empty());
            return Poll::Ready(Ok(()));
        }
        let read = self.poll(|transport| transport.poll_read(cx, buffer));
        self.note_read(cx, read)
    }
}

impl AsyncWrite for ClientSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = self.poll(|transport| transport.poll_write(cx, bytes));
        self.note_write(cx, write, true)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = self.poll(|transport| transport.poll_write_vectored(cx, slices));
        self.note_write(cx, write, true)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flush = self.poll(|transport| transport.poll_flush(cx));
        self.note_write(cx, flush, false)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|transport| transport.poll_shutdown(cx))
    }
}

impl Drop for ClientSocket {
    /// Closing on unread bytes sends a reset, which can overtake the response. So the rest of a
    /// refused upload is read and thrown away, while it keeps coming.
    fn drop(&mut self) {
        // An HTTP/2 client sends as it reads, however late that is.
        let is_http2_drain = self.is_http2 && self.connection().is_draining();
        let silence = if is_http2_drain { MAX_LINGER } else { LINGER_SILENCE };
        if (is_http2_drain || self.connection().must_linger.load(Relaxed))
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
            && let Some(mut transport) = self.transport.take()
        {
            let guard = self.guard.clone();
            runtime.spawn(timeout(MAX_LINGER, async move {
                let (_guard, mut discarded) = (guard, vec![0; 16 << 10]);
                let _ = timeout(silence, transport.shutdown()).await;
                while let Ok(Ok(1..)) = timeout(silence, transport.read(&mut discarded)).await {}
            }));
        }
    }
}
