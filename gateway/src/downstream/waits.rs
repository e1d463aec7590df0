//! What a connection is waiting for from its client, and since when. At `max_connections` this tells a
//! stalled client from a slow one.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Who waits for the client.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub enum Waiter {
    /// The connection as a whole, and so also an HTTP/1 request.
    Socket,
    /// An HTTP/2 stream, by its identifier.
    Stream(u32),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    /// The client has yet to send more of a request's body.
    Upload,
    /// The client has yet to take more of a response.
    Download,
}

/// The waits of one connection. A request that never waits for its client takes no lock here.
#[derive(Default)]
pub struct ClientWaits {
    has_any: AtomicBool,
    list: Mutex<Vec<Wait>>,
}

struct Wait {
    waiter: Waiter,
    direction: Direction,
    since: Instant,
    task: Waker,
    is_cut: bool,
}

impl ClientWaits {
    /// Notes that `waiter` has to wait. It is ready if that wait has been cut to make room.
    pub fn poll_cut(&self, cx: &Context<'_>, waiter: Waiter, direction: Direction) -> Poll<()> {
        let mut list = self.list.lock();
        match list.iter().find(|wait| (wait.waiter, wait.direction) == (waiter, direction)) {
            Some(wait) if wait.is_cut => return Poll::Ready(()),
            Some(_) => {}
            None => {
                let (since, task) = (Instant::now(), cx.waker().clone());
                list.push(Wait { waiter, direction, since, task, is_cut: false });
                self.has_any.store(true, Relaxed);
            }
        }
        Poll::Pending
    }

    /// Bytes have moved. That ends the wait in `direction`, and begins the waiter's other wait anew.
    /// Downloads share the client's bandwidth in an order that it may choose, so progress by one also
    /// counts for the others.
    #[inline]
    pub fn progress(&self, waiter: Waiter, direction: Direction) {
        self.retain(|wait| {
            let is_own = wait.waiter == waiter;
            if is_own || (direction, wait.direction) == (Direction::Download, Direction::Download) {
                wait.since = Instant::now();
            }
            !is_own || wait.direction != direction
        });
    }

    /// The waiter's request has ended. The socket may still be writing its response.
    #[inline]
    pub fn end(&self, waiter: Waiter) {
        self.retain(|wait| {
            wait.waiter != waiter
                || (waiter, wait.direction) == (Waiter::Socket, Direction::Download)
        });
    }

    /// The waiters that have seen no progress for over `limit`, in order.
    pub(super) fn stalled(&self, limit: Duration) -> Vec<Waiter> {
        let list = self.list.lock();
        let stalled = list.iter().filter(|wait| wait.since.elapsed() > limit);
        let mut waiters: Vec<_> = stalled.map(|wait| wait.waiter).collect();
        waiters.sort_unstable();
        waiters.dedup();
        waiters
    }

    /// Makes each wait that has lasted over `limit` fail.
    pub(super) fn cut_stalled(&self, limit: Duration) {
        for wait in self.list.lock().iter_mut().filter(|wait| wait.since.elapsed() > limit) {
            wait.is_cut = true;
            wait.task.wake_by_ref();
        }
    }

    #[inline]
    fn retain(&self, keep: impl FnMut(&mut Wait) -> bool) {
        if self.has_any.load(Relaxed) {
            let mut list = self.list.lock();
            list.retain_mut(keep);
            self.has_any.store(!list.is_empty(), Relaxed);
        }
    }
}
