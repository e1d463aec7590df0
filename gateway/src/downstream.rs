//! Connections from clients.

mod connection;
mod socket;
mod table;

pub use connection::{Connection, Phase, Serving};
pub use socket::{ClientSocket, Transport};
pub use table::{ConnectionGuard, ConnectionTable};
