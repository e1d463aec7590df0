//! What makes up for faults of Pingora 0.9.1. Each file names its fault, and has an end-to-end test:
//! `blocked_upload` in `http2_backends`, `refused_upload` in `early_answers` and `tunnel` in `tunnels`.
//! Try each without its workaround when Pingora is upgraded.

mod blocked_upload;
mod refused_upload;
mod tunnel;

pub use self::blocked_upload::BlockedUploadWatch;
pub use self::refused_upload::RefusedUploadWatch;
pub use self::tunnel::TunnelSlot;
