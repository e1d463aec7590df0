//! Keeps new requests off an HTTP/2 connection on which the backend has stopped reading an upload.
//!
//! Many servers count unread bytes against the whole connection's window, so every other request body
//! on that connection would wait too. Pingora's pool cannot be told to pass over a connection. It does
//! keep numbered groups of connections apart, so a request takes the lowest group with no blocked upload.

use std::collections::BTreeMap;
use std::task::Context;

use evenkeel_config::Address;
use parking_lot::RwLock;
use tokio::time::Instant;

use crate::timer::Timer;
use crate::upstream::UPLOAD_BLOCKED_AFTER;

/// A backend, and the number of one group of connections to it.
type Group = (Address, u64);

/// How many uploads are blocked in each group that has any.
static BLOCKED: RwLock<BTreeMap<Group, usize>> = RwLock::new(BTreeMap::new());

/// Watches the writes of one attempt's body to an HTTP/2 backend.
pub struct BlockedUploadWatch {
    group: Group,
    /// When the write in progress comes to count as blocked.
    deadline: Option<Instant>,
    timer: Timer,
    is_blocked: bool,
}

impl BlockedUploadWatch {
    pub fn new(backend: Address) -> Self {
        let blocked = BLOCKED.read();
        let number =
            (0..).find(|&number| !blocked.contains_key(&(backend, number))).unwrap_or_default();
        Self {
            group: (backend, number),
            deadline: None,
            timer: Timer::default(),
            is_blocked: false,
        }
    }

    /// The group of connections that the attempt must use.
    pub fn group(&self) -> u64 {
        self.group.1
    }

    /// Notes that the last write has ended, and whether another begins.
    pub fn set_writing(&mut self, is_writing: bool) {
        self.deadline = is_writing.then(|| Instant::now() + UPLOAD_BLOCKED_AFTER);
        if std::mem::take(&mut self.is_blocked) {
            let mut blocked = BLOCKED.write();
            if let Some(count @ 2..) = blocked.remove(&self.group) {
                blocked.insert(self.group, count - 1);
            }
        }
    }

    /// Call it whenever the attempt has to wait.
    pub fn poll(&mut self, cx: &mut Context<'_>) {
        if self.deadline.take_if(|time| self.timer.poll_until(cx, *time).is_ready()).is_some() {
            self.is_blocked = true;
            *BLOCKED.write().entry(self.group).or_default() += 1;
        }
    }
}

impl Drop for BlockedUploadWatch {
    fn drop(&mut self) {
        self.set_writing(false);
    }
}
