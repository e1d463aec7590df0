//! What the proxies are asked to do. A case is data, which each proxy's settings, the load and the
//! checks read.

use std::fmt;
use std::net::SocketAddr;

use super::routes::Routes;
use crate::content::{ASSETS, ICON, LARGE, ORDERS, PHOTO, RECENT_ORDERS, SCRIPT, STYLES};
use crate::handshakes::Offer;
use crate::origin::{CREDENTIALS, Protocol};

pub const FLEETS: [u32; 4] = [3, 500, 2_000, 10_000];
/// Requests under way at once.
pub const CONCURRENCY: u32 = 500;
pub const PROBE_SECONDS: u32 = 2;
pub const WEBSOCKET_PATH: &str = "/socket";

/// Of ten requests, four are for files, three for JSON and three for small answers.
const SITE: &[&str] =
    &[SCRIPT, "/", ORDERS, ICON, RECENT_ORDERS, "/", STYLES, RECENT_ORDERS, PHOTO, "/"];

/// With a cookie, these are 13 headers of 1.1 kB in all.
const BROWSER_HEADERS: [(&str, &str); 12] = [
    (
        "User-Agent",
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) \
         Chrome/140.0.0.0 Safari/537.36",
    ),
    (
        "Accept",
        "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,\
         */*;q=0.8",
    ),
    ("Accept-Language", "en-GB,en;q=0.9"),
    ("Accept-Encoding", "gzip, deflate, br, zstd"),
    ("Referer", "https://www.example.com/search?q=load+balancer"),
    ("Sec-Ch-Ua", r#""Chromium";v="140", "Not=A?Brand";v="24""#),
    ("Sec-Ch-Ua-Mobile", "?0"),
    ("Sec-Ch-Ua-Platform", r#""Linux""#),
    ("Sec-Fetch-Dest", "document"),
    ("Sec-Fetch-Mode", "navigate"),
    ("Sec-Fetch-Site", "same-origin"),
    ("Upgrade-Insecure-Requests", "1"),
];

#[derive(Clone, Copy, PartialEq)]
pub struct Case {
    pub name: &'static str,
    /// The least multiple of the best peer's requests that the gateway should serve for the same CPU.
    pub target: Option<f64>,
    /// Whether latency is measured too, at a fixed rate.
    pub is_paced: bool,

    pub client: Client,
    /// The paths that the load asks for in turn, unless the routes have paths of their own.
    pub mix: &'static [&'static str],
    /// Whether requests have a browser's headers, which ask for compression.
    pub is_browser: bool,
    /// The size of a POST's body. Without one, requests are GETs.
    pub post_bytes: Option<usize>,

    pub threads: u32,
    /// Whether the proxy passes connections on without reading them as HTTP.
    pub is_tcp: bool,
    pub routes: Routes,
    /// Whether a header is set and another removed, in both directions.
    pub edits_headers: bool,
    pub logs: bool,
    pub compresses: bool,
    /// Whether an auth service is asked about each request, and names the user to the backend.
    pub asks_auth: bool,
    /// Whether the paths under [`ASSETS`] come from files.
    pub serves_files: bool,
    /// Whether the proxy keeps responses, so that every request but the first is a hit.
    pub caches: bool,
    /// The backend for WebSockets at [`WEBSOCKET_PATH`].
    pub websockets: Option<SocketAddr>,

    pub backends: u32,
    pub backend_protocol: Protocol,
    pub keeps_alive: bool,
    /// Whether each backend gets an active health check every [`PROBE_SECONDS`].
    pub probes: bool,
}

/// How the load reaches the proxy.
#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    Http1,
    TlsHttp1,
    TlsHttp2,
    /// Each request comes on a new connection, with a full handshake.
    Handshakes(Offer),
}

impl Case {
    /// Small GETs on connections that are kept alive. Every other case says how it differs.
    pub const fn plain(backends: u32) -> Self {
        Self {
            name: "keep-alive",
            target: None,
            is_paced: false,
            client: Client::Http1,
            mix: &["/"],
            is_browser: false,
            post_bytes: None,
            threads: 1,
            is_tcp: false,
            routes: Routes::One,
            edits_headers: false,
            logs: false,
            compresses: false,
            asks_auth: false,
            serves_files: false,
            caches: false,
            websockets: None,
            backends,
            backend_protocol: Protocol::Http1,
            keeps_alive: true,
            probes: false,
        }
    }

