//! The fast path's connections to HTTP/2 backends, each of which carries many requests.
//!
//! Each thread has its own, and runs their tasks. So the frames of all the requests that a thread serves in one
//! batch leave in one write, and no other thread wants the locks that a request takes.

mod connection;
mod session;

use std::collections::HashSet;
use std::sync::Arc;

use dashmap::DashMap;
use evenkeel_config::{Address, PoolConfig};
use evenkeel_policy::{Attempts, Failure};
use evenkeel_pool::PerThread;
use foldhash::fast::RandomState;
use smallvec::SmallVec;
use tokio::time::Instant;

use self::connection::Connection;
pub use self::connection::{ConnectionSettings, Sharing, StreamSlot};
use super::idle::{CLOSED_AT_ONCE, SHARDS};
use super::transport::{ConnectionKey, STREAMS_A_CONNECTION};

/// Every thread's connections to HTTP/2 backends, whether they are opening, in use or idle.
pub struct MultiplexedConnections {
    by_thread: PerThread<ThreadConnections>,
    /// How many idle connections one thread keeps.
    max_idle: usize,
}

/// The connection that was chosen last comes first and is tried first, so that a surplus expires.
type BackendConnections = SmallVec<[Arc<Connection>; 1]>;

struct ThreadConnections(DashMap<ConnectionKey, BackendConnections, RandomState>);

impl Default for ThreadConnections {
    fn default() -> Self {
        Self(DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS))
    }
}

impl MultiplexedConnections {
    /// Each of `threads` keeps its share of `max_idle` idle connections.
    pub fn new(max_idle: usize, threads: usize) -> Self {
        Self { by_thread: PerThread::default(), max_idle: (max_idle / threads).max(1) }
    }

    /// Takes a place on a connection that is ready for a request, if this thread has one.
    #[inline]
    pub fn take(
        &self,
        backend: Address,
        pool: &PoolConfig,
        settings: ConnectionSettings,
        sharing: Sharing,
        now: Instant,
    ) -> Option<StreamSlot> {
        let key = ConnectionKey::new(backend, pool.tls.as_ref());
        let mut connections = self.by_thread.local().0.get_mut(&key)?;
        first_slot(&mut connections, settings, |own| own.slot_if_ready(sharing, now))
    }

    /// Waits for a place on a connection, and says whether another request has opened that. A connection is opened
    /// only if those that are opening already will have no room, so a burst of requests shares a few.
    pub async fn connect(
        &self,
        backend: Address,
        attempts: &Attempts,
        settings: ConnectionSettings,
        sharing: Sharing,
    ) -> Result<(StreamSlot, bool), Failure> {
        loop {
            let (slot, has_joined) = self.join_or_open(backend, attempts, settings, sharing);
            if !has_joined {
                slot.until_connected().await?;
                return Ok((slot, false));
            }
            if slot.is_confirmed().await? {
                return Ok((slot, true));
            }
        }
    }

    /// Gives a place on a connection that may not be ready yet, and says whether that connection existed.
    fn join_or_open(
        &self,
        backend: Address,
        attempts: &Attempts,
        settings: ConnectionSettings,
        sharing: Sharing,
    ) -> (StreamSlot, bool) {
        let now = Instant::now();
        let key = ConnectionKey::new(backend, attempts.config.tls.as_ref());
        let mut connections = self.by_thread.local().0.entry(key).or_default();
        let joined = first_slot(&mut connections, settings, |own| {
            own.slot_if_ready(sharing, now).or_else(|| own.slot_if_opening(sharing))
        });
        if let Some(slot) = joined {
            return (slot, true);
        }
        let expected_limit =
            connections.last().map_or(STREAMS_A_CONNECTION, |latest| latest.stream_limit());
        let (connection, slot) =
            Connection::open(backend, attempts, settings, sharing, expected_limit);
        connections.retain(|own| !own.is_retired());
        if sharing != Sharing::Private {
            connections.push(connection);
        }
        (slot, false)
    }

    /// Closes a few idle connections, to free their descriptors. Returns whether there were any.
    pub fn close_some(&self) -> bool {
        self.by_thread.iter().any(|thread| {
            let idle = thread.idle(CLOSED_AT_ONCE);
            idle.iter().for_each(|(_, connection)| connection.close_if_idle());
            !idle.is_empty()
        })
    }

    /// Retires the connections whose key is not in `listed`. Each closes after its last request.
    pub fn close_others(&self, listed: &HashSet<ConnectionKey>) {
        for thread in self.by_thread.iter() {
            for connections in thread.0.iter().filter(|own| !listed.contains(own.key())) {
                connections.iter().for_each(|connection| connection.retire());
            }
        }
    }

    /// Closes the idle connections that have expired, and those over the limit that are next to expire. Each close
    /// makes system calls, so run this on a blocking thread.
    pub fn sweep(&self, now: Instant) {
        for thread in self.by_thread.iter() {
            let mut idle = thread.idle(usize::MAX);
            idle.sort_unstable_by_key(|(expires, _)| *expires);
            let expired = idle.partition_point(|(expires, _)| *expires <= now);
            let surplus = idle.len().saturating_sub(self.max_idle);
            for (_, connection) in &idle[..expired.max(surplus)] {
                connection.close_if_idle();
            }
            thread.0.retain(|_, connections| {
                connections.retain(|own| !own.is_retired());
                !connections.is_empty()
            });
        }
    }
}

impl ThreadConnections {
    /// Up to `count` connections that carry no request, each with the time at which it expires.
    fn idle(&self, count: usize) -> Vec<(Instant, Arc<Connection>)> {
        let mut idle = Vec::new();
        for connections in &self.0 {
            let own = connections.iter().filter_map(|own| Some((own.idle_until()?, own.clone())));
            idle.extend(own.take(count - idle.len()));
            if idle.len() == count {
                break;
            }
        }
        idle
    }
}

/// The first place that `slot_on` finds on a connection with these `settings`.
#[inline]
fn first_slot(
    connections: &mut BackendConnections,
    settings: ConnectionSettings,
    slot_on: impl Fn(&Arc<Connection>) -> Option<StreamSlot>,
) -> Option<StreamSlot> {
    let mut alike = connections.iter().enumerate().filter(|(_, own)| own.settings == settings);
    let (index, slot) = alike.find_map(|(index, own)| Some((index, slot_on(own)?)))?;
    connections.swap(0, index);
    Some(slot)
}
