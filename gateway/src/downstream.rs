//! Connections from clients.

mod connection;

pub use connection::{Connection, Phase, Serving};
