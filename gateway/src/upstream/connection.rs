//! A connection to a backend, and how a new one is opened.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::pin::{Pin, pin};
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use evenkeel_config::Address;
use nix::errno::Errno;
use pingora_core::connectors::{L4Connect, TransportConnector};
use pingora_core::protocols::Stream;
use pingora_core::protocols::l4::ext::set_tcp_keepalive;
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::protocols::l4::stream::Stream as L4Stream;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, ErrorType, Result};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::Instant;

use super::failures;
use super::proxy_header::ProxyHeader;
use super::socket::{self, ReadyBytes, Socket};
use super::tls::{self, TlsStream};
use super::transport::{TCP_KEEPALIVE, Transport};
use crate::descriptors::Descriptor;
use crate::timer::Timer;

/// A connection to a backend, with its place in the budget of descriptors.
pub struct BackendConnection {
    stream: BackendIo,
    _descriptor: Descriptor,
}

enum BackendIo {
    Plain(Socket),
    Tls(Box<TlsStream>),
}

/// The gateway is short of descriptors, memory or ports, or is forbidden to connect.
const LOCAL_ERRORS: [Errno; 9] = {
    use Errno::*;
    [EMFILE, ENFILE, ENOBUFS, ENOMEM, ENOSPC, EADDRNOTAVAIL, EADDRINUSE, EACCES, EPERM]
};

pub(super) static CONNECTOR: LazyLock<TransportConnector> =
    LazyLock::new(|| TransportConnector::new(None));

/// Opens a connection that no pool will keep, with TLS if `peer` asks for that.
pub async fn connect_unpooled(peer: &HttpPeer) -> Result<Stream> {
    CONNECTOR.new_stream(peer).await
}

/// Opens a connection. With TLS, it offers the transport's protocol alone in ALPN, if it has one.
///
/// As in Pingora's own connector, the connect and the handshake may each take `timeout`, and the errors are
/// the same.
pub async fn connect(
    backend: Address,
    transport: Transport<'_>,
    timeout: Duration,
) -> Result<BackendConnection> {
    let descriptor = Descriptor::for_request().ok_or_else(failures::no_descriptor)?;
    let socket = within(timeout, open_socket(backend, transport.proxy_header)).await?;
    if let (true, Socket::Left(socket)) = (transport.is_http2(), &socket) {
        set_tcp_keepalive(socket, &TCP_KEEPALIVE)?;
    }
    let stream = match transport.tls {
        None => BackendIo::Plain(socket),
        Some(settings) => {
            // Boxed, so that a plain connect does not carry the handshake's state.
            let handshake = Box::pin(tls::handshake(socket, backend, settings, transport.protocol));
            BackendIo::Tls(within(timeout, handshake).await?)
        }
    };
    Ok(BackendConnection { stream, _descriptor: descriptor })
}

/// Times a step with one of the thread's spare timers. A new timer that is the thread's earliest would cost a
/// system call, to wake the thread's own event loop.
async fn within<T>(timeout: Duration, step: impl Future<Output = Result<T>>) -> Result<T> {
    let (mut step, deadline) = (pin!(step), Instant::now() + timeout);
    let mut timer = Timer::spare();
    let result = poll_fn(|cx| match step.as_mut().poll(cx) {
        Poll::Pending => timer.poll_until(cx, deadline).map(|()| Err(timed_out())),
        ready => ready,
    })
    .await;
    timer.keep_as_spare();
    result
}

/// Times a step of one of Pingora's connects, if that has a `timeout`.
pub(super) async fn within_optional<T>(
    timeout: Option<Duration>,
    step: impl Future<Output = Result<T>>,
) -> Result<T> {
    match timeout {
        Some(timeout) => tokio::time::timeout(timeout, step).await.map_err(|_| timed_out())?,
        None => step.await,
    }
}

fn timed_out() -> Box<Error> {
    Error::new(ErrorType::ConnectTimedout)
}

/// Opens the sockets of Pingora's connections to a backend that wants a PROXY header. Pingora does not time
/// a connector other than its own.
#[derive(Debug)]
pub(super) struct ProxyHeaderConnector {
    pub backend: Address,
    pub header: ProxyHeader,
    pub timeout: Option<Duration>,
}