    pub fn all() -> Vec<Self> {
        let aim =
            |backends, name, target| Self { name, target: Some(target), ..Self::plain(backends) };
        let handshakes =
            |name, offer| Self { name, client: Client::Handshakes(offer), ..Self::plain(3) };
        vec![
            Self {
                client: Client::TlsHttp2,
                mix: SITE,
                is_browser: true,
                logs: true,
                compresses: true,
                serves_files: true,
                ..aim(2_000, "a whole site", 1.2)
            },
            Self { target: Some(1.1), is_paced: true, ..Self::plain(3) },
            Self::plain(500),
            Self { target: Some(1.3), is_paced: true, ..Self::plain(2_000) },
            Self { target: Some(1.3), ..Self::plain(10_000) },
            Self { is_browser: true, ..aim(2_000, "a browser's headers", 1.3) },
            Self { post_bytes: Some(1_000), ..aim(2_000, "1 kB POSTs", 1.3) },
            Self { client: Client::TlsHttp2, ..aim(2_000, "TLS with HTTP/2", 1.2) },
            Self { client: Client::TlsHttp1, ..aim(2_000, "TLS with HTTP/1.1", 1.1) },
            Self { mix: &[LARGE], ..aim(2_000, "100 kB responses", 1.2) },
            Self { keeps_alive: false, ..aim(2_000, "a backend connection a request", 1.0) },
            Self {
                routes: Routes::Prefixes,
                mix: &["/service617/items/42"],
                edits_headers: true,
                logs: true,
                ..aim(2_000, "1000 routes, header edits and a log", 1.1)
            },
            Self { name: "two threads", threads: 2, ..Self::plain(2_000) },
            Self { backend_protocol: Protocol::Tls, ..aim(50, "TLS to the backends", 1.0) },
            Self {
                compresses: true,
                mix: &[RECENT_ORDERS],
                ..aim(3, "compression on, not asked for", 1.0)
            },
            Self {
                compresses: true,
                is_browser: true,
                mix: &[ORDERS],
                ..aim(3, "22 kB of JSON for a browser", 1.0)
            },
            Self { asks_auth: true, ..aim(3, "an auth service", 1.0) },
            Self { serves_files: true, mix: &[ICON], ..aim(3, "a 4 kB file", 0.8) },
            Self { caches: true, mix: &[RECENT_ORDERS], ..aim(3, "a cache hit", 1.0) },
            Self {
                client: Client::TlsHttp2,
                backend_protocol: Protocol::Http2,
                ..aim(3, "HTTP/2 on both sides", 0.8)
            },
            Self { routes: Routes::Regexes, ..aim(3, "1000 regex routes", 1.0) },
            Self { is_tcp: true, keeps_alive: false, ..aim(3, "TCP, a connection a request", 1.0) },
            Self { is_tcp: true, mix: &[LARGE], ..aim(3, "TCP, 100 kB on long connections", 0.9) },
            handshakes("a TLS handshake a request, on X25519", Offer::X25519),
            handshakes("a TLS handshake a request, a browser's groups", Offer::Browser),
            handshakes("a TLS handshake a request, OpenSSL 3.0's groups", Offer::Openssl3),
        ]
    }

    /// Whether it differs from [`Self::plain`] only in what is measured.
    pub fn is_plain(&self) -> bool {
        Self { target: None, is_paced: false, ..*self } == Self::plain(self.backends)
    }

    pub fn has_tls(&self) -> bool {
        self.client != Client::Http1
    }

    pub fn has_handshakes(&self) -> bool {
        matches!(self.client, Client::Handshakes(_))
    }

    /// The paths that the load asks for, in turn.
    pub fn paths(&self) -> Vec<String> {
        self.routes.paths().unwrap_or_else(|| self.mix.iter().map(|&path| path.into()).collect())
    }

    /// The share of the requests that reach a backend.
    pub fn proxied_share(&self) -> f64 {
        let proxied = self.mix.iter().filter(|path| !self.caches && !path.starts_with(ASSETS));
        proxied.count() as f64 / self.mix.len() as f64
    }

    /// The headers of every request, besides `Host`.
    pub fn headers(&self) -> Vec<(&'static str, String)> {
        let mut headers = Vec::new();
        if self.is_browser {
            headers.extend(BROWSER_HEADERS.map(|(name, value)| (name, value.to_owned())));
            headers.push(("Cookie", format!("session={}", "c".repeat(480))));
        }
        if self.is_tcp && !self.keeps_alive {
            headers.push(("Connection", "close".into()));
        }
        if self.asks_auth {
            headers.push(("Authorization", CREDENTIALS.into()));
        }
        headers
    }

    /// Room for each thread's connection to each backend, and for those that concurrent requests add.
    pub fn idle_connections(&self) -> u32 {
        self.backends * self.threads + (self.backends / 2).min(3_000) + 2 * CONCURRENCY
    }

    /// Each backend's number, and its weight in 1..=10.
    pub fn weights(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..self.backends).map(|number| (number, 1 + number * 37 % 10))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.proxied_share() > 0.0 {
            write!(f, "{} backends, ", self.backends)?;
        }
        f.write_str(self.name)
    }
}
