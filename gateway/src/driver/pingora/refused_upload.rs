//! Frees Pingora from writing to an HTTP/1 backend that has refused an upload and stopped reading.
//!
//! While a write is blocked, Pingora reads no response. Shutting the socket for writing fails the
//! write, and Pingora then reads on.

use std::os::fd::RawFd;
use std::task::Context;
use std::time::Duration;

use evenkeel_policy::stops_upload;
use nix::sys::socket::{MsgFlags, Shutdown, recv, shutdown};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::timer::Timer;

/// A smaller body fits the sockets' buffers.
const MIN_BYTES: usize = 64 << 10;
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// So many looks in a row must find an answer unread. One could have come just before the first.
const LOOKS: u32 = 2;

#[derive(Default)]
pub struct UploadWatch(Mutex<Option<State>>);

struct State {
    socket: RawFd,
    /// Pingora has read the refusal itself.
    is_refused: bool,
    sightings: u32,
    /// Set once the body is large enough to block.
    next_look: Option<Instant>,
    timer: Timer,
}

impl UploadWatch {
    /// [`Self::stop`] must be called before the task next waits after Pingora lets go of `socket`.
    pub fn watch(&self, socket: RawFd) {
        let (is_refused, sightings, next_look, timer) = Default::default();
        *self.0.lock() = Some(State { socket, is_refused, sightings, next_look, timer });
    }

    pub fn stop(&self) {
        *self.0.lock() = None;
    }

    /// Pingora has taken more of the body, `total` bytes in all.
    pub fn progress(&self, total: usize) {
        if let Some(state) = self.0.lock().as_mut().filter(|_| total >= MIN_BYTES) {
            (state.sightings, state.next_look) = (0, Some(Instant::now() + LOOK_EVERY));
        }
    }

    pub fn refused(&self) {
        self.0.lock().iter_mut().for_each(|state| state.is_refused = true);
    }

    pub fn poll(&self, cx: &mut Context<'_>) {
        let mut watched = self.0.lock();
        while let Some(state) = &mut *watched
            && state.next_look.is_some_and(|time| state.timer.poll_until(cx, time).is_ready())
        {
            state.next_look = Some(Instant::now() + LOOK_EVERY);
            state.sightings = if state.has_unread_refusal() { state.sightings + 1 } else { 0 };
            if state.is_refused || state.sightings >= LOOKS {
                let _ = shutdown(state.socket, Shutdown::Write);
                *watched = None;
            }
        }
    }
}

impl State {
    /// Under TLS it cannot be told from a success, and so is never seen.
    fn has_unread_refusal(&self) -> bool {
        let mut start = [0; b"HTTP/1.1 403 ".len()];
        let _ = recv(self.socket, &mut start, MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT);
        let mut response = httparse::Response::new(&mut []);
        let _ = response.parse(&start);
        response.code.is_some_and(stops_upload)
    }
}
