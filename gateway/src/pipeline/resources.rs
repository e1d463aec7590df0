//! What all requests share.

use std::sync::Arc;

use crate::driver::pingora::Proxy;
use crate::shared_state::SharedState;
use crate::upstream::{IdleConnections, MultiplexedConnections};

/// The configuration in force, and each driver's connections to backends. There is one in the process.
pub struct Pipeline {
    pub shared: Arc<SharedState>,
    pub(super) idle_connections: Arc<IdleConnections>,
    pub(super) multiplexed_connections: Arc<MultiplexedConnections>,
    pub(super) pingora: Proxy,
}

impl Pipeline {
    /// `budget` is the number of descriptors that traffic may hold.
    pub fn new(
        shared: Arc<SharedState>,
        idle_connections: Arc<IdleConnections>,
        multiplexed_connections: Arc<MultiplexedConnections>,
        budget: usize,
    ) -> Self {
        let pingora = Proxy::new(idle_connections.clone(), budget);
        Self { shared, idle_connections, multiplexed_connections, pingora }
    }
}
