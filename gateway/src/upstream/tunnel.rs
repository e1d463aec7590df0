//! The connection for a request that asks for an upgrade, such as to WebSocket.
//!
//! Pingora 0.9.1 closes the tunnel if it reads the backend's 101 before it has dealt with the end of
//! the request's empty body (cloudflare/pingora#946). The two are raced in one `select!`, so a socket
//! whose first read after a write yields once makes the body win every time.

use std::fmt::Debug;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use nix::errno::Errno;
use pingora_core::connectors::L4Connect;
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::protocols::l4::stream::Stream;
use pingora_core::protocols::l4::virt::{VirtualSockOpt, VirtualSocket, VirtualSocketStream};
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, ErrorType, Result};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

use crate::config::PoolConfig;

pub fn make_tunnel(peer: &mut HttpPeer, config: &PoolConfig) {
    super::use_new_connection(peer);
    peer.options.read_timeout = Some(config.timeouts.tunnel);
    peer.options.custom_l4 = Some(Arc::new(Connector(config.timeouts.connect)));
}

#[derive(Debug)]
struct Connector(Duration);

#[async_trait]
impl L4Connect for Connector {
    async fn connect(&self, address: &SocketAddr) -> Result<Stream> {
        let connect = async {
            let socket: Box<dyn VirtualSocket> = match address {
                SocketAddr::Inet(address) => {
                    let socket = TcpStream::connect(address).await?;
                    socket.set_nodelay(true)?;
                    Box::new(Yielding { socket, has_written: false })
                }
                SocketAddr::Unix(address) => {
                    let path = address.as_pathname().ok_or(io::ErrorKind::InvalidInput)?;
                    Box::new(Yielding {
                        socket: UnixStream::connect(path).await?,
                        has_written: false,
                    })
                }
            };
            io::Result::Ok(socket)
        };
        match tokio::time::timeout(self.0, connect).await {
            Ok(Ok(socket)) => Ok(VirtualSocketStream::new(socket).into()),
            Ok(Err(error)) => {
                let errno = error.raw_os_error().map(Errno::from_raw);
                let is_own =
                    matches!(errno, Some(Errno::EMFILE | Errno::ENFILE | Errno::EADDRNOTAVAIL));
                Err(Error::because(
                    if is_own { ErrorType::InternalError } else { ErrorType::ConnectError },
                    "",
                    error,
                ))
            }
            Err(_) => Err(Error::new(ErrorType::ConnectTimedout)),
        }
    }
}

#[derive(Debug)]
struct Yielding<S> {
    socket: S,
    has_written: bool,
}

impl<S: AsyncRead + Unpin> AsyncRead for Yielding<S> {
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

impl<S: AsyncWrite + Unpin> AsyncWrite for Yielding<S> {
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

impl<S: AsyncRead + AsyncWrite + Unpin + Send + Sync + Debug> VirtualSocket for Yielding<S> {
    /// Pingora asks only for `TCP_NODELAY`, which is set.
    fn set_socket_option(&self, _: VirtualSockOpt) -> io::Result<()> {
        Ok(())
    }
}
