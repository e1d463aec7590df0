//! Connections that the gateway makes: to backends, and to HTTP services.

mod connection;
mod errors;
mod idle;
mod probe_request;
mod services;
mod transport;

pub use self::connection::{Socket, connect, connect_unpooled};
pub use self::errors::{describe, is_local_error};
pub use self::idle::IdleConnections;
pub use self::probe_request::{ProbeRequest, ProbeResponse};
pub use self::services::{http_client, without_url};
pub use self::transport::{Transport, check_system_cas, peer};
