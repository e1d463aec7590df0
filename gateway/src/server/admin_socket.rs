//! The admin or metrics socket, with the TLS of the generation in force.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::listeners::Bound;
use crate::admin::Admin;
use crate::downstream::{Tls, Transport};
use crate::generation::Generation;
use crate::shared_state::SharedState;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 256;

type TlsOf = fn(&Generation) -> &Option<Tls>;

pub struct AdminSocket {
    pub address: SocketAddr,
    socket: TcpListener,
    shared: Arc<SharedState>,
    tls_of: TlsOf,
    /// Apart from accepting, so that a silent client holds up nobody.
    handshakes: JoinSet<Option<(Transport, SocketAddr)>>,
}

impl AdminSocket {
    pub fn new((address, socket): Bound, admin: &Admin, tls_of: TlsOf) -> io::Result<Self> {
        let (socket, shared) = (TcpListener::from_std(socket)?, admin.shared.clone());
        Ok(Self { address, socket, shared, tls_of, handshakes: JoinSet::new() })
    }
}

impl Listener for AdminSocket {
    type Io = Transport;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Transport, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.socket), if self.handshakes.len() < MAX_HANDSHAKES => {
                    let acceptor = (self.tls_of)(&self.shared.generation()).as_ref().map(|tls| tls.acceptor.clone());
                    let Some(acceptor) = acceptor else { return (Transport::Left(stream), peer) };
                    self.handshakes.spawn(async move {
                        let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await.ok()?.ok()?;
                        Some((Transport::Right(Box::new(stream)), peer))
                    });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}
