//! Connections from clients.

mod connection;
mod roll;
mod socket;

pub use connection::{Connection, Phase, Serving};
pub use roll::{Place, Roll};
pub use socket::{ClientSocket, Transport};
