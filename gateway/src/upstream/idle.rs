//! The fast path's idle connections to backends.
//!
//! Each thread has its own, so reuse takes no lock that other threads want. A thread that has none to
//! a backend takes another thread's: otherwise a large fleet would need a connection for each backend
//! and thread, and under light traffic most would expire unused.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use dashmap::DashMap;
use evenkeel_pool::PerThread;
use foldhash::fast::RandomState;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::connection::BackendConnection;
use super::transport::ConnectionKey;

/// The number of locks over one thread's connections. A request waits for only that share of a sweep.
pub(super) const SHARDS: usize = 64;
/// Moving a connection between threads costs three system calls. So once in this many reuses a thread
/// opens a connection instead, and under steady load each soon has all that it needs.
const REUSES_A_NEW_CONNECTION: usize = 256;
/// When descriptors run short, the oldest connection to each of this many backends is closed.
pub(super) const CLOSED_AT_ONCE: usize = 16;

pub struct IdleConnections {
    by_thread: PerThread<ThreadConnections>,
    /// The open HTTP/1 connections that Pingora pools, idle or not.
    in_pingora: Arc<AtomicUsize>,
    limit: usize,
    threads: usize,
}

struct ThreadConnections {
    /// The latest last. It is also the first to be taken, so that a surplus expires.
    by_backend: DashMap<ConnectionKey, SmallVec<[Idle; 1]>, RandomState>,
    count: AtomicUsize,
    /// Since the thread last chose to open a connection.
    reuses: AtomicUsize,
}

impl Default for ThreadConnections {
    fn default() -> Self {
        let by_backend = DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS);
        Self { by_backend, count: 0.into(), reuses: 0.into() }
    }
}

struct Idle {
    connection: BackendConnection,
    expires: Instant,
}

impl Idle {
    fn is_usable(&mut self, now: Instant) -> bool {
        now < self.expires && self.connection.is_quiet()
    }
}

impl IdleConnections {
    /// Each of `threads` keeps its share of `limit`.
    pub fn new(limit: usize, threads: usize) -> Self {
        Self { by_thread: PerThread::default(), in_pingora: Arc::default(), limit, threads }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The count of Pingora's HTTP/1 connections, which lowers the limit.
    pub fn in_pingora(&self) -> Arc<AtomicUsize> {
        self.in_pingora.clone()
    }

    /// For one thread. Pingora's connections cannot be closed from here, so they may take no more than
    /// half of the limit away.
    fn room(&self) -> usize {
        let for_all = self.limit - self.in_pingora.load(Relaxed).min(self.limit / 2);
        (for_all / self.threads).max(1)
    }

    pub fn take(&self, backend: ConnectionKey, now: Instant) -> Option<BackendConnection> {
        let own = self.by_thread.local();
        let connection = own.take(backend, now).or_else(|| {
            let has_earned_one = own.reuses.load(Relaxed) >= REUSES_A_NEW_CONNECTION;
            // Near the limit, a further connection would only push another out.
            if has_earned_one && own.count.load(Relaxed) < self.room() * 3 / 4 {
                own.reuses.store(0, Relaxed);
                return None;
            }
            self.by_thread.iter().find_map(|other| other.take(backend, now)?.adopt())
        })?;
        own.reuses.fetch_add(1, Relaxed);
        Some(connection)
    }

    /// Closes it if there is no room.
    pub fn keep(&self, backend: ConnectionKey, connection: BackendConnection, expires: Instant) {
        let own = self.by_thread.local();
        if own.count.load(Relaxed) < self.room() {
            own.count.fetch_add(1, Relaxed);
            own.by_backend.entry(backend).or_default().push(Idle { connection, expires });
        }
    }

    /// Closes a few connections, to free their descriptors. Returns whether there were any.
    pub fn close_some(&self) -> bool {
        self.by_thread.iter().any(|thread| thread.close_some())
    }

    /// Closes those whose key is not in `listed`.
    pub fn close_others(&self, listed: &HashSet<ConnectionKey>) {
        for thread in self.by_thread.iter() {
            // They close when this is dropped, with no lock held.
            let mut removed = Vec::new();
            thread.by_backend.retain(|backend, list| {
                if !listed.contains(backend) {
                    removed.extend(list.drain(..));
                }
                !list.is_empty()
            });
            thread.count.fetch_sub(removed.len(), Relaxed);
        }
    }

    /// Thousands can expire at once, and each close is a system call: run it on a blocking thread.
    pub fn sweep(&self, now: Instant) {
        self.by_thread.iter().for_each(|thread| thread.sweep(self.room(), now));
    }
}

impl ThreadConnections {
    fn take(&self, backend: ConnectionKey, now: Instant) -> Option<BackendConnection> {
        let mut list = self.by_backend.get_mut(&backend)?;
        loop {
            let mut idle = list.pop()?;
            self.count.fetch_sub(1, Relaxed);
            if idle.is_usable(now) {
                return Some(idle.connection);
            }
        }
    }

