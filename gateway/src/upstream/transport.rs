//! How to reach a backend, and the same as Pingora's connectors take it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::{Address, BackendTls, PoolConfig, Protocol, Timeouts};
use evenkeel_policy::{Attempts, ConnectionEnds};
use pingora_core::protocols::TcpKeepalive;
use pingora_core::upstreams::peer::{HttpPeer, Scheme};

use super::connection::ProxyHeaderConnector;
use super::own_handshake::HandshakeConnector;
use super::proxy_header::ProxyHeader;

/// The least that RFC 9113 recommends a server allow. Pingora's default is one.
pub(super) const STREAMS_A_CONNECTION: usize = 100;
/// The connection's window holds every stream's, so slow readers cannot stall their neighbours.
pub const STREAM_WINDOW: u32 = 512 << 10;
pub(super) const CONNECTION_WINDOW: u32 = STREAM_WINDOW * STREAMS_A_CONNECTION as u32;
/// A larger body can fill an HTTP/2 backend's smallest window, so it gets a connection to itself.
pub const MAX_SHARED_UPLOAD_BYTES: u64 = 65_535;
/// An upload that waits this long for an HTTP/2 backend's window counts as blocked. A shorter wait is ordinary: even
/// a stream's first write waits for the connection's task.
pub const UPLOAD_BLOCKED_AFTER: Duration = Duration::from_millis(50);
/// By default a gRPC server closes a connection that pings it more often than this while it is silent.
const MAX_PING_INTERVAL: Duration = Duration::from_secs(300);
/// Pingora can ping only at a fixed interval. Five read timeouts are `MAX_PING_INTERVAL` by default, and
/// a pool that expects faster answers learns sooner of a dead connection.
const READ_TIMEOUTS_A_PING: u32 = 5;
/// Between PINGs, TCP finds a host or a path that has gone. The 20 s are gRPC's own default.
pub(super) const TCP_KEEPALIVE: TcpKeepalive = TcpKeepalive {
    idle: Duration::from_secs(30),
    interval: Duration::from_secs(5),
    count: 4,
    user_timeout: Duration::from_secs(20),
};
pub(super) const USER_AGENT: &str = concat!("evenkeel/", env!("CARGO_PKG_VERSION"));

/// The way to speak to a backend.
#[derive(Clone, Copy)]
pub struct Transport<'a> {
    /// `None` for a TCP connection, whose protocol only its client knows.
    pub protocol: Option<Protocol>,
    pub tls: Option<&'a BackendTls>,
    /// What a new connection starts with, before any TLS.
    pub proxy_header: Option<ProxyHeader>,
}

/// A backend and the TLS settings toward it. Only requests with equal keys may share a connection or a TLS
/// session.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ConnectionKey {
    address: Address,
    tls: Option<NonZeroU64>,
}

impl ConnectionKey {
    #[inline]
    pub fn new(address: Address, tls: Option<&BackendTls>) -> Self {
        Self { address, tls: tls.map(BackendTls::fingerprint) }
    }
}

impl<'a> Transport<'a> {
    pub const PLAIN: Self = Self { protocol: Some(Protocol::Http1), tls: None, proxy_header: None };

    /// The way to a pool's backends on behalf of `client`, or of the gateway itself.
    pub fn of(pool: &'a PoolConfig, client: Option<ConnectionEnds>) -> Self {
        let proxy_header = pool.proxy_protocol.map(|version| ProxyHeader { version, client });
        Self { protocol: Some(pool.protocol), tls: pool.tls.as_ref(), proxy_header }
    }

    pub fn of_attempt(attempts: &'a Attempts) -> Self {
        Self::of(&attempts.config, Some(attempts.client))
    }

    pub fn is_http2(self) -> bool {
        self.protocol == Some(Protocol::Http2)
    }

    /// Whether Pingora cannot verify the backend, and so is given a connection after its handshake.
    pub fn needs_own_handshake(self) -> bool {
        self.tls.is_some_and(|tls| !tls.subject_alt_names.is_empty())
    }

