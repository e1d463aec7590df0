//! The two drivers. Each carries one attempt's bytes to a backend and back, and does nothing else.
//!
//! The pipeline has routed and admitted the request, and has edited its head. It also owns the retries, the
//! timeouts and the client. A driver may use `upstream` and `wire`, and knows nothing of clients.

mod backend;
pub mod fast;
pub mod pingora;
mod target;

pub use self::backend::{BackendStream, Driver, OutgoingHead, PieceEnd, ResponseHead, Tunnel};
