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

use super::failures;
use crate::descriptors::Descriptor;

pub type Socket = Either<TcpStream, UnixStream>;

/// A plain connection to a backend, with its place in the budget of descriptors.
pub struct BackendConnection {
    pub socket: Socket,
    pub(super) descriptor: Descriptor,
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

/// Opens a plain connection. The errors are those that Pingora's own connector would give.
pub async fn connect(backend: Address, timeout: Duration) -> Result<BackendConnection> {
    let descriptor = Descriptor::for_request().ok_or_else(failures::no_descriptor)?;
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
    let socket =
        connected.map_err(|_| Error::new(ErrorType::ConnectTimedout))?.map_err(|error| {
            let kind = match error.raw_os_error().map(Errno::from_raw) {
                Some(Errno::ETIMEDOUT) => ErrorType::ConnectTimedout,
                Some(errno) if LOCAL_ERRORS.contains(&errno) => ErrorType::InternalError,
                _ => ErrorType::ConnectError,
            };
            Error::because(kind, "", error)
        })?;
    Ok(BackendConnection { socket, descriptor })
}
