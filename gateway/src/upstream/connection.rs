//! Which connection an attempt goes over.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use nix::errno::Errno;
use parking_lot::Mutex;
use pingora_core::connectors::L4Connect;
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::protocols::l4::stream::Stream;
use pingora_core::protocols::l4::virt::VirtualSocketStream;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, ErrorType, Result};
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

use super::idle::{IdleConnections, Socket};
use super::loan::Loan;
use crate::config::{Address, PoolConfig, Protocol};

/// The gateway is short of descriptors, memory or ports, or is forbidden to connect.
const OWN_TROUBLES: [Errno; 9] = {
    use Errno::*;
    [EMFILE, ENFILE, ENOBUFS, ENOMEM, ENOSPC, EADDRNOTAVAIL, EADDRINUSE, EACCES, EPERM]
};

/// Pingora pools nothing under this key, so it never prefers a connection of its own to the loan.
const LENT: u64 = 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Any,
    /// For a body of unknown length. A lent socket has no vectored writes, and would send each chunk
    /// in three packets.
    Pingoras,
    /// For a request that asks for an upgrade, such as to WebSocket.
    Tunnel,
}

/// Sets `peer` up to get the connection that is wanted. Returns whether that is one from `idle`.
/// Connections with TLS or HTTP/2 are made and pooled by Pingora.
pub fn provide(
    peer: &mut HttpPeer,
    backend: Address,
    wanted: Wanted,
    must_be_new: bool,
    config: &PoolConfig,
    idle: &Arc<IdleConnections>,
) -> bool {
    let is_plain = config.tls.is_none() && config.protocol == Protocol::Http1;
    let (is_ours, is_tunnel) = (is_plain && wanted == Wanted::Any, wanted == Wanted::Tunnel);
    if is_ours {
        peer.group_key = LENT;
    } else if is_tunnel || must_be_new {
        // Under this key Pingora has no connection, and it will keep none.
        (peer.group_key, peer.options.idle_timeout) = (rand::random(), Some(Duration::ZERO));
    }
    if is_tunnel {
        peer.options.read_timeout = Some(config.timeouts.tunnel);
    } else if !is_ours {
        peer.options.tracer = (config.protocol == Protocol::Http1).then(|| idle.tracer());
        return false;
    }
    let is_pooled = is_ours && config.keepalive;
    let kept = (is_pooled && !must_be_new).then(|| idle.take(backend)).flatten();
    let is_kept = kept.is_some();
    let home = is_pooled.then(|| (idle.clone(), config.timeouts.upstream_idle));
    let loan = Loan::new(backend, kept, home, is_tunnel);
    let connect_timeout = config.timeouts.connect;
    peer.options.custom_l4 =
        Some(Arc::new(Lender { loan: Mutex::new(Some(loan)), connect_timeout }));
    is_kept
}

#[derive(Debug)]
struct Lender {
    loan: Mutex<Option<Loan>>,
    connect_timeout: Duration,
}

#[async_trait]
impl L4Connect for Lender {
    async fn connect(&self, _: &SocketAddr) -> Result<Stream> {
        let mut loan =
            self.loan.lock().take().ok_or_else(|| Error::new(ErrorType::InternalError))?;
        if loan.socket.is_none() {
            // Boxed, so that an attempt on a kept connection does not carry its state.
            loan.socket = Some(Box::pin(dial(loan.backend, self.connect_timeout)).await?);
        }
        Ok(VirtualSocketStream::new(Box::new(loan)).into())
    }
}

async fn dial(backend: Address, timeout: Duration) -> Result<Socket> {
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
            Some(errno) if OWN_TROUBLES.contains(&errno) => ErrorType::InternalError,
            _ => ErrorType::ConnectError,
        };
        Error::because(kind, "", error)
    })
}
