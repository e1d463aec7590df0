//! What one attempt and Pingora pass to each other.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use evenkeel_policy::Failure;
use parking_lot::Mutex;
use pingora_core::protocols::http::HttpTask;
use pingora_core::upstreams::peer::HttpPeer;

use super::workarounds::{BlockedUploadWatch, RefusedUploadWatch, TunnelSlot};

/// Pingora must own its session, so the two sides share the pipe. One task runs both, and so the lock is
/// never contended.
pub type SharedPipe = Arc<Mutex<Pipe>>;

#[derive(Default)]
pub struct Pipe {
    /// The backend to connect to, until Pingora asks for it.
    pub peer: Option<Box<HttpPeer>>,
    pub is_backend_http2: bool,
    /// Whether Pingora's connection was open already. `None` until Pingora has a connection.
    pub is_reused: Option<bool>,
    pub has_body: bool,
    /// The next piece of the request's body, and whether it is the last, until Pingora takes it.
    pub request_piece: Option<(Bytes, bool)>,
    /// Pingora may not take `request_piece` in the present poll.
    pub holds_request_back: bool,
    /// Pingora has taken all of the request's body.
    pub is_request_taken: bool,
    /// The parts of the response that Pingora has read, and the pipeline has yet to take.
    pub response: VecDeque<HttpTask>,
    /// Why Pingora has ended the attempt.
    pub failure: Option<Failure>,
    /// The pipeline has ended the attempt, so the session fails whatever Pingora asks of it.
    pub is_cancelled: bool,
    pub blocked_upload: Option<BlockedUploadWatch>,
    pub refused_upload: Option<RefusedUploadWatch>,
    pub tunnel: Option<Arc<TunnelSlot>>,
}

impl Pipe {
    pub fn new(has_body: bool, is_backend_http2: bool) -> Self {
        Self { has_body, is_request_taken: !has_body, is_backend_http2, ..Self::default() }
    }
}
