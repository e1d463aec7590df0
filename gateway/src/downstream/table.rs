//! The open client connections, the cap on them, and which thread each is served by.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::connection::{Connection, Phase};
use super::waits::Waiter;
use crate::descriptors::Descriptor;
use crate::telemetry::ProcessMetrics;

/// How many connections are looked at to find one that can make room.
const SEARCH: usize = 128;
/// At the cap, how long a connection may take over a request's head, and how long it may be idle.
const HEAD_GRACE: Duration = Duration::from_secs(1);
const IDLE_GRACE: Duration = Duration::from_secs(5);

pub struct ConnectionTable {
    metrics: Arc<ProcessMetrics>,
    state: Mutex<State>,
    /// Tells a listener at the cap that a connection has closed.
    pub closed: Notify,
}

#[derive(Default)]
struct State {
    open: BTreeMap<u64, Arc<Connection>>,
    /// How many each thread serves.
    by_thread: Vec<usize>,
    next_id: u64,
    /// Where the next search begins.
    cursor: u64,
}

/// Keeps a connection in the table until dropped.
pub struct ConnectionGuard {
    pub connection: Arc<Connection>,
    pub thread: usize,
    table: Arc<ConnectionTable>,
    id: u64,
    _descriptor: Descriptor,
}

impl ConnectionTable {
    pub fn new(metrics: Arc<ProcessMetrics>, threads: usize) -> Self {
        let state = State { by_thread: vec![0; threads], ..State::default() };
        Self { metrics, state: Mutex::new(state), closed: Notify::new() }
    }

    /// `None` if the table is at `cap` and no connection may be closed to make room. One may if it has
    /// long been silent, or if all of its requests have waited on the client for over `stall_limit`
    /// with no progress. So stalled clients cannot keep others out, and an active one is never cut.
    pub fn register(
        self: &Arc<Self>,
        cap: usize,
        stall_limit: Duration,
    ) -> Option<ConnectionGuard> {
        let mut state = self.state.lock();
        let descriptor = Descriptor::for_client();
        if state.open.len() >= cap || descriptor.is_none() {
            state.evict(stall_limit)?;
            self.metrics.shed_connections.inc();
        }
        // An evicted connection frees its descriptor only once its own thread has closed it.
        let _descriptor = descriptor?;
        let (id, connection) = (state.next_id, Arc::new(Connection::new()));
        let thread = state.least_busy_thread();
        state.by_thread[thread] += 1;
        state.next_id += 1;
        state.open.insert(id, connection.clone());
        self.metrics.connections.inc();
        Some(ConnectionGuard { connection, thread, table: self.clone(), id, _descriptor })
    }
}

impl State {
    /// Ties go round, so that short connections spread too.
    fn least_busy_thread(&self) -> usize {
        let threads = self.by_thread.len();
        let in_turn = (0..threads).map(|offset| (self.next_id as usize + offset) % threads);
        in_turn.min_by_key(|&thread| self.by_thread[thread]).unwrap_or_default()
    }

    /// Closes one connection. If none may be closed, an HTTP/2 connection that has stalled streams beside
    /// others loses those, and is told to go away once the others have ended.
    fn evict(&mut self, stall_limit: Duration) -> Option<()> {
        let (mut cursor, mut partly_stalled) = (self.cursor, None);
        let searched =
            self.open.range(self.cursor..).chain(self.open.range(..self.cursor)).take(SEARCH);
        let candidates = searched.filter_map(|(&id, connection)| {
            cursor = id + 1;
            let (phase, since) = connection.phase();
            let stalled = connection.waits.stalled(stall_limit);
            let may_close = match phase {
                _ if stalled.contains(&Waiter::Socket) => true,
                Phase::Serving(requests) => stalled.len() >= requests as usize,
                // The client is still taking the end of a response.
                _ if connection.is_backed_up.load(Relaxed) => false,
                Phase::New | Phase::Head => since.elapsed() > HEAD_GRACE,
                Phase::Idle => since.elapsed() > IDLE_GRACE,
            };
            if !stalled.is_empty() {
                partly_stalled = Some(connection);
            }
            may_close.then_some((matches!(phase, Phase::Serving(_)), since, id))
        });
        let chosen = candidates.min();
        if let Some(connection) = partly_stalled.filter(|_| chosen.is_none()) {
            connection.waits.cut_stalled(stall_limit);
            connection.begin_drain();
        }
        self.cursor = cursor;
        self.open.remove(&chosen?.2)?.eviction.notify_one();
        Some(())
    }
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        let mut state = self.table.state.lock();
        state.open.remove(&self.id);
        state.by_thread[self.thread] -= 1;
        self.table.metrics.connections.dec();
        self.table.closed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_go_to_the_thread_with_the_fewest() {
        let table = Arc::new(ConnectionTable::new(ProcessMetrics::new().unwrap().into(), 4));
        let admit = |_| table.register(100, Duration::ZERO).unwrap();
        assert_eq!((0..5).map(|n| admit(n).thread).collect::<Vec<_>>(), [0, 1, 2, 3, 0]);
        let mut open: Vec<_> = (0..40).map(admit).collect();
        assert_eq!(table.state.lock().by_thread, [10; 4]);
        open.retain(|guard| guard.thread != 2);
        open.extend((0..10).map(admit));
        assert_eq!(table.state.lock().by_thread, [10; 4]);
    }
}
