//! Connections from clients: their sockets, and one request's use of one as a [`Client`]. Nothing here
//! knows of routes, drivers or backends.

mod client;
mod client_expiry;
mod connection;
mod hello;
mod http1;
pub mod http2;
mod lenient_verifier;
mod listener_settings;
mod shared_tickets;
mod socket;
mod table;
mod tls;
pub mod tunnel;
mod waits;

pub use self::client::{Client, ResponseStart};
pub use self::client_expiry::ClientExpiry;
pub use self::connection::{Connection, Phase, Serving};
pub use self::hello::Hello;
pub use self::http1::{Http1Client, Http1Start};
pub use self::listener_settings::ListenerSettings;
pub use self::socket::{ClientSocket, Transport};
pub use self::table::{ConnectionGuard, ConnectionTable};
pub use self::tls::Tls;
