//! What the proxies are asked to do.

use std::fmt;

pub const FLEETS: [u32; 4] = [3, 500, 2_000, 10_000];
/// Requests under way at once.
pub const CONCURRENCY: u32 = 500;
pub const ROUTES: u32 = 1_000;
pub const PROBE_SECONDS: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
pub struct Case {
    pub backends: u32,
    pub kind: Kind,
}

/// Each differs from the first in one thing.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    KeepAlive,
    BrowserHeaders,
    Post,
    TlsHttp2,
    TlsHttp1,
    LargeBody,
    ConnectionEach,
    /// [`ROUTES`] routes, header edits both ways and an access log.
    Routed,
    /// Each request comes on a new connection, with a full handshake.
    Handshakes,
    TwoThreads,
    /// Active health checks, each backend's every [`PROBE_SECONDS`].
    Probed,
}

impl Case {
    pub const fn new(backends: u32, kind: Kind) -> Self {
        Self { backends, kind }
    }

    pub fn all() -> Vec<Self> {
        use Kind::*;
        let others = [BrowserHeaders, Post, TlsHttp2, TlsHttp1, LargeBody, ConnectionEach, Routed];
        let others = others.into_iter().chain([TwoThreads]).map(|kind| Self::new(2_000, kind));
        let by_fleet = FLEETS.map(|backends| Self::new(backends, KeepAlive));
        by_fleet.into_iter().chain(others).chain([Self::new(3, Handshakes)]).collect()
    }

    /// The least multiple of the best peer's requests that the gateway should serve for the same CPU.
    pub fn target(&self) -> Option<f64> {
        use Kind::*;
        match (self.kind, self.backends) {
            (KeepAlive, 2_000..) | (BrowserHeaders | Post, _) => Some(1.3),
            (TlsHttp2 | LargeBody, _) => Some(1.2),
            (KeepAlive, 3) | (TlsHttp1 | Routed, _) => Some(1.1),
            (ConnectionEach, _) => Some(1.0),
            (KeepAlive | Handshakes | TwoThreads | Probed, _) => None,
        }
    }

    /// Whether latency is measured too, at a fixed rate.
    pub fn is_paced(&self) -> bool {
        self.kind == Kind::KeepAlive && matches!(self.backends, 3 | 2_000)
    }

    pub fn threads(&self) -> u32 {
        if self.kind == Kind::TwoThreads { 2 } else { 1 }
    }

    pub fn keeps_alive(&self) -> bool {
        self.kind != Kind::ConnectionEach
    }

    pub fn has_tls(&self) -> bool {
        matches!(self.kind, Kind::TlsHttp2 | Kind::TlsHttp1 | Kind::Handshakes)
    }

    /// Room for each thread's connection to each backend, and for those that concurrent requests add.
    pub fn idle_connections(&self) -> u32 {
        self.backends * self.threads() + (self.backends / 2).min(3_000) + 2 * CONCURRENCY
    }

    /// Each backend's number, and its weight in 1..=10.
    pub fn weights(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..self.backends).map(|number| (number, 1 + number * 37 % 10))
    }

    /// The routes besides the one for every path.
    pub fn prefixes(&self) -> impl Iterator<Item = String> {
        let count = if self.kind == Kind::Routed { ROUTES } else { 1 };
        (1..count).map(|number| format!("/service{number}"))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Kind::KeepAlive => "keep-alive",
            Kind::BrowserHeaders => "a browser's headers",
            Kind::Post => "1 kB POSTs",
            Kind::TlsHttp2 => "TLS with HTTP/2",
            Kind::TlsHttp1 => "TLS with HTTP/1.1",
            Kind::LargeBody => "100 kB responses",
            Kind::ConnectionEach => "a backend connection a request",
            Kind::Routed => "1000 routes, header edits and a log",
            Kind::Handshakes => "a TLS handshake a request",
            Kind::TwoThreads => "two threads",
            Kind::Probed => "probed",
        };
        write!(f, "{} backends, {kind}", self.backends)
    }
}
