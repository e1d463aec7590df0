use std::collections::HashMap;
use std::sync::Arc;

use evenkeel_config::{Config, Token};
use evenkeel_policy::{Policy, RequestCounters, Router};
use evenkeel_pool::Pools;

use crate::downstream::ListenerSettings;
use crate::telemetry::AccessLogFile;

/// One configuration, ready to serve. It never changes: a reload builds the next, and publishes it with
/// [`SharedState::publish`](crate::shared_state::SharedState::publish).
///
/// Backends are not part of it. They change without a reload, so each pool publishes its own snapshots.
pub struct Generation {
    pub config: Arc<Config>,
    pub policy: Policy,
    pub pools: Pools,
    /// In the order of [`Config::listeners_by_address`].
    pub listeners: Vec<Arc<ListenerSettings>>,
    /// The same object as the policy's.
    pub access_log: Option<Arc<AccessLogFile>>,
    pub admin_token: Option<Token>,
}

impl Generation {
    /// What the first generation is built from, as later ones are from their predecessors. It has no
    /// pool, and is replaced before any listener is served.
    pub fn empty(config: Arc<Config>, counters: Arc<RequestCounters>) -> Self {
        let router = Router::new(config.clone(), &HashMap::new(), None);
        Self {
            config,
            policy: Policy { router, counters, access_log: None },
            pools: Pools::new(),
            listeners: Vec::new(),
            access_log: None,
            admin_token: None,
        }
    }
}
