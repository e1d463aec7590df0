//! One TCP connection, from its pool's choice to its line in the log.

use evenkeel_pool::ClientResult;
use tokio::time::Instant;

use super::listener_pools::TcpDestination;
use crate::forward::attempts::Attempts;
use crate::forward::failure::{Failure, FailureKind};
use crate::policy::Policy;
use crate::protocol::refusal::Refusal;
use crate::record::connection_record::{ConnectionRecord, TcpClient};

/// The policy's record of one TCP connection that has a pool.
pub struct ConnectionState {
    pub attempts: Attempts,
    client: TcpClient,
    is_passthrough: bool,
    started: Instant,
    is_connected: bool,
    bytes_received: usize,
    bytes_sent: usize,
    /// Why the connection has ended, unless its two sides have closed it. A connection that is dropped before
    /// it has [ended](Self::end) has been cut off.
    failure: Option<Failure>,
}

impl ConnectionState {
    pub fn is_passthrough(&self) -> bool {
        self.is_passthrough
    }

    /// Records that the present attempt has reached its backend. A connection may last for days, so this is
    /// the moment at which it counts as served.
    pub fn connected(&mut self, now: Instant) {
        self.is_connected = true;
        self.attempts.record_tcp_connect(now);
        let pool = &self.attempts.pool_ref.pool;
        pool.traffic.tcp.record_connected();
        pool.recent_traffic.record(ClientResult::Served, now - self.started, now);
    }

    /// Counts further bytes from the client and to it.
    pub fn count_bytes(&mut self, received: usize, sent: usize) {
        self.bytes_received += received;
        self.bytes_sent += sent;
        self.attempts.pool_ref.pool.traffic.tcp.record_bytes(received, sent);
    }

    pub fn end(&mut self, result: Result<(), Failure>) {
        self.failure = result.err();
    }
}

impl Policy {
    /// Begins a connection, which must later be [finished](Self::finish_connection) under any policy.
    pub fn begin_connection(
        &self,
        client: TcpClient,
        TcpDestination { pool_ref, is_passthrough }: TcpDestination,
        now: Instant,
    ) -> ConnectionState {
        let mut attempts = Attempts::for_tcp(pool_ref, client.ends, now);
        // A reload may turn the log on while the connection lasts. Its line then has no attempts.
        attempts.history = self.access_log.is_some().then(Vec::new);
        ConnectionState {
            attempts,
            client,
            is_passthrough,
            started: now,
            is_connected: false,
            bytes_received: 0,
            bytes_sent: 0,
            failure: Some(Failure::cut_off()),
        }
    }

    /// Counts and logs a connection that has ended.
    pub fn finish_connection(&self, state: &ConnectionState, now: Instant) {
        let pool = &state.attempts.pool_ref.pool;
        let duration = now - state.started;
        let kind = state.failure.as_ref().map(|failure| failure.kind);
        if state.is_connected {
            pool.traffic.tcp.record_closed();
        } else if kind != Some(FailureKind::CutOff) {
            pool.traffic.tcp.record_failed();
            pool.recent_traffic.record(ClientResult::Error, duration, now);
        }
        if let Some(refusal) = kind.and_then(|kind| refusal_for(kind, &state.attempts)) {
            self.counters.refusals.count(refusal);
        }
        if let Some(log) = &self.access_log {
            let record = ConnectionRecord {
                client: &state.client,
                bytes_received: state.bytes_received,
                bytes_sent: state.bytes_sent,
                duration,
                pool: Some(&pool.name),
                attempts: state.attempts.history(),
                cause: state.failure.as_ref().map(|failure| &*failure.text),
            };
            log.write_connection(&record, now);
        }
    }

    /// Counts and logs a connection that is closed without getting a pool.
    pub fn refuse_connection(&self, client: &TcpClient, refusal: Refusal, now: Instant) {
        self.counters.refusals.count(refusal);
        if let Some(log) = &self.access_log {
            log.write_connection(&ConnectionRecord::of_refusal(client, refusal), now);
        }
    }
}

/// The refusal that a connection counts as if it ends with this kind of failure.
fn refusal_for(kind: FailureKind, attempts: &Attempts) -> Option<Refusal> {
    match kind {
        FailureKind::NoBackend if attempts.count() == 0 => Some(Refusal::NoBackend),
        FailureKind::QueueFull => Some(Refusal::QueueFull),
        FailureKind::QueueTimeout => Some(Refusal::QueueTimeout),
        FailureKind::NoDescriptor => Some(Refusal::NoDescriptor),
        FailureKind::CutOff => Some(Refusal::CutOff),
        _ => None,
    }
}
