//! The admin or metrics socket, with the TLS of the generation in force.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::extract::connect_info::{ConnectInfo, Connected};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::serve::{IncomingStream, Listener};
use http::StatusCode;
use http::header::CONNECTION;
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

/// The TLS settings under which a connection was let in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Admission(Option<u64>);

impl Admission {
    fn of(tls: &Option<Tls>) -> Self {
        Self(tls.as_ref().map(|tls| tls.admission))
    }
}

impl Connected<IncomingStream<'_, AdminSocket>> for Admission {
    fn connect_info(stream: IncomingStream<'_, AdminSocket>) -> Self {
        *stream.remote_addr()
    }
}

pub struct AdminSocket {
    pub address: SocketAddr,
    socket: TcpListener,
    shared: Arc<SharedState>,
    tls_of: TlsOf,
    /// Apart from accepting, so that a silent client holds up nobody.
    handshakes: JoinSet<Option<(Transport, Admission)>>,
}

impl AdminSocket {
    pub fn new((address, socket): Bound, admin: &Admin, tls_of: TlsOf) -> io::Result<Self> {
        let (socket, shared) = (TcpListener::from_std(socket)?, admin.shared.clone());
        Ok(Self { address, socket, shared, tls_of, handshakes: JoinSet::new() })
    }

    /// `routes`, but for connections from before a reload changed who is let in. Those must connect again.
    pub fn guard(&self, routes: axum::Router) -> axum::Router {
        let (shared, tls_of) = (self.shared.clone(), self.tls_of);
        let check =
            move |ConnectInfo(own): ConnectInfo<Admission>, request: Request, next: Next| {
                let is_current = own == Admission::of(tls_of(&shared.generation()));
                async move { if is_current { next.run(request).await } else { connect_again() } }
            };
        routes.layer(axum::middleware::from_fn(check))
    }
}

fn connect_again() -> Response {
    let error = serde_json::json!({"error": "the listener's `tls` has changed; connect again"});
    (StatusCode::MISDIRECTED_REQUEST, [(CONNECTION, "close")], axum::Json(error)).into_response()
}

impl Listener for AdminSocket {
    type Io = Transport;
    type Addr = Admission;

    async fn accept(&mut self) -> (Transport, Admission) {
        loop {
            tokio::select! {
                (stream, _) = Listener::accept(&mut self.socket), if self.handshakes.len() < MAX_HANDSHAKES => {
                    let generation = self.shared.generation();
                    let tls = (self.tls_of)(&generation);
                    let (admission, acceptor) = (Admission::of(tls), tls.as_ref().map(|tls| tls.acceptor.clone()));
                    let Some(acceptor) = acceptor else { return (Transport::Left(stream), admission) };
                    self.handshakes.spawn(async move {
                        let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await.ok()?.ok()?;
                        Some((Transport::Right(Box::new(stream)), admission))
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

    fn local_addr(&self) -> io::Result<Admission> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
