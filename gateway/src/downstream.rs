//! Connections from clients.

mod connection;
mod listener_settings;
mod socket;
mod table;
mod tls;

pub use self::connection::{Connection, Phase, Serving};
pub use self::listener_settings::ListenerSettings;
pub use self::socket::{ClientSocket, Transport};
pub use self::table::{ConnectionGuard, ConnectionTable};
pub use self::tls::Tls;
