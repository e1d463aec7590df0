//! Connections that the gateway makes: to backends, and to HTTP services.

mod connection;
mod idle;
mod inquiry;
pub mod load_report;
mod loan;

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::anyhow;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, ErrorSource, ErrorType};

use crate::config::{Address, BackendTls, PoolConfig, Protocol};
use crate::pool::Fault;
pub use connection::{Wanted, provide};
pub use idle::IdleConnections;
pub use inquiry::{Answer, Inquiry};
pub use load_report::LoadReport;

/// The least that RFC 9113 recommends a server allow. Pingora's default is one.
const STREAMS_A_CONNECTION: usize = 100;
/// The connection's window holds every stream's, so slow readers cannot stall their neighbours.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * STREAMS_A_CONNECTION as u32;
const USER_AGENT: &str = concat!("evenkeel/", env!("CARGO_PKG_VERSION"));

/// The way to speak to a backend.
#[derive(Clone, Copy)]
pub struct Transport<'a> {
    pub protocol: Protocol,
    pub tls: Option<&'a BackendTls>,
}

impl<'a> Transport<'a> {
    pub const PLAIN: Self = Self { protocol: Protocol::Http1, tls: None };

    pub fn of(pool: &'a PoolConfig) -> Self {
        Self { protocol: pool.protocol, tls: pool.tls.as_ref() }
    }

    /// A peer with no timeouts.
    pub fn peer(self, address: Address) -> pingora_core::Result<HttpPeer> {
        // Never empty with TLS: Pingora takes that as a wish not to verify.
        let sni = self.tls.map_or_else(String::new, |tls| match (&tls.sni, address) {
            (Some(name), _) => name.to_string(),
            (None, Address::Ip(address)) => address.ip().to_string(),
            (None, Address::Unix(_)) => "localhost".into(),
        });
        let mut peer = match address {
            Address::Ip(address) => HttpPeer::new(address, self.tls.is_some(), sni),
            Address::Unix(path) => HttpPeer::new_uds(path, self.tls.is_some(), sni)?,
        };
        if self.protocol == Protocol::Http2 {
            peer.options.set_http_version(2, 2);
            peer.options.max_h2_streams = STREAMS_A_CONNECTION;
            peer.options.h2_stream_window_size = Some(STREAM_WINDOW);
            peer.options.h2_connection_window_size = Some(CONNECTION_WINDOW);
        }
        if let Some(tls) = self.tls {
            peer.options.verify_cert = !tls.insecure_skip_verify;
            (peer.options.ca, peer.client_cert_key) =
                (tls.loaded.ca.clone(), tls.loaded.identity.clone());
            // Pingora's own key for pooled connections leaves out the CAs.
            peer.group_key = tls.loaded.fingerprint;
        }
        Ok(peer)
    }
}

/// Pingora's connectors panic if they cannot read the system's CAs.
pub fn check_system_cas() -> anyhow::Result<()> {
    let loaded = pingora_core::tls::load_platform_certs_incl_env_into_store(
        &mut rustls::RootCertStore::empty(),
    );
    loaded.map_err(|error| {
        anyhow!("cannot read the system's CAs; is SSL_CERT_FILE right? {}", error.root_cause())
    })
}

pub fn is_closed_connection(error: &Error) -> bool {
    matches!(
        error.etype(),
        ErrorType::ConnectionClosed | ErrorType::ReadError | ErrorType::WriteError
    ) || error.root_cause().downcast_ref::<h2::Error>().is_some_and(h2::Error::is_io)
}

/// Whether an HTTP/2 backend has promised that it did nothing with the request (RFC 9113, section 8.7).
pub fn was_never_begun(error: &Error) -> bool {
    error.root_cause().downcast_ref::<h2::Error>().is_some_and(|h2| {
        let is_goodbye = h2.is_go_away() && h2.reason() == Some(h2::Reason::NO_ERROR);
        h2.is_remote() && (is_goodbye || h2.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}

/// A backend, with its pool's timeouts: Pingora's defaults are none at all.
pub fn peer(address: Address, config: &PoolConfig) -> pingora_core::Result<HttpPeer> {
    let mut peer = Transport::of(config).peer(address)?;
    peer.options.connection_timeout = Some(config.timeouts.connect);
    peer.options.read_timeout = Some(config.timeouts.read);
    peer.options.write_timeout = Some(config.timeouts.write);
    peer.options.idle_timeout = Some(config.timeouts.upstream_idle);
    Ok(peer)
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
        ErrorType::TLSHandshakeFailure | ErrorType::InvalidCert => Fault::Unreachable,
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
    if let Some(reason) = root.downcast_ref::<h2::Error>().and_then(h2::Error::reason) {
        return format!("HTTP/2 {reason:?}");
    }
    if matches!(error.etype(), ErrorType::TLSHandshakeFailure | ErrorType::InvalidCert) {
        // No request has been sent yet, so there is nothing to quote.
        return error.to_string().trim().to_owned();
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
