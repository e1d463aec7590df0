//! TLS for Pingora's connections to a pool with `subject_alt_names`.
//!
//! Pingora can verify only the name that it sends, and shows no hook the backend's certificate. So the gateway makes the
//! handshake itself, and Pingora takes the result for a plain connection. Pingora never reuses a connection that has no
//! descriptor of its own.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use async_trait::async_trait;
use evenkeel_config::{Address, BackendTls, Protocol};
use pingora_core::Result;
use pingora_core::connectors::L4Connect;
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::protocols::l4::stream::Stream as L4Stream;
use pingora_core::protocols::l4::virt::{VirtualSockOpt, VirtualSocket, VirtualSocketStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::connection::{open_socket, within_optional};
use super::failures::http2_not_agreed;
use super::proxy_header::ProxyHeader;
use super::tls::{self, TlsStream};

/// Connects to one backend, and makes the TLS handshake. Each of the two may take `timeout`.
#[derive(Debug)]
pub(super) struct HandshakeConnector {
    pub backend: Address,
    pub settings: BackendTls,
    pub protocol: Option<Protocol>,
    pub header: Option<ProxyHeader>,
    pub timeout: Option<Duration>,
}

#[async_trait]
impl L4Connect for HandshakeConnector {
    async fn connect(&self, _: &SocketAddr) -> Result<L4Stream> {
        let socket = within_optional(self.timeout, open_socket(self.backend, self.header)).await?;
        let handshake = tls::handshake(socket, self.backend, &self.settings, self.protocol);
        let stream = within_optional(self.timeout, handshake).await?;
        if self.protocol == Some(Protocol::Http2)
            && stream.get_ref().1.alpn_protocol() != Some(b"h2")
        {
            return Err(http2_not_agreed());
        }
        Ok(VirtualSocketStream::new(Box::new(SecureSocket(stream))).into())
    }
}

/// A connection after its handshake, in the form that Pingora takes for a socket.
struct SecureSocket(Box<TlsStream>);

impl fmt::Debug for SecureSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecureSocket")
    }
}

impl VirtualSocket for SecureSocket {
    /// The socket has `TCP_NODELAY` already, and it is never idle, since it carries one request.
    fn set_socket_option(&self, _: VirtualSockOpt) -> io::Result<()> {
        Ok(())
    }
}

impl AsyncRead for SecureSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for SecureSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
