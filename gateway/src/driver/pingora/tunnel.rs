//! The connection for a request that asks for a WebSocket.
//!
//! Pingora 0.9.1 closes the tunnel if it reads the backend's 101 before it has dealt with the end of
//! the request's empty body (cloudflare/pingora#946). The two are raced in one `select!`, so a socket
//! whose first read after a write yields once makes the body win every time.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use pingora_core::Result;
use pingora_core::connectors::L4Connect;
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::protocols::l4::stream::Stream;
use pingora_core::protocols::l4::virt::{VirtualSockOpt, VirtualSocket, VirtualSocketStream};
use pingora_core::upstreams::peer::HttpPeer;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::config::{Address, PoolConfig};
use crate::upstream::{self, Socket};

pub fn prepare(peer: &mut HttpPeer, backend: Address, config: &PoolConfig) {
    peer.options.read_timeout = Some(config.timeouts.tunnel);
    peer.options.custom_l4 =
        Some(Arc::new(Connector { backend, timeout: config.timeouts.connect }));
}

#[derive(Debug)]
struct Connector {
    backend: Address,
    timeout: Duration,
}

#[async_trait]
impl L4Connect for Connector {
    async fn connect(&self, _: &SocketAddr) -> Result<Stream> {
        let socket = upstream::connect(self.backend, self.timeout).await?;
        Ok(VirtualSocketStream::new(Box::new(Yielding { socket, has_written: false })).into())
    }
}

#[derive(Debug)]
struct Yielding {
    socket: Socket,
    has_written: bool,
}

impl AsyncRead for Yielding {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.has_written) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Yielding {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.has_written = true;
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

impl VirtualSocket for Yielding {
    /// Pingora asks only for `TCP_NODELAY`, which is set.
    fn set_socket_option(&self, _: VirtualSockOpt) -> io::Result<()> {
        Ok(())
    }
}
