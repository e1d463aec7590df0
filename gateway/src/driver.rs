//! The drivers move a request's bytes. Every decision about it is the policy's.
//!
//! Each head is read and routed here. An ordinary request takes the fast path, and a malformed one is
//! answered by it. The rest go to Pingora.

mod fast;
mod file_versions;
mod http1_connection;
mod http2_connection;
mod pingora;
mod services;

use std::sync::Arc;

use self::fast::FastDriver;
use self::pingora::PingoraDriver;
use crate::shared_state::SharedState;
use crate::upstream::IdleConnections;

pub struct Drivers {
    pub shared: Arc<SharedState>,
    fast: FastDriver,
    pingora: PingoraDriver,
}

impl Drivers {
    /// `budget` is the number of descriptors that traffic may hold.
    pub fn new(
        shared: Arc<SharedState>,
        idle_connections: Arc<IdleConnections>,
        budget: usize,
    ) -> Self {
        let pingora = PingoraDriver::new(shared.clone(), idle_connections.clone(), budget);
        Self { fast: FastDriver { shared: shared.clone(), idle_connections }, shared, pingora }
    }
}
