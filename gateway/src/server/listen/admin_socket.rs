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
use crate::downstream::{ClientExpiry, Tls, Transport};
use crate::generation::Generation;
use crate::shared_state::SharedState;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 256;

type TlsOf = fn(&Generation) -> &Option<Tls>;

/// The terms on which a connection was let in.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionTerms {
    /// The listener's [`Tls::admission`] at the time, if it had TLS.
    settings: Option<u64>,
    /// The digest of the listener's revocation lists at the time, if it had any.
    lists: Option<[u8; 32]>,
    expiry: ClientExpiry,
}

fn settings_of(tls: &Option<Tls>) -> Option<u64> {
    tls.as_ref().map(|tls| tls.admission)
}

fn lists_of(tls: &Option<Tls>) -> Option<[u8; 32]> {
    Some(tls.as_ref()?.certificates.revocations.as_ref()?.lists().digest)
}

impl ConnectionTerms {
    /// Returns why the client must connect again, if it must. `tls` is the listener's present TLS.
    fn why_lapsed(self, tls: &Option<Tls>) -> Option<&'static str> {
        if self.settings != settings_of(tls) {
            return Some("the listener's `tls` has changed");
        }
        if self.lists != lists_of(tls) {
            return Some("the listener's revocation lists have changed");
        }
        self.expiry.has_passed().then_some("the client's certificate has expired")
    }
}

impl Connected<IncomingStream<'_, AdminSocket>> for ConnectionTerms {
    fn connect_info(stream: IncomingStream<'_, AdminSocket>) -> Self {
        *stream.remote_addr()
    }
}

/// A listening socket for the admin API or for metrics, in the form that `axum` serves.
pub struct AdminSocket {
    pub address: SocketAddr,
    socket: TcpListener,
    shared: Arc<SharedState>,
    tls_of: TlsOf,
    /// The TLS handshakes in progress. They run apart from accepting, so that a silent client holds
    /// up nobody.
    handshakes: JoinSet<Option<(Transport, ConnectionTerms)>>,
}

impl AdminSocket {
    pub fn new((address, socket): Bound, admin: &Admin, tls_of: TlsOf) -> io::Result<Self> {
        let (socket, shared) = (TcpListener::from_std(socket)?, admin.shared.clone());
        Ok(Self { address, socket, shared, tls_of, handshakes: JoinSet::new() })
    }

    /// Serves `routes` only on connections whose [`ConnectionTerms`] still hold.
    pub fn guard(&self, routes: axum::Router) -> axum::Router {
        let (shared, tls_of) = (self.shared.clone(), self.tls_of);
        let check =
            move |ConnectInfo(own): ConnectInfo<ConnectionTerms>, request: Request, next: Next| {
                let lapse = own.why_lapsed(tls_of(&shared.generation()));
                async move {
                    match lapse {
                        Some(why) => connect_again(why),
                        None => next.run(request).await,
                    }
                }
            };
        routes.layer(axum::middleware::from_fn(check))
    }
}

fn connect_again(why: &str) -> Response {
    let error = serde_json::json!({"error": format!("{why}; connect again")});
    (StatusCode::MISDIRECTED_REQUEST, [(CONNECTION, "close")], axum::Json(error)).into_response()
}

impl Listener for AdminSocket {
    type Io = Transport;
    type Addr = ConnectionTerms;

    async fn accept(&mut self) -> (Transport, ConnectionTerms) {
        loop {
            tokio::select! {
                (stream, _) = Listener::accept(&mut self.socket), if self.handshakes.len() < MAX_HANDSHAKES => {
                    let generation = self.shared.generation();
                    let tls = (self.tls_of)(&generation);
                    let (settings, lists) = (settings_of(tls), lists_of(tls));
                    let terms = ConnectionTerms { settings, lists, expiry: ClientExpiry::NEVER };
                    let acceptor = tls.as_ref().map(|tls| tls.acceptor.clone());
                    let Some(acceptor) = acceptor else { return (Transport::Left(stream), terms) };
                    self.handshakes.spawn(async move {
                        let (stream, expiry) = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await.ok()?.ok()?;
                        Some((Transport::Right(Box::new(stream)), ConnectionTerms { expiry, ..terms }))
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

    fn local_addr(&self) -> io::Result<ConnectionTerms> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
