//! What a client's connection is doing, shared between its socket, its requests and its watchdog.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

pub struct Connection {
    pub is_secure: bool,
    /// Set while a request's body is unfinished, and while the client takes no more of a response.
    pub is_uploading: AtomicBool,
    pub is_backed_up: AtomicBool,
    /// Response bytes not yet written. Over HTTP/2 a client that takes no more shows only here.
    pub owed_bytes: AtomicUsize,
    /// The client may still be sending, and a plain close would reset the response away.
    pub must_linger: AtomicBool,
    /// Asks the connection to make room for another.
    pub eviction: Notify,
    state: Mutex<State>,
}

struct State {
    peer: IpAddr,
    phase: Phase,
    since: Instant,
    /// Bytes received that no finished request accounts for.
    backlog: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// It has yet to begin its first request.
    New,
    Idle,
    /// This many bytes of a request's head, or of a handshake, have come.
    Head(usize),
    /// This many requests are being served.
    Serving(u32),
}

/// One request being served, until dropped.
pub struct Serving(pub Arc<Connection>);

impl Connection {
    pub fn new(peer: IpAddr, is_secure: bool) -> Self {
        Self {
            is_secure,
            is_uploading: AtomicBool::new(false),
            is_backed_up: AtomicBool::new(false),
            owed_bytes: AtomicUsize::new(0),
            must_linger: AtomicBool::new(false),
            eviction: Notify::new(),
            state: Mutex::new(State {
                peer: peer.to_canonical(),
                phase: Phase::New,
                since: Instant::now(),
                backlog: 0,
            }),
        }
    }

    /// The socket's peer, or the source in its PROXY header.
    pub fn peer(&self) -> IpAddr {
        self.state.lock().peer
    }

    pub fn set_peer(&self, peer: IpAddr) {
        self.state.lock().peer = peer.to_canonical();
    }

    /// With the time from which its deadline runs.
    pub fn phase(&self) -> (Phase, Instant) {
        let state = self.state.lock();
        (state.phase, state.since)
    }

    /// Outside a request, bytes belong to the next one's head.
    pub fn received(&self, bytes: usize) {
        let mut state = self.state.lock();
        state.backlog = state.backlog.wrapping_add(bytes);
        match state.phase {
            Phase::New => state.phase = Phase::Head(bytes),
            Phase::Idle => (state.phase, state.since) = (Phase::Head(bytes), Instant::now()),
            Phase::Head(so_far) => state.phase = Phase::Head(so_far + bytes),
            Phase::Serving(_) => {}
        }
    }

    /// The handshakes are over, and the time for the first head begins.
    pub fn established(&self) {
        let mut state = self.state.lock();
        (state.phase, state.since, state.backlog) = (Phase::New, Instant::now(), 0);
    }

    /// An HTTP/1 request has ended, whose head and body took this many bytes.
    pub fn account_for(&self, bytes: usize) {
        let mut state = self.state.lock();
        state.backlog = state.backlog.wrapping_sub(bytes);
    }

    /// Whether Pingora surely holds no bytes of a pipelined request; it has no way to ask. The framing
    /// of a chunked body is not accounted for, so after one the answer stays no.
    pub fn has_no_backlog(&self) -> bool {
        self.state.lock().backlog == 0
    }

    pub fn waits_on_client(&self) -> bool {
        self.is_uploading.load(Relaxed)
            || self.is_backed_up.load(Relaxed)
            || self.owed_bytes.load(Relaxed) > 0
    }

    pub fn serve(self: &Arc<Self>) -> Serving {
        let mut state = self.state.lock();
        match &mut state.phase {
            Phase::Serving(count) => *count += 1,
            _ => (state.phase, state.since) = (Phase::Serving(1), Instant::now()),
        }
        Serving(self.clone())
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.is_uploading.store(false, Relaxed);
        let mut state = self.0.state.lock();
        match &mut state.phase {
            Phase::Serving(count @ 2..) => *count -= 1,
            _ => {
                (state.phase, state.since) = (Phase::Idle, Instant::now());
                self.0.owed_bytes.store(0, Relaxed);
            }
        }
    }
}
