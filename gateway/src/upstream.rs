//! Connections that the gateway makes: to backends, and to HTTP services.

mod budget;
mod connection;
mod errors;
mod exchange;
pub mod failures;
pub mod fetch;
mod idle;
mod multiplexed;
mod own_handshake;
mod probe_request;
mod proxy_header;
mod services;
mod socket;
mod tls;
mod transport;

pub use self::budget::{Reservation, reserve_descriptor};
pub use self::connection::{BackendConnection, connect, connect_unpooled};
pub use self::errors::{describe, is_local_error};
pub use self::exchange::ProbeResponse;
pub use self::idle::IdleConnections;
pub use self::multiplexed::{ConnectionSettings, MultiplexedConnections, Sharing, StreamSlot};
pub use self::probe_request::ProbeRequest;
pub use self::proxy_header::ProxyHeader;
pub use self::services::{client_builder, client_for_scheme, http_client, without_url};
pub use self::tls::{forget_other_sessions, tls_client_config};
pub use self::transport::{
    ConnectionKey, MAX_SHARED_UPLOAD_BYTES, STREAM_WINDOW, Transport, UPLOAD_BLOCKED_AFTER,
    forbid_multiplexing, peer,
};

/// Reads the system's CAs, and makes Pingora's connectors. Those panic if they cannot read the CAs, as when
/// descriptors have run out, so they are made at the start.
pub fn create_connectors() -> anyhow::Result<()> {
    tls::load_system_roots().map_err(|error| {
        anyhow::anyhow!(
            "cannot read the system's CAs; is SSL_CERT_FILE right? {}",
            error.root_cause()
        )
    })?;
    std::sync::LazyLock::force(&connection::CONNECTOR);
    std::sync::LazyLock::force(&probe_request::CONNECTOR);
    Ok(())
}
