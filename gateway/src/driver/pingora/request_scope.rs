//! What the hooks, the streams and the driver share about one request. Pingora's hooks have no way to
//! say whose request they serve, or to give anything back.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Context, Poll};

use evenkeel_policy::{DownstreamPeer, Failure};
use parking_lot::Mutex;
use pingora_core::protocols::http::ServerSession;

use super::blocked_upload::BlockedUploadWatch;
use super::disconnect::DisconnectWatch;
use super::refused_upload::UploadWatch;
use super::stream_timeout::StreamTimeout;
use super::total_timeout::TotalTimeout;
use super::tunnel::Handover;
use crate::downstream::Connection;
use crate::shared_state::SharedState;

tokio::task_local! {
    pub static SCOPE: Arc<RequestScope>;
}

pub struct RequestScope {
    pub shared: Arc<SharedState>,
    pub connection: Arc<Connection>,
    pub peer: DownstreamPeer,
    /// Pingora has accepted the head, and run a hook.
    pub has_begun: AtomicBool,
    pub disconnect: DisconnectWatch,
    pub stream_timeout: StreamTimeout,
    pub total_timeout: TotalTimeout,
    pub upload: UploadWatch,
    pub blocked_upload: BlockedUploadWatch,
    pub tunnel: Arc<Handover>,
    /// An HTTP/1 session that has ended well.
    pub reusable: Mutex<Option<Box<ServerSession>>>,
}

impl RequestScope {
    pub fn new(
        shared: &Arc<SharedState>,
        connection: &Arc<Connection>,
        peer: &DownstreamPeer,
    ) -> Arc<Self> {
        Arc::new(Self {
            shared: shared.clone(),
            connection: connection.clone(),
            peer: peer.share(),
            has_begun: false.into(),
            disconnect: DisconnectWatch::default(),
            stream_timeout: StreamTimeout::default(),
            total_timeout: TotalTimeout::default(),
            upload: UploadWatch::default(),
            blocked_upload: BlockedUploadWatch::default(),
            tunnel: Arc::default(),
            reusable: Mutex::default(),
        })
    }

    /// For a read of the client that has to wait. Pingora makes none while it writes to an HTTP/2 backend.
    pub fn poll_timeout(&self, cx: &mut Context<'_>) -> Poll<Failure> {
        self.blocked_upload.write_has_ended();
        match self.total_timeout.poll_timeout(cx) {
            Poll::Pending => self.stream_timeout.poll_timeout(cx),
            overdue => overdue,
        }
    }
}
