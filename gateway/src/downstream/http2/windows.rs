//! The flow-control windows that an HTTP/2 client is given for its uploads.
//!
//! A distant client needs a large window to upload fast. `h2` counts a stream's unread bytes against the
//! connection's window too, so fixed windows would either let a few stalled uploads hold up all the
//! others, or let one connection hold 200 MiB. Instead, streams have wide windows until stalled uploads
//! fill the connection's. Then every stream's window is narrowed, and the connection's grows to hold them all.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use bytes::Bytes;
use h2::server::Connection;
use tokio::time::{Sleep, sleep};

use super::totals::MAX_STREAMS;
use crate::downstream::ClientSocket;

/// `h2` renews a window once a third of it is used. At a round trip of 50 ms this allows 28 to 42 MB/s.
pub const WIDE_STREAM_WINDOW: u32 = 2 << 20;
pub const CONNECTION_WINDOW: u32 = 8 << 20;
/// As in nginx.
const NARROW_STREAM_WINDOW: u32 = 64 << 10;
/// While windows are narrow, the connection's is this much larger than what is unread.
const HEADROOM: u32 = 1 << 20;
/// A client that keeps to its streams' windows never reaches this. One that ignores them stops here.
const MAX_CONNECTION_WINDOW: u32 = 16 << 20;
const _: () = assert!(
    CONNECTION_WINDOW + MAX_STREAMS * NARROW_STREAM_WINDOW + HEADROOM <= MAX_CONNECTION_WINDOW
);

/// The unread bytes at which the state changes. The gaps keep it from changing with every frame.
const PAUSE_AT: u32 = CONNECTION_WINDOW / 8 * 7;
const RESUME_BELOW: u32 = CONNECTION_WINDOW / 8 * 6;
const WIDEN_BELOW: u32 = CONNECTION_WINDOW / 2;
const PAUSE: Duration = Duration::from_millis(100);

pub struct ReceiveWindows {
    state: State,
    connection_window: u32,
}

enum State {
    Wide,
    /// The connection's window is nearly full, and is not renewed. Backends that are only busy catch up
    /// meanwhile. Otherwise the client uses up its window, so that no frame which it sized for a wide
    /// window can follow its acknowledgement of the narrow one. `h2` would reset that stream.
    Paused(Pin<Box<Sleep>>),
    Narrow,
}

impl ReceiveWindows {
    /// For a connection that began with [`WIDE_STREAM_WINDOW`] and [`CONNECTION_WINDOW`].
    pub fn new() -> Self {
        Self { state: State::Wide, connection_window: CONNECTION_WINDOW }
    }

    /// Fits the windows to the bytes that are `unread`. Returns whether `h2` has something new to send.
    ///
    /// `h2` refuses a new stream window until the client has acknowledged the last, so call this again
    /// after each poll of the connection.
    pub fn adjust(
        &mut self,
        cx: &mut Context<'_>,
        h2: &mut Connection<ClientSocket, Bytes>,
        unread: usize,
    ) -> bool {
        let unread = unread.min(MAX_CONNECTION_WINDOW as usize) as u32;
        let mut set_stream_window = |size| h2.set_initial_window_size(size).is_ok();
        let next = match &mut self.state {
            State::Wide => (unread >= PAUSE_AT).then(|| State::Paused(Box::pin(sleep(PAUSE)))),
            State::Paused(_) if unread < RESUME_BELOW => Some(State::Wide),
            State::Paused(pause) => {
                let is_over = pause.as_mut().poll(cx).is_ready();
                (is_over && set_stream_window(NARROW_STREAM_WINDOW)).then_some(State::Narrow)
            }
            State::Narrow => (unread < WIDEN_BELOW && set_stream_window(WIDE_STREAM_WINDOW))
                .then_some(State::Wide),
        };
        let has_changed = next.map(|next| self.state = next).is_some();
        let window = match self.state {
            State::Wide => CONNECTION_WINDOW,
            State::Paused(_) => 0,
            State::Narrow => (unread + HEADROOM).min(MAX_CONNECTION_WINDOW),
        };
        let is_resized = std::mem::replace(&mut self.connection_window, window) != window;
        if is_resized {
            h2.set_target_window_size(window);
        }
        has_changed || is_resized
    }
}
