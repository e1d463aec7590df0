//! The open client connections, and the cap on them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use crate::downstream::{Connection, Phase};
use crate::telemetry::Telemetry;

/// How many connections are looked at to find one that can make room.
const SEARCH: usize = 128;

pub struct Roll {
    telemetry: Arc<Telemetry>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: BTreeMap<u64, Arc<Connection>>,
    next_id: u64,
    /// Where the next search begins.
    cursor: u64,
}

/// A connection's place on the roll, until dropped.
pub struct Place {
    pub connection: Arc<Connection>,
    roll: Arc<Roll>,
    id: u64,
}

impl Roll {
    pub fn new(telemetry: Arc<Telemetry>) -> Self {
        Self { telemetry, state: Mutex::default() }
    }

    /// At the cap, room is made by closing the connection that has waited longest for a request's
    /// head, or else one whose request has been waiting on the client for over `patience`. So slow
    /// clients cannot keep others out. `None` if all are at work.
    pub fn admit(
        self: &Arc<Self>,
        connection: Connection,
        cap: usize,
        patience: Duration,
    ) -> Option<Place> {
        let mut state = self.state.lock();
        if state.open.len() >= cap {
            self.telemetry.shed_connections.fetch_add(1, Relaxed);
            state.evict(patience)?;
        }
        let (id, connection) = (state.next_id, Arc::new(connection));
        state.next_id += 1;
        state.open.insert(id, connection.clone());
        self.telemetry.connections.fetch_add(1, Relaxed);
        Some(Place { connection, roll: self.clone(), id })
    }
}

impl State {
    fn evict(&mut self, patience: Duration) -> Option<()> {
        let mut cursor = self.cursor;
        let searched =
            self.open.range(self.cursor..).chain(self.open.range(..self.cursor)).take(SEARCH);
        let candidates = searched.filter_map(|(&id, connection)| {
            cursor = id + 1;
            let (phase, since) = connection.phase();
            let is_serving = matches!(phase, Phase::Serving(_));
            (!is_serving || (connection.waits_on_client() && since.elapsed() > patience))
                .then_some((is_serving, since, id))
        });
        let chosen = candidates.min();
        self.cursor = cursor;
        self.open.remove(&chosen?.2)?.eviction.notify_one();
        Some(())
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.roll.state.lock().open.remove(&self.id);
        self.roll.telemetry.connections.fetch_sub(1, Relaxed);
    }
}
