//! Watches for the client to leave while Pingora serves its request.
//!
//! Pingora looks at the client only while it relays. It does not while a hook waits for a guard or in a
//! queue, while it connects, or while a write to the backend is blocked.

use std::sync::Weak;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use evenkeel_policy::{Failure, FailureKind};
use parking_lot::Mutex;
use tokio::io::BufWriter;

use crate::downstream::ClientSocket;
use crate::downstream::http2::Http2Stream;

/// A second handle on the client of Pingora's session.
pub enum ClientHandle {
    Http1(Weak<Mutex<BufWriter<ClientSocket>>>),
    Http2(Weak<Mutex<Http2Stream>>),
}

#[derive(Default)]
pub struct DisconnectWatch {
    allows_half_close: AtomicBool,
    failure: Mutex<Option<Failure>>,
}

impl DisconnectWatch {
    /// Says whether an HTTP/1 client may stop sending without being taken to have left. It may while it
    /// waits for nothing but a write of the gateway's, which will fail if the client has really gone.
    pub fn allow_half_close(&self, is_allowed: bool) {
        self.allows_half_close.store(is_allowed, Relaxed);
    }

    /// Is ready if the client has left. The request must then be dropped.
    pub fn poll(&self, cx: &mut Context<'_>, client: &ClientHandle) -> Poll<()> {
        let failure = match client {
            ClientHandle::Http1(_) if self.allows_half_close.load(Relaxed) => return Poll::Pending,
            ClientHandle::Http1(socket) => {
                let Some(socket) = socket.upgrade() else { return Poll::Pending };
                ready!(socket.lock().get_mut().poll_closed(cx));
                Failure::closed(FailureKind::ClientLeft)
            }
            ClientHandle::Http2(stream) => {
                let Some(stream) = stream.upgrade() else { return Poll::Pending };
                ready!(stream.lock().poll_disconnect(cx))
            }
        };
        *self.failure.lock() = Some(failure);
        Poll::Ready(())
    }

    /// How the client left, if [`Self::poll`] has seen that.
    pub fn failure(&self) -> Option<Failure> {
        self.failure.lock().clone()
    }
}
