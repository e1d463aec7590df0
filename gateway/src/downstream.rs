//! Connections from clients.

mod client_expiry;
mod connection;
mod listener_settings;
mod socket;
mod table;
mod tls;
mod waits;

pub use self::client_expiry::ClientExpiry;
pub use self::connection::{Connection, Phase, Serving};
pub use self::listener_settings::ListenerSettings;
pub use self::socket::{ClientSocket, Transport};
pub use self::table::{ConnectionGuard, ConnectionTable};
pub use self::tls::Tls;
pub use self::waits::{Direction, Waiter};
