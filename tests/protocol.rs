//! HTTP/1, HTTP/2 and tunnels on the wire, toward clients and toward backends, on both drivers.
//! These tests use the harness alone.

mod buffered_requests;
mod buffered_responses;
mod cancellation;
mod clients;
mod connection_reuse;
mod drivers;
mod early_answers;
mod http2;
mod http2_backends;
mod http2_connections;
mod http2_limits;
mod http2_parity;
mod limits;
mod parity;
mod proxying;
mod sign_in;
mod targets;
mod tunnels;
mod websocket;
