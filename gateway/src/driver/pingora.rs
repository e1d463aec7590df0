//! The driver on Pingora's `ProxyHttp`. It can serve every request.

mod early_response;
mod failures;
mod heads;
mod hooks;
mod http10;
mod stream;
mod tunnel;

use std::sync::Arc;

use bytes::BytesMut;
use pingora_core::apps::HttpServerApp;
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::http::v2::server::HttpSession;
use pingora_core::server::configuration::ServerConf;
use pingora_proxy::{HttpProxy, http_proxy};
use tokio::sync::watch;

use crate::config::MAX_ATTEMPTS;
use crate::downstream::{ClientSocket, Connection};
use crate::policy::{Peer, Policy};
use crate::upstream::IdleConnections;
pub use early_response::let_upload_end;
pub use failures::failure;
pub use heads::view;
use hooks::{CALL, Call, Proxy};
pub use stream::ClientStream;

pub struct PingoraDriver {
    proxy: Arc<HttpProxy<Proxy>>,
    /// Always false: the hooks close a connection that is draining.
    shutdown: watch::Receiver<bool>,
}

impl PingoraDriver {
    pub fn new(policy: Arc<Policy>, idle_connections: Arc<IdleConnections>) -> Self {
        let settings = ServerConf {
            max_retries: MAX_ATTEMPTS as usize,
            upstream_keepalive_pool_size: idle_connections.limit(),
            threads: 1,
            ..ServerConf::default()
        };
        let proxy = http_proxy(&Arc::new(settings), Proxy { policy, idle_connections });
        Self { proxy: Arc::new(proxy), shutdown: watch::channel(false).1 }
    }

    /// Serves the one request that `input` begins. If the connection may go on, gives back its socket
    /// and whatever has come of later requests.
    pub async fn serve_http1(
        &self,
        socket: ClientSocket,
        input: BytesMut,
        peer: &Peer,
        max_head_bytes: usize,
    ) -> Option<(ClientSocket, BytesMut)> {
        let call = Call::new(socket.connection(), peer);
        let stream = ClientStream::for_http1(socket, input.len(), max_head_bytes);
        let mut session = ServerSession::new_http1(stream);
        session.set_pipelining_enabled(true);
        session.set_pipelined_prefix(input);
        // Unlimited, as far as Pingora goes: the watchdog keeps the time.
        session.set_keepalive(Some(0));
        CALL.scope(call.clone(), self.proxy.process_new_http(session, &self.shutdown)).await;
        let session = call.reusable.lock().take()?;
        let (stream, input) = session.finish().await.ok()??.into_parts();
        Some((ClientStream::into_socket(stream)?, input.unwrap_or_default()))
    }

    pub async fn serve_stream(
        &self,
        stream: HttpSession,
        connection: &Arc<Connection>,
        peer: &Peer,
    ) {
        let serve = self.proxy.process_new_http(ServerSession::new_http2(stream), &self.shutdown);
        CALL.scope(Call::new(connection, peer), serve).await;
    }
}
