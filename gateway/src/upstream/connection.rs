//! New connections to a backend.

use std::sync::LazyLock;
use std::time::Duration;

use evenkeel_config::Address;
use nix::errno::Errno;
use pingora_core::connectors::TransportConnector;
use pingora_core::protocols::Stream;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, ErrorType, Result};
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

pub type Socket = Either<TcpStream, UnixStream>;

/// The gateway is short of descriptors, memory or ports, or is forbidden to connect.
const LOCAL_ERRORS: [Errno; 9] = {
    use Errno::*;
    [EMFILE, ENFILE, ENOBUFS, ENOMEM, ENOSPC, EADDRNOTAVAIL, EADDRINUSE, EACCES, EPERM]
};

pub(super) static CONNECTOR: LazyLock<TransportConnector> =
    LazyLock::new(|| TransportConnector::new(None));

/// With TLS, if `peer` has that.
pub async fn connect_unpooled(peer: &HttpPeer) -> Result<Stream> {
    CONNECTOR.new_stream(peer).await
}

/// A plain one. Its errors are those that Pingora's own connector would give.
pub async fn connect(backend: Address, timeout: Duration) -> Result<Socket> {
    let connect = async {
        match backend {
            Address::Ip(address) => {
                let socket = TcpStream::connect(address).await?;
                socket.set_nodelay(true).map(|()| Either::Left(socket))
            }
            Address::Unix(path) => UnixStream::connect(path).await.map(Either::Right),
        }
    };
    let connected = tokio::time::timeout(timeout, connect).await;
    connected.map_err(|_| Error::new(ErrorType::ConnectTimedout))?.map_err(|error| {
        let kind = match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::ETIMEDOUT) => ErrorType::ConnectTimedout,
            Some(errno) if LOCAL_ERRORS.contains(&errno) => ErrorType::InternalError,
            _ => ErrorType::ConnectError,
        };
        Error::because(kind, "", error)
    })
}
