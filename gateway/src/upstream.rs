//! Connections that the gateway makes: to backends, and to HTTP services.

mod inquiry;
pub mod load_report;

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::anyhow;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, ErrorSource, ErrorType};

use crate::config::{PoolConfig, Protocol};
use crate::pool::Fault;
pub use inquiry::{Answer, Inquiry};
pub use load_report::LoadReport;

/// The least that RFC 9113 recommends a server allow. Pingora's default is one.
const STREAMS_A_CONNECTION: usize = 100;
const USER_AGENT: &str = concat!("evenkeel/", env!("CARGO_PKG_VERSION"));

/// A backend, with no timeout of its own.
pub fn plain_peer(address: SocketAddr, protocol: Protocol) -> HttpPeer {
    let mut peer = HttpPeer::new(address, false, String::new());
    if protocol == Protocol::Http2 {
        peer.options.set_http_version(2, 2);
        peer.options.max_h2_streams = STREAMS_A_CONNECTION;
    }
    peer
}

/// A backend, with its pool's timeouts: Pingora's defaults are none at all.
pub fn peer(address: SocketAddr, config: &PoolConfig) -> HttpPeer {
    let mut peer = plain_peer(address, config.protocol);
    peer.options.connection_timeout = Some(config.timeouts.connect);
    peer.options.read_timeout = Some(config.timeouts.read);
    peer.options.write_timeout = Some(config.timeouts.write);
    peer.options.idle_timeout = Some(config.timeouts.upstream_idle);
    peer
}

/// Whether the gateway itself was short of descriptors or ports, or was forbidden to connect.
pub fn is_own_trouble(error: &Error) -> bool {
    matches!(
        error.etype(),
        ErrorType::InternalError | ErrorType::SocketError | ErrorType::BindError
    )
}

/// What the backend did wrong, if the error is its doing.
pub fn fault(error: &Error) -> Option<Fault> {
    if *error.esource() != ErrorSource::Upstream || is_own_trouble(error) {
        return None;
    }
    Some(match error.etype() {
        ErrorType::ConnectRefused | ErrorType::ConnectNoRoute | ErrorType::ConnectError => {
            Fault::Unreachable
        }
        ErrorType::ConnectTimedout => Fault::ConnectTimeout,
        ErrorType::ReadTimedout | ErrorType::WriteTimedout => Fault::Timeout,
        _ => Fault::Broken,
    })
}

/// The cause in a few words. Pingora's own text can quote a request or response, secrets included,
/// so only the kind of error and the system's message are used.
pub fn describe(error: &Error) -> String {
    let root: &(dyn std::error::Error + 'static) = error.root_cause();
    let mut causes = std::iter::successors(Some(root), |&cause| cause.source());
    if let Some(io) = causes.find_map(|cause| cause.downcast_ref::<std::io::Error>()) {
        return io.to_string();
    }
    match error.etype() {
        ErrorType::ConnectTimedout => "connect timeout",
        ErrorType::ReadTimedout => "read timeout",
        ErrorType::WriteTimedout => "write timeout",
        ErrorType::ConnectionClosed => "the connection closed early",
        ErrorType::InvalidHTTPHeader => "invalid HTTP head",
        other => other.as_str(),
    }
    .to_owned()
}

/// A client for registries and admin APIs. These are internal, so it ignores `http_proxy`.
pub fn http_client(url: &reqwest::Url) -> anyhow::Result<&'static reqwest::Client> {
    fn builder() -> reqwest::ClientBuilder {
        let connect_timeout = Duration::from_secs(3);
        reqwest::Client::builder()
            .no_proxy()
            .user_agent(USER_AGENT)
            .connect_timeout(connect_timeout)
    }
    static SECURE: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| builder().build());
    // Apart, because a client cannot be built with the system's CAs on a system that has none.
    static PLAIN: LazyLock<reqwest::Result<reqwest::Client>> =
        LazyLock::new(|| builder().tls_certs_only([]).build());
    let client = if url.scheme() == "https" { &SECURE } else { &PLAIN };
    client.as_ref().map_err(|error| anyhow!("cannot set up TLS: {error:?}"))
}

/// The innermost cause alone: the outer ones quote the URL, which may hold secrets.
pub fn without_url(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::new(error.without_url()).root_cause())
}