#[async_trait]
impl L4Connect for ProxyHeaderConnector {
    async fn connect(&self, _: &SocketAddr) -> Result<L4Stream> {
        let open = open_socket(self.backend, Some(self.header));
        Ok(match within_optional(self.timeout, open).await? {
            Socket::Left(socket) => socket.into(),
            Socket::Right(socket) => socket.into(),
        })
    }
}

/// Connects, and sends `header` if there is one.
pub(super) async fn open_socket(backend: Address, header: Option<ProxyHeader>) -> Result<Socket> {
    let open = async {
        let mut socket = match backend {
            Address::Ip(address) => {
                let socket = TcpStream::connect(address).await?;
                socket.set_nodelay(true)?;
                Socket::Left(socket)
            }
            Address::Unix(path) => Socket::Right(UnixStream::connect(path).await?),
        };
        if let Some(header) = header {
            socket.write_all(&header.encode()?).await?;
        }
        io::Result::Ok(socket)
    };
    open.await.map_err(|error| {
        let kind = match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::ETIMEDOUT) => ErrorType::ConnectTimedout,
            Some(errno) if LOCAL_ERRORS.contains(&errno) => ErrorType::InternalError,
            _ => ErrorType::ConnectError,
        };
        Error::because(kind, "", error)
    })
}

impl BackendConnection {
    #[cfg(test)]
    pub(super) fn plain(socket: Socket) -> Self {
        Self { stream: BackendIo::Plain(socket), _descriptor: Descriptor::regardless_of_budget() }
    }

    /// Whether the connection may carry HTTP/2. Without TLS, that is taken on trust.
    pub(super) fn allows_http2(&self) -> bool {
        match &self.stream {
            BackendIo::Plain(_) => true,
            BackendIo::Tls(stream) => stream.get_ref().1.alpn_protocol() == Some(b"h2"),
        }
    }

    /// The TCP socket, unless the connection has TLS or is to a Unix socket.
    pub fn plain_tcp_socket(&self) -> Option<&TcpStream> {
        match &self.stream {
            BackendIo::Plain(Socket::Left(socket)) => Some(socket),
            _ => None,
        }
    }

    /// Whether TLS holds written bytes that the socket has not taken yet. Only a flush or a write sends them.
    #[inline]
    pub fn needs_flush(&self) -> bool {
        matches!(&self.stream, BackendIo::Tls(stream) if stream.get_ref().1.wants_write())
    }

    /// Whether the backend has neither closed this idle connection nor sent data on it.
    #[inline]
    pub(super) fn is_quiet(&mut self) -> bool {
        match &mut self.stream {
            BackendIo::Plain(socket) => has_nothing_to_read(&mut ReadyBytes(socket)),
            BackendIo::Tls(stream) => tls::is_quiet(stream),
        }
    }

    /// Moves an idle connection from another thread to this one, unless it turns out not to be quiet.
    pub(super) fn adopt(self) -> Option<Self> {
        let stream = match self.stream {
            BackendIo::Plain(socket) => {
                BackendIo::Plain(socket::adopt(socket, |socket| has_nothing_to_read(socket))?)
            }
            BackendIo::Tls(stream) => BackendIo::Tls(tls::adopt(stream)?),
        };
        Some(Self { stream, ..self })
    }
}

#[inline]
fn has_nothing_to_read(socket: &mut (impl Read + ?Sized)) -> bool {
    socket.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

impl AsyncRead for BackendConnection {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match &mut self.stream {
            BackendIo::Plain(socket) => Pin::new(socket).poll_read(cx, buffer),
            BackendIo::Tls(stream) => Pin::new(stream).poll_read(cx, buffer),
        }
    }
}

impl AsyncWrite for BackendConnection {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match &mut self.stream {
            BackendIo::Plain(socket) => Pin::new(socket).poll_write(cx, bytes),
            BackendIo::Tls(stream) => Pin::new(stream).poll_write(cx, bytes),
        }
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match &mut self.stream {
            BackendIo::Plain(socket) => Pin::new(socket).poll_write_vectored(cx, slices),
            BackendIo::Tls(stream) => Pin::new(stream).poll_write_vectored(cx, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.stream {
            BackendIo::Plain(socket) => Pin::new(socket).poll_flush(cx),
            BackendIo::Tls(stream) => Pin::new(stream).poll_flush(cx),
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.stream {
            BackendIo::Plain(socket) => Pin::new(socket).poll_shutdown(cx),
            BackendIo::Tls(stream) => Pin::new(stream).poll_shutdown(cx),
        }
    }
}
