//! The socket under a TLS session.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_read_buf;

use crate::upstream::socket::Socket;

const LARGE_READ_BYTES: usize = 64 << 10;

/// A socket that makes large reads for a large response. rustls asks for only 4 KiB at a time.
///
/// A small response is read straight into rustls's buffer. Once a read has filled that, the rest is read
/// into a larger buffer, which exists only while it holds bytes.
pub struct ReadAhead {
    /// `None` while the socket moves to another thread.
    socket: Option<Socket>,
    ahead: Vec<u8>,
    consumed: usize,
    was_last_read_full: bool,
}

impl ReadAhead {
    pub fn new(socket: Socket) -> Self {
        Self { socket: Some(socket), ahead: Vec::new(), consumed: 0, was_last_read_full: false }
    }

    /// The socket, unless bytes that were read from it are still waiting here.
    pub fn drained_socket(&self) -> Option<&Socket> {
        self.socket.as_ref().filter(|_| self.ahead.is_empty())
    }

    /// Takes the socket out, unless bytes that were read from it are still waiting here.
    pub fn take_socket(&mut self) -> Option<Socket> {
        self.socket.take_if(|_| self.ahead.is_empty())
    }

    fn socket(&mut self) -> io::Result<&mut Socket> {
        self.socket.as_mut().ok_or_else(|| ErrorKind::NotConnected.into())
    }

    fn poll_large_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut ahead = Vec::with_capacity(LARGE_READ_BYTES);
        self.was_last_read_full = false;
        if ready!(poll_read_buf(Pin::new(self.socket()?), cx, &mut ahead))? > 0 {
            self.was_last_read_full = ahead.len() == ahead.capacity();
            self.ahead = ahead;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.ahead.is_empty() {
            if !self.was_last_read_full {
                ready!(Pin::new(self.socket()?).poll_read(cx, buffer))?;
                self.was_last_read_full = buffer.remaining() == 0;
                return Poll::Ready(Ok(()));
            }
            ready!(self.poll_large_read(cx))?;
        }
        let unread = &self.ahead[self.consumed..];
        let count = unread.len().min(buffer.remaining());
        buffer.put_slice(&unread[..count]);
        self.consumed += count;
        if self.consumed == self.ahead.len() {
            self.ahead = Vec::new();
            self.consumed = 0;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ReadAhead {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(self.socket()?).poll_write(cx, bytes)
    }

    /// One record leaves by `send`, which costs the kernel less than `writev`.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match slices {
            [record] => self.poll_write(cx, record),
            _ => Pin::new(self.socket()?).poll_write_vectored(cx, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.socket()?).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.socket()?).poll_shutdown(cx)
    }
}
