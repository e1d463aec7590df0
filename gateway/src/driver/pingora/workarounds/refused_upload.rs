//! Frees Pingora from writing to an HTTP/1 backend that has refused an upload and stopped reading.
//!
//! While a write is blocked, Pingora reads no response. Shutting the socket for writing fails the
//! write, and Pingora then reads on.

use std::os::fd::RawFd;
use std::task::{Context, Poll};
use std::time::Duration;

use evenkeel_policy::stops_upload;
use nix::sys::socket::{MsgFlags, Shutdown, recv, shutdown};
use tokio::time::Instant;

use crate::timer::Timer;

/// A smaller body fits the sockets' buffers.
const MIN_BYTES: usize = 64 << 10;
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// How many looks in a row must find a refusal unread. A refusal may have come just before the first look.
const LOOKS: u32 = 2;

/// Watches one attempt's socket for a refusal that Pingora is not reading. It must not be polled once
/// Pingora has let go of that socket.
pub struct RefusedUploadWatch {
    socket: RawFd,
    /// Pingora has read the refusal itself.
    pub is_refused: bool,
    sightings: u32,
    body_bytes: usize,
    /// When to look at the socket next. `None` while the body is too small to block a write.
    next_look: Option<Instant>,
    timer: Timer,
}

impl RefusedUploadWatch {
    pub fn new(socket: RawFd) -> Self {
        Self {
            socket,
            is_refused: false,
            sightings: 0,
            body_bytes: 0,
            next_look: None,
            timer: Timer::default(),
        }
    }

    /// Pingora has taken so many more bytes of the body.
    pub fn progress(&mut self, bytes: usize) {
        self.body_bytes += bytes;
        self.sightings = 0;
        self.next_look = (self.body_bytes >= MIN_BYTES).then(|| Instant::now() + LOOK_EVERY);
    }

    /// Is ready once it has shut the socket for writing.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.next_look.is_some_and(|time| self.timer.poll_until(cx, time).is_ready()) {
            self.next_look = Some(Instant::now() + LOOK_EVERY);
            self.sightings = if self.has_unread_refusal() { self.sightings + 1 } else { 0 };
            if self.is_refused || self.sightings >= LOOKS {
                let _ = shutdown(self.socket, Shutdown::Write);
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }

    /// Under TLS it cannot be told from a success, and so is never seen.
    fn has_unread_refusal(&self) -> bool {
        let mut start = [0; b"HTTP/1.1 403 ".len()];
        let _ = recv(self.socket, &mut start, MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT);
        let mut response = httparse::Response::new(&mut []);
        let _ = response.parse(&start);
        response.code.is_some_and(stops_upload)
    }
}
