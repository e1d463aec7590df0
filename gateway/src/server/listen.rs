//! Listening sockets, and a client's connection from accept until the pipeline takes it. This folder
//! uses nothing else in `server`.

pub mod acceptor;
pub mod admin_listeners;
mod admin_socket;
pub mod client_connection;
mod handshakes;
pub mod listeners;
pub mod open_listeners;
mod proxy_protocol;
