//! What a pool counts of the TCP connections that listeners send to it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use crate::stats::per_thread::PerThread;

/// A pool's counters of TCP connections. They are apart from its requests', since a connection has no status.
#[derive(Default)]
pub struct TcpTraffic(PerThread<Counts>);

#[derive(Default)]
struct Counts {
    connected: AtomicU64,
    closed: AtomicU64,
    failed: AtomicU64,
    bytes_received: AtomicU64,
    bytes_sent: AtomicU64,
}

/// The sums of a [`TcpTraffic`] at one moment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TcpTotals {
    /// The connections that are being relayed now.
    pub open: u64,
    /// The connections that have reached a backend.
    pub connected: u64,
    /// The connections that were closed because they could reach no backend.
    pub failed: u64,
    /// The bytes from clients.
    pub bytes_received: u64,
    /// The bytes to clients.
    pub bytes_sent: u64,
}

impl TcpTraffic {
    /// Counts a connection that has reached a backend. It is open until [`Self::record_closed`].
    pub fn record_connected(&self) {
        self.0.local().connected.fetch_add(1, Relaxed);
    }

    pub fn record_closed(&self) {
        self.0.local().closed.fetch_add(1, Relaxed);
    }

    pub fn record_failed(&self) {
        self.0.local().failed.fetch_add(1, Relaxed);
    }

    pub fn record_bytes(&self, received: usize, sent: usize) {
        let counts = self.0.local();
        counts.bytes_received.fetch_add(received as u64, Relaxed);
        counts.bytes_sent.fetch_add(sent as u64, Relaxed);
    }

    pub fn totals(&self) -> TcpTotals {
        let sum = |counter: fn(&Counts) -> &AtomicU64| -> u64 {
            self.0.iter().map(|counts| counter(counts).load(Relaxed)).sum()
        };
        let closed = sum(|counts| &counts.closed);
        let connected = sum(|counts| &counts.connected);
        TcpTotals {
            open: connected.saturating_sub(closed),
            connected,
            failed: sum(|counts| &counts.failed),
            bytes_received: sum(|counts| &counts.bytes_received),
            bytes_sent: sum(|counts| &counts.bytes_sent),
        }
    }
}
