//! The idle connections to plain HTTP/1 backends.
//!
//! Pingora's pool gives each idle connection a task, a timer and two channels, made anew for every
//! request. Here it is an entry in a list, and one task looks them all over.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dashmap::DashMap;
use pingora_core::upstreams::peer::{Tracer, Tracing};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::Instant;
use tokio_util::either::Either;

use crate::config::Address;

const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// So many that a request waits for only a sliver of a sweep.
const SHARDS: usize = 256;

pub(super) type Socket = Either<TcpStream, UnixStream>;

#[derive(Debug)]
pub struct IdleConnections {
    /// The latest last. It is also the first to be taken, so that a surplus expires.
    by_backend: DashMap<Address, Vec<Idle>>,
    count: AtomicUsize,
    in_pingora: Count,
    limit: usize,
}

/// The open HTTP/1 connections that Pingora pools, idle or not.
#[derive(Clone, Debug, Default)]
struct Count(Arc<AtomicUsize>);

impl Tracing for Count {
    fn on_connected(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn on_disconnected(&self) {
        self.0.fetch_sub(1, Relaxed);
    }

    fn boxed_clone(&self) -> Box<dyn Tracing> {
        Box::new(self.clone())
    }
}

#[derive(Debug)]
struct Idle {
    socket: Socket,
    expires: Instant,
}

impl Idle {
    fn is_usable(&self, now: Instant) -> bool {
        now < self.expires && is_quiet(&self.socket)
    }
}

/// Neither closed nor sent to. It makes no system call unless the reactor has seen an event.
fn is_quiet(socket: &Socket) -> bool {
    let read = match socket {
        Either::Left(socket) => socket.try_read(&mut [0]),
        Either::Right(socket) => socket.try_read(&mut [0]),
    };
    read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

impl IdleConnections {
    pub fn new(limit: usize) -> Self {
        Self {
            by_backend: DashMap::with_shard_amount(SHARDS),
            count: AtomicUsize::new(0),
            in_pingora: Count::default(),
            limit,
        }
    }

    /// Makes a connection of Pingora's count against the limit.
    pub(super) fn tracer(&self) -> Tracer {
        Tracer(self.in_pingora.boxed_clone())
    }

    /// Pingora's cannot be closed from here, so they may take no more than half of the limit away.
    fn room(&self) -> usize {
        self.limit - self.in_pingora.0.load(Relaxed).min(self.limit / 2)
    }

    pub(super) fn take(&self, backend: Address) -> Option<Socket> {
        let (mut list, now) = (self.by_backend.get_mut(&backend)?, Instant::now());
        loop {
            let idle = list.pop()?;
            self.count.fetch_sub(1, Relaxed);
            if idle.is_usable(now) {
                return Some(idle.socket);
            }
        }
    }

    /// Closes it if there is no room.
    pub(super) fn keep(&self, backend: Address, socket: Socket, time: Duration) {
        let one_more = |count| (count < self.room()).then_some(count + 1);
        if is_quiet(&socket) && self.count.fetch_update(Relaxed, Relaxed, one_more).is_ok() {
            let idle = Idle { socket, expires: Instant::now() + time };
            self.by_backend.entry(backend).or_insert_with(|| Vec::with_capacity(1)).push(idle);
        }
    }

    /// Never returns. Run it off the request threads.
    pub async fn tend(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            let idle = self.clone();
            // Thousands can expire at once, and each close is a system call.
            let _ = tokio::task::spawn_blocking(move || idle.sweep(Instant::now())).await;
        }
    }

    /// Closes those that have expired, or that their backends have closed. At the limit, the tenth
    /// that is next to expire goes too, so that removed backends' connections keep no others out.
    fn sweep(&self, now: Instant) {
        let mut horizon = now;
        if self.count.load(Relaxed) >= self.room() {
            let mut times = Vec::new();
            self.by_backend.iter().for_each(|list| times.extend(list.iter().map(|i| i.expires)));
            times.sort_unstable();
            horizon = times.get(times.len() / 10).map_or(now, |&time| time.max(now));
        }
        // They close when this is dropped, with no lock held.
        let mut unusable = Vec::new();
        self.by_backend.retain(|_, list| {
            unusable.extend(list.extract_if(.., |idle| !idle.is_usable(horizon)));
            !list.is_empty()
        });
        self.count.fetch_sub(unusable.len(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3_600);

    fn backend(port: u16) -> Address {
        Address::Ip(([127, 0, 0, 1], port).into())
    }

    /// Returns the backend's end.
    fn keep(idle: &IdleConnections, port: u16, time: Duration) -> UnixStream {
        let (ours, theirs) = UnixStream::pair().unwrap();
        idle.keep(backend(port), Either::Right(ours), time);
        theirs
    }

    #[tokio::test]
    async fn one_that_is_closed_written_to_or_expired_is_never_handed_out() {
        let idle = IdleConnections::new(9);
        let mut sound = keep(&idle, 1, HOUR);
        drop(keep(&idle, 1, HOUR));
        let (_expired, mut talkative) = (keep(&idle, 1, Duration::ZERO), keep(&idle, 1, HOUR));
        talkative.write_all(b"HTTP/1.1 408").await.unwrap();
        tokio::task::yield_now().await;

        assert!(idle.take(backend(2)).is_none());
        idle.take(backend(1)).unwrap().write_all(b"!").await.unwrap();
        assert_eq!(sound.read_u8().await.unwrap(), b'!');
        assert!(idle.take(backend(1)).is_none());
        assert_eq!(idle.count.load(Relaxed), 0);
    }

    #[tokio::test]
    async fn at_the_limit_a_sweep_makes_room_by_closing_the_next_to_expire() {
        let idle = IdleConnections::new(3);
        (0..9).for_each(|_| idle.tracer().0.on_connected());
        let _ends = [(1, 2), (2, 1), (3, 3)].map(|(port, hours)| keep(&idle, port, HOUR * hours));
        idle.sweep(Instant::now());
        let _later = keep(&idle, 4, HOUR);
        let kept = [1, 2, 3, 4].map(|port| idle.take(backend(port)).is_some());
        assert_eq!(kept, [true, false, false, true]);
    }
}
