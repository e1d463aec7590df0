//! The driver on Pingora's `ProxyHttp`. It can serve every request.

mod blocked_upload;
mod context;
mod disconnect;
mod file_response;
mod heads;
mod hooks;
mod http2_session;
mod last_edits;
mod refused_upload;
pub mod repair;
mod request_scope;
mod stream;
mod stream_timeout;
mod total_timeout;
mod tunnel;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use bytes::BytesMut;
use evenkeel_config::MAX_ATTEMPTS;
use evenkeel_policy::message::RequestHead;
use evenkeel_policy::{DownstreamPeer, Refusal};
use http::{HeaderMap, Method, Version};
use parking_lot::Mutex;
use pingora_core::apps::HttpServerApp;
use pingora_core::protocols::http::ServerSession;
use pingora_core::server::configuration::ServerConf;
use pingora_proxy::{HttpProxy, http_proxy};
use tokio::sync::watch;
use tokio::time::Instant;

use self::disconnect::ClientHandle;
use self::hooks::Proxy;
use self::http2_session::Http2Session;
use self::request_scope::{RequestScope, SCOPE};
use self::stream::ClientStream;
use crate::downstream::http2::Http2Stream;
use crate::downstream::{ClientSocket, Connection};
use crate::shared_state::SharedState;
use crate::upstream::IdleConnections;

/// Pingora takes no head with more.
pub const MAX_FIELDS: usize = 256;

pub struct PingoraDriver {
    shared: Arc<SharedState>,
    proxy: Arc<HttpProxy<Proxy>>,
    /// Always false: the hooks close a connection that is draining.
    shutdown: watch::Receiver<bool>,
}

impl PingoraDriver {
    pub fn new(
        shared: Arc<SharedState>,
        idle_connections: Arc<IdleConnections>,
        budget: usize,
    ) -> Self {
        let settings = ServerConf {
            max_retries: MAX_ATTEMPTS as usize,
            // Pingora's idle connections cannot be closed to make room, so they must leave some.
            upstream_keepalive_pool_size: idle_connections.limit().min(budget / 2),
            threads: 1,
            ..ServerConf::default()
        };
        let proxy = http_proxy(&Arc::new(settings), Proxy { idle_connections });
        Self { shared, proxy: Arc::new(proxy), shutdown: watch::channel(false).1 }
    }

    /// Serves the one request whose whole head `input` begins with. If the connection may go on, gives
    /// back its socket and whatever has come of later requests.
    pub async fn serve_http1(
        &self,
        socket: ClientSocket,
        input: BytesMut,
        peer: &DownstreamPeer,
    ) -> Option<(ClientSocket, BytesMut)> {
        let scope = RequestScope::new(&self.shared, socket.connection(), peer);
        let (stream, client) = ClientStream::boxed(socket, &scope);
        let mut session = ServerSession::new_http1(stream);
        session.set_pipelining_enabled(true);
        session.set_pipelined_prefix(input);
        // Unlimited, as far as Pingora goes: `ClientConnection` enforces the timeouts.
        session.set_keepalive(Some(0));
        self.serve(session, client, &scope).await;
        let session = scope.reusable.lock().take()?;
        let (stream, input) = session.finish().await.ok()??.into_parts();
        Some((ClientStream::into_socket(stream)?, input.unwrap_or_default()))
    }

    pub async fn serve_stream(
        &self,
        head: http::request::Parts,
        stream: Http2Stream,
        connection: &Arc<Connection>,
        peer: &DownstreamPeer,
    ) {
        let scope = RequestScope::new(&self.shared, connection, peer);
        let stream = Arc::new(Mutex::new(stream));
        let client = ClientHandle::Http2(Arc::downgrade(&stream));
        let session = Http2Session::boxed(head.into(), stream, scope.clone());
        self.serve(ServerSession::new_custom(session), client, &scope).await;
    }

    async fn serve(&self, session: ServerSession, client: ClientHandle, scope: &Arc<RequestScope>) {
        let serve = self.proxy.process_new_http(session, &self.shutdown);
        let mut serve = pin!(SCOPE.scope(scope.clone(), serve));
        poll_fn(|cx| {
            // Pingora goes first, since it gives an HTTP/2 backend's connection back to its pool only
            // if it ends the attempt itself.
            if serve.as_mut().poll(cx).is_ready() || scope.disconnect.poll(cx, &client).is_ready() {
                return Poll::Ready(());
            }
            scope.upload.poll(cx);
            scope.blocked_upload.poll(cx);
            if scope.total_timeout.poll_last_resort(cx).is_ready() {
                return Poll::Ready(());
            }
            scope.stream_timeout.poll_stuck(cx)
        })
        .await;
        if !scope.has_begun.load(Relaxed) && scope.disconnect.failure().is_none() {
            // Pingora has answered 400 to a head that the policy would have taken.
            let (method, fields) = (&Method::try_from("-").unwrap_or_default(), &HeaderMap::new());
            let version = Version::HTTP_11;
            let head = RequestHead { method, target: b"", authority: None, version, fields };
            let now = Instant::now();
            self.shared.generation().policy.record_refusal(
                &head,
                &scope.peer,
                Refusal::Malformed,
                (now, now),
            );
        }
    }
}
