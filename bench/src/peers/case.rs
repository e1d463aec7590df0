//! What the proxies are asked to do.

use std::fmt;

pub const FLEETS: [u32; 5] = [3, 500, 1_000, 2_000, 10_000];
/// Requests under way at once.
pub const CONCURRENCY: u32 = 500;

#[derive(Clone, Copy, PartialEq)]
pub struct Case {
    pub backends: u32,
    pub kind: Kind,
}

/// Each differs from the first in one thing.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    KeepAlive,
    ConnectionEach,
    TlsHttp2,
    LargeBody,
    TwoThreads,
    /// Active health checks, each backend's every [`PROBE_SECONDS`].
    Probed,
}

pub const PROBE_SECONDS: u32 = 2;

impl Case {
    pub const fn new(backends: u32, kind: Kind) -> Self {
        Self { backends, kind }
    }

    pub fn all() -> Vec<Self> {
        let by_fleet = [Kind::KeepAlive, Kind::ConnectionEach]
            .into_iter()
            .flat_map(|kind| FLEETS.map(|backends| Self::new(backends, kind)));
        let others = [Kind::TlsHttp2, Kind::LargeBody, Kind::TwoThreads];
        by_fleet.chain(others.map(|kind| Self::new(2_000, kind))).collect()
    }

    pub fn threads(&self) -> u32 {
        if self.kind == Kind::TwoThreads { 2 } else { 1 }
    }

    pub fn keeps_alive(&self) -> bool {
        self.kind != Kind::ConnectionEach
    }

    pub fn has_tls(&self) -> bool {
        self.kind == Kind::TlsHttp2
    }

    /// Room for a connection to each backend, and for those that concurrent requests add.
    pub fn idle_connections(&self) -> u32 {
        self.backends + (self.backends / 2).min(3_000) + 2 * CONCURRENCY
    }

    /// Each backend's number, and its weight in 1..=10.
    pub fn weights(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..self.backends).map(|number| (number, 1 + number * 37 % 10))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Kind::KeepAlive => "keep-alive",
            Kind::ConnectionEach => "a connection a request",
            Kind::TlsHttp2 => "TLS with HTTP/2",
            Kind::LargeBody => "100 kB bodies",
            Kind::TwoThreads => "two threads",
            Kind::Probed => "probed",
        };
        write!(f, "{} backends, {kind}", self.backends)
    }
}
