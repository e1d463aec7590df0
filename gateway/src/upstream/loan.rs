//! A socket of the gateway's own, in the form that Pingora's HTTP/1 client takes.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use pingora_core::protocols::l4::virt::{VirtualSockOpt, VirtualSocket};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::idle::{IdleConnections, Socket};
use crate::config::Address;

/// A socket, for the time of one attempt.
#[derive(Debug)]
pub struct Loan {
    pub backend: Address,
    pub socket: Option<Socket>,
    /// Where it goes if Pingora finds it fit for another request, and for how long.
    home: Option<(Arc<IdleConnections>, Duration)>,
    is_tunnel: bool,
    /// Pingora 0.9.1 closes a tunnel if it reads the backend's 101 before it has dealt with the end of
    /// the request's empty body (cloudflare/pingora#946). The two are raced in one `select!`, so if the
    /// first read after a write yields once, the body wins every time.
    must_yield: bool,
}

impl Loan {
    pub fn new(
        backend: Address,
        socket: Option<Socket>,
        home: Option<(Arc<IdleConnections>, Duration)>,
        is_tunnel: bool,
    ) -> Self {
        Self { backend, socket, home, is_tunnel, must_yield: false }
    }

    fn with_socket<T>(
        &mut self,
        poll: impl FnOnce(Pin<&mut Socket>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        match &mut self.socket {
            Some(socket) => poll(Pin::new(socket)),
            None => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    }
}

/// Pingora has no hook for the end of an exchange that left its connection clean. But then, and only
/// then, it tests the connection for its own pool: by a read of one byte that no task waits for.
fn is_test_before_pooling(cx: &Context<'_>, buffer: &ReadBuf<'_>) -> bool {
    buffer.capacity() == 1 && cx.waker().data().is_null()
}

impl AsyncRead for Loan {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if is_test_before_pooling(cx, buffer) {
            if let Some(((idle, time), socket)) = self.home.take().zip(self.socket.take()) {
                idle.keep(self.backend, socket, time);
            }
            // To Pingora it has closed.
            return Poll::Ready(Ok(()));
        }
        if std::mem::take(&mut self.must_yield) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.with_socket(|socket| socket.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Loan {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.must_yield = self.is_tunnel;
        self.with_socket(|socket| socket.poll_write(cx, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with_socket(|socket| socket.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with_socket(|socket| socket.poll_shutdown(cx))
    }
}

impl VirtualSocket for Loan {
    /// Pingora asks only for `TCP_NODELAY`, which is set.
    fn set_socket_option(&self, _: VirtualSockOpt) -> io::Result<()> {
        Ok(())
    }
}
