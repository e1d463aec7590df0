//! A backend that answers with a case's bytes.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::cases::{Ending, Exchange};
use super::client::{Head, digest};
use crate::harness::{own_ip, read_chunks};

#[derive(Debug, PartialEq)]
pub struct Received {
    head: Head,
    body: (usize, u64),
    pub is_reused: bool,
    /// The connection's last response left doubt of where it ended.
    pub follows_doubt: bool,
}

struct Script {
    exchanges: Vec<Exchange>,
    received: Mutex<Vec<Received>>,
}

/// A backend's TLS.
#[derive(Clone)]
pub struct Tls {
    pub acceptor: TlsAcceptor,
    pub sends_close_notify: bool,
}

pub struct ScriptedBackend {
    pub address: SocketAddr,
    /// It closes TLS without close_notify, so a body that lasts until the close is broken.
    pub closes_abruptly: bool,
    script: Arc<Script>,
    _server: AbortOnDropHandle<()>,
}

impl ScriptedBackend {
    pub async fn start(exchanges: &[Exchange], tls: Option<Tls>) -> Self {
        let listener = TcpListener::bind((own_ip(), 0)).await.unwrap();
        let script = Arc::new(Script { exchanges: exchanges.to_vec(), received: Mutex::default() });
        let (address, shared) = (listener.local_addr().unwrap(), script.clone());
        let closes_abruptly = tls.as_ref().is_some_and(|tls| !tls.sends_close_notify);
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(shared.clone().accept(socket, tls.clone()));
            }
        });
        Self { address, closes_abruptly, script, _server: AbortOnDropHandle::new(server) }
    }

    /// What has come for an exchange since the last call.
    pub fn take(&self, id: &str) -> Vec<Received> {
        let is_its = |got: &mut Received| got.head.field("x-request-id") == Some(id);
        self.script.received.lock().extract_if(.., is_its).collect()
    }
}

impl Script {
    async fn accept(self: Arc<Self>, socket: TcpStream, tls: Option<Tls>) -> Option<()> {
        socket.set_nodelay(true).unwrap();
        let Some(tls) = tls else { return self.serve(socket).await };
        let mut stream = tls.acceptor.accept(socket).await.ok()?;
        self.serve(&mut stream).await;
        if tls.sends_close_notify {
            stream.shutdown().await.ok()?;
        }
        None
    }

    async fn serve(&self, socket: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
        let (mut socket, mut last) = (BufReader::new(socket), None);
        while !matches!(last, Some(Ending::Closes | Ending::BrokenBody)) {
            let head = Head::read(&mut socket).await?;
            let length = head.field("content-length");
            let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            socket.read_exact(&mut body).await.ok()?;
            if head.field("transfer-encoding").is_some() {
                body = read_chunks(&mut socket).await?;
            }
            let id = head.field("x-request-id")?;
            let response = &self.exchanges.iter().find(|exchange| exchange.id == id)?.response;
            let (is_reused, follows_doubt) = (last.is_some(), last == Some(Ending::Doubtful));
            self.received.lock().push(Received {
                head,
                body: digest(&body),
                is_reused,
                follows_doubt,
            });
            response.pieces.send(socket.get_mut()).await;
            last = Some(response.ending);
        }
        None
    }
}