    fn close_some(&self) -> bool {
        // They close when this is dropped, with no lock held.
        let mut closed = Vec::new();
        if self.count.load(Relaxed) > 0 {
            let lists = self.by_backend.iter_mut().filter(|list| !list.is_empty());
            closed.extend(lists.take(CLOSED_AT_ONCE).map(|mut list| list.remove(0)));
            self.count.fetch_sub(closed.len(), Relaxed);
        }
        !closed.is_empty()
    }

    /// Closes those that have expired, or that their backends have closed. At the limit, the tenth
    /// that is next to expire goes too, so that seldom used connections keep no others out.
    fn sweep(&self, room: usize, now: Instant) {
        let mut horizon = now;
        if self.count.load(Relaxed) >= room {
            let mut times = Vec::new();
            self.by_backend.iter().for_each(|list| times.extend(list.iter().map(|i| i.expires)));
            times.sort_unstable();
            horizon = times.get(times.len() / 10).map_or(now, |&time| time.max(now));
        }
        // They close when this is dropped, with no lock held.
        let mut unusable = Vec::new();
        self.by_backend.retain(|_, list| {
            unusable.extend(list.drain_filter(|idle| !idle.is_usable(horizon)));
            !list.is_empty()
        });
        self.count.fetch_sub(unusable.len(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use evenkeel_config::Address;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::UnixStream;

    use super::*;
    use crate::upstream::socket::Socket;

    const HOUR: Duration = Duration::from_secs(3_600);

    fn backend(port: u16) -> ConnectionKey {
        ConnectionKey::new(Address::Ip(([127, 0, 0, 1], port).into()), None)
    }

    fn take(idle: &IdleConnections, port: u16) -> Option<BackendConnection> {
        idle.take(backend(port), Instant::now())
    }

    /// Returns the backend's end.
    fn keep(idle: &IdleConnections, port: u16, time: Duration) -> UnixStream {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let connection = BackendConnection::plain(Socket::Right(ours));
        idle.keep(backend(port), connection, Instant::now() + time);
        theirs
    }

    #[tokio::test]
    async fn one_that_is_closed_written_to_or_expired_is_never_handed_out() {
        let idle = IdleConnections::new(9, 1);
        let mut sound = keep(&idle, 1, HOUR);
        drop(keep(&idle, 1, HOUR));
        let (_expired, mut talkative) = (keep(&idle, 1, Duration::ZERO), keep(&idle, 1, HOUR));
        talkative.write_all(b"HTTP/1.1 408").await.unwrap();
        tokio::task::yield_now().await;

        assert!(take(&idle, 2).is_none());
        take(&idle, 1).unwrap().write_all(b"!").await.unwrap();
        assert_eq!(sound.read_u8().await.unwrap(), b'!');
        assert!(take(&idle, 1).is_none());
        assert_eq!(idle.by_thread.local().count.load(Relaxed), 0);
    }

    #[tokio::test]
    async fn another_thread_takes_a_quiet_one_until_it_has_earned_its_own() {
        let idle = IdleConnections::new(100, 2);
        let [_first, _second, mut talkative] = [1, 2, 3].map(|port| keep(&idle, port, HOUR));
        // This thread's reactor does not run again, and so never sees it.
        talkative.write_all(b"HTTP/1.1 408").await.unwrap();
        let on_another_thread = || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
            let _in_runtime = runtime.enter();
            assert!(take(&idle, 3).is_none());
            for _ in 0..REUSES_A_NEW_CONNECTION {
                idle.keep(backend(1), take(&idle, 1).unwrap(), Instant::now() + HOUR);
            }
            [(); 2].map(|()| take(&idle, 2).is_some())
        };
        let taken = std::thread::scope(|scope| scope.spawn(on_another_thread).join().unwrap());
        assert_eq!(taken, [false, true]);
    }

    #[tokio::test]
    async fn at_the_limit_a_sweep_makes_room_by_closing_the_next_to_expire() {
        let idle = IdleConnections::new(3, 1);
        idle.in_pingora().store(9, Relaxed);
        let _ends = [(1, 2), (2, 1), (3, 3)].map(|(port, hours)| keep(&idle, port, HOUR * hours));
        idle.sweep(Instant::now());
        let _later = keep(&idle, 4, HOUR);
        let kept = [1, 2, 3, 4].map(|port| take(&idle, port).is_some());
        assert_eq!(kept, [true, false, false, true]);
    }
}
