//! Connections from clients.

mod connection;
mod listener_settings;
mod socket;
mod table;
mod tls;

pub use connection::{Connection, Phase, Serving};
pub use listener_settings::ListenerSettings;
pub use socket::{ClientSocket, Transport};
pub use table::{ConnectionGuard, ConnectionTable};
