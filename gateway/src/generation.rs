use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use evenkeel_config::{Config, Token};
use evenkeel_policy::{Policy, RequestCounters, Router};
use evenkeel_pool::Pools;

use crate::certificates::ListenerCertificates;
use crate::downstream::{ListenerSettings, Tls};
use crate::store::Store;
use crate::telemetry::AccessLogFile;

/// One configuration, ready to serve. It never changes: a reload builds the next, and publishes it with
/// [`SharedState::publish`](crate::shared_state::SharedState::publish).
///
/// Backends are not part of it. They change without a reload, so each pool publishes its own snapshots.
pub struct Generation {
    pub config: Arc<Config>,
    pub loaded_at: DateTime<Utc>,
    pub policy: Policy,
    pub pools: Pools,
    /// The settings of each listener, in the order of the file.
    pub listeners: Vec<Arc<ListenerSettings>>,
    pub admin_tls: Option<Tls>,
    pub metrics_tls: Option<Tls>,
    /// The access log. The policy writes to this same object.
    pub access_log: Option<Arc<AccessLogFile>>,
    pub admin_token: Option<Token>,
    pub store: Option<Arc<Store>>,
}

impl Generation {
    /// The certificates of each listener that has TLS, labelled with the listener's index in the
    /// file, or with `admin` or `metrics`.
    pub fn certificates(&self) -> impl Iterator<Item = (String, &ListenerCertificates)> {
        let proxy =
            self.listeners.iter().zip(0..).map(|(own, index)| (index.to_string(), &own.tls));
        let all =
            proxy.chain([("admin".into(), &self.admin_tls), ("metrics".into(), &self.metrics_tls)]);
        all.filter_map(|(name, tls)| Some((name, &*tls.as_ref()?.certificates)))
    }

    /// The hash of `config`, which is the same on every gateway that has the same settings. It may be slow to
    /// compute, so that waits until it is asked for.
    pub fn config_hash(&self) -> String {
        self.config.effective.hash()
    }

    pub fn has_usable_backend(&self, pool: &str) -> bool {
        self.pools.get(pool).is_some_and(|pool| pool.snapshot.load().has_usable_backend())
    }

    /// A placeholder from which the first generation is built, as each later generation is built
    /// from its predecessor. The placeholder has no pool, and is replaced before any listener is
    /// served.
    pub fn empty(config: Arc<Config>, counters: Arc<RequestCounters>) -> Self {
        let router = Router::new(config.clone(), &HashMap::new(), None);
        Self {
            config,
            loaded_at: Utc::now(),
            policy: Policy { router, counters, access_log: None, tracer: None },
            pools: Pools::new(),
            listeners: Vec::new(),
            admin_tls: None,
            metrics_tls: None,
            access_log: None,
            admin_token: None,
            store: None,
        }
    }
}
