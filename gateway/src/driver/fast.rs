//! The fast path: ordinary requests to plain HTTP/1 backends, relayed from and into byte buffers.
//!
//! `Policy::route` chooses it from the head and the route, before anything is counted, picked or sent.
//! There is no later handover to Pingora, so it must handle every response that a backend may give.

mod buffer;
mod relay;
mod request;
mod upstream_request;

use std::sync::Arc;

use bytes::BytesMut;
use tokio::io::AsyncWriteExt;

pub use self::request::Request;
use crate::downstream::ClientSocket;
use crate::downstream::Http1Client;
use crate::downstream::http2::Http2Stream;
use crate::shared_state::SharedState;
use crate::timer::Timer;
use crate::upstream::IdleConnections;

pub struct FastDriver {
    pub shared: Arc<SharedState>,
    pub idle_connections: Arc<IdleConnections>,
}

pub struct Http1Request {
    pub request: Box<Request>,
    pub body_length: u64,
    pub keeps_alive: bool,
}

impl FastDriver {
    /// `None` if the connection may not go on.
    pub async fn serve_http1(
        &self,
        Http1Request { request, body_length, keeps_alive }: Http1Request,
        socket: &mut ClientSocket,
        input: &mut BytesMut,
        timer: &mut Timer,
    ) -> Option<()> {
        let mut client =
            Http1Client::new(socket, input, request.timeouts, body_length, keeps_alive);
        let serve = request.serve(&self.shared, &self.idle_connections, &mut client, timer);
        // Boxed, so that an idle connection does not carry a request's state.
        let has_ended_well = Box::pin(serve).await;
        if client.keeps_alive {
            return has_ended_well.then_some(());
        }
        // TLS sends close_notify. The connection's idle timeout limits the wait.
        let _ = socket.shutdown().await;
        None
    }

    pub async fn serve_stream(&self, request: Box<Request>, stream: &mut Http2Stream) {
        let mut timer = Timer::spare();
        // Boxed, since spawning a task copies its state several times.
        Box::pin(request.serve(&self.shared, &self.idle_connections, stream, &mut timer)).await;
        timer.keep_as_spare();
    }
}
