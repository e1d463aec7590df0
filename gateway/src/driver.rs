//! The drivers move a request's bytes. Every decision about it is the policy's.
//!
//! Each head is read and routed here. An ordinary request takes the fast path, and a malformed one is
//! answered by it. The rest go to Pingora.

mod fast;
mod http1_connection;
mod http2_connection;
mod http2_stream;
mod pingora;
mod timer;

use std::sync::Arc;

use crate::policy::Policy;
use crate::upstream::IdleConnections;
use fast::FastDriver;
use pingora::PingoraDriver;

pub struct Drivers {
    pub policy: Arc<Policy>,
    fast: FastDriver,
    pingora: PingoraDriver,
}

impl Drivers {
    pub fn new(policy: Policy, idle_connections: Arc<IdleConnections>) -> Self {
        let policy = Arc::new(policy);
        let pingora = PingoraDriver::new(policy.clone(), idle_connections.clone());
        Self { fast: FastDriver { policy: policy.clone(), idle_connections }, policy, pingora }
    }
}