    /// A peer with no timeouts.
    pub fn peer(self, address: Address) -> pingora_core::Result<HttpPeer> {
        self.peer_within(address, None)
    }

    fn peer_within(
        self,
        address: Address,
        connect_timeout: Option<Duration>,
    ) -> pingora_core::Result<HttpPeer> {
        // Never empty with TLS: Pingora takes that as a wish not to verify.
        let sni = self.tls.map_or_else(String::new, |tls| server_name(tls, address));
        let mut peer = match address {
            Address::Ip(address) => HttpPeer::new(address, self.tls.is_some(), sni),
            Address::Unix(path) => HttpPeer::new_uds(path, self.tls.is_some(), sni)?,
        };
        peer.options.connection_timeout = connect_timeout;
        if let Some(header) = self.proxy_header {
            let connector =
                ProxyHeaderConnector { backend: address, header, timeout: connect_timeout };
            peer.options.custom_l4 = Some(Arc::new(connector));
        }
        if self.is_http2() {
            peer.options.set_http_version(2, 2);
            peer.options.max_h2_streams = STREAMS_A_CONNECTION;
            peer.options.h2_stream_window_size = Some(STREAM_WINDOW);
            peer.options.h2_connection_window_size = Some(CONNECTION_WINDOW);
        }
        if let Some(tls) = self.tls {
            peer.options.verify_cert = !tls.insecure_skip_verify;
            peer.options.ca = tls.loaded.ca.as_ref().map(|bundle| bundle.for_pingora.clone());
            peer.client_cert_key =
                tls.loaded.identity.as_ref().map(|identity| identity.for_pingora.clone());
            // Pingora's own key for pooled connections leaves out the CAs.
            peer.group_key = tls.fingerprint().get();
        }
        if let Some(tls) = self.tls.filter(|_| self.needs_own_handshake()) {
            peer.scheme = Scheme::HTTP;
            peer.options.custom_l4 = Some(Arc::new(HandshakeConnector {
                backend: address,
                settings: tls.clone(),
                protocol: self.protocol,
                header: self.proxy_header,
                timeout: connect_timeout,
            }));
        }
        Ok(peer)
    }
}

/// The name that the backend at `address` must prove.
pub(super) fn server_name(tls: &BackendTls, address: Address) -> String {
    match (&tls.sni, address) {
        (Some(name), _) => name.to_string(),
        (None, Address::Ip(address)) => address.ip().to_string(),
        (None, Address::Unix(_)) => "localhost".into(),
    }
}

/// Keeps other requests off the HTTP/2 connection of a request to `peer`. Such a connection closes with
/// its session unless it is released. One that has room for more streams would stay in Pingora's pool.
pub fn forbid_multiplexing(peer: &mut HttpPeer) {
    peer.options.max_h2_streams = 1;
}

/// A backend, with a request's limits on connecting, writing and idle connections. The pipeline times reads.
pub fn peer(
    address: Address,
    transport: Transport<'_>,
    timeouts: &Timeouts,
) -> pingora_core::Result<HttpPeer> {
    let mut peer = transport.peer_within(address, Some(timeouts.connect))?;
    peer.options.write_timeout = Some(timeouts.write);
    peer.options.idle_timeout = Some(timeouts.upstream_idle);
    if transport.is_http2() {
        let interval = ping_interval(timeouts.read);
        peer.options.h2_ping_interval = Some(interval);
        // A route's long, silent call must not share a connection that pings at a quicker route's pace.
        peer.group_key =
            BuildHasherDefault::<DefaultHasher>::default().hash_one((peer.group_key, interval));
        peer.options.tcp_keepalive = Some(TCP_KEEPALIVE);
    }
    Ok(peer)
}

/// The time between PINGs to an HTTP/2 backend whose requests have this `timeouts.read`.
pub(super) fn ping_interval(read_timeout: Duration) -> Duration {
    (read_timeout * READ_TIMEOUTS_A_PING).min(MAX_PING_INTERVAL)
}
