//! Connections that the gateway makes: to backends, and to HTTP services.

mod connection;
mod errors;
mod idle;
mod probe_request;
mod services;
mod transport;

pub use connection::{Socket, connect, connect_unpooled};
pub use errors::{describe, is_local_error};
pub use idle::IdleConnections;
pub use probe_request::{ProbeRequest, ProbeResponse};
pub use services::{http_client, without_url};
pub use transport::{Transport, check_system_cas, peer};
