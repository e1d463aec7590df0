//! Connections that are passed to a pool whole, by `tcp` or `tls.passthrough`. This folder may use `routing`,
//! `forward` and `record`.

pub mod connection_state;
pub mod listener_pools;
