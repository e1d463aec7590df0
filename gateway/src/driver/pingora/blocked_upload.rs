//! Keeps new requests off an HTTP/2 connection on which the backend has stopped reading an upload.
//!
//! Many servers count unread bytes against the whole connection's window, so every other request body
//! on that connection would wait too. Pingora's pool cannot be told to pass over a connection. It does
//! keep numbered groups of connections apart, so a request takes the lowest group with no blocked upload.

use std::collections::BTreeMap;
use std::task::Context;
use std::time::Duration;

use evenkeel_config::Address;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use crate::timer::Timer;

/// A shorter wait is ordinary: even a stream's first write waits for the connection's task.
const BLOCKED_AFTER: Duration = Duration::from_millis(50);

/// A backend, and the number of one group of connections to it.
type Group = (Address, u64);

/// How many uploads are blocked in each group that has any.
static BLOCKED: RwLock<BTreeMap<Group, usize>> = RwLock::new(BTreeMap::new());

/// Watches the writes of one request's body to an HTTP/2 backend.
#[derive(Default)]
pub struct BlockedUploadWatch(Mutex<Option<Upload>>);

struct Upload {
    group: Group,
    /// When the write in progress comes to count as blocked.
    deadline: Option<Instant>,
    timer: Timer,
    is_blocked: bool,
}

impl BlockedUploadWatch {
    /// Begins to watch an attempt on `backend`, and returns the group that the attempt must use.
    pub fn choose_group(&self, backend: Address) -> u64 {
        let number = {
            let blocked = BLOCKED.read();
            (0..).find(|&number| !blocked.contains_key(&(backend, number))).unwrap_or_default()
        };
        let (group, timer) = ((backend, number), Timer::default());
        *self.0.lock() = Some(Upload { group, deadline: None, timer, is_blocked: false });
        number
    }

    pub fn stop(&self) {
        *self.0.lock() = None;
    }

    pub fn write_begins(&self) {
        if let Some(upload) = &mut *self.0.lock() {
            upload.unblock();
            upload.deadline = Some(Instant::now() + BLOCKED_AFTER);
        }
    }

    pub fn write_has_ended(&self) {
        if let Some(upload) = &mut *self.0.lock() {
            upload.unblock();
            upload.deadline = None;
        }
    }

    /// Call it whenever the request has to wait.
    pub fn poll(&self, cx: &mut Context<'_>) {
        if let Some(upload) = &mut *self.0.lock()
            && upload
                .deadline
                .take_if(|time| upload.timer.poll_until(cx, *time).is_ready())
                .is_some()
        {
            upload.is_blocked = true;
            *BLOCKED.write().entry(upload.group).or_default() += 1;
        }
    }
}

impl Upload {
    fn unblock(&mut self) {
        if std::mem::take(&mut self.is_blocked) {
            let mut blocked = BLOCKED.write();
            if let Some(count @ 2..) = blocked.remove(&self.group) {
                blocked.insert(self.group, count - 1);
            }
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.unblock();
    }
}
